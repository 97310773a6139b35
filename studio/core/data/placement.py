"""Where an image lies in a model's input, after it has been stretched, cropped or letterboxed."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Placement:
    """input pixel = image pixel * scale + offset. Every pair is (x, y), or (width, height)."""

    image_size: tuple[int, int]
    input_size: tuple[int, int]
    scale: tuple[float, float] = (1.0, 1.0)
    offset: tuple[float, float] = (0.0, 0.0)  # a letterbox's padding; negative for a crop

    def resized(self, size: tuple[int, int]) -> "Placement":
        """The placement of the same image at another size."""
        across, down = (scale * old / new for scale, old, new in zip(self.scale, self.image_size, size, strict=True))
        return Placement(size, self.input_size, (across, down), self.offset)

    def points_to_image(self, points: np.ndarray) -> np.ndarray:
        """Map input pixels, with x and y in the last axis, to the image's."""
        return (points - np.array(self.offset, np.float32)) / np.array(self.scale, np.float32)

    def boxes_to_image(self, boxes: np.ndarray) -> np.ndarray:
        """Map N x 4 corners to the image's pixels, and clip them to it."""
        return self.points_to_image(boxes.reshape(-1, 2, 2)).clip(0, self.image_size).reshape(-1, 4)

    def map_to_image(self, plane: np.ndarray, outside: float = 0) -> np.ndarray:
        """Resample a float map that covers the whole input, at any resolution, to the image's pixels."""
        from PIL import Image

        per_x, per_y = (size / side for size, side in zip(plane.shape[::-1], self.input_size, strict=True))
        affine = (self.scale[0] * per_x, 0, self.offset[0] * per_x, 0, self.scale[1] * per_y, self.offset[1] * per_y)
        source = Image.fromarray(plane.astype(np.float32))
        mapped = source.transform(
            self.image_size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR, fillcolor=outside
        )
        return np.asarray(mapped)

    def shared_boxes(self, map_size: tuple[int, int]) -> tuple[tuple[float, float, float, float], tuple[int, ...]]:
        """The part that the image shares with a map over the whole input: as a box in the image, and in the map."""
        in_image = self.boxes_to_image(np.array([0, 0, *self.input_size], np.float32)).reshape(2, 2)
        in_map = (in_image * self.scale + self.offset) * map_size / self.input_size
        left, top, right, bottom = in_image.ravel().tolist()
        return (left, top, right, bottom), tuple(in_map.round().astype(int).ravel().tolist())
