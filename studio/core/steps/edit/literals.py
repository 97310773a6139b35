"""Parses numbers and tensors as users type them, and as recipes hold them."""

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

MAX_NEW_ELEMENTS = 2**30  # elements
_WORD = re.compile(r"[^\s,;()\[\]]+")
_BOOL_WORDS = {"true": 1, "false": 0, "yes": 1, "no": 0}


class Constant(BaseModel):
    """A new weight, written out: a number, a list, or nested lists. One number fills a whole `shape`."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, ser_json_inf_nan="constants")

    values: Any
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    name: str | None = None

    def tensor(self, default_dtype: ir.DataType | None = None) -> ir.TensorProtocol:
        array = parse_array(self.values, data_type(self.dtype) if self.dtype else default_dtype)
        return store_array(array if self.shape is None else reshape_or_fill(array, self.shape))


def parse_number(word: Any) -> int | float:
    if isinstance(word, float):
        return word
    text = str(word).strip().lower().replace("\u2212", "-")
    if text in _BOOL_WORDS:
        return _BOOL_WORDS[text]
    try:
        return int(text) if re.fullmatch(r"[+-]?\d{1,20}", text) else float(text)
    except ValueError:
        raise StudioError(f"“{str(word)[:40]}” is not a number.", "Type numbers as in 2, -1, 0.5 or 1e-5.") from None


def parse_int(word: Any) -> int:
    value = parse_number(word)
    if not math.isfinite(value) or value != int(value) or not -(2**63) <= value < 2**63:
        raise StudioError(f"{word} is not a whole number of up to 64 bits.", "Type a whole number, such as 2 or -1.")
    return int(value)


def tokens(raw: Any) -> list[Any]:
    if isinstance(raw, str):
        return _WORD.findall(re.sub(r"(?<=\d)[x\u00d7](?=-?\d)", " ", raw))
    return list(raw) if isinstance(raw, list | tuple) else [raw]


def parse_values(raw: Any) -> Any:
    """Parse text as a number or nested lists: `2` is a scalar, and `[2]` and `2,` are lists."""
    if isinstance(raw, list | tuple):
        return [parse_values(entry) for entry in raw]
    if not isinstance(raw, str):
        return parse_number(raw)
    if raw.count("[") > 1:
        quoted = _WORD.sub(lambda word: f"{json.dumps(word[0])},", raw.replace(",", " ")).replace("]", "],")
        try:
            return parse_values(json.loads(re.sub(r",\s*(?=\]|$)", "", quoted)))
        except (ValueError, RecursionError):
            raise StudioError("The brackets do not pair up.", "Type a table as [[1, 2], [3, 4]].") from None
    found = [parse_number(word) for word in tokens(raw)]
    if not found and "[" not in raw:
        raise StudioError("No numbers were given.", "Type a number, or a list such as 1, -1, 64.")
    return found[0] if len(found) == 1 and not re.search(r"[\[(,;]", raw) else found


def parse_array(raw: Any, dtype: ir.DataType | None) -> np.ndarray:
    if dtype == ir.DataType.STRING:
        return np.char.encode(np.array(raw, str))
    values = parse_values(raw)
    try:
        array = np.array(values)
    except ValueError:
        raise StudioError("The rows have different lengths.", "Give each row as many numbers as the first.") from None
    return cast_checked(array, dtype or (ir.DataType.INT64 if array.dtype.kind == "i" else ir.DataType.FLOAT))


def cast_checked(array: np.ndarray, dtype: ir.DataType, rounding: bool = False) -> np.ndarray:
    """Cast to `dtype`. Values that it cannot hold are refused, never wrapped round."""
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


def reshape_or_fill(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if math.prod(shape) > MAX_NEW_ELEMENTS:
        raise StudioError(f"{format_shape(shape)} is more than {MAX_NEW_ELEMENTS:,} numbers.", "Check the shape.")
    try:
        return np.full(shape, array.reshape(())) if array.size == 1 and -1 not in shape else array.reshape(shape)
    except ValueError:
        raise StudioError(
            f"{array.size:,} numbers do not fill the shape {format_shape(shape)}.",
            f"The sizes must multiply to {array.size:,}; one of them may be -1.",
        ) from None
