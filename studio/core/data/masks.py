"""Ground-truth masks for semantic segmentation: from a picture of classes, or from the outlines of objects."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from studio.core.data.annotations import Annotation, Colour, Label, Objects
from studio.core.data.images import check_image_header
from studio.core.jobs import StudioError

BACKGROUND = "background"  # the label of what no outline covers
_IGNORED = 255  # Pascal VOC's and Cityscapes' value for pixels that do not count
_MAX_PIXELS = 200_000_000


@dataclass(frozen=True)
class Mask:
    indices: np.ndarray  # height x width, into `labels`
    labels: list[Label | None]  # None for pixels that do not count


def read_mask(annotation: Annotation, image_size: tuple[int, int], is_binary: bool) -> Mask | None:
    """The sample's mask, if it has one. `is_binary` says that the model tells only foreground from background."""
    if annotation.target is None:
        objects = annotation.objects
        return _painted(objects, image_size, is_binary) if objects and objects.segments is not None else None
    path = annotation.target
    indices, values, palette = _distinct_values(path)
    if indices.shape == image_size and image_size[0] != image_size[1]:
        raise StudioError(
            f"The mask {path.name} is turned on its side, compared with its picture.",
            "Save the picture and the mask the same way up.",
        )
    if annotation.legend:
        return Mask(indices, [_named(value, palette, annotation.legend, path) for value in values])
    return Mask(indices, _numbered(values, is_binary, path))


def segment_pixels(segment: Any, image_size: tuple[int, int]) -> np.ndarray:
    """COCO's polygons or RLE as height x width booleans."""
    from faster_coco_eval.core import mask

    height, width = image_size[::-1] if isinstance(segment, list) else segment["size"]
    if not 0 < height * width <= _MAX_PIXELS:
        raise StudioError(f"An object's mask is {width} by {height} pixels.", "Export the data set again.")
    if isinstance(segment, list):
        segment = mask.merge(mask.frPyObjects(segment, height, width))
    elif isinstance(segment["counts"], list):
        segment = mask.frPyObjects(segment, height, width)
    return np.asarray(mask.decode(segment), bool)


def encode_segment(pixels: np.ndarray) -> Any:
    from faster_coco_eval.core import mask

    return mask.encode(np.asfortranarray(pixels, np.uint8))


def _painted(objects: Objects, image_size: tuple[int, int], is_binary: bool) -> Mask:
    indices = np.zeros(image_size[::-1], np.int32)
    areas = np.prod(objects.boxes[:, 2:] - objects.boxes[:, :2], 1)
    for at in np.argsort(-areas):  # small things lie on top of large ones
        indices[segment_pixels((objects.segments or ())[at], image_size)] = at + 1
    return Mask(indices, [0, *[1] * len(areas)] if is_binary else [BACKGROUND, *objects.labels])


def _distinct_values(path: Path) -> tuple[np.ndarray, list[int | Colour], list[int]]:
    """Each pixel's index into the numbers or colours that occur, those, and the file's palette if it has one."""
    from PIL import Image, ImageOps

    check_image_header(path)
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, ValueError, SyntaxError) as error:
        raise StudioError(f"The mask {path.name} is damaged.", "Export it again, as PNG.", str(error)) from error
    if len(image.getbands()) == 1:
        pixels = np.asarray(image.convert("L") if image.mode == "1" else image)
        numbers = np.unique(pixels)
        return np.searchsorted(numbers, pixels), [int(number) for number in numbers], image.getpalette() or []
    on_black = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    packed = np.asarray(on_black).view("<u4")[..., 0]
    numbers = np.unique(packed)
    colours = [(red, green, blue) for red, green, blue, _ in numbers.view(np.uint8).reshape(-1, 4).tolist()]
    return np.searchsorted(numbers, packed), list(colours), []


def _named(value: int | Colour, palette: list[int], legend: Mapping[int | Colour, str], path: Path) -> Label | None:
    keys: list[Any] = [value, _number_of(value)]
    if isinstance(value, int):
        keys = [tuple(palette[3 * value : 3 * value + 3]), value, (value,) * 3]
    if name := next((legend[key] for key in keys if key in legend), None):
        return name
    if _IGNORED in keys:
        names = list(dict.fromkeys(legend.values()))
        return names[1] if len(names) == 2 and not palette and value != _voc_colour(_IGNORED) else None
    raise StudioError(
        f"The mask {path.name} has the value {value}, which is not in the data set's list of classes.",
        "Add it to that list. Save masks as PNG, and resize them without smoothing.",
    )


def _numbered(values: list[int | Colour], is_binary: bool, path: Path) -> list[Label | None]:
    numbers = [_number_of(value) for value in values]
    if is_binary and not set(numbers) <= {0, 1, 2, _IGNORED}:  # white or a colour on black, perhaps with soft edges
        levels = [value if isinstance(value, int) else max(value) for value in values]
        if max(levels) > 100:
            return [int(2 * level > max(levels)) for level in levels]
    if None in numbers:
        raise StudioError(
            f"The mask {path.name} is in colour, and nothing says which class each colour is.",
            "Put a labelmap.txt beside the folder of masks, with a line for each class, such as road:128,64,128",
        )
    white = 1 if is_binary and 1 not in numbers else None
    return [white if number == _IGNORED else number for number in numbers]


def _number_of(value: int | Colour) -> int | None:
    """The class number that a pixel stands for by itself: its grey level, or its place among Pascal VOC's colours."""
    if isinstance(value, int):
        return value
    if value in _VOC_NUMBERS:
        return _VOC_NUMBERS[value]
    return value[0] if len(set(value)) == 1 else None


def _voc_colour(number: int) -> Colour:
    red, green, blue = (sum((number >> 3 * step + bit & 1) << 7 - step for step in range(3)) for bit in range(3))
    return red, green, blue


_VOC_NUMBERS = {_voc_colour(number): number for number in (*range(21), _IGNORED)}
