"""Convolution, pooling and resizing layers."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe.layers.context import Converter, LayerContext
from studio.core.formats.caffe.prototxt import Message
from studio.core.formats.caffe_mxnet import patterns
from studio.core.formats.caffe_mxnet.network import Unsupported
from studio.core.formats.caffe_mxnet.patterns import END, fixed_size, fixed_sizes, rank_of
from studio.core.formats.caffe_mxnet.pooling import Rounding, Window, average_pool, max_pool
from studio.core.model.builder import InvalidNode, check_allocation_size, shape_of

_METHODS = ("MAX", "AVE", "STOCHASTIC")


def per_axis(settings: Message, key: str, axes: int, default: int | None = None) -> list[int]:
    """Read a setting that is given once, once for each axis, or as key_h and key_w."""
    stem = key.removesuffix("_size")
    if f"{stem}_h" in settings or f"{stem}_w" in settings:
        fallback = settings.integer(key, default or 0)
        sizes = [settings.integer(f"{stem}_{axis}", fallback) for axis in "hw"]
    else:
        sizes = settings.integers(key) or [settings.integer(key, default)]
    if len(sizes) not in (1, axes) or min(sizes) < (key != "pad"):
        raise InvalidNode(f"Its {key} cannot be {sizes} for an input of {axes + 2} axes.")
    return sizes * (axes // len(sizes))


def _conv_attributes(layer: LayerContext) -> dict[str, Any]:
    if layer.axis(1) != 1:
        raise Unsupported("A channel axis other than 1")
    settings, axes = layer.settings, rank_of(layer.x) - 2
    old_dilation = settings.integer("hole", 1)  # DeepLab's fork
    return {
        "kernel_shape": per_axis(settings, "kernel_size", axes),
        "strides": per_axis(settings, "stride", axes, 1),
        "pads": per_axis(settings, "pad", axes, 0) * 2,
        "dilations": per_axis(settings, "dilation", axes, old_dilation),
    }


def convolution(layer: LayerContext, transposed: bool = False, depthwise: bool = False) -> list[ir.Value]:
    attrs, channels = _conv_attributes(layer), fixed_size(layer.x, 1)
    outputs = layer.settings.integer("num_output", channels if depthwise else None)
    group = layer.settings.integer("group", channels if depthwise else 1)
    if channels % group or outputs % group:
        raise InvalidNode(f"Its {group} groups do not divide {channels} input and {outputs} output channels.")
    shape = [*((channels, outputs // group) if transposed else (outputs, channels // group)), *attrs["kernel_shape"]]
    if layer.layer.name in layer.build.rgb_convs and not layer.build.missing_file:
        weights = [layer.parameter("weight", np.asarray(layer.blob(0, shape))[:, swapped_channels(channels)])]
    else:
        weights = [layer.weight(0, "weight", shape)]
    if layer.settings.flag("bias_term", True):
        weights.append(layer.weight(1, "bias", [outputs]))
    op_type = "ConvTranspose" if transposed else "Conv"
    return [layer.op(op_type, x, *weights, group=group, **attrs) for x in layer.inputs]


def swapped_channels(count: int) -> list[int]:
    return [2, 1, 0, *range(3, count)]


def im2col(layer: LayerContext) -> ir.Value:
    attrs, channels = _conv_attributes(layer), fixed_size(layer.x, 1)
    taps = math.prod(attrs["kernel_shape"])
    check_allocation_size(channels, taps, taps)
    one_hot = np.tile(np.eye(taps, dtype=np.float32), (channels, 1)).reshape(-1, 1, *attrs["kernel_shape"])
    return layer.op("Conv", layer.x, one_hot, group=channels, **attrs)


def is_ceil_mode(settings: Message) -> bool:
    """Whether a pool rounds its output size up. `round_mode` is Caffe's own field; the others come from forks."""
    own = settings.choice("round_mode", ("CEIL", "FLOOR"), "CEIL") == "CEIL"
    return own and settings.flag("ceil_mode", True) and not settings.flag("torch_pooling")


def pooling(layer: LayerContext) -> ir.Value | list[ir.Value]:
    settings, axes = layer.settings, rank_of(layer.x) - 2
    method, ceil_mode = settings.choice("pool", _METHODS, "MAX"), is_ceil_mode(settings)
    if method == "STOCHASTIC":
        raise Unsupported("Stochastic pooling")
    strides, pads = per_axis(settings, "stride", axes, 1), per_axis(settings, "pad", axes, 0)
    if settings.flag("global_pooling"):
        return layer.op("GlobalMaxPool" if method == "MAX" else "GlobalAveragePool", layer.x)
    rounding: Rounding = "floor" if not ceil_mode else "ceil_inside" if any(pads) else "ceil"
    window = Window(per_axis(settings, "kernel_size", axes), strides, pads, rounding)
    if any(pad >= size for pad, size in zip(pads, window.kernel, strict=True)):
        raise InvalidNode("Its padding is not smaller than its kernel.")
    if method == "AVE":
        return average_pool(layer.b, layer.x, window)
    if len(layer.layer.tops) == 1:
        return max_pool(layer.b, layer.x, window)
    pooled, indices = max_pool(layer.b, layer.x, window, 2)
    within_channel = layer.op("Mod", indices, math.prod(fixed_sizes(layer.x, 2)))
    return [pooled, layer.op("Cast", within_channel, to=ir.DataType.FLOAT)]


