"""What a model's outputs mean: classes, boxes, a mask or a picture."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from studio.core.runtime.engine import Arrays
from studio.core.tasks.boxes import Boxes, find_boxes

Kind = Literal["classes", "boxes", "mask", "picture"]
_SMALLEST_MAP = 12
_SLACK = 1e-5  # a runtime's sigmoid strays a little past 0 and 1


@dataclass(frozen=True)
class Classes:
    output: str
    scores: np.ndarray  # batch x classes

    @property
    def probabilities(self) -> np.ndarray:
        """As probabilities."""
        scores = self.scores.astype(np.float64)
        if self.scores.dtype.kind in "iu":
            raised = scores - np.iinfo(self.scores.dtype).min
            if np.all(raised.sum(1) < 300):  # a quantized softmax
                return raised / 256
            scores /= 10  # quantized logits, whose scale is not known here
        elif np.all((scores >= -_SLACK) & (scores <= 1 + _SLACK)):
            return scores.clip(0, 1)
        powers = np.exp(scores - scores.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)

    def best(self, count: int) -> np.ndarray:
        return np.argsort(-self.scores.astype(np.float64), axis=1, kind="stable")[:, :count]


@dataclass(frozen=True)
class Mask:
    output: str
    classes: np.ndarray  # height x width; 0 is the background


@dataclass(frozen=True)
class Picture:
    output: str
    values: np.ndarray  # channels x height x width


Prediction = Classes | Boxes | Mask | Picture


def kind_of(answer: Prediction) -> Kind:
    kinds: dict[type, Kind] = {Classes: "classes", Boxes: "boxes", Mask: "mask", Picture: "picture"}
    return kinds[type(answer)]


def decode_prediction(
    outputs: Arrays, size: tuple[int, int] | None, kind: Kind | None = None, class_count: int = 0
) -> Prediction | None:
    """The likeliest meaning, or the one asked for. `size` is that of the picture that was fed, if one was."""
    numbers = {name: array for name, array in outputs.items() if array.dtype.kind in "biuf"}
    if kind in (None, "boxes") and size and (boxes := find_boxes(numbers, size)):
        return boxes
    is_named = any(array.shape[-1:] == (class_count,) for array in numbers.values())
    if kind in (None, "classes") and (classes := _classes(numbers, sure=bool(kind or size or is_named))):
        return classes
    maps = {name: planes for name, array in numbers.items() if (planes := planes_of(array)) is not None}
    maps = {name: planes for name, planes in maps.items() if min(planes.shape[1:]) >= _SMALLEST_MAP}
    if kind in ("boxes", "classes") or not maps or not (kind or size):
        return None
    name, planes = max(maps.items(), key=lambda entry: entry[1][0].size)
    if kind is None and size and not _covers(planes, size):
        return None
    if kind == "mask" or (kind is None and _looks_like_mask(planes)):
        return Mask(name, _mask(planes))
    return Picture(name, planes)


def _classes(outputs: Arrays, sure: bool) -> Classes | None:
    found = [
        Classes(name, array.reshape(-1, max(array.shape[1:] or array.shape)))
        for name, array in outputs.items()
        if array.size > 1 and sum(size > 1 for size in array.shape[1:] or array.shape) == 1
        if array.dtype.kind == "f" or (array.dtype.itemsize == 1 and array.dtype.kind != "b")
    ]
    probabilities = [each for each in found if each.scores.min() >= 0 and np.allclose(each.scores.sum(1), 1, atol=0.05)]
    return probabilities[0] if probabilities else found[0] if found and len(outputs) == 1 and sure else None


def planes_of(array: np.ndarray) -> np.ndarray | None:
    """The first of a batch, as channels x height x width."""
    if array.ndim not in (2, 3, 4) or not array.size:
        return None
    planes = array[0] if array.ndim == 4 else array.reshape(-1, *array.shape[-2:])
    first, middle, last = planes.shape
    # Height and width are the two sizes that are most alike.
    if max(first, middle) / min(first, middle) < max(middle, last) / min(middle, last):
        planes = planes.transpose(2, 0, 1)
    return planes


def _covers(planes: np.ndarray, size: tuple[int, int]) -> bool:
    """Features and a detector's raw heads are far smaller than the picture; rows of tokens have other proportions."""
    _, height, width = planes.shape
    return height * width * 70 >= size[0] * size[1] and 0.85 < (height * size[1]) / (width * size[0]) < 1.18


def _looks_like_mask(planes: np.ndarray) -> bool:
    if len(planes) == 3:
        return bool(np.allclose(planes.sum(0), 1, atol=0.02))
    if len(planes) > 1 or planes.dtype.kind != "f":
        return len(planes) > 1 or planes.dtype.itemsize > 1 or int(planes.max()) < 32
    lowest, highest = planes.min(), planes.max()
    return bool(
        np.mean(np.abs(planes - 0.5) > 0.4) > 0.8 if lowest >= -_SLACK and highest <= 1 + _SLACK else lowest < -2
    )


def _mask(planes: np.ndarray) -> np.ndarray:
    if len(planes) > 1:
        return planes.argmax(0)
    plane = planes[0]
    if plane.dtype.kind != "f" or np.array_equal(plane, plane.round()):
        return plane.astype(np.int64)
    return (plane > (0.5 if plane.min() >= -_SLACK else 0)).astype(np.int64)
