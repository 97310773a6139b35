"""Convolutions, pools and the other operators that ONNX runs with the channels first."""

import struct
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from studio.core.formats.tflite.conversion import Conversion, Converter, Unconvertible, channels_first
from studio.core.formats.tflite.network import Operator, Tensor
from studio.core.formats.tflite.operators.dense import bias_of, filter_of
from studio.core.model.builder import shape_of
from studio.core.model.specs import Dimension
from studio.core.passes.padding import same_pads

SAME, VALID = 0, 1
MEDIAPIPE_TRANSPOSED = "Convolution2DTransposeBias"
FILTER_ORDERS = {  # from the source's layout to ONNX's
    "CONV_2D": (0, 3, 1, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 1, 2),
    "CONV_3D": (4, 3, 0, 1, 2),
    "TRANSPOSE_CONV": (3, 0, 1, 2),
    MEDIAPIPE_TRANSPOSED: (3, 0, 1, 2),
    "CONV_3D_TRANSPOSE": (4, 3, 0, 1, 2),
}


def _per_axis(op: Operator, pattern: str, count: int) -> list[int]:
    return [op.option(pattern.format(letter), 1) for letter in "DHW"[-count:]]


def _window(op: Operator, sizes: Sequence[Dimension], kernel: Sequence[int], dilations: Sequence[int]) -> Any:
    """Return the kernel, stride and padding attributes. SAME pads the end more than the start."""
    strides = _per_axis(op, "stride{}", len(kernel))
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": strides}
    if op.option("padding") == VALID:
        return attributes
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    pads = []
    for size, extent, stride in zip(sizes, extents, strides, strict=True):
        if not isinstance(size, int) and stride > 1 and extent > 1:
            return attributes | {"auto_pad": "SAME_UPPER"}
        pads.append(same_pads(size if isinstance(size, int) else 1, extent, stride))
    return attributes | {"pads": [start for start, _ in pads] + [end for _, end in pads]}


def _convolution(c: Conversion, op: Operator) -> None:
    x, weights = op.inputs[:2]
    order = channels_first(c.rank(x))
    is_depthwise = "DEPTHWISE" in op.kind and c.shape(weights)[-1] == c.shape(x)[-1] != 1
    kernel = filter_of(c, weights, x, FILTER_ORDERS[op.kind], is_depthwise)
    outputs, per_group, *extent = cast(list[int], shape_of(kernel))
    channels = c.shape(x)[-1]
    if not isinstance(channels, int):
        channels = outputs // max(op.option("depthMultiplier"), 1) if "DEPTHWISE" in op.kind else per_group
    if channels % per_group:
        raise Unconvertible(f"its input has {channels} channels, and its weights are for {per_group}")
    dilations = _per_axis(op, "dilation{}Factor", len(extent))
    result = c.op(
        "Conv",
        c.real(x, order),
        kernel,
        *bias_of(c, op.optional(2), x, weights),
        group=channels // per_group,
        dilations=dilations,
        **_window(op, c.shape(x)[1:-1], extent, dilations),
    )
    c.put(op.output, result, order, op.option("fusedActivationFunction"))


def _transposed_convolution(c: Conversion, op: Operator) -> None:
    shape, weights, x = op.inputs[:3]
    recorded = op.output.signature if c.settings.trust_shapes else [None] * c.rank(x)
    wanted = c.integers(shape) if c.constant(shape) else recorded
    _conv_transpose(c, op, x, weights, op.optional(3), wanted[1:-1])


def _mediapipe_transposed_convolution(c: Conversion, op: Operator) -> None:
    padding, stride_w, stride_h = struct.unpack_from("<3i", op.custom_options.ljust(12, b"\0"))
    op.options = {"padding": SAME if padding == 1 else VALID, "strideW": stride_w, "strideH": stride_h}
    _conv_transpose(c, op, op.inputs[0], op.inputs[1], op.optional(2), [None, None])


def _conv_transpose(
    c: Conversion, op: Operator, x: Tensor, weights: Tensor, bias: Tensor | None, wanted: Sequence[int | None]
) -> None:
    order = channels_first(c.rank(x))
    kernel = filter_of(c, weights, x, FILTER_ORDERS[op.kind])
    extent = cast(list[int], shape_of(kernel)[2:])
    strides, dilations = _per_axis(op, "stride{}", len(extent)), _per_axis(op, "dilation{}Factor", len(extent))
    is_same = op.option("padding") == SAME
    starts, ends = [], []
    for axis, stride in enumerate(strides):
        size, target, reach = c.shape(x)[axis + 1], wanted[axis], (extent[axis] - 1) * dilations[axis] + 1
        if not isinstance(size, int) or target is None:  # then the usual size is meant, whose padding fits any input
            size, target = 1, stride if is_same else max(reach, stride)
        starts.append(same_pads(target, reach, stride)[0] if is_same else 0)
        ends.append((size - 1) * stride + reach - starts[-1] - target)
    result = c.op(
        "ConvTranspose",
        c.real(x, order),
        kernel,
        *bias_of(c, bias, x, weights),
        kernel_shape=extent,
        strides=strides,
        dilations=dilations,
        pads=starts + [max(end, 0) for end in ends],
        output_padding=[max(-end, 0) for end in ends] if min(ends) < 0 else None,
    )
    c.put(op.output, result, order, op.option("fusedActivationFunction"))


def _pool(c: Conversion, op: Operator) -> None:
    x, order = op.inputs[0], channels_first(4)
    kernel, sizes = [op.option("filterHeight"), op.option("filterWidth")], c.shape(x)[1:3]
    window, value = _window(op, sizes, kernel, [1, 1]), c.real(x, order)
    if op.kind == "MAX_POOL_2D":
        result = c.op("MaxPool", value, **window)
    elif op.kind == "L2_POOL_2D":
        result = c.op("Sqrt", c.op("AveragePool", c.op("Mul", value, value), **window))
    elif list(sizes) == kernel and not any(window.get("pads", ())):
        result = c.op("GlobalAveragePool", value)
    else:
        result = c.op("AveragePool", value, **window)
    c.put(op.output, result, order, op.option("fusedActivationFunction"))


def _lrn(c: Conversion, op: Operator) -> None:
    order, size = channels_first(4), 2 * op.option("radius") + 1
    settings = {"alpha": op.option("alpha") * size, "beta": op.option("beta"), "bias": op.option("bias")}
    c.put(op.output, c.op("LRN", c.real(op.inputs[0], order), size=size, **settings), order)


def _depth_space(c: Conversion, op: Operator) -> None:
    order, op_type = channels_first(4), op.kind.title().replace("_", "")
    value = c.builder.cast(c.real(op.inputs[0], order), np.float32)  # all that ONNX Runtime takes
    c.put(op.output, c.op(op_type, value, blocksize=op.option("blockSize")), order)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D"), _convolution),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _depth_space),
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"), _pool),
    **dict.fromkeys(("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"), _transposed_convolution),
    "LOCAL_RESPONSE_NORMALIZATION": _lrn,
    MEDIAPIPE_TRANSPOSED: _mediapipe_transposed_convolution,
}
