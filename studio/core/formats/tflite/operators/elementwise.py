"""Elementwise operators, which take any layout."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import onnx_ir as ir

from studio.core.formats.tflite.builder import FoldingBuilder, dtype_of, like
from studio.core.formats.tflite.conversion import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    Constant,
    Conversion,
    Converter,
    Unconvertible,
)
from studio.core.formats.tflite.network import Operator

_DIRECT = {
    "ABS": "Abs",
    "ADD": "Add",
    "BITWISE_XOR": "BitwiseXor",
    "CEIL": "Ceil",
    "COS": "Cos",
    "DIV": "Div",
    "ELU": "Elu",
    "EQUAL": "Equal",
    "EXP": "Exp",
    "FLOOR": "Floor",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "LOG": "Log",
    "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or",
    "LOGISTIC": "Sigmoid",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "MUL": "Mul",
    "NEG": "Neg",
    "POW": "Pow",
    "PRELU": "PRelu",
    "ROUND": "Round",
    "SIGN": "Sign",
    "SIN": "Sin",
    "SQRT": "Sqrt",
    "SUB": "Sub",
    "TANH": "Tanh",
}
_CLAMPING = {"RELU": RELU, "RELU6": RELU6, "RELU_N1_TO_1": RELU_N1_TO_1}

Formula = Callable[..., ir.Value]  # takes the builder, the operator, and a value for each input


def _apply(formula: Formula, c: Conversion, op: Operator) -> None:
    order = c.order(*op.inputs)
    result = formula(c.builder, op, *(c.real(tensor, order) for tensor in op.inputs))
    c.put(op.output, result, order, op.option("fusedActivationFunction"))


def _clamp(c: Conversion, op: Operator) -> None:
    order = c.order(*op.inputs)
    c.put(op.output, c.activate(c.real(op.inputs[0], order), _CLAMPING[op.kind]), order)


def _gelu(b: FoldingBuilder, op: Operator, x: ir.Value) -> ir.Value:
    if op.option("approximate"):
        cubic = b.op("Add", x, b.op("Mul", b.op("Mul", b.op("Mul", x, x), x), like(x, 0.044715)))
        curve = b.op("Tanh", b.op("Mul", cubic, like(x, math.sqrt(2 / math.pi))))
    else:
        curve = b.op("Erf", b.op("Div", x, like(x, math.sqrt(2))))
    return b.op("Mul", b.op("Mul", x, b.op("Add", curve, like(x, 1))), like(x, 0.5))


def _squared_difference(b: FoldingBuilder, op: Operator, x: ir.Value, y: ir.Value) -> ir.Value:
    difference = b.op("Sub", x, y)
    return b.op("Mul", difference, difference)


def _floor_div(b: FoldingBuilder, op: Operator, x: ir.Value, y: ir.Value) -> ir.Value:
    if dtype_of(x).kind in "iu":
        return b.op("Div", b.op("Sub", x, b.op("Mod", x, y)), y)
    return b.op("Floor", b.op("Div", x, y))


def _right_shift(b: FoldingBuilder, op: Operator, x: ir.Value, bits: ir.Value) -> ir.Value:
    """ONNX shifts only unsigned numbers, so this divides by a power of two."""
    bits = b.op("Clip", b.cast(bits, np.float32), 0.0, dtype_of(x).itemsize * 8 - 1.0)
    return _floor_div(b, op, b.cast(x, np.int64), b.cast(b.op("Pow", 2.0, bits), np.int64))


def _atan2(b: FoldingBuilder, op: Operator, y: ir.Value, x: ir.Value) -> ir.Value:
    zero = like(x, 0)
    angle = b.op("Where", b.op("Equal", y, zero), zero, b.op("Atan", b.op("Div", y, x)))
    signed_pi = b.op("Where", b.op("Less", y, zero), like(x, -math.pi), like(x, math.pi))
    return b.op("Where", b.op("Less", x, zero), b.op("Add", angle, signed_pi), angle)


def _select(b: FoldingBuilder, op: Operator, condition: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
    if x.dtype == ir.DataType.BOOL:  # ONNX Runtime's Where takes no booleans
        return b.op("Or", b.op("And", condition, x), b.op("And", b.op("Not", condition), y))
    return b.op("Where", condition, x, y)


def _select_rows(c: Conversion, op: Operator) -> None:
    """Unlike SELECT_V2, a condition of one dimension chooses along the first axis."""
    condition, x, y = op.inputs
    if c.rank(condition) != 1 or c.rank(x) <= 1:
        return _apply(_select, c, op)
    rows = c.op("Unsqueeze", c.stored(condition), axes=list(range(1, c.rank(x))))
    return c.put(op.output, _select(c.builder, op, rows, c.real(x), c.real(y)))


def _bucketize(b: FoldingBuilder, op: Operator, x: ir.Value) -> ir.Value:
    column = b.op("Unsqueeze", b.cast(x, np.float32), axes=[-1])
    passed = b.op("GreaterOrEqual", column, np.asarray(op.option("boundaries"), np.float32))
    return b.op("ReduceSum", b.cast(passed, np.int32), axes=[-1], keepdims=0)


def _fake_quantize(b: FoldingBuilder, op: Operator, x: ir.Value) -> ir.Value:
    if not 1 <= op.option("numBits") <= 32:
        raise Unconvertible("its number of bits is not between 1 and 32")
    levels = 2 ** op.option("numBits") - 1
    scale = (op.option("max") - op.option("min")) / levels
    zero = min(max(math.floor(0.5 - op.option("min") / scale), 0), levels)
    low = like(x, -zero * scale)
    shifted = b.op("Sub", b.op("Clip", x, low, like(x, (levels - zero) * scale)), low)
    steps = b.op("Floor", b.op("Add", b.op("Div", shifted, like(x, scale)), like(x, 0.5)))
    return b.op("Add", b.op("Mul", steps, like(x, scale)), low)


def _cast(c: Conversion, op: Operator) -> None:
    order = c.order(*op.inputs)
    c.put_stored(op.output, c.builder.cast(c.stored(op.inputs[0], order), op.output.dtype), order)


def _change_dtype(c: Conversion, op: Operator) -> None:
    """Convert a dtype. float16 and sparse weights become dense float ones; integer weights stay integers."""
    constant = c.constant(op.inputs[0])
    if constant is None or op.kind == "QUANTIZE":
        x, order = op.inputs[0], c.order(*op.inputs)
        # A node of its own: the one that other readers share stands for the input, when layers are compared.
        is_own = op.kind == "DEQUANTIZE" and x.quantization
        c.put(op.output, c.add_dequantize(x, c.stored(x, order)) if is_own else c.real(x, order), order)
    elif constant.quantization:
        c.put_constant(op.output, constant)
    else:
        c.put_constant(op.output, Constant(constant.array.astype(op.output.dtype), op.output.quantization))


_FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(_DIRECT, lambda b, op, *operands: b.op(_DIRECT[op.kind], *operands)),
    "ADD_N": lambda b, op, *terms: reduce(partial(b.op, "Add"), terms),
    "ATAN2": _atan2,
    "BUCKETIZE": _bucketize,
    "FAKE_QUANT": _fake_quantize,
    "FLOOR_DIV": _floor_div,
    "FLOOR_MOD": lambda b, op, x, y: b.floor_mod(x, y),
    "GELU": _gelu,
    "LEAKY_RELU": lambda b, op, x: b.op("LeakyRelu", x, alpha=op.option("alpha")),
    "NOT_EQUAL": lambda b, op, x, y: b.op("Not", b.op("Equal", x, y)),
    "RELU_0_TO_1": lambda b, op, x: b.op("Clip", x, like(x, 0), like(x, 1)),
    "RIGHT_SHIFT": _right_shift,
    "RSQRT": lambda b, op, x: b.op("Reciprocal", b.op("Sqrt", x)),
    "SELECT_V2": _select,
    "SQUARE": lambda b, op, x: b.op("Mul", x, x),
    "SQUARED_DIFFERENCE": _squared_difference,
    "ZEROS_LIKE": lambda b, op, x: b.op("Expand", like(x, 0), b.sizes(x)),
}
CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE", "DENSIFY"), _change_dtype),
    **dict.fromkeys(_CLAMPING, _clamp),
    **{kind: partial(_apply, formula) for kind, formula in _FORMULAS.items()},
    "CAST": _cast,
    "SELECT": _select_rows,
}
