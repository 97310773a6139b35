"""Convolutions and pools. Athos knows only SAME and VALID, no dilation, and pads every pool with zeros."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from studio.core.backends.athos.lowering.context import Context, Converter, Tensor, channels_last
from studio.core.backends.athos.lowering.graph import Graph
from studio.core.backends.athos.program import Node, Shape, same_padding
from studio.core.backends.unsupported import CannotEmit
from studio.core.passes.matching import attributes
from studio.core.passes.padding import WindowAxis, window_axes

Pads = list[tuple[int, int]]


@dataclass(frozen=True)
class Window:
    """Each field is by spatial axis. A 1-D input is treated as an image one row high."""

    kernel: Shape
    strides: Shape
    margins: Pads

    def positions(self, x: Node) -> Shape:
        sizes = zip(x.shape[1:-1], self.kernel, self.strides, self.margins, strict=True)
        return tuple((size + sum(margin) - kernel) // stride + 1 for size, kernel, stride, margin in sizes)

    def padded(self, g: Graph, x: Node, may_be_same: bool = True) -> tuple[Node, str]:
        """The padded input, and SAME or VALID."""
        same = replace(self, margins=same_padding(x.shape[1:-1], self.kernel, self.strides))
        starts_alike = all(mine[0] == theirs[0] for mine, theirs in zip(self.margins, same.margins, strict=True))
        if may_be_same and np.any(self.margins) and starts_alike and same.positions(x) == self.positions(x):
            return x, "SAME"
        return g.pad(x, [(0, 0), *self.margins, (0, 0)]), "VALID"


def _spatial(convert: Callable[[Context, Node], Node], max_rank: int = 4) -> Converter:
    def converted(ctx: Context) -> Tensor:
        g, axes = ctx.graph, channels_last(len(ctx.x.axes))
        if len(axes) > max_rank:
            raise CannotEmit(f"Athos has it for at most {max_rank - 2} dimensions")
        x = ctx.x.to_layout(g, axes)
        if len(axes) > 3:
            return Tensor(convert(ctx, x), axes)
        y = convert(ctx, g.reshape(x, (x.shape[0], 1, *x.shape[1:])))
        return Tensor(g.reshape(y, (y.shape[0], *y.shape[2:])), axes)

    return converted


def _by_axis(ctx: Context, name: str, default: int) -> Shape:
    count = len(ctx.x.axes) - 2
    return (default,) * (count == 1) + tuple(ctx.attr(name) or [default] * count)


def _axes(ctx: Context, kernel: Shape) -> list[WindowAxis]:
    """`kernel` is dilated already, and has a height of 1 in front if the input is 1-D."""
    own = window_axes(attributes(ctx.node, "dilations").get, kernel[2 - len(ctx.x.axes) :])
    return own if len(own) == len(kernel) else window_axes(lambda name: None, [1]) + own


def _filters(ctx: Context) -> np.ndarray:
    """The filters in ONNX's layout, with zeros between the taps if they are dilated."""
    filters, dilations = ctx.constant(1, "filter"), _by_axis(ctx, "dilations", 1)
    filters = filters[:, :, None] if filters.ndim == 3 else filters
    if max(dilations) == 1:
        return filters
    kernel = [(size - 1) * step + 1 for size, step in zip(filters.shape[2:], dilations, strict=True)]
    spread = np.zeros((*filters.shape[:2], *kernel), filters.dtype)
    spread[:, :, *(slice(None, None, step) for step in dilations)] = filters
    return spread


def _convolved(ctx: Context, x: Node, filters: np.ndarray, window: Window) -> Node:
    g, groups, positions = ctx.graph, ctx.attr("group", 1), window.positions(x)
    x, padding = window.padded(g, x)
    filters, channels = filters.transpose(*range(2, filters.ndim), 1, 0), x.shape[-1]

    def layer(op: str, x: Node, weights: np.ndarray, count: int) -> Node:
        shape = (x.shape[0], *positions, count)
        return g.add(op, [x, ctx.weight(1, weights)], shape, strides=(1, *window.strides, 1), padding=padding)

    if 1 < groups == channels and len(positions) == 2:
        y = layer("DepthwiseConv2dNative", x, filters.reshape(*window.kernel, channels, -1), filters.shape[-1])
    else:
        size, parts = channels // groups, []
        for group, part in enumerate(np.split(filters, groups, -1)):
            taken = g.slice(x, len(x.shape) - 1, group * size, size)
            parts.append(layer(f"Conv{len(positions)}D", taken, part, part.shape[-1]))
        y = g.concatenate(parts, len(x.shape) - 1)
    return g.apply("BiasAdd", y, ctx.weight(2, ctx.constant(2, "bias"))) if ctx.has(2) else y


