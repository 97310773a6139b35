"""Follows what a graph computes from the shapes of padded tensors, so that the sizes made from it have bounds."""

import functools
import operator
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.passes.bounded.context import Bounding
from studio.core.passes.bounded.counts import Count, Dim, high, low
from studio.core.passes.constant_folding import evaluate_node
from studio.core.passes.matching import attribute, is_constant, operands, require_shape, static_shape

_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)
_MAX_ELEMENTS = 64
# The operators that only move elements, and the operands that hold those.
_MOVED = {
    **dict.fromkeys(("Cast", "Expand", "Gather", "Identity", "Reshape", "Slice"), slice(1)),
    **dict.fromkeys(("Squeeze", "Transpose", "Unsqueeze"), slice(1)),
    "Concat": slice(None),
    "Where": slice(1, None),
}


def sizes_from(b: Bounding, node: ir.Node) -> np.ndarray | None:
    """The `Dim`s that the node gives. None if it gives something else."""
    inputs, output = operands(node), node.outputs[0]
    if node.op_type in ("Shape", "Size") and inputs[0] in b.dims:
        dims = b.dims[inputs[0]][attribute(node, "start", 0) : attribute(node, "end")]
        return np.array(dims if node.op_type == "Shape" else b.product(dims), object)
    shape = static_shape(output)
    if shape is None or np.prod(shape) > _MAX_ELEMENTS or not any(value in b.sizes for value in inputs):
        return None
    if not all(value in b.sizes or is_constant(value) for value in inputs):
        return None
    if node.op_type == "Equal":
        differences = np.ravel(b.array(inputs[0]) - b.array(inputs[1]))
        is_decided = all(isinstance(each, int) or low(each) > 0 or high(each) < 0 for each in differences)
        return np.reshape([each == 0 for each in differences], shape).astype(object) if is_decided else None
    if output.dtype not in _INTEGERS:
        return None
    return _moved(b, node) if node.op_type in _MOVED else _combined(b, node)


def tensor_of(b: Bounding, sizes: np.ndarray, like: ir.Value) -> ir.Value:
    if not any(isinstance(size, Count) for size in sizes.flat):
        return b.rewriter.weight(sizes, like)
    value = b.op("Cast", b.reshaped(b.vector_of(list(sizes.flat)), sizes.shape).value, to=like.dtype)
    b.sizes[value] = sizes
    return value


def _moved(b: Bounding, node: ir.Node) -> np.ndarray | None:
    """Run the operator on the elements' numbers in a list of them all."""
    elements: list[Dim] = []
    feeds, moved = {}, node.inputs[_MOVED[node.op_type]]
    for value in operands(node):
        if value in moved:
            array = b.array(value)
            feeds[value.name or ""] = np.arange(array.size).reshape(array.shape) + len(elements)
            elements += array.flat
        elif (contents := constant_of(value)) is not None:
            feeds[value.name or ""] = contents
        else:
            return None
    numbers = evaluate_node(ir.serde.serialize_node(node), feeds, b.rewriter.opset)
    return np.array(np.array(elements, object)[numbers[0]], object) if numbers else None


def _combined(b: Bounding, node: ir.Node) -> np.ndarray | None:
    functions: dict[str, Callable[[Dim, Dim], Dim]] = {
        **dict.fromkeys(("Add", "ReduceSum"), operator.add),
        **dict.fromkeys(("Mul", "ReduceProd"), b.times),
        **dict.fromkeys(("Min", "ReduceMin"), b.minimum),
        **dict.fromkeys(("Max", "ReduceMax"), b.maximum),
        "Sub": operator.sub,
        "Div": b.quotient,
    }
    if (function := functions.get(node.op_type)) is None:
        return None
    if not node.op_type.startswith("Reduce"):
        return np.array(functools.reduce(np.frompyfunc(function, 2, 1), map(b.array, operands(node))), object)
    shape = require_shape(node.outputs[0])
    return np.full(shape, functools.reduce(function, b.listed(node.inputs[0])), object) if np.prod(shape) == 1 else None
