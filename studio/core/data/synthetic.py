"""Synthetic inputs: seeded values that suit each input, and sizes for its dynamic dimensions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from studio.core.data.audio.record import SoundFeatures
from studio.core.data.images import ImageInput, is_fixed
from studio.core.data.sample import Arrays
from studio.core.model import TensorSpec

_SMALL_VOCABULARY = 24


@dataclass(frozen=True)
class DynamicSizes:
    """The sizes that dynamic dimensions are given."""

    batch: int = 1
    height: int = 224
    width: int = 224
    length: int = 16  # of a sequence, a sound, and anything else


@dataclass
class InputHints:
    """What an engine knows of its inputs, by name."""

    values: Arrays = field(default_factory=dict)  # inputs to hold at one value, such as a training switch
    table_sizes: dict[str, int] = field(default_factory=dict)  # ids must stay under these
    tokenizer_folders: list[str] = field(default_factory=list)
    tokenizer: str = field(default="", repr=False)  # the model's own, packed; used before any in the folders
    sound: SoundFeatures | None = None

    def over(self, other: "InputHints") -> "InputHints":
        """These hints, completed by those of another model that takes the same inputs."""
        return InputHints(
            other.values | self.values,
            other.table_sizes | self.table_sizes,
            self.tokenizer_folders + other.tokenizer_folders,
            self.tokenizer or other.tokenizer,
            self.sound or other.sound,
        )


def synthetic_feeds(
    inputs: Sequence[TensorSpec], picture: ImageInput | None, sizes: DynamicSizes, hints: InputHints, seed: int = 0
) -> Arrays:
    shapes = shapes_for(inputs, picture, sizes)
    feeds = {}
    for index, spec in enumerate(inputs):
        rng = np.random.default_rng([seed, index])
        if spec.name in hints.values:
            feeds[spec.name] = np.asarray(hints.values[spec.name], _dtype(spec))
        elif picture and spec.name == picture.spec.name:
            batch, height, width = image_sizes(picture, sizes)
            feeds[spec.name] = picture.feed(_synthetic_image(rng, batch, picture.channels, height, width))
        else:
            setting = _setting(spec, shapes, image_sizes(picture, sizes)[1:] if picture else None)
            values = _values(spec, shapes[spec.name], rng, hints) if setting is None else setting
            feeds[spec.name] = np.broadcast_to(values, shapes[spec.name]).astype(_dtype(spec), order="C")
    return feeds


def image_sizes(picture: ImageInput, sizes: DynamicSizes) -> tuple[int, int, int]:
    batch, height, width = picture.fixed_sizes
    return batch or sizes.batch, height or sizes.height, width or sizes.width


def shapes_for(
    inputs: Sequence[TensorSpec], picture: ImageInput | None, sizes: DynamicSizes
) -> dict[str, tuple[int, ...]]:
    """A concrete shape for each input. A named dimension has one size in all inputs."""
    named: dict[str, int] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    for spec in sorted(inputs, key=lambda spec: not (picture and spec.name == picture.spec.name)):
        if picture and spec.name == picture.spec.name:
            batch, height, width = image_sizes(picture, sizes)
            each = (picture.channels, height, width) if picture.layout == "NCHW" else (height, width, picture.channels)
            shape: tuple[int, ...] = (batch, *each) if picture.batched else each
        else:
            declared = (None, None) if spec.shape is None else spec.shape
            shape = tuple(_size(declared, axis, spec is inputs[0], sizes, named) for axis in range(len(declared)))
        named.update({name: size for name, size in zip(spec.shape or (), shape, strict=False) if isinstance(name, str)})
        shapes[spec.name] = shape
    return shapes


def _size(shape: Sequence[object], axis: int, is_first_input: bool, sizes: DynamicSizes, named: dict[str, int]) -> int:
    size = shape[axis]
    if isinstance(size, int) and is_fixed(size):
        return size
    name = size if isinstance(size, str) else ""
    if name in named:
        return named[name]
    if re.search(r"past.*\+|total", name, re.IGNORECASE):
        return sizes.length + next((known for other, known in named.items() if "past" in other.lower()), 0)
    if re.search(r"past", name, re.IGNORECASE):
        return 0
    if re.search(r"batch|^[nb]$", name, re.IGNORECASE):
        return sizes.batch
    if re.search(r"seq|len|time|frame|sample|token", name, re.IGNORECASE):
        return sizes.length
    is_state = not is_first_input and axis == 1 and len(shape) == 3 and is_fixed(shape[0])  # layers x batch x width
    return sizes.batch if is_state or (axis == 0 and (len(shape) > 1 or not is_first_input)) else sizes.length


def _dtype(spec: TensorSpec) -> np.dtype:
    return np.dtype(object if spec.dtype.startswith(("str", "bytes")) else spec.dtype)


def _setting(
    spec: TensorSpec, shapes: dict[str, tuple[int, ...]], picture: tuple[int, ...] | None
) -> np.ndarray | None:
    """The usual value of an input that steers the model and holds no data; None for any other."""
    name, shape = spec.name.lower(), shapes[spec.name]
    if len(shapes) == 1 or _dtype(spec).hasobject:
        return None
    if name == "pixel_mask":  # no part of a picture is padding
        return np.array(1)
    if picture and shape[-1:] in ((2,), (3,)) and re.search(r"shape|size|im_info", name):
        return np.array([*picture, 1][: shape[-1]])
    if len(shape) > 1:
        return np.array(1) if "scale" in name and shape[-1] <= 2 else None
    if re.search(r"^sr\b|sampl\w*rate", name):
        return np.array(16000)
    if "scale" in name and shape and shape[0] <= 4:
        return np.array(1)
    if re.search(r"len", name):
        first = next(iter(shapes.values()))
        return np.array(first[1 if len(first) > 1 else 0] if first else 1)
    if shape in ((), (1,)):
        return np.array(0 if spec.dtype == "bool" or re.search(r"train|drop(?!.*keep)|phase|id\b", name) else 1)
    return None


def _values(spec: TensorSpec, shape: tuple[int, ...], rng: np.random.Generator, hints: InputHints) -> np.ndarray:
    name, dtype = spec.name.lower(), _dtype(spec)
    if dtype.hasobject:
        return rng.choice(["a cat", "the red door", "good morning", "seven"], shape)
    if "mask" in name and shape:
        # The first row is full if there are others, which are padded.
        kept = np.arange(shape[-1]) < shape[-1] - shape[-1] // 4
        mask = np.broadcast_to(kept, shape).copy()
        if len(shape) > 1 and shape[0] > 1:
            mask[0] = True
        return mask
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind not in "iu":
        return rng.standard_normal(shape, np.float32) * np.float32(0.5)
    if dtype.itemsize <= 2:  # quantized values, or sound
        limits = np.iinfo(dtype)
        spread = rng.normal((limits.min + limits.max) / 2, (limits.max - limits.min) / 8, shape)
        return np.clip(spread, limits.min, limits.max)
    if "position" in name and shape:
        return np.arange(shape[-1])
    types_only = re.search(r"type|segment", name)
    return rng.integers(0, hints.table_sizes.get(spec.name, 1 if types_only else _SMALL_VOCABULARY), shape)


def _synthetic_image(rng: np.random.Generator, batch: int, channels: int, height: int, width: int) -> np.ndarray:
    """Coloured patches at several scales. White noise averages out, and leaves deep layers idle."""
    pixels = np.zeros((batch, channels, height, width), np.float32)
    pixels += rng.normal(118, 25, (batch, channels, 1, 1))
    for patches, strength in ((3, 36), (9, 28), (31, 18), (97, 12)):
        field = rng.normal(0, strength, (batch, 1, patches, patches))
        field = (field + rng.normal(0, strength / 2, (batch, channels, patches, patches))).astype(np.float32)
        pixels += field.take(np.arange(height) * patches // height, 2).take(np.arange(width) * patches // width, 3)
    pixels += rng.integers(-6, 7, pixels.shape, np.int8)
    return pixels.round().clip(0, 255)
