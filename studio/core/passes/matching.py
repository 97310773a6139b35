"""Pattern-matching helpers for rewrite rules."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.model.builder import InvalidNode
from studio.core.model.graphs import subgraphs

Size = int | str  # a string is a symbol; see `model.shapes.dimensions`

UNARY = frozenset({
    "Abs", "Cast", "Ceil", "Celu", "Clip", "Cos", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish",
    "Identity", "IsNaN", "LeakyRelu", "Log", "Mish", "Neg", "Not", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid",
    "Sign", "Sin", "Softplus", "Softsign", "Sqrt", "Tanh",
})  # fmt: skip
BROADCASTING = frozenset({
    "Add", "And", "Div", "Equal", "Greater", "Less", "Max", "Mean", "Min", "Mul", "Or", "Pow", "Sub", "Sum", "Where",
})  # fmt: skip
RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16)


class CannotRewrite(InvalidNode):
    """Why a rule cannot rewrite a node that it is meant for."""


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and node.op_type in op_types and node.domain == ""


def operand(node: ir.Node, index: int) -> ir.Value | None:
    """Return an optional input, or None."""
    return node.inputs[index] if index < len(node.inputs) else None


def inputs_of(node: ir.Node, count: int) -> list[Any]:
    """Return exactly `count` inputs, with None for those left out."""
    return [*node.inputs, *[None] * count][:count]


def first_input(node: ir.Node) -> ir.Value:
    value = node.inputs[0]
    assert value is not None
    return value


def operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def producer_of(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if is_op(node, *op_types) else None


def exclusive_producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """Return the producer if it is one of `op_types` and the value has only one use."""
    return producer_of(value, *op_types) if value is not None and sole_consumer(value) else None


def sole_consumer(value: ir.Value) -> ir.Node | None:
    uses = value.uses()
    return next(iter(uses)).node if len(uses) == 1 and not value.is_graph_output() else None


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def is_constant(value: ir.Value | None) -> bool:
    """Unlike `constant_of`, this reads no data."""
    return value is not None and (value.is_initializer() or producer_of(value, "Constant") is not None)


def symbolic_shape(value: ir.Value | None) -> tuple[Size, ...] | None:
    if value is None or value.shape is None:
        return None
    return tuple(size if isinstance(size, int) else size.value or f"?{id(size)}" for size in value.shape)


def static_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    return value.shape.numpy() if value is not None and value.shape is not None and value.shape.is_static() else None


def require_shape(value: ir.Value | None) -> tuple[int, ...]:
    if (shape := static_shape(value)) is None:
        raise CannotRewrite("the sizes of its tensors are not fixed")
    return shape


def require_constant(value: ir.Value | None, role: str) -> np.ndarray:
    if (array := constant_of(value)) is None:
        raise CannotRewrite(f"its {role} is computed while the model runs")
    return array


def rank_of(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def scalar_of(value: ir.Value | None) -> float | None:
    """The number in a constant of one element."""
    if not is_constant(value) or any(size != 1 for size in symbolic_shape(value) or ()):
        return None
    array = constant_of(value)
    return float(array.item()) if array is not None and array.size == 1 and array.dtype.kind in "fiub" else None


def is_close_to(value: ir.Value | None, number: float) -> bool:
    found = scalar_of(value)
    return found is not None and abs(found - number) <= 1e-4 * abs(number)


def array_of(value: ir.Value | None) -> np.ndarray:
    array = constant_of(value)
    assert array is not None
    return array


def split_constant(node: ir.Node) -> tuple[ir.Value, ir.Value] | None:
    """Return (variable, constant) for a binary node that has exactly one constant input."""
    if len(node.inputs) != 2 or is_constant(node.inputs[0]) == is_constant(node.inputs[1]):
        return None
    left, right = operands(node)
    return (right, left) if is_constant(left) else (left, right)


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def attributes(node: ir.Node, *without: str) -> dict[str, Any]:
    return {name: found.value for name, found in node.attributes.items() if name not in without}


def int_list(node: ir.Node, name: str, index: int) -> list[int] | None:
    """A list that is an attribute in old opsets and an input in new ones. Empty if left out; None if computed."""
    if name in node.attributes:
        return list(attribute(node, name))
    if (value := operand(node, index)) is None:
        return []
    array = constant_of(value)
    return None if array is None else [int(number) for number in array.reshape(-1)]


def slice_ranges(node: ir.Node) -> dict[int, slice] | None:
    """Return a Slice's range for each axis. None if that is computed, or an axis is negative and the rank unknown."""
    starts, ends, axes, steps = (int_list(node, *at) for at in (("starts", 1), ("ends", 2), ("axes", 3), ("steps", 4)))
    if starts is None or ends is None or axes is None or steps is None:
        return None
    axes, rank = axes or list(range(len(starts))), rank_of(node.inputs[0])
    if rank is None and min(axes, default=0) < 0:
        return None
    ranges = zip(axes, starts, ends, steps or [1] * len(starts), strict=False)
    return {axis + (rank or 0) if axis < 0 else axis: slice(*taken) for axis, *taken in ranges}


def permutation(node: ir.Node) -> list[int] | None:
    rank = rank_of(node.inputs[0])
    return list(attribute(node, "perm") or []) or (None if rank is None else list(range(rank))[::-1])


def reduces_last_axis(node: ir.Node) -> bool:
    last = ([-1], [(rank_of(node.inputs[0]) or 0) - 1])
    return attribute(node, "keepdims", 1) == 1 and int_list(node, "axes", 1) in last


def is_plain_onnx_op(node: ir.Node, opset: int) -> bool:
    return not node.domain and onnx.defs.has(node.op_type, opset) and not any(subgraphs(node))


def typed_slots(node: ir.Node, opset: int) -> Iterator[tuple[ir.Value, str, list[str]]]:
    """Each input and output, with the name of its type parameter and the types that it may have."""
    schema = onnx.defs.get_schema(node.op_type, opset)
    allowed = {limit.type_param_str: list(limit.allowed_type_strs) for limit in schema.type_constraints}
    for values, formals in ((node.inputs, schema.inputs), (node.outputs, schema.outputs)):
        for at, value in enumerate(values):
            if value is not None and formals:
                parameter = formals[min(at, len(formals) - 1)].type_str
                yield value, parameter, allowed.get(parameter, [parameter])
