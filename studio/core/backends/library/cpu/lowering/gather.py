"""Gather, TopK and Resize. A resize is a table of source positions and weights for each axis in turn."""

import math
from collections.abc import Callable

import numpy as np

from studio.core.backends.library.cpu.graph.expressions import cast, clamp
from studio.core.backends.library.cpu.graph.operations import Lookup, Ranking
from studio.core.backends.library.cpu.graph.storage import View, allocate, constant
from studio.core.backends.library.cpu.lowering.context import Lower, Lowering, Node, NotLowered, Tensor

NEAREST: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def take(lowering: Lowering, tensor: Tensor, axis: int, indices: Tensor) -> Tensor:
    """numpy.take with a list of indices."""
    if tensor.is_constant and tensor.scale and tensor.zero and not tensor.quantization:
        return _take_from_quantized_table(lowering, tensor, axis, indices)
    tensor = lowering.uniform(tensor)
    table = lowering.dense(indices.view).with_axes(((indices.view.size, 1), (1, 1)))
    return tensor.stored_in(_look_up(lowering, tensor.view, axis, table, None).view)


def _take_from_quantized_table(lowering: Lowering, table: Tensor, axis: int, indices: Tensor) -> Tensor:
    """The table stays in integers, and each row brings its own scale."""

    def taken(view: View | None) -> Tensor:
        assert view is not None
        part = Tensor(view.with_axes((size if stride else 1, stride) for size, stride in view.axes), view.dtype)
        return take(lowering, part, axis, indices) if view.strides[axis] else part

    parts = map(taken, (table.view, table.zero, table.scale))
    rows = lowering.map(lambda x, zero, scale: (cast(x, "float32") - zero) * scale, *parts, dtype=table.dtype)
    return rows.viewed(lambda view: view.broadcast((*table.shape[:axis], indices.view.size, *table.shape[axis + 1 :])))


def _look_up(lowering: Lowering, view: View, axis: int, indices: View, weights: View | None) -> Tensor:
    order = view.order
    inner = [view.axes[other] for other in order[order.index(axis) + 1 :] if view.shape[other] > 1]
    source = view.transposed(other for other in order if other != axis)
    row_length = inner[-1][0] if inner and inner[-1][1] == 1 else 1
    core = Lookup(source, view.axes[axis], math.prod(size for size, _ in inner), row_length, indices, weights)
    shape = (*view.shape[:axis], indices.shape[0], *view.shape[axis + 1 :])
    return lowering.compute(core, shape, order, dtype="float32" if weights else view.dtype)


def _gather(lowering: Lowering, node: Node) -> Tensor:
    tensor, indices = node[0], node[1]
    axis = node.get("axis", 0) % tensor.rank
    size, shape = tensor.shape[axis], (*tensor.shape[:axis], *indices.shape, *tensor.shape[axis + 1 :])
    if indices.is_constant:
        if ((indices.array < -size) | (indices.array >= size)).any():
            raise NotLowered("an index is out of range")
        listed = indices.array.reshape(-1).astype(np.int64) % size
        if len(steps := np.unique(np.diff(listed))) <= 1 and len(listed):
            step = int(steps[0]) if len(steps) else 1
            return lowering.reshape(tensor.viewed(lambda v: v.sliced(axis, int(listed[0]), len(listed), step)), shape)
        indices = Tensor.of(listed)
    return lowering.reshape(take(lowering, tensor, axis, indices), shape)


def _top_k(lowering: Lowering, node: Node) -> list[Tensor]:
    tensor, count = lowering.plain(node[0]), int(np.ravel(node.get("k", None, 1))[0])
    axis = node.get("axis", -1) % tensor.rank
    if count > tensor.shape[axis]:
        raise NotLowered(f"it takes {count} of {tensor.shape[axis]} elements")
    order = [*(other for other in range(tensor.rank) if other != axis), axis]
    shape = (*tensor.shape[:axis], count, *tensor.shape[axis + 1 :])
    values, indices = allocate(tensor.view.dtype, shape, order), allocate("int64", shape, order)
    largest = bool(node.get("largest", 1))
    lowering.add(Ranking(tensor.view.transposed(order), values.transposed(order), indices.transposed(order), largest))
    return [Tensor(values, tensor.dtype), Tensor(indices, "int64")]


