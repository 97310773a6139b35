"""Convolutions."""

from dataclasses import replace

import numpy as np

from studio.core.backends.tflite.context import Context, Converter
from studio.core.backends.tflite.graph import FLOAT, Tensor
from studio.core.backends.tflite.layouts import Order, View
from studio.core.backends.tflite.operators.windows import Window
from studio.core.backends.unsupported import CannotEmit
from studio.core.formats.tflite.operators.convolution import SAME, VALID
from studio.core.passes.padding import WindowAxis, same_pads


def _filter(c: Context, order: Order) -> Tensor:
    """The weights in `order`. Those of a sequence get a height of 1."""
    if c.rank(1) != 3:
        return c.floats(1, order)
    weights = c.floats(1, (order[0], 2, order[-1]))
    if weights.is_constant:
        return weights.rearranged(lambda data: data[:, None], lambda axis: axis + (axis > 0))
    return c.graph.reshape(weights, (weights.shape[0], 1, *weights.shape[1:]))


def _bias(c: Context, channels: int) -> Tensor:
    return c.floats(2) if c.has(2) else c.graph.constant(np.zeros(channels), FLOAT, f"{c.graph.scope}/bias")


def _convolution(c: Context) -> View:
    outputs, per_group, *kernel = c.fixed(*c.shape(1))
    window, groups, bias = Window(c, kernel, most_axes=3), c.attr("group", 1), _bias(c, outputs)
    dilations = window.per_axis("dilation{}Factor", [axis.dilation for axis in window.axes])
    if len(kernel) == 3:
        if groups > 1:
            raise CannotEmit("TFLite has no groups in three dimensions")
        return window.view(window.slide("CONV_3D", _filter(c, (2, 3, 4, 1, 0)), bias, **dilations))
    if per_group == 1 and groups > 1:
        weights, multiplier = _filter(c, (1, 2, 3, 0)), outputs // groups
        return window.view(window.slide("DEPTHWISE_CONV_2D", weights, bias, depthMultiplier=multiplier, **dilations))
    return window.view(window.slide("CONV_2D", _filter(c, (0, 2, 3, 1)), bias, **dilations))


def _transposed_convolution(c: Context) -> View:
    """TFLite crops as SAME does or not at all, so any other cropping is a slice of the full result."""
    graph, window = c.graph, Window(c, c.fixed(*c.shape(1))[2:])
    weights = _dense_filter(c, window)
    batch, *sizes, _ = window.x.shape
    crops = [_crop(axis, size) for axis, size in zip(window.axes, sizes, strict=True)]
    is_same = all(
        axis.extent >= axis.stride and crop == same_pads(axis.stride, axis.extent, axis.stride)
        for axis, crop in zip(window.axes, crops, strict=True)
    )
    shape: list[int | str | None] = [batch]
    target: list[int | str | Tensor] = [batch]
    for axis, size in zip(window.axes, sizes, strict=True):
        beyond = 0 if is_same else axis.extent - axis.stride
        shape.append(size * axis.stride + beyond if isinstance(size, int) else None)
        target.append(shape[-1] or graph.binary("ADD", graph.binary("MUL", graph.size(size), axis.stride), beyond))
    channels = c.fixed(weights.shape[0])[0]
    grows = any(after < 0 for _, after in crops)  # then the bias has to come after the padding
    bias = _bias(c, channels)
    result = graph.op(
        "TRANSPOSE_CONV",
        graph.sizes([*target, channels]),
        weights,
        window.x,
        *([bias] if c.has(2) and not grows else []),
        shape=[*shape, channels],
        dtype=FLOAT,
        padding=SAME if is_same else VALID,
        **window.strides,
    )
    if not is_same:
        cut = {
            at: slice(before or None, -after if after > 0 else None, 1) for at, (before, after) in enumerate(crops, 1)
        }
        result = graph.pad(graph.strided(result, cut), [(0, 0), *((0, max(-after, 0)) for _, after in crops), (0, 0)])
    return window.view(graph.binary("ADD", result, bias) if grows and c.has(2) else result)


def _crop(axis: WindowAxis, size: int | str) -> tuple[int, int]:
    """What goes from each end of the full result. A negative number adds zeros."""
    if isinstance(size, str):
        if axis.output_shape:
            raise CannotEmit("its padding depends on a size that is left open")
        size = 1
    before = axis.transposed_pads(size)[0]
    return before, (size - 1) * axis.stride + axis.extent - before - axis.transposed_size(size)


def _dense_filter(c: Context, window: Window) -> Tensor:
    """TFLite has neither groups nor dilation here, so zeros fill their gaps."""
    weights, groups = _filter(c, (1, 2, 3, 0)), c.attr("group", 1)
    dilations = [axis.dilation for axis in window.axes]
    if groups == 1 and max(dilations) == 1:
        return weights
    if not weights.is_constant:
        raise CannotEmit("with groups or dilation, its weights must be constant")
    packed = weights.packed
    qparams = packed.quantization if packed else None
    is_packed = packed and qparams and not qparams.zero_point.any() and not (qparams.per_channel and qparams.axis)
    values = packed.values() if packed and is_packed else weights.values()
    outputs, _, _, inputs = values.shape
    dense = np.zeros((outputs * groups, *(axis.extent for axis in window.axes), inputs), values.dtype)
    for group, part in enumerate(np.split(values, groups, axis=3)):
        rows, columns = (slice(group * count, (group + 1) * count) for count in (outputs, inputs // groups))
        dense[rows, :: dilations[0], :: dilations[1], columns] = part
    filled = c.graph.constant(dense, name=weights.name)
    if not (qparams and is_packed):
        return filled
    scale = np.tile(qparams.scale, groups if qparams.per_channel else 1)
    filled.quantization = replace(qparams, scale=scale, zero_point=np.zeros(scale.size, np.int64))
    return replace(weights, shape=dense.shape, packed=filled)


OPERATORS: dict[str, Converter] = {"Conv": _convolution, "ConvTranspose": _transposed_convolution}
