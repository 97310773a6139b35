"""Ground truth: what a data set says is the right answer for one sample."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Label = int | str  # a class number, or a class name
Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Objects:
    """The objects in one image, in its pixels. An image may have none."""

    boxes: np.ndarray  # N x 4: left, top, right, bottom
    labels: tuple[Label, ...]
    crowd: np.ndarray | None = None  # N; COCO's crowds and VOC's difficult objects, which count neither way
    areas: np.ndarray | None = None  # N, where the data set states them
    segments: tuple[Any, ...] | None = None  # for each object, COCO's polygons or RLE
    keypoints: np.ndarray | None = None  # N x K x 3: x, y, and 0 where the point is not labelled


@dataclass(frozen=True)
class Annotation:
    """A data set fills in what it has, and each task reads what it needs."""

    labels: tuple[Label, ...] | None = None  # the sample's class, or all of its classes
    objects: Objects | None = None
    target: Path | None = None  # a mask of classes, or the image that the model should give
    text: str | None = None  # the transcript
    legend: Mapping[int | Colour, str] | None = None  # the class of each value or colour of the mask, where it is said
