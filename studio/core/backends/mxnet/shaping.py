"""Operators that move values without changing them."""

import itertools

import numpy as np

from studio.core.backends.mxnet.graph import CannotWrite, Converter, Writing
from studio.core.formats.mxnet.symbol import Entry
from studio.core.passes.matching import permutation, slice_ranges

_BEYOND = 1 << 30  # an end of a slice that stands for "all"


def reshape(w: Writing) -> Entry:
    """The first size is kept, not given, where it can be, so that the symbol takes any batch."""
    sizes = w.constant(1).tolist()
    if sizes and sizes[0] == w.shape()[0]:
        sizes[0] = 0
    return w.op("Reshape", w.x, shape=sizes)


def flatten(w: Writing) -> Entry:
    axis = w.setting("axis", 1)
    if axis == 1:
        return w.op("Flatten", w.x)
    return w.op("Reshape", w.x, shape=[-1, int(np.prod(w.fixed(axis)))] if axis else [1, -1])


def unsqueeze(w: Writing) -> Entry:
    x, axes = w.x, w.integers("axes", 1)
    for axis in sorted(axis % (w.rank + len(axes)) for axis in axes):
        x = w.op("expand_dims", x, axis=axis)
    return x


def split(w: Writing) -> list[Entry]:
    axis = w.axis(0)
    sizes = [w.shape(part)[axis] or 0 for part in w.node.outputs]
    if len(set(sizes)) == 1:
        place, _ = w.op("SliceChannel", w.x, axis=axis, num_outputs=len(sizes))
        return [(place, index) for index in range(len(sizes))]
    spans = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [w.op("slice_axis", w.x, axis=axis, begin=begin, end=end) for begin, end in spans]


def slice_tensor(w: Writing) -> Entry:
    ranges = slice_ranges(w.node)
    if ranges is None:
        raise CannotWrite("its range is computed")
    begins, ends, steps = [], [], []
    for axis, size in enumerate(w.shape()):
        span = ranges.get(axis, slice(None))
        if size is not None and axis in ranges:  # MXNet does not clamp a range to the axis
            begin, end, step = span.indices(size)
            span = slice(begin, None if end < 0 else end, step)
        begins.append(span.start)
        ends.append(span.stop if span.stop is not None and abs(span.stop) < _BEYOND else None)
        steps.append(span.step or 1)
    return w.op("slice", w.x, begin=begins, end=ends, step=steps)


def gather(w: Writing) -> Entry:
    axis = w.axis(0)
    if not w.is_constant(1):
        return w.op("take", *w.inputs, axis=axis)
    places = w.constant(1)
    places = places % w.fixed(axis)[0] if places.min() < 0 else places
    taken = w.op(
        "take", w.x, w.array("places", places.astype(np.float32 if places.max() < 1 << 24 else np.int32)), axis=axis
    )
    return taken if places.ndim else w.op("squeeze", taken, axis=[axis])


def expand(w: Writing) -> Entry:
    x, after = w.x, w.shape(w.node.outputs[0])
    for _ in range(len(after) - w.rank):
        x = w.op("expand_dims", x, axis=0)
    before = [1] * (len(after) - w.rank) + w.shape()
    return w.op("broadcast_to", x, shape=[0 if old == new else new for old, new in zip(before, after, strict=True)])


def depth_to_space(w: Writing) -> Entry:
    block = w.setting("blocksize")
    if w.setting("mode", "DCR") == "DCR":
        return w.op("depth_to_space", w.x, block_size=block)
    apart = w.op("Reshape", w.x, shape=[0, w.fixed(1)[0] // block**2, block, block, *w.fixed(2)])
    return w.op("Reshape", w.op("transpose", apart, axes=[0, 1, 4, 2, 5, 3]), shape=[0, 0, -3, -3])


OPERATORS: dict[str, Converter] = {
    "Concat": lambda w: w.op("Concat", *w.inputs, dim=w.axis(0), num_args=len(w.node.inputs)),
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "Flatten": flatten,
    "Gather": gather,
    "Identity": lambda w: w.x,
    "Reshape": reshape,
    "Slice": slice_tensor,
    "SpaceToDepth": lambda w: w.op("space_to_depth", w.x, block_size=w.setting("blocksize")),
    "Split": split,
    "Squeeze": lambda w: w.op("squeeze", w.x, axis=w.integers("axes", 1) or None),
    "Tile": lambda w: w.op("tile", w.x, reps=w.constant(1).tolist()),
    "Transpose": lambda w: w.op("transpose", w.x, axes=permutation(w.node)),
    "Unsqueeze": unsqueeze,
}
