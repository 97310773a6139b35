"""Dense layers, normalisation, activations and other arithmetic."""

import math
from functools import partial, reduce

import numpy as np
import onnx_ir as ir

from studio.core.backends.mxnet.graph import CannotWrite, Converter, Writing
from studio.core.formats.caffe_mxnet.weights import Weight, reshaped
from studio.core.formats.mxnet.operators.arithmetic import REDUCTIONS, UNARY
from studio.core.formats.mxnet.operators.layers import ACTIVATIONS
from studio.core.formats.mxnet.params import DTYPES
from studio.core.formats.mxnet.symbol import Entry
from studio.core.passes.matching import scalar_of

# By ONNX operator: MXNet's for two arrays, for an array and then a number, and for a number and then an array.
_BINARY = {
    "Add": ("broadcast_add", "_plus_scalar", "_plus_scalar"),
    "Sum": ("broadcast_add", "_plus_scalar", "_plus_scalar"),
    "Sub": ("broadcast_sub", "_minus_scalar", "_rminus_scalar"),
    "Mul": ("broadcast_mul", "_mul_scalar", "_mul_scalar"),
    "Div": ("broadcast_div", "_div_scalar", "_rdiv_scalar"),
    "Pow": ("broadcast_power", "_power_scalar", "_rpower_scalar"),
    "Max": ("broadcast_maximum", "_maximum_scalar", "_maximum_scalar"),
    "Min": ("broadcast_minimum", "_minimum_scalar", "_minimum_scalar"),
    "Equal": ("broadcast_equal", "_equal_scalar", "_equal_scalar"),
    "Greater": ("broadcast_greater", "_greater_scalar", "_lesser_scalar"),
    "Less": ("broadcast_lesser", "_lesser_scalar", "_greater_scalar"),
}


def _transposed(weight: Weight) -> Weight:
    return np.asarray(weight).T


def _flat(weight: Weight) -> Weight:
    return reshaped(weight, [weight.size])


def _times(w: Writing, x: Entry, factor: float) -> Entry:
    return x if factor == 1 else w.op("_mul_scalar", x, scalar=float(factor))


def gemm(w: Writing) -> Entry:
    alpha, beta, outputs = w.setting("alpha", 1.0), w.setting("beta", 1.0), w.shape(w.node.outputs[0])[1]
    swap_a, swap_b = bool(w.setting("transA")), bool(w.setting("transB"))
    if swap_a or not w.is_constant(1):
        y = w.op("dot", w.x, w.input(1), transpose_a=swap_a, transpose_b=swap_b)
    else:
        weight = w.weight(1, "weight", None if swap_b else _transposed)
        if w.is_constant(2) and (alpha, beta) == (1, 1) and w.shape(w.value(2)) in ([outputs], [1, outputs]):
            return w.op("FullyConnected", w.x, weight, w.weight(2, "bias", _flat), num_hidden=outputs, no_bias=False)
        y = w.op("FullyConnected", w.x, weight, num_hidden=outputs, no_bias=True)
    y = _times(w, y, alpha)
    return w.op("broadcast_add", y, _times(w, w.input(2), beta)) if w.has(2) else y


def matmul(w: Writing) -> Entry:
    left, right = w.shape(), w.shape(w.value(1))
    if w.is_constant(1) and len(right) == 2 and len(left) > 1:
        weight = w.weight(1, "weight", _transposed)
        return w.op("FullyConnected", w.x, weight, num_hidden=right[1], no_bias=True, flatten=False)
    if len(left) != len(right) or len(left) < 2 or left[:-2] != right[:-2]:
        raise CannotWrite("MXNet does not broadcast the operands of a product")
    return w.op("dot" if len(left) == 2 else "batch_dot", *w.inputs)


def batch_norm(w: Writing) -> Entry:
    if w.setting("training_mode") or not w.is_constant(3) or not w.is_constant(4):
        raise CannotWrite("it takes its statistics from the batch")
    weights = [w.weight(at, role) for at, role in enumerate(("gamma", "beta", "moving_mean", "moving_var"), 1)]
    return w.op("BatchNorm", w.x, *weights, eps=w.setting("epsilon", 1e-5), fix_gamma=False, use_global_stats=True)


def instance_norm(w: Writing) -> Entry:
    return w.op("InstanceNorm", w.x, w.weight(1, "gamma"), w.weight(2, "beta"), eps=w.setting("epsilon", 1e-5))


def layer_norm(w: Writing) -> Entry:
    if w.axis(-1) != w.rank - 1:
        raise CannotWrite("it normalises several axes")
    beta = w.weight(2, "beta") if w.has(2) else w.array("beta", np.zeros(w.fixed(w.rank - 1), np.float32))
    return w.op("LayerNorm", w.x, w.weight(1, "gamma"), beta, axis=-1, eps=w.setting("epsilon", 1e-5))


def prelu(w: Writing) -> Entry:
    slope = w.shape(w.value(1))
    lined_up = [1] * (w.rank - len(slope)) + slope
    if w.is_constant(1) and w.rank > 1 and {*lined_up[:1], *lined_up[2:]} == {1}:
        return w.op("LeakyReLU", w.x, w.weight(1, "gamma", _flat), act_type="prelu")
    below = w.op("broadcast_mul", w.op("_minimum_scalar", w.x, scalar=0), w.weight(1, "gamma"))
    return w.op("elemwise_add", w.op("relu", w.x), below)


