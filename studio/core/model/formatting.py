"""Shapes, sizes and values as short text."""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from studio.core.model.io.sanitize import MAP_TYPE_DOMAIN
from studio.core.model.specs import Dimension, format_shape

MAX_LISTED_ELEMENTS = 6


class ValueType(NamedTuple):
    dtype: str = ""  # empty when unknown
    shape: tuple[Dimension, ...] | None = None

    def __str__(self) -> str:
        return " ".join(filter(None, (self.dtype, shape_text(self.shape)))) or "unknown type"


def declared_type(value: ir.Value) -> ValueType:
    """Return the type that the file declares, without inference."""
    if (tensor := constant_tensor(value)) is not None:
        return tensor_type(tensor)
    shape = None if value.shape is None else tuple(d if isinstance(d, int) else d.value for d in value.shape)
    return ValueType(_type_name(value.type), shape)


def tensor_type(tensor: ir.TensorProtocol) -> ValueType:
    return ValueType(dtype_name(tensor.dtype), tuple(tensor.shape.numpy()))


def constant_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """Return the tensor of an initializer or of a Constant node's output, or None."""
    if value.const_value is not None:
        return value.const_value
    producer = value.producer()
    if producer is None or producer.op_type != "Constant":
        return None
    try:
        return ir.convenience.get_const_tensor(value)
    except (ValueError, TypeError):  # sparse, or not a valid Constant
        return None


def dtype_name(dtype: ir.DataType) -> str:
    return {"FLOAT": "float32", "DOUBLE": "float64"}.get(dtype.name, dtype.name.lower())


def _type_name(value_type: ir.TypeProtocol | None) -> str:
    if value_type is None:
        return ""
    if isinstance(value_type, ir.SequenceType | ir.OptionalType):
        container = "sequence" if isinstance(value_type, ir.SequenceType) else "optional"
        return f"{container} of {_type_name(value_type.elem_type)}"
    if isinstance(value_type, ir.TensorType | ir.SparseTensorType):
        return dtype_name(value_type.dtype)
    return "map" if getattr(value_type, "domain", "") == MAP_TYPE_DOMAIN else "opaque"


def shape_text(shape: tuple[Dimension, ...] | None) -> str:
    return "" if shape is None else format_shape(shape)


def short_shape_text(shape: tuple[Dimension, ...] | None) -> str:
    """Format a shape, cutting symbolic names to their first word if it is long: batch×sequence×768."""
    text = shape_text(shape)
    if shape is None or len(text) <= 22:
        return text
    return shape_text(tuple(size.partition("_")[0][:8] or "?" if isinstance(size, str) else size for size in shape))


def count_text(count: float) -> str:
    for scale, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "K")):
        if count >= 0.9995 * scale and count >= 10_000:
            return f"{count / scale:.3g} {suffix}"
    return f"{count:,.0f}"


def size_text(byte_count: float) -> str:
    for scale, suffix in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if byte_count >= 0.9995 * scale:
            return f"{byte_count / scale:.3g} {suffix}"
    return f"{byte_count:.0f} bytes"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def at_most(limit: int, items: list[str]) -> list[str]:
    return items if len(items) <= limit else [*items[:limit], f"and {len(items) - limit} more"]


def element_text(element: Any, digits: int = 6) -> str:
    if isinstance(element, bytes):
        return element.decode(errors="replace")
    if isinstance(element, np.generic):
        element = element.item()
    return f"{element:.{digits}g}" if isinstance(element, float) else str(element)


def small_tensor_text(tensor: ir.TensorProtocol, digits: int = 4) -> str | None:
    """Format a scalar or a short list. Return None for anything else, or if it cannot be read."""
    if len(tensor.shape) > 1 or tensor.size > MAX_LISTED_ELEMENTS:
        return None
    try:
        listed = ", ".join(element_text(element, digits) for element in tensor.numpy().ravel().tolist())
    except Exception:  # a damaged or missing tensor is listed under Problems; here it just shows its shape
        return None
    return f"[{listed}]" if len(tensor.shape) else listed


def attribute_text(attribute: ir.Attr, longest: int = 200) -> str:
    if attribute.is_ref():
        return f"the caller's {attribute.ref_attr_name}"
    value = attribute.value
    if attribute.type is ir.AttributeType.TENSOR:
        return small_tensor_text(value, digits=6) or str(tensor_type(value))
    if attribute.type is ir.AttributeType.GRAPH:
        return f"graph of {plural(len(value), 'node')}"
    if attribute.type in (ir.AttributeType.INTS, ir.AttributeType.FLOATS, ir.AttributeType.STRINGS):
        ellipsis = f", … ({len(value):,} in all)" if len(value) > longest else ""
        return ", ".join(element_text(element) for element in value[:longest]) + ellipsis
    if attribute.type in (ir.AttributeType.GRAPHS, ir.AttributeType.TENSORS):
        return plural(len(value), attribute.type.name.lower().removesuffix("s"))
    if attribute.type is ir.AttributeType.INT and attribute.name in ("to", "dtype", "output_dtype"):
        return next((dtype_name(dtype) for dtype in ir.DataType if dtype == value), str(value))
    return element_text(value)
