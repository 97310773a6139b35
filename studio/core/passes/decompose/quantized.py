"""Integer operators as dequantize, float operator, quantize: the one quantized form that the compilers take."""

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.passes.decompose.splice import (
    CannotLower,
    Replacement,
    Rule,
    Splice,
    attributes_of,
    fixed_shape,
    inputs_of,
)


def _real(splice: Splice, value: ir.Value, scale: Any, zero: ir.Value | None, axis: int = 1) -> ir.Value:
    return splice.op("DequantizeLinear", value, _scalar(splice, scale), _scalar(splice, zero), axis=axis)


def _integers(splice: Splice, value: ir.Value, scale: ir.Value, zero: ir.Value | None, like: ir.Value) -> ir.Value:
    return splice.op("QuantizeLinear", value, _scalar(splice, scale), _scalar(splice, zero) or splice.like(like, 0))


def _scalar(splice: Splice, value: ir.Value | None) -> ir.Value | None:
    """A list of one scale means one scale for the whole tensor."""
    contents = constant_of(value)
    return splice.constant(contents.reshape(())) if contents is not None and contents.shape == (1,) else value


def _bias(splice: Splice, bias: ir.Value | None, scale: ir.Value, weight_scale: ir.Value) -> ir.Value | None:
    return bias and splice.op(
        "Mul", splice.op("Cast", bias, to=ir.DataType.FLOAT), splice.op("Mul", scale, weight_scale)
    )


def _product(op_type: str, weight_axis: int, splice: Splice, node: ir.Node) -> Replacement:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias = inputs_of(node, 9)
    operands = [_real(splice, x, x_scale, x_zero), _real(splice, w, w_scale, w_zero, weight_axis)]
    operands += filter(None, [_bias(splice, bias, x_scale, w_scale)])
    return [_integers(splice, splice.op(op_type, *operands, **attributes_of(node)), y_scale, y_zero, x)]


def _integer_product(op_type: str, weight_axis: int, splice: Splice, node: ir.Node) -> Replacement:
    def centred(value: ir.Value, zero: ir.Value | None, axis: int) -> ir.Value:
        shape = () if zero is None else fixed_shape(zero)
        if len(shape) > 1:
            raise CannotLower("its zero points have more than one dimension")
        return _real(splice, value, splice.constant(np.ones(shape, np.float32)), zero, axis)

    x, w, x_zero, w_zero = inputs_of(node, 4)
    weights = centred(w, w_zero, weight_axis)
    if op_type == "MatMul" and (shift := _shift_by_computed_zero(splice, x_zero, w, w_zero)):
        real = splice.op("Sub", splice.op("MatMul", centred(x, None, 0), weights), shift)
    else:
        real = splice.op(op_type, centred(x, x_zero, 0), weights, **attributes_of(node))
    return [splice.op("Cast", splice.op("Round", real), to=ir.DataType.INT32)]


def _shift_by_computed_zero(
    splice: Splice, x_zero: ir.Value | None, w: ir.Value, w_zero: ir.Value | None
) -> ir.Value | None:
    """Integer kernels need a constant zero point, so a computed one is taken out of the product afterwards."""
    weights, offsets = constant_of(w), 0 if w_zero is None else constant_of(w_zero)
    if x_zero is None or constant_of(x_zero) is not None or fixed_shape(x_zero) not in ((), (1,)):
        return None
    if weights is None or offsets is None or weights.ndim != 2:
        return None
    sums = weights.sum(0, np.int64) - len(weights) * np.asarray(offsets, np.int64)
    return splice.op("Mul", splice.op("Cast", x_zero, to=ir.DataType.FLOAT), splice.constant(sums.astype(np.float32)))


