"""Operators that rearrange, join, cut or pad a tensor."""

import numpy as np
import onnx_ir as ir

from studio.core.formats.channels_last import perm_without_axes
from studio.core.formats.tflite.builder import const_array, like
from studio.core.formats.tflite.conversion import Constant, Conversion, Converter, Unconvertible
from studio.core.formats.tflite.network import Operator, Tensor

_END = np.iinfo(np.int32).max  # past the end of any axis


def _reshape(c: Conversion, op: Operator) -> None:
    x, given = op.inputs[0], op.optional(1)
    if given and c.rank(given) == 1:
        shape = c.index(given)
    else:
        sizes = op.option("newShape", None)
        sizes = list(op.output.shape if sizes is None else sizes)
        shape = c.builder.constant(np.array([] if sizes == [0] else sizes, np.int64))  # [0] once meant a scalar
    if x.dtype == np.complex64:
        shape = c.op("Concat", shape, [2], axis=0)
    fixed = const_array(shape)
    allow_zero = 1 if fixed is not None and 0 in fixed else None
    c.put(op.output, c.op("Reshape", c.real(x, c.flat_order(x)), shape, allowzero=allow_zero))


def _transpose(c: Conversion, op: Operator) -> None:
    """Only the recorded axis order changes. A Transpose is added later, if a consumer needs one."""
    x, order = op.inputs[0], c.order(op.inputs[0])
    perm = c.axes(op.inputs[1], len(order))
    c.put_stored(op.output, c.stored(x, order), tuple(perm.index(axis) for axis in order))


def _squeeze(c: Conversion, op: Operator) -> None:
    x, order = op.inputs[0], c.order(op.inputs[0])
    given = op.option("squeezeDims", None)
    axes = [int(axis) % len(order) for axis in ([] if given is None else given)]
    axes = sorted(set(axes)) or [axis for axis, size in enumerate(c.shape(x)) if size == 1]
    value = c.real(x, order)
    if axes:
        value = c.op("Squeeze", value, axes=sorted(map(order.index, axes)))
    c.put(op.output, value, perm_without_axes(order, axes))


def _stack(c: Conversion, op: Operator) -> None:
    parts = op.inputs if op.kind == "PACK" else op.inputs[:1]
    held = c.order(*parts)
    axis = (op.option("axis") if op.kind == "PACK" else c.integers(op.inputs[1])[0]) % (len(held) + 1)
    order = [old + (old >= axis) for old in held]
    # Beside the axis that follows it, so that an NCW sequence becomes an NCHW image.
    position = order.index(axis + 1) if 0 < axis < len(held) else axis
    order.insert(position, axis)
    pieces = [c.op("Unsqueeze", c.real(part, held), axes=[position]) for part in parts]
    c.put(op.output, c.op("Concat", *pieces, axis=position) if len(pieces) > 1 else pieces[0], tuple(order))


def _unstack(c: Conversion, op: Operator) -> None:
    order = c.order(*op.inputs)
    axis, value = op.option("axis") % len(order), c.real(op.inputs[0], order)
    for position, tensor in enumerate(op.outputs):
        c.put(tensor, c.op("Gather", value, position, axis=order.index(axis)), perm_without_axes(order, [axis]))


def _concatenate(c: Conversion, op: Operator) -> None:
    order = c.order(*op.inputs)
    axis = order.index(op.option("axis") % len(order))
    joined = c.op("Concat", *(c.real(part, order) for part in op.inputs), axis=axis)
    c.put(op.output, joined, order, op.option("fusedActivationFunction"))


