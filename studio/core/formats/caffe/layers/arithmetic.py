"""Activations, and other arithmetic without weights."""

import math

import onnx_ir as ir

from studio.core.formats.caffe.layers.context import Converter, LayerContext
from studio.core.formats.caffe_mxnet import patterns
from studio.core.formats.caffe_mxnet.patterns import END, affine, fixed_size, rank_of
from studio.core.model.builder import InvalidNode


def relu(layer: LayerContext) -> ir.Value:
    slope = layer.settings.number("negative_slope", 0)
    return layer.op("LeakyRelu", layer.x, alpha=slope) if slope else layer.op("Relu", layer.x)


def relu6(layer: LayerContext) -> ir.Value:
    if layer.settings.number("negative_slope", 0):
        return layer.op("Min", relu(layer), 6.0)
    return layer.op("Clip", layer.x, 0.0, 6.0)


def _scale_shift(layer: LayerContext, factor: float = 1) -> ir.Value:
    scale, shift = layer.settings.number("scale", 1), layer.settings.number("shift", 0)
    return affine(layer.b, layer.x, factor * scale, factor * shift)


def _log_of_base(layer: LayerContext) -> float:
    base = layer.settings.number("base", -1)
    return 1 if base == -1 else math.log(base)


def power(layer: LayerContext) -> ir.Value:
    exponent = layer.settings.number("power", 1)
    return _scale_shift(layer) if exponent == 1 else layer.op("Pow", _scale_shift(layer), float(exponent))


def swish(layer: LayerContext) -> ir.Value:
    return layer.op("Mul", layer.x, layer.op("Sigmoid", affine(layer.b, layer.x, layer.settings.number("beta", 1))))


def threshold(layer: LayerContext) -> ir.Value:
    above = layer.op("Greater", layer.x, float(layer.settings.number("threshold", 0)))
    return layer.op("Cast", above, to=ir.DataType.FLOAT)


def dropout(layer: LayerContext) -> ir.Value:
    ratio = layer.settings.number("dropout_ratio", 0.5)
    if not layer.settings.flag("scale_train", True):  # Faster R-CNN's fork
        return affine(layer.b, layer.x, 1 - ratio)
    return layer.op("Dropout", layer.x, ratio=float(ratio))


def eltwise(layer: LayerContext) -> ir.Value:
    operation = layer.settings.choice("operation", ("PROD", "SUM", "MAX"), "SUM")
    factors = layer.settings.numbers("coeff") or [1] * len(layer.inputs)
    if len(factors) != len(layer.inputs):
        raise InvalidNode(f"It has {len(factors)} coefficients for {len(layer.inputs)} bottoms.")
    if operation != "SUM":
        return patterns.combine(layer.b, "Mul" if operation == "PROD" else "Max", layer.inputs)
    if factors == [1, -1]:
        return layer.op("Sub", *layer.inputs)
    terms = [affine(layer.b, x, factor) for x, factor in zip(layer.inputs, factors, strict=True)]
    return patterns.combine(layer.b, "Add", terms)


def axpy(layer: LayerContext) -> ir.Value:
    factor, x, y = layer.inputs
    if new_axes := list(range(rank_of(factor), rank_of(x))):
        factor = layer.op("Unsqueeze", factor, axes=new_axes)
    return layer.op("Add", layer.op("Mul", x, factor), y)


def mean_variance_norm(layer: LayerContext) -> ir.Value:
    settings = layer.settings
    axes = range(1 if settings.flag("across_channels") else 2, rank_of(layer.x))
    centred, variance = patterns.centred_with_variance(layer.b, layer.x, axes)
    epsilon = settings.number("eps", 1e-9)  # added to the deviation, not to the variance
    if not settings.flag("normalize_variance", True):
        return centred
    return layer.op("Div", centred, layer.op("Add", layer.op("Sqrt", variance), epsilon))


def reduction(layer: LayerContext) -> ir.Value:
    operators = {"SUM": "ReduceSum", "ASUM": "ReduceL1", "SUMSQ": "ReduceSumSquare", "MEAN": "ReduceMean"}
    op_type = operators[layer.settings.choice("operation", list(operators), "SUM", first=1)]
    reduced = layer.op(op_type, layer.x, axes=list(range(layer.axis(0), rank_of(layer.x))), keepdims=False)
    return affine(layer.b, reduced, layer.settings.number("coeff", 1))


def arg_max(layer: LayerContext) -> ir.Value:
    settings, count = layer.settings, layer.settings.integer("top_k", 1)
    x, axis = (layer.x, layer.axis(1)) if "axis" in settings else (layer.op("Reshape", layer.x, [0, 1, -1]), 2)
    # Of equal values Caffe takes the last, and ONNX the first.
    flipped = layer.op("Slice", x, [-1], [-END], [axis], [-1])
    if count == 1:
        values, indices = layer.op("ReduceMax", x, axes=[axis]), layer.op("ArgMax", flipped, axis=axis)
    else:
        values, indices = layer.b.ops("TopK", 2, flipped, [count], axis=axis)
    y = layer.op("Sub", fixed_size(x, axis) - 1.0, layer.op("Cast", indices, to=ir.DataType.FLOAT))
    if "axis" in settings:
        return values if settings.flag("out_max_val") else y
    y = layer.op("Concat", y, values, axis=1) if settings.flag("out_max_val") else y
    return layer.op("Unsqueeze", y, axes=list(range(3, rank_of(layer.x)))) if rank_of(layer.x) > 3 else y


LAYERS: dict[str, Converter] = {
    "AbsVal": lambda layer: layer.op("Abs", layer.x),
    "ArgMax": arg_max,
    "Axpy": axpy,
    "BNLL": lambda layer: layer.op("Softplus", layer.x),
    "Clip": lambda layer: layer.op("Clip", layer.x, layer.settings.number("min"), layer.settings.number("max")),
    "Dropout": dropout,
    "Eltwise": eltwise,
    "ELU": lambda layer: layer.op("Elu", layer.x, alpha=layer.settings.number("alpha", 1)),
    "Exp": lambda layer: layer.op("Exp", _scale_shift(layer, _log_of_base(layer))),
    "Log": lambda layer: affine(layer.b, layer.op("Log", _scale_shift(layer)), 1 / _log_of_base(layer)),
    "MVN": mean_variance_norm,
    "Power": power,
    "Reduction": reduction,
    "ReLU": relu,
    "ReLU6": relu6,
    "Sigmoid": lambda layer: layer.op("Sigmoid", layer.x),
    "Softmax": lambda layer: layer.b.softmax(layer.x, layer.axis(1)),
    "Swish": swish,
    "TanH": lambda layer: layer.op("Tanh", layer.x),
    "Threshold": threshold,
}
