"""The layers of neural networks."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe_mxnet import patterns
from studio.core.formats.caffe_mxnet.network import Unsupported
from studio.core.formats.caffe_mxnet.patterns import fixed_size, fixed_sizes, rank_of
from studio.core.formats.caffe_mxnet.pooling import Window, average_pool, max_pool
from studio.core.formats.mxnet.operators.context import Converter, NodeContext
from studio.core.model.builder import check_allocation_size, shape_of

ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "softrelu": "Softplus", "softsign": "Softsign"}


def _per_axis(op: NodeContext, key: str, default: int) -> list[int]:
    axes, sizes = rank_of(op.x) - 2, op.node.integers(key) or [default]
    return sizes * axes if len(sizes) == 1 else sizes


def _conv_attributes(op: NodeContext) -> dict[str, Any]:
    return {
        "kernel_shape": op.node.integers("kernel"),
        "strides": _per_axis(op, "stride", 1),
        "pads": _per_axis(op, "pad", 0) * 2,
        "dilations": _per_axis(op, "dilate", 1),
    }


def _channels_first(op: NodeContext, axis: int, make: Callable[[ir.Value], ir.Value]) -> ir.Value:
    """Apply `make` to the input with its channels moved from `axis` to axis 1, and move them back."""
    if axis == 1:
        return make(op.x)
    perm = [other for other in range(rank_of(op.x)) if other != axis]
    perm.insert(1, axis)
    return op.op("Transpose", make(op.op("Transpose", op.x, perm=perm)), perm=np.argsort(perm))


def _channel_axis(op: NodeContext) -> int:
    return op.node.text("layout", "NC").index("C")


def convolution(op: NodeContext) -> ir.Value:
    attrs, axis = _conv_attributes(op), _channel_axis(op)
    outputs, group = op.node.integer("num_filter"), op.node.integer("num_group", 1)
    kernel, per_group = attrs["kernel_shape"], fixed_size(op.x, axis) // group
    if axis == 1:
        weights = [op.weight(1, "weight", [outputs, per_group, *kernel])]
    else:
        stored = op.weight(1, "weight", [outputs, *kernel, per_group])
        weights = [op.op("Transpose", stored, perm=[0, axis, *range(1, axis)])]
    weights += [] if op.node.flag("no_bias") else [op.weight(2, "bias", [outputs])]
    return _channels_first(op, axis, lambda x: op.op("Conv", x, *weights, group=group, **attrs))


def deconvolution(op: NodeContext) -> ir.Value:
    if _channel_axis(op) != 1:
        raise Unsupported("A layout with the channels last")
    attrs, extra = _conv_attributes(op), _per_axis(op, "adj", 0)
    outputs, group = op.node.integer("num_filter"), op.node.integer("num_group", 1)
    if any(target := op.node.integers("target_shape")):
        sizes = np.array(fixed_sizes(op.x, 2))
        kernel, strides, dilations = (np.array(attrs[key]) for key in ("kernel_shape", "strides", "dilations"))
        surplus = strides * (sizes - 1) + dilations * (kernel - 1) + 1 - target
        attrs["pads"], extra = ((surplus + 1) // 2).tolist() * 2, (surplus % 2).tolist()
    weights = [op.weight(1, "weight", [fixed_size(op.x, 1), outputs // group, *attrs["kernel_shape"]])]
    weights += [] if op.node.flag("no_bias", True) else [op.weight(2, "bias", [outputs])]
    return op.op("ConvTranspose", op.x, *weights, group=group, output_padding=extra if any(extra) else None, **attrs)


def fully_connected(op: NodeContext) -> ir.Value:
    axis, outputs = 1 if op.node.flag("flatten", True) else rank_of(op.x) - 1, op.node.integer("num_hidden")
    weight = op.weight(1, "weight", [outputs, patterns.count_from(op.x, axis)])
    bias = None if op.node.flag("no_bias") else op.weight(2, "bias", [outputs])
    return patterns.dense(op.b, op.x, weight, bias, axis)


def batch_norm(op: NodeContext) -> ir.Value:
    axis = op.axis(1)
    shape = [fixed_size(op.x, axis)]
    check_allocation_size(*shape)
    # By default MXNet ignores the gamma that it stores.
    fixed = op.node.flag("fix_gamma", True)
    gamma = op.parameter(1, "gamma", np.ones(shape, np.float32)) if fixed else op.weight(1, "gamma", shape)
    others = [op.weight(index, role, shape) for index, role in enumerate(("beta", "mean", "variance"), 2)]
    epsilon = op.node.number("eps", 1e-3)
    return _channels_first(op, axis, lambda x: op.op("BatchNormalization", x, gamma, *others, epsilon=epsilon))


def instance_norm(op: NodeContext) -> ir.Value:
    weights = [op.weight(index, role, [fixed_size(op.x, 1)]) for index, role in enumerate(("gamma", "beta"), 1)]
    return op.op("InstanceNormalization", op.x, *weights, epsilon=op.node.number("eps", 1e-3))


def layer_norm(op: NodeContext) -> ir.Value:
    axis, epsilon = op.axis(-1), op.node.number("eps", 1e-5)
    trailing = rank_of(op.x) - axis - 1
    gamma, beta = (
        op.weight(at, role, [fixed_size(op.x, axis)], trailing) for at, role in enumerate(("gamma", "beta"), 1)
    )
    if not trailing and op.b.has("LayerNormalization"):
        return op.op("LayerNormalization", op.x, gamma, beta, epsilon=epsilon)
    return op.op("Add", op.op("Mul", patterns.standardize(op.b, op.x, [axis], epsilon), gamma), beta)


def l2_normalization(op: NodeContext) -> ir.Value:
    rank = rank_of(op.x)
    axes = {"instance": range(1, rank), "channel": range(1, 2), "spatial": range(2, rank)}
    return patterns.l2_normalize(op.b, op.x, axes[op.node.choice("mode", *axes)], op.node.number("eps", 1e-10))


def local_response_norm(op: NodeContext) -> ir.Value:
    node = op.node
    alpha, beta = node.number("alpha", 1e-4), node.number("beta", 0.75)
    return op.op("LRN", op.x, size=node.integer("nsize"), alpha=alpha, beta=beta, bias=node.number("knorm", 2))


def activation(op: NodeContext) -> ir.Value:
    kind = op.node.text("act_type")
    if kind not in ACTIVATIONS:
        raise Unsupported(f"The activation {kind}")
    return op.op(ACTIVATIONS[kind], op.x)


def leaky_relu(op: NodeContext) -> ir.Value:
    kind, slope = op.node.text("act_type", "leaky"), op.node.number("slope", 0.25)
    if kind == "prelu":
        stored = None if op.build.missing_file or op.node.inputs[1] in op.build.values else op.stored(1)
        if stored is not None and len(stored.shape) > 1:
            return op.op("PRelu", op.x, op.weight(1, "gamma"))
        # ONNX lines a slope up with the last axis, and MXNet with the second.
        count = 1 if stored is not None and stored.size == 1 else fixed_size(op.x, min(1, rank_of(op.x) - 1))
        return op.op("PRelu", op.x, op.weight(1, "gamma", [count], max(rank_of(op.x) - 2, 0)))
    if kind == "rrelu":
        slope = (op.node.number("lower_bound", 0.125) + op.node.number("upper_bound", 0.334)) / 2
    if kind in ("leaky", "rrelu", "elu"):
        return op.op("Elu" if kind == "elu" else "LeakyRelu", op.x, alpha=slope)
    if kind == "selu":
        return op.op("Selu", op.x)
    if kind == "gelu":
        gate = op.op("Add", op.op("Erf", op.op("Div", op.x, math.sqrt(2))), 1.0)
        return op.op("Mul", op.op("Mul", op.x, gate), 0.5)
    raise Unsupported(f"The activation {kind}")


def pooling(op: NodeContext) -> ir.Value:
    node, kind = op.node, op.node.choice("pool_type", "max", "avg", "sum", "lp")
    convention = node.choice("pooling_convention", "valid", "full", "same")
    if kind == "lp" or convention == "same":
        raise Unsupported("Pooling by a norm" if kind == "lp" else "The pooling convention same")

    def pool(x: ir.Value) -> ir.Value:
        if node.flag("global_pool") and kind == "sum":
            return op.op("ReduceSum", x, axes=list(range(2, rank_of(x))))
        if node.flag("global_pool"):
            return op.op("GlobalMaxPool" if kind == "max" else "GlobalAveragePool", x)
        kernel, strides, pads = _per_axis(op, "kernel", 0), _per_axis(op, "stride", 1), _per_axis(op, "pad", 0)
        window = Window(kernel, strides, pads, "ceil" if convention == "full" else "floor")
        if kind == "max":
            return max_pool(op.b, x, window)[0]
        if kind == "avg":
            return average_pool(op.b, x, window, node.flag("count_include_pad", True))
        ends = [pad + (stride - 1) * (convention == "full") for pad, stride in zip(pads, strides, strict=True)]
        check_allocation_size(fixed_size(x, 1), *kernel)
        ones = np.ones((fixed_size(x, 1), 1, *kernel), np.float32)
        return op.op("Conv", x, ones, group=len(ones), kernel_shape=kernel, strides=strides, pads=pads + ends)

    return _channels_first(op, _channel_axis(op), pool)


def adaptive_pooling(op: NodeContext) -> ir.Value:
    wanted = _per_axis(op, "output_size", 1)
    if wanted == [1, 1]:
        return op.op("GlobalAveragePool", op.x)
    sizes = fixed_sizes(op.x, 2)
    if all(size % count == 0 for size, count in zip(sizes, wanted, strict=True)):
        kernel = [size // count for size, count in zip(sizes, wanted, strict=True)]
        return op.op("AveragePool", op.x, kernel_shape=kernel, strides=kernel)
    rows, columns = (_averaging_matrix(size, count) for size, count in zip(sizes, wanted, strict=True))
    return op.op("MatMul", rows, op.op("MatMul", op.x, columns.T))


def _averaging_matrix(size: int, count: int) -> np.ndarray:
    check_allocation_size(count, size)
    matrix = np.zeros((count, size), np.float32)
    for at, row in enumerate(matrix):
        span = row[at * size // count : math.ceil((at + 1) * size / count)]
        span[:] = 1 / len(span)
    return matrix


def up_sampling(op: NodeContext) -> ir.Value:
    scale = op.node.integer("scale")
    if op.node.choice("sample_type", "nearest", "bilinear") == "bilinear":  # a deconvolution whose weight is stored
        side, channels = 2 * scale - scale % 2, fixed_size(op.x, 1)
        weight = op.weight(1, "weight", [channels, 1, side, side])
        attrs: dict[str, Any] = {"kernel_shape": [side] * 2, "strides": [scale] * 2, "pads": [scale // 2] * 4}
        return op.op("ConvTranspose", op.x, weight, group=channels, **attrs)
    first, *others = op.inputs
    factors = [scale, *(scale * fixed_size(first, 2) // fixed_size(other, 2) for other in others)]
    parts = [patterns.resize_nearest(op.b, x, [factor] * 2) for x, factor in zip(op.inputs, factors, strict=True)]
    if others and op.node.choice("multi_input_mode", "concat", "sum") == "concat":
        return op.op("Concat", *parts, axis=1)
    return patterns.combine(op.b, "Add", parts)


def bilinear_resize(op: NodeContext) -> ir.Value:
    node, mode = op.node, op.node.text("mode", "size")
    if mode == "like":
        sizes = fixed_sizes(op.input(1), 2)
    elif mode != "size":
        raise Unsupported(f"The mode {mode}")
    elif "scale_height" in node:
        scales = node.number("scale_height"), node.number("scale_width", node.number("scale_height"))
        sizes = [int(np.float32(scale) * size) for scale, size in zip(scales, fixed_sizes(op.x, 2), strict=True)]
    else:
        sizes = [node.integer("height", 1), node.integer("width", 1)]
    return patterns.resize_bilinear(op.b, op.x, sizes, node.flag("align_corners", True))


def softmax(op: NodeContext, op_type: str = "Softmax") -> ir.Value:
    if len(op.node.inputs) > 1:
        raise Unsupported("A softmax with lengths")
    return op.b.softmax(patterns.affine(op.b, op.x, 1 / op.node.number("temperature", 1)), op.axis(-1), op_type)


def softmax_output(op: NodeContext) -> ir.Value:
    """SoftmaxOutput and SoftmaxActivation, which by default flatten all the axes after the first."""
    if op.node.flag("multi_output") or op.node.choice("mode", "instance", "channel") == "channel":
        return op.b.softmax(op.x, 1)
    if op.node.flag("preserve_shape") or rank_of(op.x) <= 2:
        return op.b.softmax(op.x, -1)
    if all(size == 1 for size in shape_of(op.x)[2:]):
        return op.b.softmax(op.x, 1)
    return op.op("Reshape", op.b.softmax(op.op("Flatten", op.x, axis=1), 1), [0, *fixed_sizes(op.x, 1)])


def embedding(op: NodeContext) -> ir.Value:
    table = op.weight(1, "weight", [op.node.integer("input_dim"), op.node.integer("output_dim")])
    return op.op("Gather", table, op.clip_indices(op.x, op.node.integer("input_dim")))


def dropout(op: NodeContext) -> ir.Value:
    if op.node.text("mode", "training") != "training":
        raise Unsupported("Dropout that stays on after training")
    return op.op("Dropout", op.x, ratio=op.node.number("p", 0.5))


def roi_pooling(op: NodeContext) -> ir.Value:
    sizes, scale = op.node.integers("pooled_size"), op.node.number("spatial_scale")
    return op.op("MaxRoiPool", *op.inputs, pooled_shape=sizes, spatial_scale=scale)


# All their inputs after the first are weights.
WITH_WEIGHTS: dict[str, Converter] = {
    "BatchNorm": batch_norm,
    "BatchNorm_v1": batch_norm,
    "Convolution": convolution,
    "Convolution_v1": convolution,
    "CuDNNBatchNorm": batch_norm,
    "Deconvolution": deconvolution,
    "Embedding": embedding,
    "FullyConnected": fully_connected,
    "InstanceNorm": instance_norm,
    "LayerNorm": layer_norm,
    "LeakyReLU": leaky_relu,
    "_contrib_SyncBatchNorm": batch_norm,
}
# Their second input is a label, which only training reads.
WITH_LABELS: dict[str, Converter] = {
    "LinearRegressionOutput": lambda op: op.x,
    "LogisticRegressionOutput": lambda op: op.op("Sigmoid", op.x),
    "MAERegressionOutput": lambda op: op.x,
    "Softmax": softmax_output,
    "SoftmaxOutput": softmax_output,
    "SVMOutput": lambda op: op.x,
}
OPERATORS: dict[str, Converter] = {
    **WITH_WEIGHTS,
    **WITH_LABELS,
    "Activation": activation,
    "Dropout": dropout,
    "L2Normalization": l2_normalization,
    "LRN": local_response_norm,
    "Pooling": pooling,
    "ROIPooling": roi_pooling,
    "SoftmaxActivation": softmax_output,
    "UpSampling": up_sampling,
    "_contrib_AdaptiveAvgPooling2D": adaptive_pooling,
    "_contrib_BilinearResize2D": bilinear_resize,
    "log_softmax": lambda op: softmax(op, "LogSoftmax"),
    "softmax": softmax,
}
