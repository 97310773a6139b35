"""Elementwise arithmetic and reductions."""

from functools import partial

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe_mxnet import patterns
from studio.core.formats.caffe_mxnet.network import Unsupported
from studio.core.formats.caffe_mxnet.patterns import axis_of, fixed_sizes, rank_of
from studio.core.formats.mxnet.operators.context import Converter, NodeContext
from studio.core.model.builder import Operand

_MAX_RANGE = 1 << 24  # float32 counts no further
# MXNet's name, and ONNX's.
UNARY = {
    **{name: name.title() for name in ("abs", "ceil", "cos", "erf", "exp", "floor", "log", "reciprocal", "relu")},
    **{name: name.title() for name in ("sigmoid", "sign", "sin", "softsign", "sqrt", "tanh")},
    "negative": "Neg",
}
REDUCTIONS = {name: f"Reduce{name.title()}" for name in ("max", "mean", "min", "prod", "sum")}
# For each operation: its name with a scalar, and its names with two arrays. Older versions wrote capitals.
_BINARY = {
    "Add": ("plus", "broadcast_add broadcast_plus elemwise_add _add _plus _Plus"),
    "Sub": ("minus", "broadcast_sub broadcast_minus elemwise_sub _sub _minus _Minus"),
    "Mul": ("mul", "broadcast_mul elemwise_mul _mul _Mul"),
    "Div": ("div", "broadcast_div elemwise_div _div _Div"),
    "Pow": ("power", "broadcast_power _power _Power"),
    "Max": ("maximum", "broadcast_maximum _maximum _Maximum"),
    "Min": ("minimum", "broadcast_minimum _minimum _Minimum"),
}
# The ONNX comparison, and whether to negate its result.
_COMPARISONS = {
    "equal": ("Equal", False),
    "not_equal": ("Equal", True),
    "greater": ("Greater", False),
    "lesser_equal": ("Greater", True),
    "lesser": ("Less", False),
    "greater_equal": ("Less", True),
}


def _direct(op_type: str, op: NodeContext) -> ir.Value:
    return op.op(op_type, *op.inputs)


def _with_scalar(op_type: str, reverse: bool, op: NodeContext) -> ir.Value:
    operands: list[Operand] = [op.x, op.scalar(op.node.number("scalar"))]
    return op.op(op_type, *(operands[::-1] if reverse else operands))


def _compare(op_type: str, negate: bool, op: NodeContext) -> ir.Value:
    result = _with_scalar(op_type, False, op) if "scalar" in op.node else _direct(op_type, op)
    return op.op("Cast", op.op("Not", result) if negate else result, to=op.x.dtype)


def _reduce(op_type: str, op: NodeContext) -> ir.Value:
    rank, keepdims = rank_of(op.x), op.node.flag("keepdims")
    axes = [axis_of(op.x, axis) for axis in op.node.integers("axis")] or list(range(rank))
    if op.node.flag("exclude") and op.node.integers("axis"):
        axes = [axis for axis in range(rank) if axis not in axes]
    if not axes:
        return op.x
    return _at_least_1d(op, op.op(op_type, op.x, axes=axes, keepdims=keepdims))


def _at_least_1d(op: NodeContext, y: ir.Value) -> ir.Value:
    return y if rank_of(y) else op.op("Reshape", y, [1])


def _arg_reduce(op_type: str, op: NodeContext) -> ir.Value:
    if "axis" not in op.node:
        raise Unsupported("Leaving the axis out")
    indices = op.op(op_type, op.x, axis=op.axis(), keepdims=op.node.flag("keepdims"))
    return _at_least_1d(op, op.op("Cast", indices, to=op.x.dtype))


def _matmul(op: NodeContext, rank: int | None) -> ir.Value:
    if rank and any(rank_of(x) != rank for x in op.inputs):
        raise Unsupported(f"A product of arrays that do not have {rank} axes")
    swapped = [*range(rank_of(op.x) - 2), rank_of(op.x) - 1, rank_of(op.x) - 2]
    operands = [
        op.op("Transpose", x, perm=swapped) if op.node.flag(f"transpose_{letter}") else x
        for x, letter in zip(op.inputs, "ab", strict=True)
    ]
    return op.op("MatMul", *operands)


