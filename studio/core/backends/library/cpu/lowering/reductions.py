"""Pooling, reduction, softmax and normalization."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from studio.core.backends.library.cpu.graph.expressions import Expression, apply
from studio.core.backends.library.cpu.graph.operations import Rowwise, Window
from studio.core.backends.library.cpu.graph.storage import merge_axes
from studio.core.backends.library.cpu.lowering.context import Lower, Lowering, Node, Tensor, channels_last, scalar
from studio.core.backends.library.cpu.lowering.convolution import padded_channels_last
from studio.core.backends.library.cpu.lowering.elementwise import fractional_power
from studio.core.backends.library.cpu.lowering.geometry import geometry_of
from studio.core.backends.unsupported import CannotEmit
from studio.core.passes.padding import window_axes

Function = Callable[[Expression], Expression] | None

REDUCTIONS: dict[str, tuple[Function, str, Function]] = {
    "GlobalAveragePool": (None, "mean", None),
    "GlobalMaxPool": (None, "maximum", None),
    "ReduceL1": (lambda x: apply("absolute", x), "add", None),
    "ReduceL2": (lambda x: x * x, "add", lambda x: apply("sqrt", x)),
    "ReduceLogSum": (None, "add", lambda x: apply("log", x)),
    "ReduceMax": (None, "maximum", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMin": (None, "minimum", None),
    "ReduceSum": (None, "add", None),
    "ReduceSumSquare": (lambda x: x * x, "add", None),
}
"""What is done to each element, how the elements are combined, and what is done to the result."""


def _order_preserving(lowering: Lowering, tensor: Tensor) -> Tensor:
    """Keep a tensor quantized if that preserves the order of its values, as a positive scale does."""
    tensor = lowering.per_tensor(lowering.require_float(tensor))
    return lowering.dequantized(tensor) if tensor.quantization and tensor.quantization[0] <= 0 else tensor


def _dequantize_sum(lowering: Lowering, result: Tensor, source: Tensor, count: int = 1) -> Tensor:
    """Dequantize a result that is a sum of `count` of the source's integers."""
    if source.quantization is None:
        return result
    scale, zero = source.quantization
    return lowering.map(lambda x, shift, factor: (x - shift) * factor, result, scalar(zero * count), scalar(scale))


def _times(lowering: Lowering, tensor: Tensor, factor: np.ndarray | float) -> Tensor:
    return lowering.map(lambda x, y: x * y, tensor, Tensor.of(np.asarray(factor, np.float32)))


def _pool(lowering: Lowering, node: Node) -> Tensor:
    if node.uses_output(1):
        raise CannotEmit("its indices are used")
    average, tensor = node.op_type == "AveragePool", node[0]
    integers = tensor.dtype in ("int8", "uint8")
    tensor = tensor if integers else _order_preserving(lowering, tensor)
    geometry = geometry_of(node, node.get("kernel_shape"))
    lowest = -math.inf if tensor.view.dtype == "float32" else np.iinfo(tensor.view.dtype).min
    pad_value = (tensor.quantization or (1, 0))[1] if average else lowest
    view = padded_channels_last(lowering, tensor.view, geometry, pad_value)
    core = Window("add" if average else "maximum", geometry.starts(view), geometry.taps(view), tensor.shape[1])
    result = lowering.compute(core, (*tensor.shape[:2], *geometry.sizes), channels_last(tensor.rank))
    if integers:
        return lowering.map(lambda x: x, result, dtype=tensor.dtype)
    if not average:
        return _dequantize_sum(lowering, result, tensor)
    counts = _window_counts(node)
    return _times(lowering, _dequantize_sum(lowering, result, tensor, math.prod(geometry.kernel)), 1 / counts)


def _window_counts(node: Node) -> np.ndarray:
    axes = zip(window_axes(node.get, node.get("kernel_shape")), node[0].shape[2:], strict=True)
    counts: Any = math.prod(np.ix_(*(axis.counts(size, node.get("count_include_pad", 0)) for axis, size in axes)))
    return counts.flat[0] if np.ptp(counts) == 0 else counts


def reduce(lowering: Lowering, tensor: Tensor, axes: Sequence[int], function: Any) -> Tensor:
    """Reduce over the axes, keeping them with size one."""
    count = math.prod(tensor.shape[axis] for axis in axes)
    if function == "mean":
        return _times(lowering, reduce(lowering, tensor, axes, "add"), 1 / count)
    tensor = _order_preserving(lowering, tensor)
    view = tensor.view
    shape = [1 if axis in axes else size for axis, size in enumerate(view.shape)]
    kept = [axis for axis in view.order if shape[axis] > 1]
    reduced = [axis for axis in view.order if shape[axis] == 1]
    if kept and view.strides[kept[-1]] == 1:
        starts = view.with_axes(merge_axes(view.axes[axis] for axis in kept[:-1]) or ((1, 0),))
        core = Window(function, starts, merge_axes(view.axes[axis] for axis in reduced), shape[kept[-1]])
        result = lowering.compute(core, shape, reduced + kept)
        return _dequantize_sum(lowering, result, tensor, count if function == "add" else 1)
    return _along_rows(lowering, tensor, kept, reduced, function, shape)