def _split(c: Conversion, op: Operator) -> None:
    x, along = op.inputs[::-1] if op.kind == "SPLIT" else op.inputs[::2]
    order, count = c.order(x), len(op.outputs)
    axis, value = order.index(c.axes(along, len(order))[0]), c.real(x, order)
    total = c.builder.sizes(value, axis, axis + 1)
    if op.kind == "SPLIT":
        sizes = c.op("Div", total, [count] * count)
    else:
        given = c.index(op.inputs[1])
        rest = c.op("Sub", total, c.op("Add", c.op("ReduceSum", given), 1))  # what a size of -1 stands for
        sizes = c.op("Where", c.op("Less", given, 0), rest, given)
        if (fixed := const_array(given)) is not None and fixed.min() >= 0:
            sizes = given
    for tensor, part in zip(op.outputs, c.builder.ops("Split", count, value, sizes, axis=axis), strict=True):
        c.put(tensor, part, order)


def _slice(c: Conversion, op: Operator) -> None:
    x, order = op.inputs[0], c.order(op.inputs[0])
    starts, sizes = c.index(op.inputs[1]), c.index(op.inputs[2])
    ends = c.op("Where", c.op("Less", sizes, 0), _END, c.op("Add", starts, sizes))
    c.put(op.output, c.op("Slice", c.real(x, order), starts, ends, np.argsort(order)), order)


def _strided_slice(c: Conversion, op: Operator) -> None:
    x, strides = op.inputs[0], np.array(c.integers(op.inputs[3]))
    open_start, open_end, ellipsis, added, shrunk = (
        (op.option(f"{mask}Mask") >> np.arange(len(strides)) & 1).astype(bool)
        for mask in ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
    )
    added &= ~ellipsis
    sliced = ~(added | ellipsis)
    shrunk &= sliced
    widths = np.where(ellipsis, c.rank(x) - sliced.sum(), sliced)  # how many of the input's axes each entry covers
    axes = np.cumsum(widths) - widths
    order = tuple(range(c.rank(x))) if added.any() else c.order(x)

    starts, ends = c.index(op.inputs[1]), c.index(op.inputs[2])
    if op.option("offset"):
        ends = c.op("Add", starts, ends)
    strides = np.where(shrunk, 1, strides)
    starts = c.op("Where", open_start, np.where(strides > 0, 0, _END), starts)
    ends = c.op("Where", open_end, np.where(strides > 0, _END, -_END), ends)
    if shrunk.any():
        ends = c.op("Where", shrunk, c.op("Where", c.op("Equal", starts, -1), _END, c.op("Add", starts, 1)), ends)
    value = c.real(x, order)
    if (entries := np.flatnonzero(sliced & ~(open_start & open_end & (strides == 1) & ~shrunk))).size:
        bounds = [c.op("Gather", bound, entries) for bound in (starts, ends)]
        value = c.op("Slice", value, *bounds, np.argsort(order)[axes[entries]], strides[entries])
    if shrunk.any():
        value = c.op("Squeeze", value, axes=sorted(order.index(axis) for axis in axes[shrunk]))
    if not added.any():
        return c.put(op.output, value, perm_without_axes(order, list(axes[shrunk])))
    made = widths + added - shrunk
    return c.put(op.output, c.op("Unsqueeze", value, axes=(np.cumsum(made) - made)[added].tolist()))


def _onnx_pads(c: Conversion, paddings: Tensor, order: tuple[int, ...]) -> ir.Value:
    """Convert paddings from a (start, end) row for each axis to all the starts followed by all the ends."""
    return c.op("Reshape", c.op("Transpose", c.op("Gather", c.index(paddings), list(order))), [-1])


def _pad(c: Conversion, op: Operator) -> None:
    order, filler = c.order(op.inputs[0]), op.optional(2)
    operands = [c.real(op.inputs[0], order), _onnx_pads(c, op.inputs[1], order)]
    if filler:
        operands.append(c.op("Reshape", c.builder.constant(c.array(filler)) if filler.read else c.real(filler), []))
    c.put(op.output, c.op("Pad", *operands), order)


