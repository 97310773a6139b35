"""Pools, and the other operators that work on a map with its channels last."""

from typing import Any

import numpy as np

from studio.core.backends.tflite.context import Context, Converter
from studio.core.backends.tflite.graph import FLOAT
from studio.core.backends.tflite.layouts import View, channels_last
from studio.core.backends.tflite.operators.windows import Window
from studio.core.backends.unsupported import CannotEmit
from studio.core.passes.matching import first_input, producer_of

_NHWC = channels_last(4)


def _window(c: Context) -> tuple[Window, dict[str, Any]]:
    window = Window(c, c.attr("kernel_shape"))
    if any(axis.dilation > 1 for axis in window.axes):
        raise CannotEmit("TFLite's pools have no dilation")
    return window, {"filterHeight": window.axes[0].extent, "filterWidth": window.axes[1].extent}


def _max_pool(c: Context) -> View:
    """After a ReLU, zeros pad as well as minus infinity does, and more accelerators take them."""
    source = c.value(0)
    while node := producer_of(source, "QuantizeLinear", "DequantizeLinear"):
        source = first_input(node)
    window, kernel = _window(c)
    fill = 0 if producer_of(source, "Relu") else float(np.finfo(FLOAT).min)
    return window.view(window.slide("MAX_POOL_2D", fill=fill, **kernel))


def _average_pool(c: Context) -> View:
    """SAME leaves its padding out of the average. Padding of our own counts, which a factor can then correct."""
    (window, kernel), counts_pads = _window(c), bool(c.attr("count_include_pad"))
    if window.is_same and not counts_pads:
        return window.view(window.slide("AVERAGE_POOL_2D", **kernel))
    result = window.slide("AVERAGE_POOL_2D", may_be_same=False, **kernel)
    if any(map(any, window.pads)) and (not counts_pads or c.attr("ceil_mode")):
        sizes = c.fixed(*window.x.shape[1:3])
        shares = [axis.extent / axis.counts(size, counts_pads) for axis, size in zip(window.axes, sizes, strict=True)]
        if ((factors := np.outer(*shares)) != 1).any():
            result = c.graph.binary("MUL", result, factors[..., None])
    return window.view(result)


def _global_pool(kind: str) -> Converter:
    def convert(c: Context) -> View:
        order = c.view().order
        return View(c.graph.reduce(kind, c.floats(0, order), [at for at, axis in enumerate(order) if axis > 1]), order)

    return convert


def _lrn(c: Context) -> View:
    size, order = c.attr("size"), channels_last(c.rank())
    if size % 2 == 0 or c.rank() != 4:
        raise CannotEmit("TFLite has it for maps, with a window of an odd size")
    settings = {"alpha": c.attr("alpha", 1e-4) / size, "beta": c.attr("beta", 0.75), "bias": c.attr("bias", 1.0)}
    return c.result("LOCAL_RESPONSE_NORMALIZATION", order, c.floats(0, order), radius=size // 2, **settings)


def _depth_to_space(c: Context) -> View:
    x, block = c.tensor(0, _NHWC), c.attr("blocksize")
    if c.attr("mode", "DCR") == "CRD" and (channels := c.fixed(x.shape[3])[0]) > block**2:
        x = c.graph.op("GATHER", x, np.arange(channels).reshape(-1, block**2).T.ravel(), axis=3)
    return c.result("DEPTH_TO_SPACE", _NHWC, x, blockSize=block)


def _space_to_depth(c: Context) -> View:
    if c.attr("mode", "DCR") != "DCR":
        raise CannotEmit("TFLite has it in the order DCR only")
    return c.result("SPACE_TO_DEPTH", _NHWC, c.tensor(0, _NHWC), blockSize=c.attr("blocksize"))


OPERATORS: dict[str, Converter] = {
    "AveragePool": _average_pool,
    "DepthToSpace": _depth_to_space,
    "GlobalAveragePool": _global_pool("MEAN"),
    "GlobalMaxPool": _global_pool("REDUCE_MAX"),
    "LRN": _lrn,
    "MaxPool": _max_pool,
    "SpaceToDepth": _space_to_depth,
}
