"""Operators that move values without changing them."""

import itertools

import numpy as np

from studio.core.backends.mxnet.graph import Context, Converter
from studio.core.backends.unsupported import CannotEmit
from studio.core.formats.mxnet.symbol import Entry
from studio.core.passes.matching import permutation, slice_ranges

_BEYOND = 1 << 30  # an end of a slice that stands for "all"


def reshape(ctx: Context) -> Entry:
    """The first size is kept, not given, where it can be, so that the symbol takes any batch."""
    sizes = ctx.constant(1).tolist()
    if sizes and sizes[0] == ctx.shape()[0]:
        sizes[0] = 0
    return ctx.op("Reshape", ctx.x, shape=sizes)


def flatten(ctx: Context) -> Entry:
    axis = ctx.attr("axis", 1)
    if axis == 1:
        return ctx.op("Flatten", ctx.x)
    return ctx.op("Reshape", ctx.x, shape=[-1, int(np.prod(ctx.dims(axis)))] if axis else [1, -1])


def unsqueeze(ctx: Context) -> Entry:
    x, axes = ctx.x, ctx.integers("axes", 1)
    for axis in sorted(axis % (ctx.rank + len(axes)) for axis in axes):
        x = ctx.op("expand_dims", x, axis=axis)
    return x


def split(ctx: Context) -> list[Entry]:
    axis = ctx.axis(0)
    sizes = [ctx.shape(part)[axis] or 0 for part in ctx.node.outputs]
    if len(set(sizes)) == 1:
        place, _ = ctx.op("SliceChannel", ctx.x, axis=axis, num_outputs=len(sizes))
        return [(place, index) for index in range(len(sizes))]
    spans = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [ctx.op("slice_axis", ctx.x, axis=axis, begin=begin, end=end) for begin, end in spans]


def slice_tensor(ctx: Context) -> Entry:
    ranges = slice_ranges(ctx.node)
    if ranges is None:
        raise CannotEmit("its range is computed")
    begins, ends, steps = [], [], []
    for axis, size in enumerate(ctx.shape()):
        span = ranges.get(axis, slice(None))
        if size is not None and axis in ranges:  # MXNet does not clamp a range to the axis
            begin, end, step = span.indices(size)
            span = slice(begin, None if end < 0 else end, step)
        begins.append(span.start)
        ends.append(span.stop if span.stop is not None and abs(span.stop) < _BEYOND else None)
        steps.append(span.step or 1)
    return ctx.op("slice", ctx.x, begin=begins, end=ends, step=steps)


def gather(ctx: Context) -> Entry:
    axis = ctx.axis(0)
    if not ctx.is_constant(1):
        return ctx.op("take", *ctx.inputs, axis=axis)
    places = ctx.constant(1)
    places = places % ctx.dims(axis)[0] if places.min() < 0 else places
    taken = ctx.op(
        "take", ctx.x, ctx.array("places", places.astype(np.float32 if places.max() < 1 << 24 else np.int32)), axis=axis
    )
    return taken if places.ndim else ctx.op("squeeze", taken, axis=[axis])


def expand(ctx: Context) -> Entry:
    x, after = ctx.x, ctx.shape(ctx.node.outputs[0])
    for _ in range(len(after) - ctx.rank):
        x = ctx.op("expand_dims", x, axis=0)
    before = [1] * (len(after) - ctx.rank) + ctx.shape()
    return ctx.op("broadcast_to", x, shape=[0 if old == new else new for old, new in zip(before, after, strict=True)])


def depth_to_space(ctx: Context) -> Entry:
    block = ctx.attr("blocksize")
    if ctx.attr("mode", "DCR") == "DCR":
        return ctx.op("depth_to_space", ctx.x, block_size=block)
    apart = ctx.op("Reshape", ctx.x, shape=[0, ctx.dims(1)[0] // block**2, block, block, *ctx.dims(2)])
    return ctx.op("Reshape", ctx.op("transpose", apart, axes=[0, 1, 4, 2, 5, 3]), shape=[0, 0, -3, -3])


OPERATORS: dict[str, Converter] = {
    "Concat": lambda ctx: ctx.op("Concat", *ctx.inputs, dim=ctx.axis(0), num_args=len(ctx.node.inputs)),
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "Flatten": flatten,
    "Gather": gather,
    "Identity": lambda ctx: ctx.x,
    "Reshape": reshape,
    "Slice": slice_tensor,
    "SpaceToDepth": lambda ctx: ctx.op("space_to_depth", ctx.x, block_size=ctx.attr("blocksize")),
    "Split": split,
    "Squeeze": lambda ctx: ctx.op("squeeze", ctx.x, axis=ctx.integers("axes", 1) or None),
    "Tile": lambda ctx: ctx.op("tile", ctx.x, reps=ctx.constant(1).tolist()),
    "Transpose": lambda ctx: ctx.op("transpose", ctx.x, axes=permutation(ctx.node)),
    "Unsqueeze": unsqueeze,
}