def _convolution(ctx: Context, x: Node) -> Node:
    filters = _filters(ctx)
    margins = list(map(WindowAxis.pads, _axes(ctx, filters.shape[2:]), x.shape[1:-1]))
    return _convolved(ctx, x, filters, Window(filters.shape[2:], _by_axis(ctx, "strides", 1), margins))


def _transposed_convolution(ctx: Context, x: Node) -> Node:
    """A plain convolution with mirrored filters, over the input with zeros between its values."""
    g, filters, groups = ctx.graph, _filters(ctx), ctx.attr("group", 1)
    kernel, margins, wanted = filters.shape[2:], [], (1, *ctx.result_shape[2:])[-2:]
    for axis, (window, length) in enumerate(zip(_axes(ctx, kernel), x.shape[1:-1], strict=True)):
        if window.is_same:
            window = replace(window, output_shape=wanted[axis])
        cut, stride = window.transposed_pads(length)[0], window.stride
        if stride > 1:
            spaced = g.reshape(x, (1, math.prod(x.shape[: axis + 2]), 1, math.prod(x.shape[axis + 2 :])))
            spaced = g.pad(spaced, [(0, 0), (0, 0), (0, stride - 1), (0, 0)])
            x = g.reshape(spaced, [size * stride if at == axis + 1 else size for at, size in enumerate(x.shape)])
        before, after = kernel[axis] - 1 - cut, wanted[axis] + cut - x.shape[axis + 1]
        x = g.slice(x, axis + 1, max(-before, 0), x.shape[axis + 1] + min(before, 0) + min(after, 0))
        margins.append((max(before, 0), max(after, 0)))
    mirrored = filters[:, :, ::-1, ::-1].reshape(groups, -1, *filters.shape[1:]).swapaxes(1, 2)
    return _convolved(ctx, x, mirrored.reshape(-1, *mirrored.shape[2:]), Window(kernel, (1, 1), margins))


def _pool_window(ctx: Context, x: Node) -> Window:
    """The window with only the end padding that its last position covers."""
    if max(_by_axis(ctx, "dilations", 1)) > 1:
        raise CannotEmit("it is dilated")
    kernel = _by_axis(ctx, "kernel_shape", 1)
    axes = zip(_axes(ctx, kernel), x.shape[1:-1], strict=True)
    return Window(kernel, _by_axis(ctx, "strides", 1), [axis.covering_pads(n, axis.output_size(n)) for axis, n in axes])


def _pooled(g: Graph, op: str, x: Node, window: Window, may_be_same: bool) -> Node:
    shape = (x.shape[0], *window.positions(x), x.shape[-1])
    x, padding = window.padded(g, x, may_be_same)
    return g.add(op, [x], shape, ksize=(1, *window.kernel, 1), strides=(1, *window.strides, 1), padding=padding)


def _max_pool(ctx: Context, x: Node) -> Node:
    g, window = ctx.graph, _pool_window(ctx, x)
    if x not in g.never_negative:  # a zero could win; a copy of the edge cannot
        for axis, margin in enumerate(window.margins, 1):
            x = g.take(x, axis, np.pad(np.arange(x.shape[axis]), margin, "edge"))
        window = replace(window, margins=[(0, 0), (0, 0)])
    return _pooled(g, "MaxPool", x, window, True)


def _average_pool(ctx: Context, x: Node) -> Node:
    """Athos divides by the whole window, so windows that count fewer values are corrected afterwards."""
    g, window = ctx.graph, _pool_window(ctx, x)
    axes = zip(_axes(ctx, window.kernel), x.shape[1:-1], strict=True)
    shares = [axis.extent / axis.counts(size, ctx.attr("count_include_pad", 0)) for axis, size in axes]
    y, correction = _pooled(g, "AvgPool", x, window, False), np.outer(*shares)[..., None]
    return y if np.all(correction == 1) else g.apply("Mul", y, g.weight(correction, role="edges"))


OPERATORS: dict[str, Converter] = {
    "AveragePool": _spatial(_average_pool),
    "Conv": _spatial(_convolution, 5),
    "ConvTranspose": _spatial(_transposed_convolution),
    "MaxPool": _spatial(_max_pool),
}