def gelu(w: Writing) -> Entry:
    if w.setting("approximate", "none") == "none":
        return w.op("LeakyReLU", w.x, act_type="gelu")
    cubic = w.op("elemwise_add", w.x, _times(w, w.op("_power_scalar", w.x, scalar=3), 0.044715))
    return w.op("elemwise_mul", w.x, w.op("sigmoid", _times(w, cubic, math.sqrt(8 / math.pi))))


def selu(w: Writing) -> Entry:
    return _times(
        w, w.op("LeakyReLU", w.x, act_type="elu", slope=w.setting("alpha", 1.6732632)), w.setting("gamma", 1.050701)
    )


def clip(w: Writing) -> Entry:
    largest = float(np.finfo(np.float32).max)
    low, high = (float(w.constant(at).item()) if w.has(at) else sign * largest for at, sign in ((1, -1), (2, 1)))
    if min(-low, high) >= largest:
        return w.x
    if max(-low, high) < largest:
        return w.op("clip", w.x, a_min=low, a_max=high)
    return w.op("_minimum_scalar", w.x, scalar=high) if high < largest else w.op("_maximum_scalar", w.x, scalar=low)


def softmax(op: str, w: Writing) -> Entry:
    axis = w.axis(-1 if w.opset >= 13 else 1)
    if w.opset >= 13 or set(w.shape()[axis + 1 :]) <= {1}:
        return w.op(op, w.x, axis=axis)
    joined = w.op(op, w.op("Reshape", w.x, shape=[0] * axis + [-1]), axis=-1)
    return w.op("Reshape", joined, shape=[0] * axis + w.fixed(axis))


def binary(w: Writing) -> Entry:
    both, number_last, number_first = _BINARY[w.node.op_type]
    if w.node.op_type == "Div" and not (w.value(0).dtype or ir.DataType.FLOAT).is_floating_point():
        raise CannotWrite("it divides whole numbers")
    if len(w.node.inputs) == 2:
        for at, op in ((1, number_last), (0, number_first)):
            number, array = scalar_of(w.value(at)), w.value(1 - at)
            if number is not None and math.isfinite(number) and len(w.shape(w.value(at))) <= len(w.shape(array)):
                return w.op(op, w.input(1 - at), scalar=float(number))
    return reduce(lambda left, right: w.op(both, left, right), w.inputs)


def reduction(op: str, w: Writing) -> Entry:
    axes = [axis % w.rank for axis in w.integers("axes", 1)]
    if not axes and w.setting("noop_with_empty_axes"):
        return w.x
    before = {"ReduceL1": "abs", "ReduceL2": "square", "ReduceSumSquare": "square"}.get(w.node.op_type)
    y = w.op(op, w.op(before, w.x) if before else w.x, axis=axes or None, keepdims=bool(w.setting("keepdims", 1)))
    return w.op("sqrt", y) if w.node.op_type == "ReduceL2" else y


def place_of(op: str, w: Writing) -> Entry:
    if w.setting("select_last_index"):
        raise CannotWrite("MXNet takes the first of equal values")
    return w.op("Cast", w.op(op, w.x, axis=w.axis(0), keepdims=bool(w.setting("keepdims", 1))), dtype="int64")


def cast(w: Writing) -> Entry:
    """MXNet gives the answer of a comparison as 0 or 1 in its operands' type."""
    dtype = ir.DataType(w.setting("to")).numpy().name
    if dtype not in DTYPES:
        raise CannotWrite(f"MXNet has no arrays of {dtype}")
    return w.op("_not_equal_scalar", w.x, scalar=0) if dtype == "bool" else w.op("Cast", w.x, dtype=dtype)


def _with(op: str, **settings: object) -> Converter:
    return lambda w: w.op(op, w.x, **settings)


OPERATORS: dict[str, Converter] = {
    **{op_type: _with(op) for op, op_type in UNARY.items()},
    **{op_type: _with("Activation", act_type=kind) for kind, op_type in ACTIVATIONS.items()},
    **{op_type: partial(reduction, op) for op, op_type in REDUCTIONS.items()},
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare"), partial(reduction, "sum")),
    **dict.fromkeys(_BINARY, binary),
    "ArgMax": partial(place_of, "argmax"),
    "ArgMin": partial(place_of, "argmin"),
    "BatchNormalization": batch_norm,
    "Cast": cast,
    "Clip": clip,
    "Dropout": lambda w: w.op("Dropout", w.x, p=float(w.constant(1)) if w.has(1) else w.setting("ratio", 0.5)),
    "Elu": lambda w: w.op("LeakyReLU", w.x, act_type="elu", slope=w.setting("alpha", 1.0)),
    "Gelu": gelu,
    "Gemm": gemm,
    "HardSigmoid": lambda w: w.op("hard_sigmoid", w.x, alpha=w.setting("alpha", 0.2), beta=w.setting("beta", 0.5)),
    "HardSwish": lambda w: w.op("elemwise_mul", w.x, w.op("hard_sigmoid", w.x, alpha=1 / 6, beta=0.5)),
    "InstanceNormalization": instance_norm,
    "LayerNormalization": layer_norm,
    "LeakyRelu": lambda w: w.op("LeakyReLU", w.x, act_type="leaky", slope=w.setting("alpha", 0.01)),
    "LogSoftmax": partial(softmax, "log_softmax"),
    "MatMul": matmul,
    "Mish": lambda w: w.op("elemwise_mul", w.x, w.op("tanh", w.op("Activation", w.x, act_type="softrelu"))),
    "PRelu": prelu,
    "Selu": selu,
    "Softmax": partial(softmax, "softmax"),
}
