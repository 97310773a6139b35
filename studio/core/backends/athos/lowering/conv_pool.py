"""Convolutions and pools. Athos knows only SAME and VALID, no dilation, and pads every pool with zeros."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from studio.core.backends.athos.lowering.context import Converter, Lowering, Tensor, channels_last
from studio.core.backends.athos.lowering.graph import CannotExport, Graph
from studio.core.backends.athos.program import Node, Shape, same_padding

Margins = list[tuple[int, int]]


@dataclass(frozen=True)
class Window:
    """For each axis of a picture. A sequence is a picture one row high."""

    kernel: Shape
    strides: Shape
    margins: Margins

    def positions(self, x: Node) -> Shape:
        sizes = zip(x.shape[1:-1], self.kernel, self.strides, self.margins, strict=True)
        return tuple((size + sum(margin) - kernel) // stride + 1 for size, kernel, stride, margin in sizes)

    def padded(self, g: Graph, x: Node, may_be_same: bool = True) -> tuple[Node, str]:
        """The input and the word for its padding."""
        same = replace(self, margins=same_padding(x.shape[1:-1], self.kernel, self.strides))
        starts_alike = all(mine[0] == theirs[0] for mine, theirs in zip(self.margins, same.margins, strict=True))
        if may_be_same and np.any(self.margins) and starts_alike and same.positions(x) == self.positions(x):
            return x, "SAME"
        return g.pad(x, [(0, 0), *self.margins, (0, 0)]), "VALID"


def _on_pictures(convert: Callable[[Lowering, Node], Node], most_axes: int = 4) -> Converter:
    def converted(w: Lowering) -> Tensor:
        g, axes = w.graph, channels_last(len(w.x.axes))
        if len(axes) > most_axes:
            raise CannotExport(f"Athos has it for at most {most_axes - 2} dimensions")
        x = w.x.laid_out(g, axes)
        if len(axes) > 3:
            return Tensor(convert(w, x), axes)
        y = convert(w, g.reshape(x, (x.shape[0], 1, *x.shape[1:])))
        return Tensor(g.reshape(y, (y.shape[0], *y.shape[2:])), axes)

    return converted


def _by_axis(w: Lowering, name: str, default: int) -> Shape:
    count = len(w.x.axes) - 2
    return (default,) * (count == 1) + tuple(w.setting(name) or [default] * count)


def _stated_margins(w: Lowering) -> Margins:
    count = len(w.x.axes) - 2
    pads = w.setting("pads") or [0] * 2 * count
    return [(0, 0)] * (count == 1) + list(zip(pads[:count], pads[count:], strict=True))


def _window(w: Lowering, x: Node, kernel: Shape) -> Window:
    strides, automatic = _by_axis(w, "strides", 1), w.setting("auto_pad", "NOTSET")
    if not automatic.startswith("SAME"):
        return Window(kernel, strides, _stated_margins(w))
    margins = same_padding(x.shape[1:-1], kernel, strides)
    return Window(kernel, strides, margins if automatic == "SAME_UPPER" else [(end, start) for start, end in margins])


def _filters(w: Lowering) -> np.ndarray:
    """In ONNX's layout, with zeros between the taps of a dilated one."""
    filters, dilations = w.constant(1, "filter"), _by_axis(w, "dilations", 1)
    filters = filters[:, :, None] if filters.ndim == 3 else filters
    if max(dilations) == 1:
        return filters
    kernel = [(size - 1) * step + 1 for size, step in zip(filters.shape[2:], dilations, strict=True)]
    spread = np.zeros((*filters.shape[:2], *kernel), filters.dtype)
    spread[:, :, *(slice(None, None, step) for step in dilations)] = filters
    return spread


def _convolved(w: Lowering, x: Node, filters: np.ndarray, window: Window) -> Node:
    g, groups, positions = w.graph, w.setting("group", 1), window.positions(x)
    x, padding = window.padded(g, x)
    filters, channels = filters.transpose(*range(2, filters.ndim), 1, 0), x.shape[-1]

    def layer(op: str, x: Node, weights: np.ndarray, count: int) -> Node:
        shape = (x.shape[0], *positions, count)
        return g.add(op, [x, w.weight(1, weights)], shape, strides=(1, *window.strides, 1), padding=padding)

    if 1 < groups == channels and len(positions) == 2:
        y = layer("DepthwiseConv2dNative", x, filters.reshape(*window.kernel, channels, -1), filters.shape[-1])
    else:
        size, parts = channels // groups, []
        for group, part in enumerate(np.split(filters, groups, -1)):
            taken = g.slice(x, len(x.shape) - 1, group * size, size)
            parts.append(layer(f"Conv{len(positions)}D", taken, part, part.shape[-1]))
        y = g.concatenate(parts, len(x.shape) - 1)
    return g.each("BiasAdd", y, w.weight(2, w.constant(2, "bias"))) if w.has(2) else y


