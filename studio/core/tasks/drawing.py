"""What tasks share to draw their answers on an image."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

_COLOURS = "#ff5a5f #2fbf71 #3d8bfd #ffb400 #b36bff #00c2d1 #ff7ac6 #a3d900 #ff8a3d #8ea1ff".split()  # noqa: SIM905
_TINT_ALPHA = 130


def class_colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def tint_classes(image: Image, classes: np.ndarray) -> Image:
    """Colour each pixel by its class, in a map of any size over the whole image. Negative ones stay as they are."""
    from PIL import Image, ImageColor

    palette = np.array([(*ImageColor.getrgb(colour), _TINT_ALPHA) for colour in _COLOURS], np.uint8)
    tints = palette[classes % len(palette)]
    tints[classes < 0] = 0
    overlay = Image.fromarray(tints).resize(image.size, Image.Resampling.NEAREST)
    return Image.alpha_composite(image.convert("RGBA"), overlay).convert("RGB")
