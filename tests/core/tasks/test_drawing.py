import numpy as np
from PIL import Image, ImageColor

from studio.core.tasks.drawing import class_colour, draw_boxes


def test_the_captions_of_boxes_that_start_together_do_not_cover_each_other():
    boxes, image = np.array([[20, 40, 200, 150], [22, 42, 180, 120]]), Image.new("RGB", (320, 200), "white")

    def area_of_second(captions):
        drawn = np.asarray(draw_boxes(image, boxes, [0, 1], captions))
        return (drawn == ImageColor.getrgb(class_colour(1))).all(-1).sum()

    bare, alone, beside = (
        area_of_second(each) for each in (["", ""], ["", "person 36%"], ["person 65%", "person 36%"])
    )
    assert beside - bare > 0.7 * (alone - bare) > 0
