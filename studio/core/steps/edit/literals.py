"""Numbers as users type them, and as recipes hold them."""

import json
import math
import re
from typing import Any

import numpy as np
import onnx_ir as ir
from pydantic import BaseModel, ConfigDict

from studio.core.jobs import StudioError
from studio.core.model import store_array
from studio.core.model.formatting import dtype_name
from studio.core.model.specs import format_shape
from studio.core.steps.edit.value_types import data_type

LARGEST_NEW_TENSOR = 2**30  # elements
_WORD = re.compile(r"[^\s,;()\[\]]+")
_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}


class Constant(BaseModel):
    """A new weight, written out: a number, a list, or nested lists. One number fills a whole `shape`."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, ser_json_inf_nan="constants")

    values: Any
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    name: str | None = None

    def tensor(self, usual: ir.DataType | None = None) -> ir.TensorProtocol:
        array = array_of(self.values, data_type(self.dtype) if self.dtype else usual)
        return store_array(array if self.shape is None else shaped(array, self.shape))


def number(word: Any) -> int | float:
    if isinstance(word, float):
        return word
    text = str(word).strip().lower().replace("\u2212", "-")
    if text in _TRUTHS:
        return _TRUTHS[text]
    try:
        return int(text) if re.fullmatch(r"[+-]?\d{1,20}", text) else float(text)
    except ValueError:
        raise StudioError(f"“{str(word)[:40]}” is not a number.", "Type numbers as in 2, -1, 0.5 or 1e-5.") from None


def whole_number(word: Any) -> int:
    value = number(word)
    if not math.isfinite(value) or value != int(value) or not -(2**63) <= value < 2**63:
        raise StudioError(f"{word} is not a whole number of up to 64 bits.", "Type a whole number, such as 2 or -1.")
    return int(value)


def words(typed: Any) -> list[Any]:
    if isinstance(typed, str):
        return _WORD.findall(re.sub(r"(?<=\d)[x\u00d7](?=-?\d)", " ", typed))
    return list(typed) if isinstance(typed, list | tuple) else [typed]


def parse_values(typed: Any) -> Any:
    """Text as a number or as nested lists: `2` is a scalar, and `[2]` and `2,` are lists."""
    if isinstance(typed, list | tuple):
        return [parse_values(entry) for entry in typed]
    if not isinstance(typed, str):
        return number(typed)
    if typed.count("[") > 1:
        quoted = _WORD.sub(lambda word: f"{json.dumps(word[0])},", typed.replace(",", " ")).replace("]", "],")
        try:
            return parse_values(json.loads(re.sub(r",\s*(?=\]|$)", "", quoted)))
        except (ValueError, RecursionError):
            raise StudioError("The brackets do not pair up.", "Type a table as [[1, 2], [3, 4]].") from None
    found = [number(word) for word in words(typed)]
    if not found and "[" not in typed:
        raise StudioError("No numbers were given.", "Type a number, or a list such as 1, -1, 64.")
    return found[0] if len(found) == 1 and not re.search(r"[\[(,;]", typed) else found


def array_of(typed: Any, dtype: ir.DataType | None) -> np.ndarray:
    if dtype == ir.DataType.STRING:
        return np.char.encode(np.array(typed, str))
    values = parse_values(typed)
    try:
        array = np.array(values)
    except ValueError:
        raise StudioError("The rows have different lengths.", "Give each row as many numbers as the first.") from None
    return converted(array, dtype or (ir.DataType.INT64 if array.dtype.kind == "i" else ir.DataType.FLOAT))


def converted(array: np.ndarray, dtype: ir.DataType, rounding: bool = False) -> np.ndarray:
    """The array in another type. Numbers that the type cannot hold are refused, never wrapped round."""
    target = dtype.numpy()
    if array.dtype == target:
        return array
    if array.dtype.kind in "OSU" or dtype == ir.DataType.STRING:
        raise StudioError(f"These values cannot be held as {dtype_name(dtype)}.", "Choose another type.")
    if rounding and dtype.is_integer() and array.dtype.kind not in "iub":
        array = np.rint(array.astype(np.float64))
    with np.errstate(all="ignore"):
        result = array.astype(target)
        if dtype.is_floating_point():
            lost = np.isfinite(array) & ~np.isfinite(result)
        else:
            lost = (result != array) & (not rounding or dtype != ir.DataType.BOOL)
    if lost.any():
        raise StudioError(
            f"{dtype_name(dtype)} cannot hold {array[lost].flat[0]}.", "Use another number, or a wider type."
        )
    return result


def shaped(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if math.prod(shape) > LARGEST_NEW_TENSOR:
        raise StudioError(f"{format_shape(shape)} is more than {LARGEST_NEW_TENSOR:,} numbers.", "Check the shape.")
    try:
        return np.full(shape, array.reshape(())) if array.size == 1 and -1 not in shape else array.reshape(shape)
    except ValueError:
        raise StudioError(
            f"{array.size:,} numbers do not fill the shape {format_shape(shape)}.",
            f"The sizes must multiply to {array.size:,}; one of them may be -1.",
        ) from None
