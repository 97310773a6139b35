"""Dense layers, normalisation, activations and other arithmetic."""

import math
from functools import partial, reduce

import numpy as np
import onnx_ir as ir

from studio.core.backends.mxnet.graph import Context, Converter
from studio.core.backends.unsupported import CannotEmit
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


def _scaled(ctx: Context, x: Entry, factor: float) -> Entry:
    return x if factor == 1 else ctx.op("_mul_scalar", x, scalar=float(factor))


def gemm(ctx: Context) -> Entry:
    alpha, beta, outputs = ctx.attr("alpha", 1.0), ctx.attr("beta", 1.0), ctx.shape(ctx.node.outputs[0])[1]
    swap_a, swap_b = bool(ctx.attr("transA")), bool(ctx.attr("transB"))
    if swap_a or not ctx.is_constant(1):
        y = ctx.op("dot", ctx.x, ctx.input(1), transpose_a=swap_a, transpose_b=swap_b)
    else:
        weight = ctx.weight(1, "weight", None if swap_b else _transposed)
        if ctx.is_constant(2) and (alpha, beta) == (1, 1) and ctx.shape(ctx.value(2)) in ([outputs], [1, outputs]):
            bias = ctx.weight(2, "bias", _flat)
            return ctx.op("FullyConnected", ctx.x, weight, bias, num_hidden=outputs, no_bias=False)
        y = ctx.op("FullyConnected", ctx.x, weight, num_hidden=outputs, no_bias=True)
    y = _scaled(ctx, y, alpha)
    return ctx.op("broadcast_add", y, _scaled(ctx, ctx.input(2), beta)) if ctx.has(2) else y


def matmul(ctx: Context) -> Entry:
    left, right = ctx.shape(), ctx.shape(ctx.value(1))
    if ctx.is_constant(1) and len(right) == 2 and len(left) > 1:
        weight = ctx.weight(1, "weight", _transposed)
        return ctx.op("FullyConnected", ctx.x, weight, num_hidden=right[1], no_bias=True, flatten=False)
    if len(left) != len(right) or len(left) < 2 or left[:-2] != right[:-2]:
        raise CannotEmit("MXNet does not broadcast the operands of a product")
    return ctx.op("dot" if len(left) == 2 else "batch_dot", *ctx.inputs)


def batch_norm(ctx: Context) -> Entry:
    if ctx.attr("training_mode") or not ctx.is_constant(3) or not ctx.is_constant(4):
        raise CannotEmit("it takes its statistics from the batch")
    weights = [ctx.weight(at, role) for at, role in enumerate(("gamma", "beta", "moving_mean", "moving_var"), 1)]
    return ctx.op("BatchNorm", ctx.x, *weights, eps=ctx.attr("epsilon", 1e-5), fix_gamma=False, use_global_stats=True)


def instance_norm(ctx: Context) -> Entry:
    return ctx.op("InstanceNorm", ctx.x, ctx.weight(1, "gamma"), ctx.weight(2, "beta"), eps=ctx.attr("epsilon", 1e-5))


def layer_norm(ctx: Context) -> Entry:
    if ctx.axis(-1) != ctx.rank - 1:
        raise CannotEmit("it normalises several axes")
    beta = ctx.weight(2, "beta") if ctx.has(2) else ctx.array("beta", np.zeros(ctx.dims(ctx.rank - 1), np.float32))
    return ctx.op("LayerNorm", ctx.x, ctx.weight(1, "gamma"), beta, axis=-1, eps=ctx.attr("epsilon", 1e-5))


def prelu(ctx: Context) -> Entry:
    slope = ctx.shape(ctx.value(1))
    lined_up = [1] * (ctx.rank - len(slope)) + slope
    if ctx.is_constant(1) and ctx.rank > 1 and {*lined_up[:1], *lined_up[2:]} == {1}:
        return ctx.op("LeakyReLU", ctx.x, ctx.weight(1, "gamma", _flat), act_type="prelu")
    below = ctx.op("broadcast_mul", ctx.op("_minimum_scalar", ctx.x, scalar=0), ctx.weight(1, "gamma"))
    return ctx.op("elemwise_add", ctx.op("relu", ctx.x), below)


def gelu(ctx: Context) -> Entry:
    if ctx.attr("approximate", "none") == "none":
        return ctx.op("LeakyReLU", ctx.x, act_type="gelu")
    cubic = ctx.op("elemwise_add", ctx.x, _scaled(ctx, ctx.op("_power_scalar", ctx.x, scalar=3), 0.044715))
    return ctx.op("elemwise_mul", ctx.x, ctx.op("sigmoid", _scaled(ctx, cubic, math.sqrt(8 / math.pi))))


def selu(ctx: Context) -> Entry:
    elu = ctx.op("LeakyReLU", ctx.x, act_type="elu", slope=ctx.attr("alpha", 1.6732632))
    return _scaled(ctx, elu, ctx.attr("gamma", 1.050701))


