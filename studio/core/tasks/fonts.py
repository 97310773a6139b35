"""Finds a font that has a text's letters. Pillow's own has little more than ASCII."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL.ImageFont import FreeTypeFont

# Those that Windows, macOS and Linux come with. Pillow looks for them in the system's folders.
_FILES = (
    "segoeui.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf", "Arial Unicode.ttf",
    "DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc",
)  # fmt: skip
_NO_LETTER = "\U0010ffff"
_PROBE_SIZE = 16


def font_for(text: str, size: int) -> FreeTypeFont | None:
    """None if no font on this computer has all its letters."""
    font = next((font for font in _fonts() if all(_has(font, letter) for letter in text)), None)
    return _sized(font, size) if font else None


@cache
def _fonts() -> list[FreeTypeFont]:
    from PIL import ImageFont

    fonts = [own for own in [ImageFont.load_default(_PROBE_SIZE)] if isinstance(own, ImageFont.FreeTypeFont)]
    for name in _FILES:
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, _PROBE_SIZE))
    return fonts


@cache
def _sized(font: FreeTypeFont, size: int) -> FreeTypeFont:
    return font.font_variant(size=size)


@cache
def _has(font: FreeTypeFont, letter: str) -> bool:
    """A font draws every letter that it lacks alike."""
    return letter == " " or bytes(font.getmask(letter)) != bytes(font.getmask(_NO_LETTER))
