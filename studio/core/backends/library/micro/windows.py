"""Convolutions, dense layers and pools."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from studio.core.backends.library.micro.context import Context, Weights, weights_of
from studio.core.backends.library.micro.fixed_point import Factor, rounded
from studio.core.backends.library.micro.layers import Block, Layer, Range, Tensor, laid_out
from studio.core.backends.library.micro.packing import WindowAxis, pack
from studio.core.backends.unsupported import CannotEmit
from studio.core.model import constant_of
from studio.core.model.origins import MEAN_KEY
from studio.core.passes.matching import attribute, int_list, operand, producer_of, rank_of
from studio.core.passes.padding import window_axes
from studio.core.runtime import QuantParams

_POINT = WindowAxis(1, 1)
_MAXIMUM, _AVERAGE, _MEAN = range(3)
_INT32 = np.iinfo(np.int32)


def _channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def _window(node: ir.Node, shape: Sequence[int], kernel: Sequence[int]) -> tuple[list[WindowAxis], tuple[int, ...]]:
    """The axes y and x, and the output's sizes."""
    if shape[0] != 1 or len(kernel) > 2:
        raise CannotEmit("it has a batch, or more than two spatial axes")
    axes = [
        WindowAxis(size, each.output_size(size), taps, each.stride, each.dilation, each.pads(size)[0])
        for each, size, taps in zip(window_axes(partial(attribute, node), kernel), shape[2:], kernel, strict=True)
    ]
    return [_POINT, *axes][-2:], tuple(axis.length for axis in axes)


def _filters(value: ir.Value | None, order: Sequence[int]) -> Weights:
    """With their axes in that order, and one scale for each of the first."""
    if (found := weights_of(value)) is None or found.integers.ndim != len(order):
        raise CannotEmit("its weights are not quantized constants")
    integers, scales = found.integers.transpose(order), found.scales.transpose(order)
    if integers.min() < -128 or integers.max() > 127 or np.ptp(scales.reshape(len(scales), -1), axis=1).any():
        raise CannotEmit("its weights are not 8-bit numbers about zero, with one scale for each output")
    return Weights(integers, scales.reshape(len(scales), -1)[:, 0])


def _bias(value: ir.Value | None, steps: np.ndarray) -> np.ndarray:
    """In steps of the sums."""
    if value is None:
        return np.zeros(steps.shape, np.int64)
    stored = weights_of(value)
    real = stored.integers * stored.scales.astype(np.float64) if stored else constant_of(value)
    if real is None or real.size not in (1, steps.size) or real.size != (real.shape or (1,))[-1]:
        raise CannotEmit("its bias is not one constant for each output")
    if stored and np.allclose(stored.scales.ravel(), steps, 1e-6, 0):
        return np.broadcast_to(stored.integers.ravel(), steps.shape)
    return rounded(real.ravel() / steps).clip(-(2**40), 2**40).astype(np.int64)


def _weighted(
    c: Context, x: Tensor, filters: Weights, bias: ir.Value | None, axes: Sequence[WindowAxis], places: np.ndarray
) -> Tensor:
    """`x` is dense with its channels last, and the filters are [output, y, x, channel of the group]."""
    assert x.qparams and c.node
    own, block, (outputs, *kernel, channels) = x.qparams, Block(places.size), filters.integers.shape
    groups, is_dense = attribute(c.node, "group", 1), c.node.op_type != "Conv"
    steps = own.step * filters.scales.astype(np.float64)
    biases = _bias(bias, steps) - own.zero * filters.integers.sum((1, 2, 3))
    if is_dense and not np.ptp(steps):  # TensorFlow Lite rounds this one product to a float
        steps = steps.astype(np.float32).astype(np.float64)
    if np.abs(biases).max() > 2 * _INT32.max:
        raise CannotEmit("its bias does not fit 32 bits")

    def finish(qparams: QuantParams, to: Range) -> list[Layer]:
        rows = np.array([(each, *Factor.of(step / qparams.step)) for each, step in zip(biases, steps, strict=True)])
        is_dead = rows[:, 1] == 0  # its factor is too small to give anything but zero
        rows[is_dead] = (0, 1 << 30, -1)
        weights = (filters.integers * ~is_dead[:, None, None, None]).astype(np.int8)
        packed = pack(c.kernels, weights, rows.astype(np.int32), axes[0], axes[1], groups)
        fields = {"y": axes[0], "x": axes[1], "channels": channels * groups, "outputs": outputs, "groups": groups}
        more = {"input_zero": own.zero, "shrinks": int(rows[:, 2].max() < 0), "to": to}
        arrays = {"weights": packed.weights, "parameters": packed.parameters}
        kind = "Dense" if is_dense else f"{'Depthwise' if groups > 1 == channels else 'Conv'} {kernel[0]}x{kernel[1]}"
        layer = Layer(packed.kernel, "convolution", {**fields, **more, **arrays}, [x.block], block)
        layer.scratch, layer.in_place = Block(packed.scratch_bytes), packed.in_place
        layer.description = f"{kind}, {channels * groups} to {outputs}"
        layer.operations = 2 * places.size * weights[0].size
        return [layer]

    return c.waiting(block, places, finish)