def _along_rows(
    lowering: Lowering,
    tensor: Tensor,
    kept: list[int],
    along: list[int],
    function: Any,
    shape: Sequence[int],
    epsilon: float = 0.0,
) -> Tensor:
    view = lowering.dequantized(lowering.require_float(tensor)).view
    if not view.transposed(along).is_dense:
        view = lowering.stage(view, kept + along)
    core = Rowwise(function, view.transposed(kept), view.transposed(along).size, epsilon)
    return lowering.compute(core, shape, kept + along)


def _rowwise(lowering: Lowering, tensor: Tensor, axes: Sequence[int], function: str, epsilon: float = 0.0) -> Tensor:
    kept, along = ([axis for axis in tensor.view.order if (axis in axes) == inside] for inside in (False, True))
    return _along_rows(lowering, tensor, kept, along, function, tensor.shape, epsilon)


def _reduction(lowering: Lowering, node: Node) -> Tensor:
    tensor, (before, function, after) = lowering.require_float(node[0]), REDUCTIONS[node.op_type]
    axes = [axis % tensor.rank for axis in np.ravel(node.get("axes", [], 1)).tolist()]
    if not axes and not node.get("noop_with_empty_axes"):
        axes = list(range(2 if node.op_type.startswith("Global") else 0, tensor.rank))
    result = reduce(lowering, lowering.map(before, tensor) if before else tensor, axes, function)
    result = lowering.map(after, result) if after else result
    if node.get("keepdims", 1):
        return result
    return lowering.reshape(result, [size for axis, size in enumerate(tensor.shape) if axis not in axes])


def _softmax(lowering: Lowering, node: Node) -> Tensor:
    axes = [node.get("axis", -1) % node[0].rank]
    return _rowwise(lowering, node[0], axes, "softmax" if node.op_type == "Softmax" else "log_softmax")


def _standardized(lowering: Lowering, tensor: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    if any(tensor.view.axes[axis][1] == 1 < tensor.shape[axis] for axis in axes):
        return _rowwise(lowering, tensor, axes, "standardize", epsilon)
    centred = lowering.map(lambda x, mean: x - mean, tensor, reduce(lowering, tensor, axes, "mean"))
    return _rms_normalized(lowering, centred, axes, epsilon)


def _rms_normalized(lowering: Lowering, tensor: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    mean_square = reduce(lowering, lowering.map(lambda x: x * x, tensor), axes, "mean")
    factor = lowering.map(lambda x: fractional_power(x + epsilon, -0.5), mean_square)
    return lowering.map(lambda x, y: x * y, tensor, factor)


def _affine(lowering: Lowering, tensor: Tensor, gamma: Tensor, bias: Tensor | None) -> Tensor:
    tensor = lowering.map(lambda x, y: x * y, tensor, lowering.dequantized(gamma))
    return lowering.map(lambda x, y: x + y, tensor, lowering.dequantized(bias)) if bias else tensor


def _layer_normalization(lowering: Lowering, node: Node) -> Tensor:
    if node.uses_output(1):
        raise CannotEmit("its statistics are used")
    tensor, epsilon = node[0], node.get("epsilon", 1e-5)
    axes = range(node.get("axis", -1) % tensor.rank, tensor.rank)
    if node.op_type == "LayerNormalization":
        return _affine(lowering, _standardized(lowering, tensor, axes, epsilon), node[1], node.optional(2))
    return _affine(lowering, _rms_normalized(lowering, tensor, axes, epsilon), node[1], None)


def _group_normalization(lowering: Lowering, node: Node) -> Tensor:
    batch, channels, *sizes = node[0].shape
    groups = node.get("num_groups", channels)
    grouped = lowering.reshape(node[0], (batch, groups, channels // groups, *sizes))
    result = _standardized(lowering, grouped, range(2, grouped.rank), node.get("epsilon", 1e-5))
    gamma, bias = (lowering.reshape(node[i], (groups, node[i].view.size // groups, *[1] * len(sizes))) for i in (1, 2))
    return lowering.reshape(_affine(lowering, result, gamma, bias), node[0].shape)


def _local_response_normalization(lowering: Lowering, node: Node) -> Tensor:
    tensor, size = lowering.require_float(node[0]), node.get("size")
    order = channels_last(tensor.rank)
    pads = tuple(((size - 1) // 2, size // 2) if axis == 1 else (0, 0) for axis in range(tensor.rank))
    squares = lowering.stage(lowering.map(lambda x: x * x, tensor).view, order, pads)
    core = Window("add", squares.transposed(order[:-1]), ((size, 1),), tensor.shape[1])
    sums = lowering.compute(core, tensor.shape, order)
    alpha, beta, bias = node.get("alpha", 1e-4) / size, node.get("beta", 0.75), node.get("bias", 1.0)
    return lowering.map(lambda total, x: x * fractional_power(total * alpha + bias, -beta), sums, tensor)


OPERATORS: dict[str, Lower] = {
    **dict.fromkeys(REDUCTIONS, _reduction),
    "AveragePool": _pool,
    "GroupNormalization": _group_normalization,
    "InstanceNormalization": _group_normalization,
    "LRN": _local_response_normalization,
    "LayerNormalization": _layer_normalization,
    "LogSoftmax": _softmax,
    "MaxPool": _pool,
    "RMSNormalization": _layer_normalization,
    "Softmax": _softmax,
}
