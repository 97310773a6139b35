"""A sample's ground truth, in the words and colours in which answers are shown."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from studio.core.data import Sample, open_image
from studio.core.data.annotations import Label, Objects
from studio.core.data.masks import segment_pixels
from studio.core.tasks.base import Task
from studio.core.tasks.classes import LabelMap
from studio.core.tasks.drawing import draw_boxes, draw_keypoints, tint_classes
from studio.core.tasks.semantic_segmentation import draw_classes, true_classes

if TYPE_CHECKING:
    from PIL.Image import Image

_NAMED_CLASSES = 5


def show_truth(task: Task, labels: LabelMap, sample: Sample, image: Image | None) -> tuple[list[str], Image | None]:
    """The truth in words, and as a picture. `image` is the sample's own, at any scale."""
    annotation, size = sample.annotation, sample.placement.image_size if sample.placement else None
    if task.kind == "image-to-image" and annotation.target:
        return [annotation.target.name], open_image(annotation.target)
    if task.kind == "semantic-segmentation" and image and size:
        classes = true_classes(sample, size, labels, task.spec.class_count == 2)
        if classes is not None:
            numbers, counts = np.unique(classes[classes >= 0], return_counts=True)
            largest = np.argsort(-counts)[:_NAMED_CLASSES]
            areas = [f"{counts[at] / counts.sum():.0%}  {labels.names[numbers[at]]}" for at in largest]
            return areas, draw_classes(image, classes, labels.names)
    if annotation.objects and image and size and task.kind not in ("classification", "embedding"):
        names = [_name(label, labels) for label in annotation.objects.labels]
        counted = [f"{count} × {name}" for name, count in Counter(names).most_common()]
        return counted or ["Nothing"], _draw_objects(image, size, annotation.objects, labels, task)
    if task.kind == "transcription":
        return [annotation.text or ""], image
    return [_name(label, labels) for label in annotation.labels or ()], image


def _name(label: Label, labels: LabelMap) -> str:
    number = labels(label)
    return str(label) if number is None else labels.names[number]


def _draw_objects(image: Image, size: tuple[int, int], objects: Objects, labels: LabelMap, task: Task) -> Image:
    numbers, scale = [labels(label) or 0 for label in objects.labels], np.divide(image.size, size)
    if task.kind == "instance-segmentation" and objects.segments:
        classes = np.full(size[::-1], -1, np.int32)
        for number, segment in zip(numbers, objects.segments, strict=True):
            if segment and (pixels := segment_pixels(segment, size)).shape == classes.shape:
                classes[pixels] = number
        image = tint_classes(image, classes)
    if task.kind == "keypoints" and objects.keypoints is not None and numbers:
        image = draw_keypoints(image, objects.keypoints[..., :2] * scale, objects.keypoints[..., 2] > 0)
    captions = [_name(label, labels) for label in objects.labels]
    return draw_boxes(image, objects.boxes * np.tile(scale, 2), numbers, captions)