def _convolution(w: Lowering, x: Node) -> Node:
    filters = _filters(w)
    return _convolved(w, x, filters, _window(w, x, filters.shape[2:]))


def _transposed_convolution(w: Lowering, x: Node) -> Node:
    """A plain one with mirrored filters, over the input with zeros between its values."""
    g, filters, groups = w.graph, _filters(w), w.setting("group", 1)
    kernel, automatic, margins = filters.shape[2:], w.setting("auto_pad", "NOTSET"), []
    sizes, wanted = x.shape[1:-1], (1, *w.result_shape[2:])[-2:]
    for axis, (stride, extra) in enumerate(
        zip(_by_axis(w, "strides", 1), _by_axis(w, "output_padding", 0), strict=True)
    ):
        cut = _stated_margins(w)[axis][0]
        if automatic.startswith("SAME") or w.setting("output_shape"):
            total = max(stride * (sizes[axis] - 1) + extra + kernel[axis] - wanted[axis], 0)
            cut = total // 2 if automatic == "SAME_UPPER" else total - total // 2
        if stride > 1:
            spaced = g.reshape(x, (1, math.prod(x.shape[: axis + 2]), 1, math.prod(x.shape[axis + 2 :])))
            spaced = g.pad(spaced, [(0, 0), (0, 0), (0, stride - 1), (0, 0)])
            x = g.reshape(spaced, [size * stride if at == axis + 1 else size for at, size in enumerate(x.shape)])
        before, after = kernel[axis] - 1 - cut, wanted[axis] + cut - x.shape[axis + 1]
        x = g.slice(x, axis + 1, max(-before, 0), x.shape[axis + 1] + min(before, 0) + min(after, 0))
        margins.append((max(before, 0), max(after, 0)))
    mirrored = filters[:, :, ::-1, ::-1].reshape(groups, -1, *filters.shape[1:]).swapaxes(1, 2)
    return _convolved(w, x, mirrored.reshape(-1, *mirrored.shape[2:]), Window(kernel, (1, 1), margins))


def _pool_windows(w: Lowering, x: Node) -> tuple[Window, Window]:
    """As stated, and with the margin at the end that the last window really covers."""
    if max(_by_axis(w, "dilations", 1)) > 1:
        raise CannotExport("it is dilated")
    stated, margins = _window(w, x, _by_axis(w, "kernel_shape", 1)), []
    for size, kernel, stride, (start, end) in zip(x.shape[1:-1], *vars(stated).values(), strict=True):
        room = size + start + end - kernel
        steps = min(-(-room // stride), (size + start - 1) // stride) if w.setting("ceil_mode", 0) else room // stride
        margins.append((start, max(steps * stride + kernel - size - start, 0)))
    return stated, replace(stated, margins=margins)


def _pooled(g: Graph, op: str, x: Node, window: Window, may_be_same: bool) -> Node:
    shape = (x.shape[0], *window.positions(x), x.shape[-1])
    x, padding = window.padded(g, x, may_be_same)
    return g.add(op, [x], shape, ksize=(1, *window.kernel, 1), strides=(1, *window.strides, 1), padding=padding)


def _max_pool(w: Lowering, x: Node) -> Node:
    g, window = w.graph, _pool_windows(w, x)[1]
    if x not in g.never_negative:  # a zero could win; a copy of the edge cannot
        for axis, margin in enumerate(window.margins, 1):
            x = g.take(x, axis, np.pad(np.arange(x.shape[axis]), margin, "edge"))
        window = replace(window, margins=[(0, 0), (0, 0)])
    return _pooled(g, "MaxPool", x, window, True)


def _average_pool(w: Lowering, x: Node) -> Node:
    """Athos divides by the whole window, so windows that count fewer values are corrected afterwards."""
    g, (stated, window), shares = w.graph, _pool_windows(w, x), []
    for axis, (size, kernel, count) in enumerate(zip(x.shape[1:-1], window.kernel, window.positions(x), strict=True)):
        before, after = stated.margins[axis] if w.setting("count_include_pad", 0) else (0, 0)
        starts = np.arange(count) * window.strides[axis] - window.margins[axis][0]
        shares.append(kernel / np.maximum(np.minimum(starts + kernel, size + after) - np.maximum(starts, -before), 1))
    y, correction = _pooled(g, "AvgPool", x, window, False), np.outer(*shares)[..., None]
    return y if np.all(correction == 1) else g.each("Mul", y, g.weight(correction, role="edges"))


OPERATORS: dict[str, Converter] = {
    "AveragePool": _on_pictures(_average_pool),
    "Conv": _on_pictures(_convolution, 5),
    "ConvTranspose": _on_pictures(_transposed_convolution),
    "MaxPool": _on_pictures(_max_pool),
}
