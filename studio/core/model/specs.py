"""Names, shapes and types of inputs and outputs, as models declare them and as users type them."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx_ir as ir
from pydantic_core import core_schema

Dimension = int | str | None  # a size, the name of a dynamic dimension, or unknown

_TYPE_NAMES = [
    *(f"float{bits}" for bits in (16, 32, 64)),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    "bfloat16",
    "bool",
]


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[Dimension, ...] | None  # None if the rank is unknown
    dtype: str = "float32"  # a NumPy name

    @classmethod
    def of(cls, value: ir.Value) -> Self:
        shape = None if value.shape is None else tuple(d if isinstance(d, int) else d.value for d in value.shape)
        known = value.dtype not in (None, ir.DataType.UNDEFINED)
        return cls(value.name or "", shape, value.dtype.numpy().name if value.dtype and known else "float32")

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(size, int) and size >= 0 for size in self.shape)

    def accepts(self, array: np.ndarray | None) -> bool:
        if array is None or array.dtype.name != self.dtype or len(self.shape or array.shape) != array.ndim:
            return False
        sizes = zip(self.shape or (), array.shape, strict=False)
        return all(not isinstance(size, int) or size < 0 or size == given for size, given in sizes)


@dataclass(frozen=True)
class InputShape:
    """An input as typed: `NAME=1x3x224x224`, `NAME=batchx128:int64`, `NAME=` for a scalar, or `NAME` alone."""

    name: str
    shape: tuple[int | str, ...] | None = None
    dtype: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        name, equals, rest = text.strip().rpartition("=")
        if not equals:
            return cls(rest)
        sizes, _, dtype = (part.strip() for part in rest.partition(":"))
        if not name.strip():
            raise ValueError("the input's name is missing; write it as NAME=1x3x224x224")
        if dtype and dtype.lower() not in _TYPE_NAMES:
            raise ValueError(f"the type should be one of {', '.join(_TYPE_NAMES)}")
        return cls(name.strip(), parse_shape(sizes), dtype.lower() or None)

    def __str__(self) -> str:
        if self.shape is None:
            return self.name
        joiner = "," if any("x" in str(size).lower() for size in self.shape) else "x"
        sizes = joiner.join(map(str, self.shape)) + ("," if joiner == "," and len(self.shape) == 1 else "")
        return f"{self.name}={sizes}" + (f":{self.dtype}" if self.dtype else "")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            lambda value: value if isinstance(value, cls) else cls.parse(str(value)),
            serialization=core_schema.to_string_ser_schema(when_used="json"),
        )


def parse_shape(text: str) -> tuple[int | str, ...]:
    """Parse sizes separated by `x` or commas. A word is a dynamic dimension; use commas if it has an x in it."""
    text = text.strip().strip("[]()")
    separator = r"[,;]" if re.search(r"[,;]", text) else r"\s*[xX\u00d7*]\s*|\s+"
    words = [word.strip() for word in re.split(separator, text.rstrip(",; "))] if text else []
    return tuple(_parse_size(word, axis) for axis, word in enumerate(words))


def _parse_size(word: str, axis: int) -> int | str:
    if word in ("?", "-1", "None"):
        return "batch" if axis == 0 else f"dim{axis}"
    if word.isascii() and word.isdigit() and int(word) > 0:
        return int(word)
    if word.isidentifier():
        return word
    raise ValueError(f"{word!r} is neither a size above 0 nor a word; write a shape as 1x3x224x224")


def format_shape(shape: tuple[Dimension, ...] | None) -> str:
    """Format a shape for display. `parse_shape` cannot always read it back."""
    if shape is None:
        return "unknown shape"
    return "\u00d7".join("?" if size is None else str(size) for size in shape) or "scalar"