def clip(ctx: Context) -> Entry:
    largest = float(np.finfo(np.float32).max)
    low, high = (float(ctx.constant(at).item()) if ctx.has(at) else sign * largest for at, sign in ((1, -1), (2, 1)))
    if min(-low, high) >= largest:
        return ctx.x
    if max(-low, high) < largest:
        return ctx.op("clip", ctx.x, a_min=low, a_max=high)
    op, limit = ("_minimum_scalar", high) if high < largest else ("_maximum_scalar", low)
    return ctx.op(op, ctx.x, scalar=limit)


def softmax(op: str, ctx: Context) -> Entry:
    axis = ctx.axis(-1 if ctx.opset >= 13 else 1)
    if ctx.opset >= 13 or set(ctx.shape()[axis + 1 :]) <= {1}:
        return ctx.op(op, ctx.x, axis=axis)
    joined = ctx.op(op, ctx.op("Reshape", ctx.x, shape=[0] * axis + [-1]), axis=-1)
    return ctx.op("Reshape", joined, shape=[0] * axis + ctx.dims(axis))


def binary(ctx: Context) -> Entry:
    both, number_last, number_first = _BINARY[ctx.node.op_type]
    if ctx.node.op_type == "Div" and not (ctx.value(0).dtype or ir.DataType.FLOAT).is_floating_point():
        raise CannotEmit("it divides whole numbers")
    if len(ctx.node.inputs) == 2:
        for at, op in ((1, number_last), (0, number_first)):
            number, array = scalar_of(ctx.value(at)), ctx.value(1 - at)
            if number is not None and math.isfinite(number) and len(ctx.shape(ctx.value(at))) <= len(ctx.shape(array)):
                return ctx.op(op, ctx.input(1 - at), scalar=float(number))
    return reduce(lambda left, right: ctx.op(both, left, right), ctx.inputs)


def reduction(op: str, ctx: Context) -> Entry:
    axes = [axis % ctx.rank for axis in ctx.integers("axes", 1)]
    if not axes and ctx.attr("noop_with_empty_axes"):
        return ctx.x
    before = {"ReduceL1": "abs", "ReduceL2": "square", "ReduceSumSquare": "square"}.get(ctx.node.op_type)
    x = ctx.op(before, ctx.x) if before else ctx.x
    y = ctx.op(op, x, axis=axes or None, keepdims=bool(ctx.attr("keepdims", 1)))
    return ctx.op("sqrt", y) if ctx.node.op_type == "ReduceL2" else y


def arg_reduce(op: str, ctx: Context) -> Entry:
    if ctx.attr("select_last_index"):
        raise CannotEmit("MXNet takes the first of equal values")
    return ctx.op("Cast", ctx.op(op, ctx.x, axis=ctx.axis(0), keepdims=bool(ctx.attr("keepdims", 1))), dtype="int64")


def cast(ctx: Context) -> Entry:
    """MXNet gives the answer of a comparison as 0 or 1 in its operands' type."""
    dtype = ir.DataType(ctx.attr("to")).numpy().name
    if dtype not in DTYPES:
        raise CannotEmit(f"MXNet has no arrays of {dtype}")
    return ctx.op("_not_equal_scalar", ctx.x, scalar=0) if dtype == "bool" else ctx.op("Cast", ctx.x, dtype=dtype)


def _with(op: str, **settings: object) -> Converter:
    return lambda ctx: ctx.op(op, ctx.x, **settings)


OPERATORS: dict[str, Converter] = {
    **{op_type: _with(op) for op, op_type in UNARY.items()},
    **{op_type: _with("Activation", act_type=kind) for kind, op_type in ACTIVATIONS.items()},
    **{op_type: partial(reduction, op) for op, op_type in REDUCTIONS.items()},
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare"), partial(reduction, "sum")),
    **dict.fromkeys(_BINARY, binary),
    "ArgMax": partial(arg_reduce, "argmax"),
    "ArgMin": partial(arg_reduce, "argmin"),
    "BatchNormalization": batch_norm,
    "Cast": cast,
    "Clip": clip,
    "Dropout": lambda ctx: ctx.op("Dropout", ctx.x, p=float(ctx.constant(1)) if ctx.has(1) else ctx.attr("ratio", 0.5)),
    "Elu": lambda ctx: ctx.op("LeakyReLU", ctx.x, act_type="elu", slope=ctx.attr("alpha", 1.0)),
    "Gelu": gelu,
    "Gemm": gemm,
    "HardSigmoid": lambda ctx: ctx.op("hard_sigmoid", ctx.x, alpha=ctx.attr("alpha", 0.2), beta=ctx.attr("beta", 0.5)),
    "HardSwish": lambda ctx: ctx.op("elemwise_mul", ctx.x, ctx.op("hard_sigmoid", ctx.x, alpha=1 / 6, beta=0.5)),
    "InstanceNormalization": instance_norm,
    "LayerNormalization": layer_norm,
    "LeakyRelu": lambda ctx: ctx.op("LeakyReLU", ctx.x, act_type="leaky", slope=ctx.attr("alpha", 0.01)),
    "LogSoftmax": partial(softmax, "log_softmax"),
    "MatMul": matmul,
    "Mish": lambda ctx: ctx.op("elemwise_mul", ctx.x, ctx.op("tanh", ctx.op("Activation", ctx.x, act_type="softrelu"))),
    "PRelu": prelu,
    "Selu": selu,
    "Softmax": partial(softmax, "softmax"),
}
