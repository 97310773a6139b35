"""The operators that choose elements: those that make a size depend on the data, and those that index."""

import math

import numpy as np
import onnx_ir as ir

from studio.core.passes.bounded.context import Bounder, Bounding, Padded
from studio.core.passes.bounded.counts import Count, Dim
from studio.core.passes.bounded.shaping import reshape
from studio.core.passes.matching import attribute, inputs_of, require_constant


def _non_zero(b: Bounding, node: ir.Node) -> Padded:
    return b.non_zero(b[node.inputs[0]])


def _compress(b: Bounding, node: ir.Node) -> Padded:
    data, condition, axis = b[node.inputs[0]], b[node.inputs[1]], attribute(node, "axis")
    if axis is None:
        data, axis = reshape(b, data, [b.product(data.dims)]), 0
    axis %= len(data.dims)
    found = b.non_zero(b.fitted(condition.value, [b.minimum(condition.dims[0], data.dims[axis])]))
    dims = (*data.dims[:axis], found.dims[1], *data.dims[axis + 1 :])
    return Padded(b.taken(data.value, b.rewriter.gather(found.value, 0), axis), dims)


def _non_max_suppression(b: Bounding, node: ir.Node) -> Padded:
    """The compiler's kernel fills its result up with -1. Boxes of the padding score less than any threshold."""
    boxes, scores, most, iou_threshold, min_score = inputs_of(node, 5)
    listed = b[scores]
    batch, classes, length = listed.bounds
    limit = max(min(int(require_constant(most, "most boxes for each class").item()), length), 0) if most else 0
    if not batch * classes * limit:
        return Padded(b.rewriter.constant(np.zeros((0, 3), np.int64)), (0, 3))
    if scores in b.dims:
        scores, min_score = b.filled(listed, -math.inf), min_score or [-math.inf]
    boxes = b.fitted(boxes, [batch, length, 4]).value
    found = b.rewriter.reshape(
        b.rewriter.like(node, boxes, scores, [limit], iou_threshold, min_score), [batch * classes * limit, 3]
    )
    return Padded(found, (b.count(b.rewriter.gather(found, 0, 1)), 3))


def _indices(b: Bounding, value: ir.Value | None, sizes: tuple[Dim, ...], spare: int | list[int] = 0) -> Padded:
    """Negative ones count from the end of the used part of the axes of `sizes`. Those in the padding are `spare`."""
    indices = b[value]
    numbers = b.op("Cast", indices.value, to=ir.DataType.INT64)
    if any(isinstance(size, Count) for size in sizes) or np.any(spare):
        ends = b.vector_of(sizes) if len(sizes) > 1 else b.value_of(sizes[0])
        numbers = b.op("Where", b.op("Less", numbers, 0), b.op("Add", numbers, ends), numbers)
    return Padded(b.filled(Padded(numbers, indices.dims), spare), indices.dims)


def _gather(b: Bounding, node: ir.Node) -> Padded:
    data = b[node.inputs[0]]
    axis = attribute(node, "axis", 0) % len(data.dims)
    indices = _indices(b, node.inputs[1], data.dims[axis : axis + 1])
    dims = (*data.dims[:axis], *indices.dims, *data.dims[axis + 1 :])
    return Padded(b.rewriter.like(node, data.value, indices.value), dims)


def _gather_nd(b: Bounding, node: ir.Node) -> Padded:
    data, first = b[node.inputs[0]], attribute(node, "batch_dims", 0)
    last = first + b[node.inputs[1]].bounds[-1]
    indices = _indices(b, node.inputs[1], data.dims[first:last])
    table = b.fitted(data.value, [*indices.dims[:first], *data.dims[first:]])
    return Padded(b.rewriter.like(node, table.value, indices.value), (*indices.dims[:-1], *data.dims[last:]))


def _gather_elements(b: Bounding, node: ir.Node) -> Padded:
    data = b[node.inputs[0]]
    axis = attribute(node, "axis", 0) % len(data.dims)
    indices = _indices(b, node.inputs[1], data.dims[axis : axis + 1])
    table = b.fitted(data.value, [*indices.dims[:axis], data.dims[axis], *indices.dims[axis + 1 :]])
    return Padded(b.rewriter.like(node, table.value, indices.value), indices.dims)


def _scatter_nd(b: Bounding, node: ir.Node) -> Padded:
    """The updates in the padding go to a spare row, which is then cut off."""
    data, depth = b[node.inputs[0]], b[node.inputs[1]].bounds[-1]
    rows, *rest = data.bounds
    indices = _indices(b, node.inputs[1], data.dims[:depth], [rows, *[0] * (depth - 1)])
    updates = b.fitted(b[node.inputs[2]].value, [*indices.dims[:-1], *data.dims[depth:]])
    longer = b.fitted(data.value, [rows + 1, *rest])
    return b.fitted(b.rewriter.like(node, longer.value, indices.value, updates.value), data.dims)


SOURCES: dict[str, Bounder] = {"Compress": _compress, "NonMaxSuppression": _non_max_suppression, "NonZero": _non_zero}
OPERATORS: dict[str, Bounder] = {
    **SOURCES,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "ScatterND": _scatter_nd,
}
