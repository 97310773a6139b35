"""Layers that only move, repeat or interpolate values."""

import numpy as np
import onnx_ir as ir

from studio.core.backends.athos.lowering.context import Context, Converter, Tensor, channels_last, in_order
from studio.core.backends.unsupported import CannotEmit
from studio.core.passes.matching import FLOATS, permutation, slice_ranges, static_shape
from studio.core.passes.resize import COORDINATE_MODES, nearest_indices, source_coordinates


def _reshape(ctx: Context) -> Tensor:
    x, shape = ctx.x, ctx.result_shape
    mine, theirs = ([axis for axis, size in enumerate(sizes) if size != 1] for sizes in (x.shape, shape))
    held = [x.axes[axis] for axis in mine]
    if [x.shape[axis] for axis in mine] != [shape[axis] for axis in theirs] or held == sorted(held):
        return Tensor.plain(ctx.graph.reshape(x.node if held == sorted(held) else x.to_layout(ctx.graph), shape))
    # Only axes of size 1 come and go, so the others can stay in the order that they have.
    axes = list(range(len(shape)))
    for axis, place in zip(theirs, np.argsort(np.argsort(held)), strict=True):
        axes[axis] = theirs[place]
    return Tensor(ctx.graph.reshape(x.node, [shape[axis] for axis in np.argsort(axes)]), tuple(axes))


def _cast(ctx: Context) -> Tensor:
    kinds = (ir.DataType.INT32, ir.DataType.INT64) if ctx.x.node.dtype == "int64" else FLOATS
    if ctx.attr("to") not in kinds:
        raise CannotEmit("it changes between whole and real numbers")
    return ctx.x


def _concatenate(ctx: Context) -> Tensor:
    indices = [index for index, value in enumerate(ctx.node.inputs) if 0 not in (static_shape(value) or ())]
    x = ctx.tensor(next((index for index in indices if not ctx.is_constant(index)), 0))
    parts = [ctx.tensor(index).to_layout(ctx.graph, x.axes) for index in indices]
    return x.with_node(ctx.graph.concatenate(parts, x.axes[ctx.attr("axis")]))


def _gathered(ctx: Context, x: Tensor, places: dict[int, np.ndarray]) -> Tensor:
    for axis, chosen in places.items():
        x = x.with_node(ctx.graph.take(x.node, x.axes[axis], chosen))
    return x


def _slice(ctx: Context) -> Tensor:
    if (ranges := slice_ranges(ctx.node)) is None:
        raise CannotEmit("its range is computed from the input")
    return _gathered(ctx, ctx.x, {axis: np.arange(ctx.x.shape[axis])[taken] for axis, taken in ranges.items()})