def _convolution(c: Context, node: ir.Node) -> Tensor:
    x, _ = c.plain(node.inputs[0])
    order = _channels_last(len(x.shape))
    filters = _filters(node.inputs[1], order)
    outputs, *kernel, channels = filters.integers.shape
    axes, sizes = _window(node, x.shape, kernel)
    filters = replace(filters, integers=filters.integers.reshape(outputs, axes[0].kernel, axes[1].kernel, channels))
    return _weighted(c, c.dense(x, order), filters, operand(node, 2), axes, laid_out((1, outputs, *sizes), order))


def _dense(c: Context, node: ir.Node) -> Tensor:
    if attribute(node, "transA", 0) or attribute(node, "alpha", 1) != 1 or attribute(node, "beta", 1) != 1:
        raise CannotEmit("it scales or transposes its operands")
    x, _ = c.plain(node.inputs[0])
    filters = _filters(node.inputs[1], (0, 1) if attribute(node, "transB", 0) else (1, 0))
    (outputs, depth), rows, integers = filters.integers.shape, math.prod(x.shape[:-1]), filters.integers
    if rows == 1:  # the weights are reordered, in place of a flattened picture
        x = c.dense(x)
        integers = integers[:, np.argsort(x.places.ravel())]
    else:
        x = c.dense(x, tuple(range(len(x.shape))))
    filters = replace(filters, integers=integers.reshape(outputs, 1, 1, depth))
    places = np.arange(rows * outputs).reshape(*x.shape[:-1], outputs)
    return _weighted(c, x, filters, operand(node, 2) or later_bias(node), [_POINT, WindowAxis(rows, rows)], places)


def later_bias(node: ir.Node | None) -> ir.Value | None:
    """The constant that is added to a MatMul's result before that is quantized."""
    users = node.outputs[0].consumers() if node and node.op_type == "MatMul" else ()
    if len(users) != 1 or users[0].op_type != "Add":
        return None
    other = next((value for value in users[0].inputs if value and producer_of(value, "MatMul") is not node), None)
    is_row = other and (rank_of(other) or 0) <= 1
    return other if is_row and (weights_of(other) or constant_of(other) is not None) else None


def _pooled(c: Context, node: ir.Node, x: Tensor, axes: Sequence[WindowAxis], places: np.ndarray) -> Tensor:
    """`x` is dense with its channels last."""
    assert x.qparams
    own, block, count = x.qparams, Block(places.size), axes[0].kernel * axes[1].kernel
    channels = places.size // (axes[0].length * axes[1].length)
    fields = {"y": axes[0], "x": axes[1], "channels": channels, "input_zero": own.zero}
    layer = Layer("pool", "pooling", fields, [x.block], block, description=node.op_type, operations=places.size * count)
    if "Max" in node.op_type:
        c.add(replace(layer, fields={**fields, "kind": _MAXIMUM, "to": Range(0, -128, 127)}))
        return replace(x, block=block, places=places)
    is_padded = any(axis.padded_size(axis.length) > axis.size for axis in axes)
    counts_padding = is_padded and attribute(node, "count_include_pad", 0)

    def finish(qparams: QuantParams, to: Range) -> list[Layer]:
        if (
            qparams == own
            and not counts_padding
            and node.op_type != "ReduceMean"
            and MEAN_KEY not in node.metadata_props
        ):
            return [replace(layer, fields={**fields, "kind": _AVERAGE, "to": to})]
        if is_padded and (not counts_padding or attribute(node, "ceil_mode", 0)):
            raise CannotEmit("it averages windows of several sizes into another scale")
        by = Factor.of(own.step / qparams.step).over(count)
        return [replace(layer, fields={**fields, "kind": _MEAN, "by": by, "to": to})]

    return c.waiting(block, places, finish)


def _pool(c: Context, node: ir.Node) -> Tensor:
    x, _ = c.plain(node.inputs[0])
    axes, sizes = _window(node, x.shape, attribute(node, "kernel_shape", x.shape[2:]))
    if any(axis.dilation > 1 or axis.pad >= axis.kernel for axis in axes):
        raise CannotEmit("its window is dilated, or lies in the padding")
    order = _channels_last(len(x.shape))
    return _pooled(c, node, c.dense(x, order), axes, laid_out((*x.shape[:2], *sizes), order))


def _reduce(c: Context, node: ir.Node) -> Tensor:
    x, _ = c.plain(node.inputs[0])
    if not (listed := int_list(node, "axes", 1)):
        raise CannotEmit("its axes are not given")
    reduced = {axis % len(x.shape) for axis in listed}
    order = tuple(sorted(x.order, key=lambda axis: axis not in reduced))
    count = math.prod(x.shape[axis] for axis in reduced)
    places = laid_out(tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape)), order)
    places = places if attribute(node, "keepdims", 1) else places.squeeze(tuple(reduced))
    return _pooled(c, node, c.dense(x, order), [_POINT, WindowAxis(count, 1, count)], places)


LOWERINGS = {
    "Conv": _convolution,
    **dict.fromkeys(("Gemm", "MatMul"), _dense),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"), _pool),
    **dict.fromkeys(("ReduceMax", "ReduceMean"), _reduce),
}
