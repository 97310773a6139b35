"""What tasks share to draw their answers on an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from studio.core.tasks.fonts import font_for

if TYPE_CHECKING:
    from PIL.Image import Image

_Box = tuple[float, float, float, float]  # left, top, right, bottom

COLOURS = "#ff5a5f #2fbf71 #3d8bfd #ffb400 #b36bff #00c2d1 #ff7ac6 #a3d900 #ff8a3d #8ea1ff".split()  # noqa: SIM905
TINT_ALPHA = 130
# The limbs between COCO's 17 joints: the face, the arms, the trunk and the legs.
SKELETON = (
    [(0, 1), (0, 2), (1, 3), (2, 4)],
    [(5, 7), (7, 9), (6, 8), (8, 10)],
    [(5, 6), (5, 11), (6, 12), (11, 12)],
    [(11, 13), (13, 15), (12, 14), (14, 16)],
)
_MAX_CAPTION_LENGTH = 80


def class_colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def one_line(caption: str) -> str:
    return " ".join(caption.split())[:_MAX_CAPTION_LENGTH]


def tint_classes(image: Image, classes: np.ndarray) -> Image:
    """Colour each pixel by its class, in a map of any size over the whole image. Negative ones stay as they are."""
    from PIL import Image, ImageColor

    palette = np.array([(*ImageColor.getrgb(colour), TINT_ALPHA) for colour in COLOURS], np.uint8)
    tints = palette[classes % len(palette)]
    tints[classes < 0] = 0
    overlay = Image.fromarray(tints).resize(image.size, Image.Resampling.NEAREST)
    return Image.alpha_composite(image.convert("RGBA"), overlay).convert("RGB")


def fitted_size(size: tuple[int, int], side: int) -> tuple[int, int]:
    """`size`, shrunk if need be so that neither side is longer than `side`."""
    shrink = max(max(size) / side, 1)
    return max(round(size[0] / shrink), 1), max(round(size[1] / shrink), 1)


def draw_boxes(image: Image, corners: np.ndarray, classes: Sequence[int], captions: Sequence[str]) -> Image:
    """A copy with N x 4 boxes in its own pixels, each in its class's colour. The first is drawn on top."""
    from PIL import ImageDraw, ImageFont

    image, unit = image.convert("RGB"), _line_width(image)
    pen, size = ImageDraw.Draw(image), max(unit * 7, 10)
    boxes = list(zip(np.sort(corners.reshape(-1, 2, 2), 1).reshape(-1, 4).tolist(), classes, captions, strict=True))
    for box, number, _ in reversed(boxes):
        pen.rectangle(box, outline=class_colour(number), width=unit)
    taken: list[_Box] = []
    for box, number, caption in boxes:
        text = one_line(caption)
        font = font_for(text, size) or ImageFont.load_default(size)
        _, _, width, height = (side + 2 * unit for side in pen.textbbox((0, 0), text, font))
        if text and (place := _caption_place(box, width, height, image.size, taken)):
            taken.append(place)
            pen.rectangle(place, class_colour(number))
            pen.text((place[0] + unit, place[1]), text, "black", font)
    return image


def _caption_place(
    box: list[float], width: float, height: float, size: tuple[int, int], taken: list[_Box]
) -> _Box | None:
    """Above or below the box's top or bottom edge, wherever it covers no other caption. None in a crowd."""
    left = max(min(box[0], size[0] - width), 0)
    for wanted in (box[1] - height, box[1], box[3] - height, box[3]):
        top = max(min(wanted, size[1] - height), 0)
        right, bottom = left + width, top + height
        if not any(left < x2 and x1 < right and top < y2 and y1 < bottom for x1, y1, x2, y2 in taken):
            return left, top, right, bottom
    return None


def draw_keypoints(image: Image, points: np.ndarray, is_seen: np.ndarray) -> Image:
    """A copy with the N x K x 2 points that are seen. Seventeen are taken for COCO's joints, and get their limbs."""
    from PIL import ImageDraw

    image, unit = image.convert("RGB"), _line_width(image)
    pen, is_seen = ImageDraw.Draw(image), is_seen & (np.abs(points) < 4 * max(image.size)).all(2)
    for places, seen in zip(points.tolist(), is_seen, strict=True):
        for part, limbs in enumerate(SKELETON if len(places) == 17 else ()):
            for start, end in limbs:
                if seen[start] and seen[end]:
                    pen.line([*places[start], *places[end]], class_colour(part + 1), unit)
        for number in np.flatnonzero(seen).tolist():
            pen.circle(places[number], 1.5 * unit + 0.5, class_colour(number), "white")
    return image


def _line_width(image: Image) -> int:
    return max(round(max(image.size) / 320), 1)