def _split(ctx: Context) -> list[Tensor]:
    x, axis, count = ctx.x, ctx.attr("axis", 0), len(ctx.node.outputs)
    sizes = ctx.integers("split", 1) or [-(-x.shape[axis] // count)] * count
    return [_gathered(ctx, x, {axis: part}) for part in np.split(np.arange(x.shape[axis]), np.cumsum(sizes)[:-1])]


def _gather(ctx: Context) -> Tensor:
    axis, places = ctx.attr("axis", 0), ctx.constant(1, "index")
    y = _gathered(ctx, ctx.x, {axis: places.ravel() % ctx.x.shape[axis]})
    return y if places.ndim == 1 else Tensor.plain(ctx.graph.reshape(y.to_layout(ctx.graph), ctx.result_shape))


def _repeat(ctx: Context) -> Tensor:
    """Tile and Expand."""
    shape = ctx.result_shape
    x = ctx.x if len(shape) == len(ctx.x.axes) else Tensor.plain(ctx.x.to_layout(ctx.graph, in_order(len(shape))))
    return _gathered(ctx, x, {axis: np.arange(size) % x.shape[axis] for axis, size in enumerate(shape)})


def _pad(ctx: Context) -> Tensor:
    g, x, mode = ctx.graph, ctx.x, ctx.attr("mode", "constant")
    margins = np.zeros((len(x.axes), 2), int)
    margins[ctx.integers("axes", 3) or slice(None)] = np.reshape(ctx.integers("pads", 1), (2, -1)).T
    kept = zip(x.shape, np.minimum(margins, 0), strict=True)
    x = _gathered(ctx, x, {axis: np.arange(-start, size + end) for axis, (size, (start, end)) in enumerate(kept)})
    margins = np.maximum(margins, 0)
    if mode != "constant":
        indices = {axis: np.pad(np.arange(size), margins[axis], mode) for axis, size in enumerate(x.shape)}
        return _gathered(ctx, x, indices)
    held = [(int(start), int(end)) for start, end in margins[np.argsort(x.axes)]]
    padded, filler = g.pad(x.node, held), ctx.constant(2, "value").item() if ctx.has(2) else 0
    if filler:
        inside = np.zeros([size if any(margin) else 1 for size, margin in zip(x.node.shape, held, strict=True)])
        padded = g.apply("Add", padded, g.weight(np.pad(inside, held, constant_values=filler), role="border"))
    return x.with_node(padded)


def _resize(ctx: Context) -> Tensor:
    g, x, mode = ctx.graph, ctx.x, ctx.attr("mode", "nearest")
    if mode == "cubic" or ctx.attr("antialias", 0) or ctx.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise CannotEmit("only plain nearest and linear resizing can be written")
    ratios = np.divide(ctx.result_shape, x.shape)
    if ctx.has(2) and ctx.constant(2, "scale").size:
        ratios[list(ctx.attr("axes", range(len(ratios))))] = ctx.constant(2)
    for axis in np.flatnonzero(ratios != 1).tolist():
        size, count = x.shape[axis], ctx.result_shape[axis]
        if (placement := ctx.attr("coordinate_transformation_mode", "half_pixel")) not in COORDINATE_MODES:
            raise CannotEmit(f"it places its points by {placement}")
        places = source_coordinates(placement, size, count, ratios[axis])
        if mode == "nearest":
            x = _gathered(ctx, x, {axis: nearest_indices(places, ctx.attr("nearest_mode", "round_prefer_floor"))})
        else:
            shares = np.maximum(1 - np.abs(np.arange(size)[:, None] - places), 0)
            x = x.with_node(g.matmul(x.node, x.axes[axis], g.weight(shares, role="shares")))
    return x


def _depth_to_space(ctx: Context) -> Tensor:
    g, side, axes = ctx.graph, ctx.attr("blocksize"), channels_last(4)
    x = ctx.x.to_layout(g, axes)
    batch, height, width, depth = *x.shape[:3], x.shape[3] // side**2
    if ctx.attr("mode", "DCR") == "DCR":
        moved = g.transpose(g.reshape(x, (batch * height, width, side, side * depth)), (0, 2, 1, 3))
    else:
        moved = g.transpose(g.reshape(x, (batch * height, width, depth, side, side)), (0, 3, 1, 4, 2))
    return Tensor(g.reshape(moved, (batch, height * side, width * side, depth)), axes)


def _space_to_depth(ctx: Context) -> Tensor:
    g, side, axes = ctx.graph, ctx.attr("blocksize"), channels_last(4)
    x = ctx.x.to_layout(g, axes)
    batch, height, width, depth = x.shape[0], x.shape[1] // side, x.shape[2] // side, x.shape[3]
    moved = g.transpose(g.reshape(x, (batch * height, side, width, side * depth)), (0, 2, 1, 3))
    return Tensor(g.reshape(moved, (batch, height, width, side * side * depth)), axes)


OPERATORS: dict[str, Converter] = {
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Dropout", "Identity"), lambda ctx: ctx.x),
    **dict.fromkeys(("Expand", "Tile"), _repeat),
    "Cast": _cast,
    "Concat": _concatenate,
    "DepthToSpace": _depth_to_space,
    "Gather": _gather,
    "Pad": _pad,
    "Resize": _resize,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Transpose": lambda ctx: ctx.x.transposed(tuple(permutation(ctx.node) or (0,))),
}
