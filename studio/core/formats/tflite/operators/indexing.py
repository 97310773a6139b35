"""Gather, scatter and other operators that take computed indices."""

import numpy as np
import onnx_ir as ir

from studio.core.formats.tflite.builder import like
from studio.core.formats.tflite.conversion import Conversion, Converter, Unconvertible, source_order
from studio.core.formats.tflite.network import Operator

_FLOAT_MAX = float(np.finfo(np.float32).max)
_SEGMENT_REDUCTIONS = {  # how to combine, and what an empty segment holds
    "SEGMENT_SUM": ("add", 0.0),
    "UNSORTED_SEGMENT_SUM": ("add", 0.0),
    "UNSORTED_SEGMENT_PROD": ("mul", 1.0),
    "UNSORTED_SEGMENT_MAX": ("max", -_FLOAT_MAX),
    "UNSORTED_SEGMENT_MIN": ("min", _FLOAT_MAX),
}


def _gather(c: Conversion, op: Operator) -> None:
    table, indices = op.inputs if op.kind == "GATHER" else op.inputs[::-1]
    rank, depth = c.rank(table), c.rank(indices)
    axis, batch_dims = op.option("axis") % rank, op.option("batchDims")
    batch_dims += depth if batch_dims < 0 else 0
    if not 0 <= batch_dims <= axis:
        raise Unconvertible("it has more batch axes than lie before its axis")
    if batch_dims:
        between = range(batch_dims, axis)
        value = c.real(table, (*range(batch_dims), axis, *between, *range(axis + 1, rank)))
        picked = c.op("GatherND", value, c.op("Unsqueeze", c.index(indices), axes=[-1]), batch_dims=batch_dims)
        end = axis + depth - batch_dims
        return c.put(
            op.output, picked, (*range(batch_dims), *range(axis, end), *between, *range(end, end + rank - axis - 1))
        )
    order = c.order(table) if depth == 1 else source_order(rank)
    qparams = table.quantization
    if qparams and not qparams.per_channel:  # picking first spares converting the whole table
        picked = c.dequantize(table, c.op("Gather", c.stored(table, order), c.index(indices), axis=order.index(axis)))
    else:
        picked = c.op("Gather", c.real(table, order), c.index(indices), axis=order.index(axis))
    return c.put(op.output, picked, order if depth == 1 else None)


def _gather_nd(c: Conversion, op: Operator) -> None:
    c.put(op.output, c.op("GatherND", c.real(op.inputs[0]), c.index(op.inputs[1])))


def _scatter_nd(c: Conversion, op: Operator) -> None:
    indices, updates, shape = c.index(op.inputs[0]), c.real(op.inputs[1]), c.index(op.inputs[2])
    c.put(op.output, c.op("ScatterND", c.op("Expand", like(updates, 0), shape), indices, updates, reduction="add"))


def _sparse_to_dense(c: Conversion, op: Operator) -> None:
    indices, shape, values, background = op.inputs
    rows = c.index(indices) if c.rank(indices) == 2 else c.op("Reshape", c.index(indices), [-1, 1])
    updates = c.op("Expand", c.real(values), c.builder.sizes(rows, 0, 1))
    c.put(op.output, c.op("ScatterND", c.op("Expand", c.real(background), c.index(shape)), rows, updates))


def _reduce_segments(c: Conversion, op: Operator) -> None:
    reduction, empty = _SEGMENT_REDUCTIONS[op.kind]
    data, segments = c.real(op.inputs[0]), c.index(op.inputs[1])
    if op.output.dtype and op.output.dtype.kind == "i":
        empty = min(max(empty, np.iinfo(op.output.dtype).min), np.iinfo(op.output.dtype).max)
    given = op.optional(2)
    count = c.op("Reshape", c.index(given) if given else c.op("Add", c.op("ReduceMax", segments), 1), [1])
    # A negative segment means "leave out", so those go into a spare last row.
    shape = c.op("Concat", c.op("Add", count, 1), c.builder.sizes(data, c.rank(op.inputs[1])), axis=0)
    rows = c.op("Unsqueeze", c.op("Max", segments, -1), axes=[-1])
    combined = c.op("ScatterND", c.op("Expand", like(data, empty), shape), rows, data, reduction=reduction)
    c.put(op.output, c.builder.slice(combined, 0, 0, -1))


def _one_hot(c: Conversion, op: Operator) -> None:
    """Convert by comparison, because ONNX's OneHot counts a negative index from the end."""
    indices, depth, on, off = op.inputs
    rank = c.rank(indices)
    axis = op.option("axis") % (rank + 1)
    classes = c.op("Reshape", c.op("Range", 0, c.op("Reshape", c.index(depth), []), 1), [-1] + [1] * (rank - axis))
    is_hot = c.op("Equal", c.op("Unsqueeze", c.index(indices), axes=[axis]), classes)
    c.put(op.output, c.op("Where", is_hot, c.real(on), c.real(off)))


def _where(c: Conversion, op: Operator) -> None:
    c.put(op.output, c.op("Transpose", c.op("NonZero", c.stored(op.inputs[0]))))


def _unique(c: Conversion, op: Operator) -> None:
    value = c.real(op.inputs[0])
    if value.dtype == ir.DataType.INT32:  # which ONNX Runtime's Unique does not take
        value = c.builder.cast(value, np.int64)
    distinct, _, indices = c.builder.ops("Unique", 3, value, sorted=0)
    c.put(op.outputs[0], distinct)
    c.put(op.outputs[1], indices)


def _update_slice(c: Conversion, op: Operator) -> None:
    whole, part, b = c.real(op.inputs[0]), c.real(op.inputs[1]), c.builder
    room = c.op("Sub", b.sizes(whole), b.sizes(part))
    before = c.op("Min", c.op("Max", c.index(op.inputs[2]), 0), room)
    pads = c.op("Concat", before, c.op("Sub", room, before), axis=0)
    inside = b.cast(c.op("Pad", c.op("Expand", 1.0, b.sizes(part)), pads), bool)
    updated = c.op("Where", inside, c.op("Pad", part, pads), whole)
    updated.shape = whole.shape
    c.put(op.output, updated)


def _set_diagonal(c: Conversion, op: Operator) -> None:
    diagonal = c.real(op.inputs[-1])
    if op.kind == "MATRIX_DIAG":
        rest, plane = c.builder.constant(like(diagonal, 0)), c.op("Tile", c.builder.sizes(diagonal, -1), [2])
    else:
        rest = c.real(op.inputs[0])
        plane = c.builder.sizes(rest, -2)
    rows, columns = (c.op("Range", 0, c.op("Gather", plane, axis), 1) for axis in (0, 1))
    last = c.op("Sub", c.builder.sizes(diagonal, -1), 1)
    spread = c.op("Unsqueeze", c.op("Gather", diagonal, c.op("Min", columns, last), axis=-1), axes=[-2])
    c.put(op.output, c.op("Where", c.op("Equal", c.op("Unsqueeze", rows, axes=[1]), columns), spread, rest))


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("GATHER", "EMBEDDING_LOOKUP"), _gather),
    **dict.fromkeys(("MATRIX_DIAG", "MATRIX_SET_DIAG"), _set_diagonal),
    **dict.fromkeys(_SEGMENT_REDUCTIONS, _reduce_segments),
    "DYNAMIC_UPDATE_SLICE": _update_slice,
    "GATHER_ND": _gather_nd,
    "ONE_HOT": _one_hot,
    "SCATTER_ND": _scatter_nd,
    "SPARSE_TO_DENSE": _sparse_to_dense,
    "UNIQUE": _unique,
    "WHERE": _where,
}