def _resize(lowering: Lowering, node: Node) -> Tensor:
    tensor, is_bytes = node[0], node[0].dtype in ("int8", "uint8")
    # The innermost axis goes first, while the tensor is still small; the others move whole rows.
    for axis, (size, scale) in sorted(_new_sizes(node).items(), key=lambda item: abs(node[0].view.strides[item[0]])):
        if size == tensor.shape[axis] and scale == 1:
            continue
        positions = _positions(node, tensor.shape[axis], size, np.float32(scale))
        if node.get("mode", "nearest") == "nearest":
            nearest = NEAREST[node.get("nearest_mode", "round_prefer_floor")]
            indices = np.clip(nearest(positions), 0, tensor.shape[axis] - 1).astype(np.int32)
            tensor = take(lowering, tensor, axis, Tensor.of(indices))
        else:
            tensor = lowering.uniform(tensor if is_bytes else lowering.floats(tensor))
            tables = map(constant, _interpolation(node, positions, tensor.shape[axis], scale))
            tensor = tensor.stored_in(_look_up(lowering, tensor.view, axis, *tables).view)
    if tensor.view.dtype != "float32":
        return tensor
    if is_bytes:  # the fraction is dropped, as ONNX Runtime does
        limits = np.iinfo(tensor.dtype)
        return lowering.map(lambda x: clamp(x, limits.min, limits.max), tensor)
    return lowering.plain(tensor)


def _new_sizes(node: Node) -> dict[int, tuple[int, float]]:
    shape = node[0].shape
    axes = [axis % len(shape) for axis in node.get("axes", range(len(shape)))]
    if sizes := node.get("sizes", None, 3):
        scales = [np.float32(size) / np.float32(shape[axis]) for axis, size in zip(axes, sizes, strict=True)]
        if (policy := node.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            sizes = [math.floor(shape[axis] * scales[0] + 0.5) for axis in axes]
    else:
        scales = node.get("scales", None, 2)
        sizes = [int(np.float32(shape[axis]) * np.float32(scale)) for axis, scale in zip(axes, scales, strict=True)]
    return {axis: (size, float(scale)) for axis, size, scale in zip(axes, sizes, scales, strict=True)}


def _positions(node: Node, old: int, new: int, scale: np.float32) -> np.ndarray:
    """Where each new element lies among the old, in single precision as runtimes have it."""
    index = np.arange(new, dtype=np.float32)
    mode = node.get("coordinate_transformation_mode", "half_pixel")
    if new == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return index
    centres = (index + 0.5) / scale
    match mode:
        case "asymmetric":
            return index / scale
        case "align_corners":
            return index * (old - 1) / (new - 1)
        case "half_pixel" | "pytorch_half_pixel":
            return centres - 0.5
        case "tf_half_pixel_for_nn":
            return centres
        case "half_pixel_symmetric":
            return centres - 0.5 + old / 2 * (1 - new / (scale * old))
    raise NotLowered(f"it uses {mode}")


def _interpolation(node: Node, positions: np.ndarray, size: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
    cubic, antialias = node.get("mode") == "cubic", node.get("antialias")
    stretch = max(1.0, 1 / scale) if antialias else 1.0
    reach = math.ceil(stretch * (2 if cubic else 1))
    indices = np.floor(positions)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(indices - positions[:, None]) / stretch
    weights = np.maximum(0, 1 - distance)
    if cubic:
        a = node.get("cubic_coeff_a", -0.75)
        near, far = np.polyval((a + 2, -a - 3, 0, 1), distance), np.polyval((a, -5 * a, 8 * a, -4 * a), distance)
        weights = np.where(distance <= 1, near, far * (distance < 2))
    if node.get("exclude_outside"):
        weights = weights * ((indices >= 0) & (indices < size))
    weights /= weights.sum(1, keepdims=True)
    return np.clip(indices, 0, size - 1).astype(np.int32), weights.astype(np.float32)


OPERATORS: dict[str, Lower] = {"Gather": _gather, "Resize": _resize, "TopK": _top_k}