def spatial_pyramid(layer: LayerContext) -> ir.Value:
    method, sizes = layer.settings.choice("pool", _METHODS, "MAX"), fixed_sizes(layer.x, 2)
    if method == "STOCHASTIC":
        raise Unsupported("Stochastic pooling")
    levels = []
    for level in range(min(layer.settings.integer("pyramid_height"), 16)):
        kernel = [math.ceil(size / 2**level) for size in sizes]
        pads = [(side * 2**level - size + 1) // 2 for side, size in zip(kernel, sizes, strict=True)]
        window = Window(kernel, kernel, pads, "ceil_inside")
        levels.append(
            max_pool(layer.b, layer.x, window)[0] if method == "MAX" else average_pool(layer.b, layer.x, window)
        )
    if len(levels) == 1:
        return levels[0]
    return layer.op("Concat", *[layer.op("Flatten", level, axis=1) for level in levels], axis=1)


def local_response_norm(layer: LayerContext) -> ir.Value:
    settings = layer.settings
    size, alpha, beta = settings.integer("local_size", 5), settings.number("alpha", 1), settings.number("beta", 0.75)
    bias = settings.number("k", 1)
    if settings.choice("norm_region", ("ACROSS_CHANNELS", "WITHIN_CHANNEL"), "ACROSS_CHANNELS") == "ACROSS_CHANNELS":
        return layer.op("LRN", layer.x, size=size, alpha=alpha, beta=beta, bias=bias)
    # Within a channel, Caffe ignores k.
    window = Window([size, size], [1, 1], [size // 2] * 2, "floor")
    energy = average_pool(layer.b, layer.op("Mul", layer.x, layer.x), window)
    return layer.op("Mul", layer.x, layer.op("Pow", patterns.affine(layer.b, energy, alpha, 1), -beta))


def upsample(layer: LayerContext) -> ir.Value:
    """Nearest-neighbour upsampling with one bottom (YOLO forks); max unpooling with a pool's mask (SegNet)."""
    settings = layer.settings
    scales = [settings.number(f"scale_{axis}", settings.number("scale", 2)) for axis in "hw"]
    if len(layer.inputs) == 1:
        if not any(key in settings for key in ("scale", "scale_h")):
            raise Unsupported("Upsampling by anything but `scale`")
        return patterns.resize_nearest(layer.b, layer.x, scales)
    sizes = [
        settings.integer(f"upsample_{axis}", int(size * scale) - settings.flag(f"pad_out_{axis}"))
        for axis, size, scale in zip("hw", fixed_sizes(layer.x, 2), scales, strict=True)
    ]
    check_allocation_size(*sizes)
    values, mask = (layer.op("Reshape", x, [0, 0, -1]) for x in layer.inputs)
    zeros = layer.op("Mul", layer.op("Slice", values, [0], [1], [2]), np.zeros(math.prod(sizes), np.float32))
    unpooled = layer.op("ScatterElements", zeros, layer.op("Cast", mask, to=ir.DataType.INT64), values, axis=2)
    return layer.op("Reshape", unpooled, [0, 0, *sizes])


def interpolate(layer: LayerContext) -> ir.Value:
    settings, x = layer.settings, layer.x
    begin, end = settings.integer("pad_beg", 0), settings.integer("pad_end", 0)
    if begin > 0 or end > 0:
        raise Unsupported("Padding above 0")
    if begin or end:
        x = layer.op("Slice", x, [-begin] * 2, [end or END] * 2, [2, 3])
    if len(layer.inputs) > 1:
        sizes = fixed_sizes(layer.inputs[1], 2)
    elif "zoom_factor" in settings or "shrink_factor" in settings:
        shrink, zoom = settings.integer("shrink_factor", 1), settings.integer("zoom_factor", 1)
        sizes = [(size - 1) // shrink * zoom + 1 for size in fixed_sizes(x, 2)]
    else:
        sizes = [settings.integer("height"), settings.integer("width")]
    return patterns.resize_bilinear(layer.b, x, sizes)


def roi_pooling(layer: LayerContext) -> ir.Value:
    x, rois = layer.inputs
    sizes = [layer.settings.integer("pooled_h"), layer.settings.integer("pooled_w")]
    if patterns.count_from(rois, 1) not in (5, None):
        raise Unsupported("A region that is not five numbers")
    rows = rois if len(shape_of(rois)) == 2 else layer.op("Reshape", rois, [-1, 5])
    return layer.op("MaxRoiPool", x, rows, pooled_shape=sizes, spatial_scale=layer.settings.number("spatial_scale", 1))


LAYERS: dict[str, Converter] = {
    "Convolution": convolution,
    "ConvolutionDepthwise": lambda layer: convolution(layer, depthwise=True),
    "Deconvolution": lambda layer: convolution(layer, transposed=True),
    "DepthwiseConvolution": lambda layer: convolution(layer, depthwise=True),
    "Im2col": im2col,
    "Interp": interpolate,
    "LRN": local_response_norm,
    "Pooling": pooling,
    "ROIPooling": roi_pooling,
    "SPP": spatial_pyramid,
    "Upsample": upsample,
}
