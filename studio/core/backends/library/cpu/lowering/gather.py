"""Gather, TopK and Resize. A resize is a table of source positions and weights for each axis in turn."""

import math
from functools import partial

import numpy as np

from studio.core.backends.library.cpu.graph.expressions import Expression, apply, cast, clamp, compare, where
from studio.core.backends.library.cpu.graph.operations import Gather, TopK
from studio.core.backends.library.cpu.graph.storage import View, allocate, constant
from studio.core.backends.library.cpu.lowering.context import Lower, Lowering, Node, Tensor
from studio.core.backends.unsupported import CannotEmit
from studio.core.passes.resize import COORDINATE_MODES, resize_taps, resized_axes


def take(lowering: Lowering, tensor: Tensor, axis: int, indices: Tensor) -> Tensor:
    """numpy.take with a list of indices."""
    if tensor.is_constant and tensor.scale and tensor.zero and not tensor.quantization:
        return _take_from_quantized_table(lowering, tensor, axis, indices)
    tensor = lowering.per_tensor(tensor)
    table = lowering.dense(indices.view).with_axes(((indices.view.size, 1), (1, 1)))
    return tensor.with_view(_look_up(lowering, tensor.view, axis, table, None).view)


def _take_from_quantized_table(lowering: Lowering, table: Tensor, axis: int, indices: Tensor) -> Tensor:
    """The table stays in integers, and each row brings its own scale."""

    def taken(view: View | None) -> Tensor:
        assert view is not None
        part = Tensor(view.with_axes((size if stride else 1, stride) for size, stride in view.axes), view.dtype)
        return take(lowering, part, axis, indices) if view.strides[axis] else part

    parts = map(taken, (table.view, table.zero, table.scale))
    rows = lowering.map(lambda x, zero, scale: (cast(x, "float32") - zero) * scale, *parts, dtype=table.dtype)
    return rows.map_views(
        lambda view: view.broadcast((*table.shape[:axis], indices.view.size, *table.shape[axis + 1 :]))
    )


def _look_up(lowering: Lowering, view: View, axis: int, indices: View, weights: View | None) -> Tensor:
    order = view.order
    inner = [view.axes[other] for other in order[order.index(axis) + 1 :] if view.shape[other] > 1]
    source = view.transposed(other for other in order if other != axis)
    row_length = inner[-1][0] if inner and inner[-1][1] == 1 else 1
    core = Gather(source, view.axes[axis], math.prod(size for size, _ in inner), row_length, indices, weights)
    shape = (*view.shape[:axis], indices.shape[0], *view.shape[axis + 1 :])
    return lowering.compute(core, shape, order, dtype="float32" if weights else view.dtype)


def _gather(lowering: Lowering, node: Node) -> Tensor:
    tensor, indices = node[0], node[1]
    axis = node.get("axis", 0) % tensor.rank
    size, shape = tensor.shape[axis], (*tensor.shape[:axis], *indices.shape, *tensor.shape[axis + 1 :])
    if indices.is_constant:
        if ((indices.array < -size) | (indices.array >= size)).any():
            raise CannotEmit("an index is out of range")
        listed = indices.array.reshape(-1).astype(np.int64) % size
        if len(steps := np.unique(np.diff(listed))) <= 1 and len(listed):
            step = int(steps[0]) if len(steps) else 1
            return lowering.reshape(
                tensor.map_views(lambda v: v.sliced(axis, int(listed[0]), len(listed), step)), shape
            )
        indices = Tensor.of(listed)
    return lowering.reshape(take(lowering, tensor, axis, indices), shape)


def _gather_nd(lowering: Lowering, node: Node) -> Tensor:
    """The indexed axes become one. A bad index becomes one past its end, which fails the run."""
    tensor, indices, first = node[0], node[1], node.get("batch_dims", 0)
    last = first + indices.shape[-1]
    rows, lead = math.prod(tensor.shape[:last]), indices.shape[:-1]
    if not (rows and indices.view.size):
        raise CannotEmit("it gathers from or into nothing")
    batches = np.arange(math.prod(lead[:first])).reshape(*lead[:first], *[1] * (len(lead) - first))
    flat = Tensor.of(batches)
    for axis, size in enumerate(tensor.shape[first:last]):
        column = indices.map_views(lambda view: view.sliced(len(lead), axis, 1).with_axes(view.axes[:-1]))  # noqa: B023
        flat = lowering.map(partial(_flat_index, size, rows), flat, column)
    table = lowering.reshape(tensor, (rows, *tensor.shape[last:]))
    return lowering.reshape(take(lowering, table, 0, flat), (*lead, *tensor.shape[last:]))


def _flat_index(size: int, outside: int, outer: Expression, index: Expression) -> Expression:
    index = where(compare("less", index, 0), index + size, index)
    is_inside = apply("and", compare("less", -1, index), compare("less", index, size))
    return where(is_inside, outer * size + index, outside)


def _top_k(lowering: Lowering, node: Node) -> list[Tensor]:
    tensor, count = lowering.dequantized(node[0]), int(np.ravel(node.get("k", None, 1))[0])
    axis = node.get("axis", -1) % tensor.rank
    if count > tensor.shape[axis]:
        raise CannotEmit(f"it takes {count} of {tensor.shape[axis]} elements")
    order = [*(other for other in range(tensor.rank) if other != axis), axis]
    shape = (*tensor.shape[:axis], count, *tensor.shape[axis + 1 :])
    values, indices = allocate(tensor.view.dtype, shape, order), allocate("int64", shape, order)
    largest = bool(node.get("largest", 1))
    lowering.add(TopK(tensor.view.transposed(order), values.transposed(order), indices.transposed(order), largest))
    return [Tensor(values, tensor.dtype), Tensor(indices, "int64")]


def _resize(lowering: Lowering, node: Node) -> Tensor:
    tensor, is_bytes = node[0], node[0].dtype in ("int8", "uint8")
    sizes = node.get("sizes", [], 3)
    axes = resized_axes(node.attributes, tensor.shape, [] if sizes else node.get("scales", [], 2), sizes)
    if axes and (mode := node.get("coordinate_transformation_mode", "half_pixel")) not in COORDINATE_MODES:
        raise CannotEmit(f"it uses {mode}")
    # The innermost axis goes first, while the tensor is still small; the others move whole rows.
    for axis in sorted(axes, key=lambda axis: abs(node[0].view.strides[axis])):
        indices, weights = resize_taps(node.attributes, tensor.shape[axis], *axes[axis])
        if weights is None:
            tensor = take(lowering, tensor, axis, Tensor.of(indices.ravel()))
        else:
            tensor = lowering.per_tensor(tensor if is_bytes else lowering.require_float(tensor))
            tensor = tensor.with_view(_look_up(lowering, tensor.view, axis, constant(indices), constant(weights)).view)
    if tensor.view.dtype != "float32":
        return tensor
    if is_bytes:  # the fraction is dropped, as ONNX Runtime does
        limits = np.iinfo(tensor.dtype)
        return lowering.map(lambda x: clamp(x, limits.min, limits.max), tensor)
    return lowering.dequantized(tensor)


OPERATORS: dict[str, Lower] = {"Gather": _gather, "GatherND": _gather_nd, "Resize": _resize, "TopK": _top_k}
