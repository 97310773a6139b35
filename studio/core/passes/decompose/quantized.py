"""Integer operators as dequantize, float operator, quantize: the one quantized form that the compilers take."""

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.passes.matching import CannotRewrite, attributes, first_input, inputs_of, require_shape
from studio.core.passes.rewriter import Replacement, Rewriter, decomposition


def _dequantize(rewriter: Rewriter, value: ir.Value, scale: Any, zero: ir.Value | None, axis: int = 1) -> ir.Value:
    return rewriter.op("DequantizeLinear", value, _scalar(rewriter, scale), _scalar(rewriter, zero), axis=axis)


def _quantize(rewriter: Rewriter, value: ir.Value, scale: ir.Value, zero: ir.Value | None, like: ir.Value) -> ir.Value:
    zero = _scalar(rewriter, zero) or rewriter.weight(0, like)
    return rewriter.op("QuantizeLinear", value, _scalar(rewriter, scale), zero)


def _scalar(rewriter: Rewriter, value: ir.Value | None) -> ir.Value | None:
    """A list of one scale means one scale for the whole tensor."""
    contents = constant_of(value)
    return rewriter.constant(contents.reshape(())) if contents is not None and contents.shape == (1,) else value


def _bias(rewriter: Rewriter, bias: ir.Value | None, scale: ir.Value, weight_scale: ir.Value) -> ir.Value | None:
    op = rewriter.op
    return bias and op("Mul", op("Cast", bias, to=ir.DataType.FLOAT), op("Mul", scale, weight_scale))


