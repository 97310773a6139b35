"""Small copies of pictures, to show beside an answer."""

from __future__ import annotations

import io
from pathlib import Path
from typing import TYPE_CHECKING

from studio.core.data.images import open_image

if TYPE_CHECKING:
    from PIL.Image import Image

_SIDE = 640  # pixels


def thumbnail(path: Path, side: int = _SIDE) -> Image:
    from PIL import ImageOps

    return ImageOps.contain(open_image(path, least_side=side), (side, side))


def as_jpeg(image: Image) -> bytes:
    small, file = image.convert("RGB"), io.BytesIO()
    small.thumbnail((_SIDE, _SIDE))
    small.save(file, "JPEG", quality=85)
    return file.getvalue()


def from_jpeg(jpeg: bytes) -> Image:
    from PIL import Image

    return Image.open(io.BytesIO(jpeg))