def _mirror_pad(c: Conversion, op: Operator) -> None:
    order = c.order(op.inputs[0])
    value = c.real(op.inputs[0], order)
    if op.option("mode") == 0:
        return c.put(op.output, c.op("Pad", value, _onnx_pads(c, op.inputs[1], order), mode="reflect"), order)
    # ONNX has no mirror that repeats the edge.
    for axis, (before, after) in enumerate(c.array(op.inputs[1])[list(order)].tolist()):
        head = [c.op("Slice", value, [before - 1], [-_END], [axis], [-1])] if before else []
        tail = [c.op("Slice", value, [-1], [-after - 1], [axis], [-1])] if after else []
        if head or tail:
            value = c.op("Concat", *head, value, *tail, axis=axis)
    return c.put(op.output, value, order)


def _tile(c: Conversion, op: Operator) -> None:
    order = c.order(op.inputs[0])
    repeats = c.op("Gather", c.index(op.inputs[1]), list(order))
    c.put(op.output, c.op("Tile", c.real(op.inputs[0], order), repeats), order)


def _reverse(c: Conversion, op: Operator) -> None:
    order = c.order(op.inputs[0])
    axes = [order.index(axis) for axis in c.axes(op.inputs[1], len(order))]
    back = [-1] * len(axes)
    c.put(op.output, c.op("Slice", c.real(op.inputs[0], order), back, [-_END] * len(axes), axes, back), order)


def _reverse_sequence(c: Conversion, op: Operator) -> None:
    leading = (op.option("batchDim"), op.option("seqDim"))
    order = (*leading, *(axis for axis in range(c.rank(op.inputs[0])) if axis not in leading))
    result = c.op("ReverseSequence", c.real(op.inputs[0], order), c.index(op.inputs[1]), batch_axis=0, time_axis=1)
    c.put(op.output, result, order)


def _broadcast(c: Conversion, op: Operator) -> None:
    x, shape = op.inputs[::-1] if op.kind == "FILL" else op.inputs
    c.put(op.output, c.op("Expand", c.real(x), c.index(shape)))


def _broadcast_shapes(c: Conversion, op: Operator) -> None:
    lengths = [size for tensor in op.inputs if isinstance(size := c.shape(tensor)[0], int)]
    if len(lengths) < 2:
        raise Unconvertible("the number of dimensions is not fixed")
    left, right = (
        c.op("Pad", c.index(tensor), [max(lengths) - length, 0], 1)
        for tensor, length in zip(op.inputs, lengths, strict=True)
    )
    c.put(op.output, c.op("Where", c.op("Equal", left, like(left, 1)), right, left))


def _shape(c: Conversion, op: Operator) -> None:
    order = c.order(*op.inputs)
    sizes = c.builder.sizes(c.stored(op.inputs[0], order))
    c.put(op.output, sizes if order == tuple(sorted(order)) else c.op("Gather", sizes, np.argsort(order)))


def _rank(c: Conversion, op: Operator) -> None:
    c.put_constant(op.output, Constant(np.array(c.rank(op.inputs[0]), np.int32)))


def _range(c: Conversion, op: Operator) -> None:
    c.put(op.output, c.op("Range", *map(c.real, op.inputs)))


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("BROADCAST_TO", "FILL"), _broadcast),
    **dict.fromkeys(("EXPAND_DIMS", "PACK"), _stack),
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    **dict.fromkeys(("SPLIT", "SPLIT_V"), _split),
    "BROADCAST_ARGS": _broadcast_shapes,
    "CONCATENATION": _concatenate,
    "MIRROR_PAD": _mirror_pad,
    "RANGE": _range,
    "RANK": _rank,
    "RESHAPE": _reshape,
    "REVERSE_SEQUENCE": _reverse_sequence,
    "REVERSE_V2": _reverse,
    "SHAPE": _shape,
    "SLICE": _slice,
    "SQUEEZE": _squeeze,
    "STRIDED_SLICE": _strided_slice,
    "TILE": _tile,
    "TRANSPOSE": _transpose,
    "UNPACK": _unstack,
}
