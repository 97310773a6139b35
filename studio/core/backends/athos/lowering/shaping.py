"""Layers that only move, repeat or interpolate values."""

import numpy as np
import onnx_ir as ir

from studio.core.backends.athos.lowering.context import Converter, Lowering, Tensor, channels_last, in_order
from studio.core.backends.athos.lowering.graph import CannotExport
from studio.core.passes.matching import FLOATS, fixed_shape, permutation, slice_ranges
from studio.core.passes.resize import COORDINATE_MODES, nearest_indices, source_coordinates


def _reshape(w: Lowering) -> Tensor:
    x, shape = w.x, w.result_shape
    mine, theirs = ([axis for axis, size in enumerate(sizes) if size != 1] for sizes in (x.shape, shape))
    held = [x.axes[axis] for axis in mine]
    if [x.shape[axis] for axis in mine] != [shape[axis] for axis in theirs] or held == sorted(held):
        return Tensor.plain(w.graph.reshape(x.node if held == sorted(held) else x.laid_out(w.graph), shape))
    # Only axes of size 1 come and go, so the others can stay in the order that they have.
    axes = list(range(len(shape)))
    for axis, place in zip(theirs, np.argsort(np.argsort(held)), strict=True):
        axes[axis] = theirs[place]
    return Tensor(w.graph.reshape(x.node, [shape[axis] for axis in np.argsort(axes)]), tuple(axes))


def _cast(w: Lowering) -> Tensor:
    kinds = (ir.DataType.INT32, ir.DataType.INT64) if w.x.node.dtype == "int64" else FLOATS
    if w.setting("to") not in kinds:
        raise CannotExport("it changes between whole and real numbers")
    return w.x


def _concatenate(w: Lowering) -> Tensor:
    indices = [index for index, value in enumerate(w.node.inputs) if 0 not in (fixed_shape(value) or ())]
    x = w.tensor(next((index for index in indices if not w.is_constant(index)), 0))
    parts = [w.tensor(index).laid_out(w.graph, x.axes) for index in indices]
    return x.holding(w.graph.concatenate(parts, x.axes[w.setting("axis")]))


def _taken(w: Lowering, x: Tensor, places: dict[int, np.ndarray]) -> Tensor:
    for axis, chosen in places.items():
        x = x.holding(w.graph.take(x.node, x.axes[axis], chosen))
    return x


def _slice(w: Lowering) -> Tensor:
    if (ranges := slice_ranges(w.node)) is None:
        raise CannotExport("its range is computed from the input")
    return _taken(w, w.x, {axis: np.arange(w.x.shape[axis])[taken] for axis, taken in ranges.items()})


def _split(w: Lowering) -> list[Tensor]:
    x, axis, count = w.x, w.setting("axis", 0), len(w.node.outputs)
    sizes = w.integers("split", 1) or [-(-x.shape[axis] // count)] * count
    return [_taken(w, x, {axis: part}) for part in np.split(np.arange(x.shape[axis]), np.cumsum(sizes)[:-1])]


def _gather(w: Lowering) -> Tensor:
    axis, places = w.setting("axis", 0), w.constant(1, "index")
    y = _taken(w, w.x, {axis: places.ravel() % w.x.shape[axis]})
    return y if places.ndim == 1 else Tensor.plain(w.graph.reshape(y.laid_out(w.graph), w.result_shape))


def _repeat(w: Lowering) -> Tensor:
    """Tile and Expand."""
    shape = w.result_shape
    x = w.x if len(shape) == len(w.x.axes) else Tensor.plain(w.x.laid_out(w.graph, in_order(len(shape))))
    return _taken(w, x, {axis: np.arange(size) % x.shape[axis] for axis, size in enumerate(shape)})


def _pad(w: Lowering) -> Tensor:
    g, x, mode = w.graph, w.x, w.setting("mode", "constant")
    margins = np.zeros((len(x.axes), 2), int)
    margins[w.integers("axes", 3) or slice(None)] = np.reshape(w.integers("pads", 1), (2, -1)).T
    kept = zip(x.shape, np.minimum(margins, 0), strict=True)
    x = _taken(w, x, {axis: np.arange(-start, size + end) for axis, (size, (start, end)) in enumerate(kept)})
    margins = np.maximum(margins, 0)
    if mode != "constant":
        return _taken(w, x, {axis: np.pad(np.arange(size), margins[axis], mode) for axis, size in enumerate(x.shape)})
    held = [(int(start), int(end)) for start, end in margins[np.argsort(x.axes)]]
    padded, filler = g.pad(x.node, held), w.constant(2, "value").item() if w.has(2) else 0
    if filler:
        inside = np.zeros([size if any(margin) else 1 for size, margin in zip(x.node.shape, held, strict=True)])
        padded = g.each("Add", padded, g.weight(np.pad(inside, held, constant_values=filler), role="border"))
    return x.holding(padded)


def _resize(w: Lowering) -> Tensor:
    g, x, mode = w.graph, w.x, w.setting("mode", "nearest")
    if mode == "cubic" or w.setting("antialias", 0) or w.setting("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise CannotExport("only plain nearest and linear resizing can be written")
    ratios = np.divide(w.result_shape, x.shape)
    if w.has(2) and w.constant(2, "scale").size:
        ratios[list(w.setting("axes", range(len(ratios))))] = w.constant(2)
    for axis in np.flatnonzero(ratios != 1).tolist():
        size, count = x.shape[axis], w.result_shape[axis]
        if (placement := w.setting("coordinate_transformation_mode", "half_pixel")) not in COORDINATE_MODES:
            raise CannotExport(f"it places its points by {placement}")
        places = source_coordinates(placement, size, count, ratios[axis])
        if mode == "nearest":
            x = _taken(w, x, {axis: nearest_indices(places, w.setting("nearest_mode", "round_prefer_floor"))})
        else:
            shares = np.maximum(1 - np.abs(np.arange(size)[:, None] - places), 0)
            x = x.holding(g.mix(x.node, x.axes[axis], g.weight(shares, role="shares")))
    return x


def _depth_to_space(w: Lowering) -> Tensor:
    g, side, axes = w.graph, w.setting("blocksize"), channels_last(4)
    x = w.x.laid_out(g, axes)
    batch, height, width, depth = *x.shape[:3], x.shape[3] // side**2
    if w.setting("mode", "DCR") == "DCR":
        moved = g.transpose(g.reshape(x, (batch * height, width, side, side * depth)), (0, 2, 1, 3))
    else:
        moved = g.transpose(g.reshape(x, (batch * height, width, depth, side, side)), (0, 3, 1, 4, 2))
    return Tensor(g.reshape(moved, (batch, height * side, width * side, depth)), axes)


def _space_to_depth(w: Lowering) -> Tensor:
    g, side, axes = w.graph, w.setting("blocksize"), channels_last(4)
    x = w.x.laid_out(g, axes)
    batch, height, width, depth = x.shape[0], x.shape[1] // side, x.shape[2] // side, x.shape[3]
    moved = g.transpose(g.reshape(x, (batch * height, side, width, side * depth)), (0, 2, 1, 3))
    return Tensor(g.reshape(moved, (batch, height, width, side * side * depth)), axes)


OPERATORS: dict[str, Converter] = {
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Dropout", "Identity"), lambda w: w.x),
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
    "Transpose": lambda w: w.x.transposed(tuple(permutation(w.node) or (0,))),
}
