"""From a picture's file to a model's input, and back."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir

from studio.core.data.preprocessing import Layout, Preprocessing, preprocessing_of, swap_red_blue
from studio.core.data.resizing import placement_of as placement_of
from studio.core.data.resizing import resized_pixels
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, real_inputs

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"),
    *(".heic", ".heif", ".hif"),
)
# Not EPS, which would start Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "HEIF")
_CHANNEL_COUNTS = (3, 1, 4)
_NOT_A_PICTURE = re.compile(r"mask|state|past|cache|mfcc|spectro", re.IGNORECASE)


def is_fixed(size: object) -> bool:
    return isinstance(size, int) and size >= 0


@dataclass(frozen=True)
class ImageInput:
    """The input of a model that takes the picture, and the form in which it does."""

    spec: TensorSpec
    layout: Layout
    channels: int
    record: Preprocessing
    batched: bool = True

    @property
    def fixed_sizes(self) -> tuple[int | None, int | None, int | None]:
        """Batch, height and width, each None where the model leaves it open."""
        shape = self.spec.shape or (None,) * 4
        sizes = [size if isinstance(size, int) and is_fixed(size) else None for size in shape]
        height, width = sizes[-2:] if self.layout == "NCHW" else sizes[-3:-1]
        return sizes[0] if self.batched else 1, height, width

    def feed(self, pixels: np.ndarray) -> np.ndarray:
        """The input, from RGB pixels (0-255) of shape batch x channels x height x width."""
        mean, std = self.scaling(*pixels.shape[2:])
        is_swapped = self.record.channel_order == "BGR"
        ordered = pixels if not is_swapped else pixels[:, ::-1] if pixels.shape[1] == 3 else swap_red_blue(pixels, 1)
        # One copy, plane by plane, and then in place: NumPy is slow along an axis of three.
        values = ordered.astype(np.float32, order="C")
        if mean.any():
            values -= mean
        if (std != 1).any():
            values /= std
        values = values.transpose(0, 2, 3, 1) if self.layout == "NHWC" else values
        dtype = np.dtype(self.spec.dtype)
        if dtype.kind in "iu":
            values = values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.ascontiguousarray(values if self.batched else values[0], dtype)

    def pixels(self, feed: np.ndarray) -> np.ndarray:
        """The reverse of `feed`."""
        values = feed if self.batched else feed[None]
        values = values.transpose(0, 3, 1, 2) if self.layout == "NHWC" else values
        mean, std = self.scaling(*values.shape[2:])
        ordered = values.astype(np.float32) * std + mean
        return swap_red_blue(ordered, 1) if self.record.channel_order == "BGR" else ordered

    def pixels_of(self, picture: Image, height: int, width: int) -> np.ndarray:
        """Resize the image, and return its pixels as 1 x channels x height x width."""
        from PIL import Image

        mode = "RGBA" if self.channels == 4 else "RGB"
        pixels = resized_pixels(picture if picture.mode == mode else picture.convert(mode), height, width, self.record)
        if self.channels == 1:
            pixels = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
        return pixels[None].transpose(0, 3, 1, 2)

    def feed_of(self, picture: Image, batch: int, height: int, width: int) -> np.ndarray:
        """The input for an image, with the batch filled with copies of it."""
        feed = self.feed(self.pixels_of(picture, height, width))
        return feed.repeat(batch, 0) if batch > 1 else feed

    def to_image(self, feed: np.ndarray) -> Image:
        """The first image of a batch, as the model sees it."""
        from PIL import Image

        pixels = np.nan_to_num(self.pixels(feed[:1] if self.batched else feed)[0, :3]).round().clip(0, 255)
        return Image.fromarray(np.broadcast_to(pixels, (3, *pixels.shape[1:])).transpose(1, 2, 0).astype(np.uint8))

    def size_of(self, feed: np.ndarray) -> tuple[int, int]:
        """The height and width of a batch."""
        height, width = feed.shape[-2:] if self.layout == "NCHW" else feed.shape[-3:-1]
        return height, width

    def resampled(self, pixels: np.ndarray) -> np.ndarray:
        """Resample pixels that were made for another model to this input's static sizes."""
        if pixels.shape[1] != self.channels == 1:
            pixels = pixels.mean(1, keepdims=True)
        batch, height, width = self.fixed_sizes
        for axis, size in enumerate((batch, self.channels, height, width)):
            if size is not None and size != pixels.shape[axis]:
                pixels = pixels.take(np.arange(size) * pixels.shape[axis] // size, axis)
        return pixels

    def takes_the_same_as(self, other: ImageInput) -> bool:
        def form(side: ImageInput) -> object:
            record = side.record
            scaling = None if record.in_graph else (record.mean, record.std, record.mean_picture)
            return side.layout, side.batched, side.spec.dtype, record.channel_order, scaling

        return form(self) == form(other)

    def scaling(self, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        record, dtype = self.record, np.dtype(self.spec.dtype)
        # An integer input holds its own scale: what is divided down to fractions would round to nothing.
        if record.in_graph or (dtype.kind in "iu" and (max(record.std) > 4 or not any(record.mean))):
            return np.array(128 if dtype == np.int8 else 0, np.float32), np.array(1, np.float32)
        std = np.array(record.std, np.float32).reshape(-1, 1, 1)
        return self._per_channel(record.mean_array(height, width), 0), self._per_channel(std, 1)

    def _per_channel(self, numbers: np.ndarray, for_alpha: float) -> np.ndarray:
        if len(numbers) in (1, self.channels):
            return numbers
        if self.channels == 1:
            return numbers.mean(0, keepdims=True)
        return np.concatenate([numbers, np.full_like(numbers[:1], for_alpha)])[: self.channels]


def find_image_input(inputs: Sequence[TensorSpec], record: Preprocessing | None = None) -> ImageInput | None:
    """The first input that can take a picture."""
    record = record or Preprocessing()
    likely_first = sorted(inputs, key=lambda spec: (len(spec.shape or ()) != 4, bool(_NOT_A_PICTURE.search(spec.name))))
    for spec in likely_first:
        if spec.shape is None and len(inputs) == 1 and record.layout:
            return ImageInput(spec, record.layout, 3, record)
        if found := _as_image_input(spec, record):
            return found
    return None


def image_input_of(model: ir.Model) -> ImageInput | None:
    return find_image_input([TensorSpec.of(value) for value in real_inputs(model)], preprocessing_of(model))


def _as_image_input(spec: TensorSpec, record: Preprocessing) -> ImageInput | None:
    shape = spec.shape or ()
    if len(shape) not in (3, 4) or not re.match(r"b?float|u?int8|uint16", spec.dtype):
        return None
    channels: dict[Layout, object] = {"NCHW": shape[-3], "NHWC": shape[-1]}
    layouts = sorted(channels, key=lambda layout: layout != record.layout)
    # Without a batch, only three channels tell a picture from a sequence.
    counts = _CHANNEL_COUNTS if len(shape) == 4 else (3,)
    fitting = [(layout, count) for count in counts for layout in layouts if channels[layout] == count]
    if len(shape) == 4:
        fitting += [(layout, 3) for layout in layouts if not is_fixed(channels[layout]) and not fitting]
    if not fitting:
        return None
    layout, count = next((found for found in fitting if found[0] == record.layout), fitting[0])
    found = ImageInput(spec, layout, count, record, batched=len(shape) == 4)
    return found if found.batched or all(size is None or size > 4 for size in found.fixed_sizes[1:]) else None


def open_image(path: Path, keeps_alpha: bool = False, least_side: int | None = None) -> Image:
    """Decode an image to RGB, with its EXIF orientation applied and transparency made white.

    With `least_side`, a large JPEG is decoded at a fraction of its size, which is quicker.
    """
    from PIL import Image, ImageOps

    with _opened(path) as stored:
        if least_side:
            stored.draft("RGB", (least_side, least_side))
        ImageOps.exif_transpose(stored, in_place=True)  # which also decodes it
        picture = _in_8_bits(stored)
        if keeps_alpha:
            return picture.convert("RGBA")
        if picture.has_transparency_data:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        return picture if picture.mode == "RGB" else picture.convert("RGB")


def check_image_header(path: Path) -> None:
    """Raise unless the file's header is that of an image."""
    with _opened(path):
        pass


@contextmanager
def _opened(path: Path) -> Iterator[Image]:
    from PIL import Image

    _register_heif()
    warnings.filterwarnings("ignore", module=r"PIL\.")  # not `catch_warnings`, as several threads decode at once
    try:
        with Image.open(path, formats=_FORMATS) as stored:
            yield stored
    except FileNotFoundError as error:
        raise StudioError(f"{path} does not exist.", "Check the name and the folder.") from error
    except Image.DecompressionBombError as error:
        raise StudioError(f"{path.name} has over 178 million pixels.", "Use a smaller copy.") from error
    except Exception as error:  # Pillow's decoders and its EXIF reader raise all kinds
        raise StudioError(
            f"{path.name} is damaged, or is not a picture.",
            "Use a JPEG, PNG, HEIC, BMP, TIFF or WebP file.",
            str(error),
        ) from error


@cache
def _register_heif() -> None:
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _in_8_bits(picture: Image) -> Image:
    """Scale 16-bit and float images to 8 bits. Pillow would clip them at 255."""
    from PIL import Image

    if not picture.mode.startswith(("I", "F")):
        return picture
    values = np.nan_to_num(np.asarray(picture, np.float32))
    white = 65535 if picture.mode.startswith("I") else 1 if values.max() <= 1 else 255
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