def _product(op_type: str, weight_axis: int, node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias = inputs_of(node, 9)
    operands = [_dequantize(rewriter, x, x_scale, x_zero), _dequantize(rewriter, w, w_scale, w_zero, weight_axis)]
    operands += filter(None, [_bias(rewriter, bias, x_scale, w_scale)])
    return [_quantize(rewriter, rewriter.op(op_type, *operands, **attributes(node)), y_scale, y_zero, x)]


def _integer_product(op_type: str, weight_axis: int, node: ir.Node, rewriter: Rewriter) -> Replacement:
    def centred(value: ir.Value, zero: ir.Value | None, axis: int) -> ir.Value:
        shape = () if zero is None else require_shape(zero)
        if len(shape) > 1:
            raise CannotRewrite("its zero points have more than one dimension")
        return _dequantize(rewriter, value, rewriter.constant(np.ones(shape, np.float32)), zero, axis)

    x, w, x_zero, w_zero = inputs_of(node, 4)
    weights = centred(w, w_zero, weight_axis)
    if op_type == "MatMul" and (shift := _shift_by_computed_zero(rewriter, x_zero, w, w_zero)):
        real = rewriter.op("Sub", rewriter.op("MatMul", centred(x, None, 0), weights), shift)
    else:
        real = rewriter.op(op_type, centred(x, x_zero, 0), weights, **attributes(node))
    return [rewriter.op("Cast", rewriter.op("Round", real), to=ir.DataType.INT32)]


def _shift_by_computed_zero(
    rewriter: Rewriter, x_zero: ir.Value | None, w: ir.Value, w_zero: ir.Value | None
) -> ir.Value | None:
    """Integer kernels need a constant zero point, so a computed one is taken out of the product afterwards."""
    weights, offsets = constant_of(w), 0 if w_zero is None else constant_of(w_zero)
    if x_zero is None or constant_of(x_zero) is not None or require_shape(x_zero) not in ((), (1,)):
        return None
    if weights is None or offsets is None or weights.ndim != 2:
        return None
    sums = weights.sum(0, np.int64) - len(weights) * np.asarray(offsets, np.int64)
    return rewriter.op("Mul", rewriter.op("Cast", x_zero, to=ir.DataType.FLOAT), sums.astype(np.float32))


def _dynamic_quantize(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, op = first_input(node), rewriter.op
    zero, one, top = (rewriter.weight(number, x) for number in (0, 1, 255))

    def to_uint8(value: ir.Value) -> ir.Value:
        return op("Cast", op("Clip", value, zero, top), to=ir.DataType.UINT8)

    minimum = op("Min", op("ReduceMin", x, keepdims=0), zero)
    span = op("Sub", op("Max", op("ReduceMax", x, keepdims=0), zero), minimum)
    scale = op("Where", op("Equal", span, zero), one, op("Div", span, top))
    zero_point = op("Round", op("Div", op("Neg", minimum), scale))
    return [to_uint8(op("Add", op("Round", op("Div", x, scale)), zero_point)), scale, to_uint8(zero_point)]


def _gemm(node: ir.Node, rewriter: Rewriter) -> Replacement:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, y_scale, y_zero = inputs_of(node, 9)
    attrs, b_axis = attributes(node), 1 - node.attributes.get_int("transB", 0)
    operands = [_dequantize(rewriter, a, a_scale, a_zero), _dequantize(rewriter, b, b_scale, b_zero, b_axis)]
    operands += filter(None, [_bias(rewriter, bias, a_scale, b_scale)])
    real = rewriter.op("Gemm", *operands, beta=attrs.get("alpha", 1.0), **attrs)
    return [real if y_scale is None else _quantize(rewriter, real, y_scale, y_zero, a)]


def _binary(node: ir.Node, rewriter: Rewriter) -> Replacement:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs_of(node, 8)
    op_type = node.op_type.removeprefix("QLinear")
    real = rewriter.op(op_type, _dequantize(rewriter, a, a_scale, a_zero), _dequantize(rewriter, b, b_scale, b_zero))
    return [_quantize(rewriter, real, y_scale, y_zero, a)]


def _unary(node: ir.Node, rewriter: Rewriter) -> Replacement:
    op_type = node.op_type.removeprefix("QLinear")
    x, x_scale, x_zero, y_scale, y_zero = inputs_of(node, 5)
    real, attrs = _dequantize(rewriter, x, x_scale, x_zero), attributes(node, "channels_last", "opset")
    if node.attributes.get_int("channels_last"):
        rank = len(require_shape(x))
        real = rewriter.op(op_type, rewriter.op("Transpose", real, perm=[0, rank - 1, *range(1, rank - 1)]), **attrs)
        real = rewriter.op("Transpose", real, perm=[0, *range(2, rank), 1])
    elif op_type == "Softmax" and node.attributes.get_int("opset", 13) < 13:  # it flattened the later axes
        flat = rewriter.op("Flatten", real, axis=attrs.get("axis", -1))
        real = rewriter.reshape(rewriter.op("Softmax", flat, axis=1), require_shape(x))
    else:
        real = rewriter.op(op_type, real, **attrs)
    return [_quantize(rewriter, real, y_scale, y_zero, x)]


def _concat(node: ir.Node, rewriter: Rewriter) -> Replacement:
    y_scale, y_zero, *triples = inputs_of(node, len(node.inputs))
    parts = [_dequantize(rewriter, *triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return [_quantize(rewriter, rewriter.op("Concat", *parts, **attributes(node)), y_scale, y_zero, triples[0])]


def _where(node: ir.Node, rewriter: Rewriter) -> Replacement:
    condition, *triples, z_scale, z_zero = inputs_of(node, 9)
    real = rewriter.op("Where", condition, _dequantize(rewriter, *triples[:3]), _dequantize(rewriter, *triples[3:]))
    return [_quantize(rewriter, real, z_scale, z_zero, triples[0])]


_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
_contrib = partial(decomposition, domain="com.microsoft")

RULES = [
    decomposition("QLinearConv")(partial(_product, "Conv", 0)),
    decomposition("QLinearMatMul")(partial(_product, "MatMul", -1)),
    decomposition("DynamicQuantizeLinear")(_dynamic_quantize),
    decomposition("ConvInteger")(partial(_integer_product, "Conv", 0)),
    decomposition("MatMulInteger")(partial(_integer_product, "MatMul", -1)),
    _contrib("QGemm")(_gemm),
    _contrib("QLinearAdd", "QLinearMul")(_binary),
    _contrib("QLinearConcat")(_concat),
    _contrib("QLinearWhere")(_where),
    _contrib(*(f"QLinear{op_type}" for op_type in _UNARY))(_unary),
]
