"""The operators that compute on a padded tensor. Where they combine its elements, the padding is made neutral."""

import math

import numpy as np
import onnx_ir as ir

from studio.core.passes.bounded.context import Bounder, Bounding, Padded
from studio.core.passes.bounded.counts import high
from studio.core.passes.bounded.shaping import aligned, broadcast
from studio.core.passes.matching import CannotRewrite, attribute, attributes, int_list, operands, require_shape

_ELEMENTWISE = (  # noqa: SIM905
    "Abs Add And BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater "
    "GreaterOrEqual HardSigmoid HardSwish IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mod Mul Neg Not Or Pow "
    "PRelu Reciprocal Relu Round Sigmoid Sign Sin Softplus Sqrt Sub Sum Tanh Where Xor"
).split()
_UNARY = ("Cast", "CastLike", "DequantizeLinear", "Identity", "QuantizeLinear")  # but for a type or a scale
_BY_SAMPLE = ("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "GlobalAveragePool", "MaxPool")
_NEUTRAL = {
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare"), 0),
    **dict.fromkeys(("ArgMax", "LogSoftmax", "ReduceMax", "Softmax"), -math.inf),
    **dict.fromkeys(("ArgMin", "ReduceMin"), math.inf),
    "ReduceProd": 1,
}


def _neutral(b: Bounding, tensor: Padded, number: float, axes: list[int]) -> ir.Value:
    dtype = tensor.value.dtype
    if dtype and dtype.is_integer():
        number = min(max(number, np.iinfo(dtype.numpy()).min), np.iinfo(dtype.numpy()).max)
    return b.filled(tensor, number > 0 if dtype == ir.DataType.BOOL else number, axes)


def _elementwise(b: Bounding, node: ir.Node) -> Padded:
    dims = broadcast(b, [b[value].dims for value in operands(node)])
    return Padded(b.rewriter.like(node, *(value and aligned(b, b[value], dims) for value in node.inputs)), tuple(dims))


def _unary(b: Bounding, node: ir.Node) -> Padded:
    return Padded(b.rewriter.like(node, *node.inputs), b[node.inputs[0]].dims)


def _by_row(b: Bounding, node: ir.Node) -> Padded:
    """An operator that treats each entry of its first axes apart from the others."""
    tensor, is_product = b[node.inputs[0]], node.op_type == "MatMul"
    free = len(tensor.dims) - 1 if is_product else 1
    mixes_rows = attribute(node, "transA") or (is_product and len(b[node.inputs[1]].dims) != 2)
    if mixes_rows or any(value in b.dims for value in node.inputs[1:]) or b.used(tensor.dims[free:]):
        raise CannotRewrite("it works along an axis whose size depends on the data")
    result = b.rewriter.like(node, *node.inputs)
    return Padded(result, (*tensor.dims[:free], *require_shape(result)[free:]))


def _reduce(b: Bounding, node: ir.Node) -> Padded:
    tensor, is_arg = b[node.inputs[0]], node.op_type.startswith("Arg")
    listed = [attribute(node, "axis", 0)] if is_arg else int_list(node, "axes", 1)
    if (
        listed is None
        or attribute(node, "select_last_index")
        or (not listed and attribute(node, "noop_with_empty_axes"))
    ):
        raise CannotRewrite("in this form it cannot take a tensor whose size depends on the data")
    axes, keeps = (
        [axis % len(tensor.dims) for axis in listed or range(len(tensor.dims))],
        attribute(node, "keepdims", 1),
    )
    value = _neutral(b, tensor, _NEUTRAL[node.op_type], axes)
    if node.op_type == "ReduceMean":
        count = b.op("Cast", b.value_of(b.maximum(b.product([tensor.dims[axis] for axis in axes]), 1)), to=value.dtype)
        result = b.op("Div", b.op("ReduceSum", value, axes=axes, keepdims=keeps), count)
    else:
        result = b.rewriter.like(node, value, *node.inputs[1:])
    return Padded(
        result, tuple(1 if at in axes else size for at, size in enumerate(tensor.dims) if keeps or at not in axes)
    )


def _softmax(b: Bounding, node: ir.Node) -> Padded:
    tensor = b[node.inputs[0]]
    axis = attribute(node, "axis", -1) % len(tensor.dims)
    return Padded(b.rewriter.like(node, _neutral(b, tensor, _NEUTRAL[node.op_type], [axis])), tensor.dims)


def _top_k(b: Bounding, node: ir.Node) -> list[Padded]:
    """Equal elements keep their order, so the padding comes after every used one."""
    tensor, (count,) = b[node.inputs[0]], b.listed(node.inputs[1])
    axis = attribute(node, "axis", -1) % len(tensor.dims)
    value = _neutral(b, tensor, -math.inf if attribute(node, "largest", 1) else math.inf, [axis])
    results = b.rewriter.ops("TopK", 2, value, [min(high(count), tensor.bounds[axis])], **attributes(node))
    return [b.fitted(result, [*tensor.dims[:axis], count, *tensor.dims[axis + 1 :]]) for result in results]


OPERATORS: dict[str, Bounder] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys(_UNARY, _unary),
    **dict.fromkeys((*_BY_SAMPLE, "Gemm", "MatMul"), _by_row),
    **dict.fromkeys(_NEUTRAL, _reduce),
    "LogSoftmax": _softmax,
    "Softmax": _softmax,
    "TopK": _top_k,
}