def _dynamic_quantize(splice: Splice, node: ir.Node) -> Replacement:
    (x,) = inputs_of(node, 1)
    nothing, one, top = (splice.like(x, number) for number in (0, 1, 255))

    def as_byte(value: ir.Value) -> ir.Value:
        return splice.op("Cast", splice.op("Clip", value, nothing, top), to=ir.DataType.UINT8)

    lowest = splice.op("Min", splice.op("ReduceMin", x, keepdims=0), nothing)
    span = splice.op("Sub", splice.op("Max", splice.op("ReduceMax", x, keepdims=0), nothing), lowest)
    scale = splice.op("Where", splice.op("Equal", span, nothing), one, splice.op("Div", span, top))
    zero = splice.op("Round", splice.op("Div", splice.op("Neg", lowest), scale))
    return [as_byte(splice.op("Add", splice.op("Round", splice.op("Div", x, scale)), zero)), scale, as_byte(zero)]


def _gemm(splice: Splice, node: ir.Node) -> Replacement:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, y_scale, y_zero = inputs_of(node, 9)
    settings = attributes_of(node)
    operands = [_real(splice, a, a_scale, a_zero), _real(splice, b, b_scale, b_zero, 1 - settings.get("transB", 0))]
    operands += filter(None, [_bias(splice, bias, a_scale, b_scale)])
    real = splice.op("Gemm", *operands, beta=settings.get("alpha", 1.0), **settings)
    return [real if y_scale is None else _integers(splice, real, y_scale, y_zero, a)]


def _binary(op_type: str, splice: Splice, node: ir.Node) -> Replacement:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs_of(node, 8)
    real = splice.op(op_type, _real(splice, a, a_scale, a_zero), _real(splice, b, b_scale, b_zero))
    return [_integers(splice, real, y_scale, y_zero, a)]


def _unary(op_type: str, splice: Splice, node: ir.Node) -> Replacement:
    x, x_scale, x_zero, y_scale, y_zero = inputs_of(node, 5)
    real, settings = _real(splice, x, x_scale, x_zero), attributes_of(node, "channels_last", "opset")
    if node.attributes.get_int("channels_last"):
        rank = len(fixed_shape(x))
        real = splice.op(op_type, splice.op("Transpose", real, perm=[0, rank - 1, *range(1, rank - 1)]), **settings)
        real = splice.op("Transpose", real, perm=[0, *range(2, rank), 1])
    elif op_type == "Softmax" and node.attributes.get_int("opset", 13) < 13:  # it took all the later axes with it
        flat = splice.op("Flatten", real, axis=settings.get("axis", -1))
        real = splice.reshape(splice.op("Softmax", flat, axis=1), fixed_shape(x))
    else:
        real = splice.op(op_type, real, **settings)
    return [_integers(splice, real, y_scale, y_zero, x)]


def _concat(splice: Splice, node: ir.Node) -> Replacement:
    y_scale, y_zero, *triples = inputs_of(node, len(node.inputs))
    parts = [_real(splice, *triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return [_integers(splice, splice.op("Concat", *parts, **attributes_of(node)), y_scale, y_zero, triples[0])]


def _where(splice: Splice, node: ir.Node) -> Replacement:
    condition, x, x_scale, x_zero, y, y_scale, y_zero, z_scale, z_zero = inputs_of(node, 9)
    real = splice.op("Where", condition, _real(splice, x, x_scale, x_zero), _real(splice, y, y_scale, y_zero))
    return [_integers(splice, real, z_scale, z_zero, x)]


_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")

RULES: dict[tuple[str, str], Rule] = {
    ("", "QLinearConv"): partial(_product, "Conv", 0),
    ("", "QLinearMatMul"): partial(_product, "MatMul", -1),
    ("", "DynamicQuantizeLinear"): _dynamic_quantize,
    ("", "ConvInteger"): partial(_integer_product, "Conv", 0),
    ("", "MatMulInteger"): partial(_integer_product, "MatMul", -1),
    ("com.microsoft", "QGemm"): _gemm,
    ("com.microsoft", "QLinearAdd"): partial(_binary, "Add"),
    ("com.microsoft", "QLinearMul"): partial(_binary, "Mul"),
    ("com.microsoft", "QLinearConcat"): _concat,
    ("com.microsoft", "QLinearWhere"): _where,
    **{("com.microsoft", f"QLinear{op_type}"): partial(_unary, op_type) for op_type in _UNARY},
}
