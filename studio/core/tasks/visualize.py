"""A model's answers and tensors as text and as pictures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from studio.core.data.array_summary import tensor_text
from studio.core.runtime.engine import Arrays
from studio.core.tasks.agreement import SCORE_THRESHOLD, first_named_class
from studio.core.tasks.boxes import Boxes
from studio.core.tasks.postprocess import Classes, Mask, Picture, Prediction, planes_of

if TYPE_CHECKING:
    from PIL.Image import Image

SHOWN_CLASSES, SHOWN_BOXES, SHOWN_MAPS = 5, 50, 64
_SMALLEST_TILE = 24
_COLOURS = [
    "#ff5a5f",
    "#2fbf71",
    "#3d8bfd",
    "#ffb400",
    "#b36bff",
    "#00c2d1",
    "#ff7ac6",
    "#a3d900",
    "#ff8a3d",
    "#8ea1ff",
]


def class_name(names: Sequence[str], number: int, count: int = 0) -> str:
    index = number - first_named_class(names, count)
    return names[index] if 0 <= index < len(names) else "background" if index < 0 < len(names) else f"class {number}"


def ranking(answer: Prediction | None, names: Sequence[str]) -> list[tuple[str, float]]:
    """The best classes or boxes with their scores, or a mask's classes with their shares of the picture."""
    if isinstance(answer, Classes):
        probabilities = answer.probabilities[0]
        return [
            (class_name(names, number, len(probabilities)), probabilities[number])
            for number in answer.best(SHOWN_CLASSES)[0]
        ]
    if isinstance(answer, Boxes):
        sure = answer.above(SCORE_THRESHOLD)
        return [(class_name(names, number), score) for number, score in zip(sure.classes, sure.scores, strict=True)][
            :SHOWN_BOXES
        ]
    if isinstance(answer, Mask):
        found = sorted(zip(*np.unique(answer.classes, return_counts=True), strict=True), key=lambda entry: -entry[1])
        return [(class_name(names, number), count / answer.classes.size) for number, count in found[:SHOWN_CLASSES]]
    return []


def prediction_lines(answer: Prediction | None, outputs: Arrays, names: Sequence[str]) -> list[str]:
    lines = [f"{share:6.1%}  {name}" for name, share in ranking(answer, names)]
    if isinstance(answer, Boxes):
        places = (f"from {a:.2f}, {b:.2f} to {c:.2f}, {d:.2f}" for a, b, c, d in answer.corners)
        lines = [f"{line}, {place}" for line, place in zip(lines, places, strict=False)] or ["Nothing was found."]
    return lines or [f"{name}: {tensor_text(array)}" for name, array in outputs.items()]


def draw_prediction(seen: Image | None, answer: Prediction | None, names: Sequence[str]) -> Image | None:
    if isinstance(answer, Picture):
        return _as_picture(answer.values)
    if isinstance(answer, Mask):
        return _with_mask(seen, answer.classes)
    return _with_boxes(seen, answer.above(SCORE_THRESHOLD), names) if seen and isinstance(answer, Boxes) else seen


def _as_picture(planes: np.ndarray) -> Image:
    from PIL import Image

    values = np.nan_to_num(planes[: 3 if len(planes) in (3, 4) else 1].astype(np.float32), posinf=0, neginf=0)
    lowest, highest = float(values.min()), float(values.max())
    usual = [(0, 1), (-1, 1), (0, 255)]
    black, white = next(
        ((low, high) for low, high in usual if low - 0.2 * high <= lowest and 0.2 * high < highest <= 1.3 * high),
        (lowest, highest),
    )
    pixels = ((values - black) * (255 / ((white - black) or 1))).clip(0, 255).astype(np.uint8)
    return Image.fromarray(
        pixels.transpose(1, 2, 0).squeeze(2) if len(pixels) == 1 else pixels.transpose(1, 2, 0)
    ).convert("RGB")


def _with_mask(seen: Image | None, classes: np.ndarray) -> Image:
    from PIL import Image, ImageColor

    palette = np.array([(*ImageColor.getrgb(colour), 130) for colour in _COLOURS], np.uint8)
    tints = palette[classes % len(palette)]
    tints[classes == 0] = 0
    overlay = Image.fromarray(tints)
    under = seen.convert("RGBA") if seen else Image.new("RGBA", overlay.size, "black")
    return Image.alpha_composite(under, overlay.resize(under.size, Image.Resampling.NEAREST)).convert("RGB")


def _with_boxes(seen: Image, boxes: Boxes, names: Sequence[str]) -> Image:
    from PIL import ImageDraw, ImageFont

    picture = seen.convert("RGB")
    pen, unit = ImageDraw.Draw(picture), max(max(picture.size) // 200, 1)
    font = ImageFont.load_default(max(unit * 8, 10))
    for index in reversed(range(min(len(boxes.scores), SHOWN_BOXES))):
        left, top, right, bottom = boxes.corners[index].clip(0, 1) * (picture.size * 2)
        colour = _COLOURS[boxes.classes[index] % len(_COLOURS)]
        pen.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour, width=unit)
        text = " ".join(f"{class_name(names, boxes.classes[index])[:24]} {boxes.scores[index]:.0%}".split())
        place = (left + unit, max(top - unit * 10, 0))
        extent = pen.textbbox(place, text, font)
        pen.rectangle((left, place[1], extent[2] + unit, place[1] + unit * 10), fill=colour)
        pen.text(place, text, "black", font)
    return picture


def feature_maps(array: np.ndarray, channels: Sequence[int] | None = None) -> np.ndarray:
    """A tensor as one plane: the maps of the first picture, a matrix, or a folded list.

    NaN marks the gaps between tiles; the tensor's own NaN become infinite.
    """
    values = np.nan_to_num(array[:1] if array.ndim == 4 else array, nan=np.inf, posinf=np.inf, neginf=-np.inf)
    values = values.astype(np.float32, copy=False)
    if not values.size:
        return np.zeros((0, 0), np.float32)
    planes = maps_of(values)
    if planes is None:
        matrix = (
            values.reshape(-1, values.shape[-1]) if values.ndim > 1 and values.shape[-1] > 1 else values.reshape(1, -1)
        )
        if len(matrix) > 1:
            return matrix[:: len(matrix) // 1024 + 1, :: matrix.shape[1] // 1024 + 1]
        side = math.ceil(math.sqrt(values.size))
        return np.pad(values.ravel(), (0, -values.size % side), constant_values=np.nan).reshape(-1, side)
    chosen = planes[:SHOWN_MAPS] if channels is None else planes[list(channels)]
    if len(chosen) > 1:
        repeats = max(_SMALLEST_TILE // max(chosen.shape[1:]), 1)
        chosen = chosen.repeat(repeats, 1).repeat(repeats, 2)
    across, gap = math.ceil(math.sqrt(len(chosen))), max(chosen.shape[2] // 24, 1)
    padded = np.pad(chosen, ((0, -len(chosen) % across), (0, gap), (0, gap)), constant_values=np.nan)
    _, height, width = padded.shape
    return padded.reshape(-1, across, height, width).transpose(0, 2, 1, 3).reshape(-1, across * width)[:-gap, :-gap]


def maps_of(array: np.ndarray) -> np.ndarray | None:
    """Channels x height x width, if the tensor has such maps."""
    planes = planes_of(array) if array.ndim == 4 else None
    return planes if planes is not None and min(planes.shape[1:]) > 1 else None