def _cast(op: NodeContext) -> ir.Value:
    to = ir.DataType.from_numpy(op.node.dtype())
    return op.x if to == op.x.dtype else op.op("Cast", op.x, to=to)


def _where(op: NodeContext) -> ir.Value:
    condition, chosen, other = op.inputs
    if new_axes := list(range(rank_of(condition), rank_of(chosen))):
        condition = op.op("Unsqueeze", condition, axes=new_axes)
    return op.op("Where", op.op("Cast", condition, to=ir.DataType.BOOL), chosen, other)


def _full_like(number: float, op: NodeContext) -> ir.Value:
    if all(isinstance(size, int) for size in op.x.shape or [None]):
        return op.op("Expand", op.scalar(number), fixed_sizes(op.x))
    filled = op.op("Expand", op.scalar(number), op.op("Shape", op.x))
    filled.shape = op.x.shape
    return filled


def _full(number: float, op: NodeContext) -> ir.Value:
    if 0 in op.node.integers("shape"):
        raise Unsupported("A shape with sizes left for MXNet to infer")
    return op.op("Expand", np.array(op.node.number("value", number)).astype(op.node.dtype()), op.node.integers("shape"))


def _arange(op: NodeContext) -> ir.Value:
    node = op.node
    start, stop = (node.number("start"), node.number("stop")) if "stop" in node else (0, node.number("start"))
    step, repeats = node.number("step", 1), node.integer("repeat", 1)
    if abs((stop - start) / step * repeats) > _MAX_RANGE:
        raise Unsupported(f"A range of over {_MAX_RANGE:,} numbers")
    return op.b.constant(np.arange(start, stop, step, dtype=np.float32).repeat(repeats).astype(node.dtype()))


def _clip(op: NodeContext) -> ir.Value:
    return op.op("Clip", op.x, op.scalar(op.node.number("a_min")), op.scalar(op.node.number("a_max")))


def _hard_sigmoid(op: NodeContext) -> ir.Value:
    return op.op("HardSigmoid", op.x, alpha=op.node.number("alpha", 0.2), beta=op.node.number("beta", 0.5))


OPERATORS: dict[str, Converter] = {
    **{name: partial(_direct, op_type) for name, op_type in UNARY.items()},
    **{name: partial(_direct, op_type) for op_type, (_, names) in _BINARY.items() for name in names.split()},
    **{
        name: partial(_with_scalar, op_type, bool(side))
        for op_type, (word, _) in _BINARY.items()
        for side in ("", "r")[: 1 + (op_type in ("Sub", "Div", "Pow"))]
        for name in (f"_{side}{word}_scalar", f"_{side.upper()}{word.title()}Scalar")
    },
    **{
        name: partial(_compare, *how)
        for word, how in _COMPARISONS.items()
        for name in (f"_{word}", f"broadcast_{word}", f"_{word}_scalar")
    },
    **{name: partial(_reduce, op_type) for name, op_type in REDUCTIONS.items()},
    **dict.fromkeys(("BlockGrad", "MakeLoss", "_copy", "identity", "make_loss", "stop_gradient"), lambda op: op.x),
    **dict.fromkeys(("add_n", "ElementWiseSum"), lambda op: patterns.combine(op.b, "Add", op.inputs)),
    **dict.fromkeys(("Cast", "cast"), _cast),
    "amp_cast": lambda op: op.x,
    "_arange": _arange,
    "_full": partial(_full, 0),
    "_ones": partial(_full, 1),
    "_zeros": partial(_full, 0),
    "argmax": partial(_arg_reduce, "ArgMax"),
    "argmin": partial(_arg_reduce, "ArgMin"),
    "batch_dot": lambda op: _matmul(op, None),
    "broadcast_mod": lambda op: op.b.floor_mod(*op.inputs),
    "clip": _clip,
    "dot": lambda op: _matmul(op, 2),
    "hard_sigmoid": _hard_sigmoid,
    "norm": lambda op: _reduce(f"ReduceL{op.node.choice('ord', '2', '1')}", op),
    "ones_like": partial(_full_like, 1),
    "rsqrt": lambda op: op.op("Reciprocal", op.op("Sqrt", op.x)),
    "square": lambda op: op.op("Mul", op.x, op.x),
    "where": _where,
    "zeros_like": partial(_full_like, 0),
}
