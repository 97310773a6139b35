"""Computes only the row that is used: a transformer that classifies reads one token of its last block."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.passes.matching import (
    BROADCASTING,
    RESHAPES,
    UNARY,
    attribute,
    is_op,
    operands,
    permutation,
    slice_ranges,
    static_shape,
)
from studio.core.passes.rewriter import Rewriter

_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_ELEMENTWISE = (*UNARY, *BROADCASTING)

Axes = dict[int, int]
"""By the position of a node's input, the axis of which it needs one row. Of the other inputs it needs all."""


@dataclass(frozen=True)
class _Row:
    axis: int
    index: int


def gains_by_single_rows(model: ir.Model) -> bool:
    return any(is_op(node, "MatMul", "Gemm") for node in _plan(model.graph)[0])


def compute_single_rows(model: ir.Model) -> None:
    """The model's shapes are known. Its outputs stay the same, while the narrowed layers change their shapes."""
    narrowed, needs = _plan(model.graph)
    rewriter = Rewriter(model, trust_shapes=True)
    shapes = {node: static_shape(node.outputs[0]) or () for node in narrowed}
    for node in list(model.graph):
        rewriter.insert_at(node)
        for position, value in enumerate(node.inputs):
            if value is None or (row := needs.get((node, position))) is None:
                continue
            producer = value.producer()
            if node in narrowed and producer not in narrowed:
                node.replace_input_with(position, rewriter.slice(value, row.index, row.index + 1, row.axis))
            elif node not in narrowed and producer in narrowed:  # which picks the row out of copies of it
                node.replace_input_with(position, rewriter.op("Expand", value, list(shapes[producer])))
        if node in narrowed:
            shape = [1 if axis == narrowed[node].axis else size for axis, size in enumerate(shapes[node])]
            node.outputs[0].shape = ir.Shape(shape)
            if node.op_type in RESHAPES:  # a Squeeze without axes would drop the row's
                node.op_type = "Reshape"
                node.attributes.clear()
                node.resize_inputs(2)
                node.replace_input_with(1, rewriter.constant(np.array(shape, np.int64)))


def _plan(graph: ir.Graph) -> tuple[dict[ir.Node, _Row], dict[tuple[ir.Node, int], _Row]]:
    """The nodes of whose result one row is needed, and the row that each use of a value needs."""
    narrowed, needs = dict[ir.Node, _Row](), dict[tuple[ir.Node, int], _Row]()
    for node in reversed(graph):
        if node.domain or len(node.outputs) != 1:
            continue
        if picked := _picked_row(node):
            needs[node, 0] = picked
            continue
        rows = {needs.get((use.node, use.idx)) for use in node.outputs[0].uses()}
        if len(rows) != 1 or (row := rows.pop()) is None or node.outputs[0].is_graph_output():
            continue
        if axes := _input_axes(node, row.axis):
            narrowed[node] = row
            needs.update({(node, position): _Row(axis, row.index) for position, axis in axes.items()})
    return narrowed, needs


def _picked_row(node: ir.Node) -> _Row | None:
    if not is_op(node, "Gather", "Slice") or not (shape := static_shape(node.inputs[0])):
        return None
    if node.op_type == "Slice":
        taken = {axis: range(shape[axis])[part] for axis, part in (slice_ranges(node) or {}).items() if part.step > 0}
        return next((_Row(axis, each[0]) for axis, each in taken.items() if len(each) == 1 < shape[axis]), None)
    axis = attribute(node, "axis", 0) % len(shape)
    if static_shape(node.inputs[1]) not in ((), (1,)) or (index := constant_of(node.inputs[1])) is None:
        return None
    return _Row(axis, index.item() % shape[axis]) if shape[axis] > 1 else None


def _input_axes(node: ir.Node, axis: int) -> Axes:
    """Empty unless each row along `axis` of the node's result comes from the same row of its inputs."""
    result, shapes = static_shape(node.outputs[0]), [static_shape(value) for value in node.inputs]
    if not result or not all(result) or None in map(static_shape, operands(node)):
        return {}
    first, back = next(iter(shapes), None) or (), axis - len(result)

    def broadcast(*positions: int) -> Axes:
        ranked = ((at, shapes[at] or ()) for at in positions if at < len(shapes))
        return {at: len(shape) + back for at, shape in ranked if len(shape) >= -back and shape[back] > 1}

    def is_along(name: str, default: int) -> bool:
        return bool(attribute(node, name, default) % len(result) == axis)

    match node.op_type:
        case kind if kind in _ELEMENTWISE:
            return broadcast(*range(len(shapes)))
        case kind if kind in _QUANTIZERS:
            is_per_tensor = math.prod(shapes[1] or ()) == 1
            return {0: axis} if is_per_tensor or not (is_along("axis", 1) or attribute(node, "block_size")) else {}
        case "LayerNormalization" if axis < attribute(node, "axis", -1) % len(result):
            return broadcast(0, 1, 2)
        case "Softmax" if not is_along("axis", -1):
            return {0: axis}
        case "ReduceMean" if len(first) == len(result):  # the axis has several rows, so it is not a reduced one
            return {0: axis}
        case "MatMul" if back == -2 and len(first) > 1 and len(shapes[1] or ()) > 1:
            return {0: len(first) - 2}
        case "Gemm" if axis == 0:
            return {0: attribute(node, "transA", 0), **broadcast(2)}
        case "Transpose" if order := permutation(node):
            return {0: order[axis]}
        case kind if kind in RESHAPES:
            key = math.prod(result[:axis]), result[axis]
            return next(({0: at} for at, size in enumerate(first) if (math.prod(first[:at]), size) == key), {})
    return {}
