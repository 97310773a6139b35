"""Functions and running totals that the compilers lack, in forms that keep their precision."""

import math
from collections.abc import Callable
from functools import partial

import onnx_ir as ir

from studio.core.passes.matching import attribute, first_input, inputs_of, require_constant, require_shape, scalar_of
from studio.core.passes.rewriter import Replacement, Rewriter, decomposition


def _log1p_of(rewriter: Rewriter, x: ir.Value) -> ir.Value:
    """The factor undoes the rounding of 1 + x."""
    op, one = rewriter.op, rewriter.weight(1, x)
    whole = op("Add", x, one)
    kept = op("Sub", whole, one)
    factor = op("Where", op("Equal", kept, x), one, op("Div", x, kept))
    return op("Where", op("Equal", whole, one), x, op("Mul", op("Log", whole), factor))


@decomposition("Log1p")
def _log1p(node: ir.Node, rewriter: Rewriter) -> Replacement:
    return [_log1p_of(rewriter, first_input(node))]


@decomposition("Expm1")
def _expm1(node: ir.Node, rewriter: Rewriter) -> Replacement:
    """Near 0, exp(x) - 1 would lose every digit, and tanh(x / 2) * (exp(x) + 1) loses none."""
    x, op = first_input(node), rewriter.op
    one, power = rewriter.weight(1, x), op("Exp", x)
    return [op("Mul", op("Tanh", op("Mul", x, rewriter.weight(0.5, x))), op("Add", power, one))]


@decomposition("Sinh", "Cosh")
def _hyperbolic(node: ir.Node, rewriter: Rewriter) -> Replacement:
    """From the exponential of half of x, which overflows only where the result does."""
    x, op = first_input(node), rewriter.op
    half = rewriter.weight(0.5, x)
    root = op("Exp", op("Mul", op("Abs", x), half))
    cosh = op("Add", op("Mul", op("Mul", root, half), root), op("Div", half, op("Mul", root, root)))
    return [cosh if node.op_type == "Cosh" else op("Mul", op("Tanh", x), cosh)]


def _is_integer_power(node: ir.Node) -> bool:
    """Small constant powers are multiplied out."""
    dtype = first_input(node).dtype
    return dtype is not None and dtype.is_integer() and scalar_of(node.inputs[1]) not in (1, 2, 3, 4)


@decomposition("Pow", when=_is_integer_power)
def _integer_power(node: ir.Node, rewriter: Rewriter) -> Replacement:
    """In float64, as ONNX Runtime computes it."""
    wide = (rewriter.op("Cast", value, to=ir.DataType.DOUBLE) for value in node.inputs)
    return [rewriter.op("Cast", rewriter.op("Pow", *wide), to=first_input(node).dtype)]


@decomposition("MeanVarianceNormalization")
def _standardize(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, op = first_input(node), rewriter.op
    axes = list(attribute(node, "axes", [0, 2, 3])) or list(range(len(require_shape(x))))
    wide = op("Cast", x, to=ir.DataType.DOUBLE if x.dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT)
    centred = op("Sub", wide, op("ReduceMean", wide, axes=axes))
    deviation = op("Sqrt", op("ReduceMean", op("Mul", centred, centred), axes=axes))
    result = op("Div", centred, op("Add", deviation, rewriter.weight(attribute(node, "epsilon", 1e-9), wide)))
    return [op("Cast", result, to=x.dtype)]


def _running(rewriter: Rewriter, x: ir.Value, axis: int, combine: Callable[[ir.Value, ir.Value], ir.Value]) -> ir.Value:
    """Each round combines every element with the one that lies twice as far back as in the round before."""
    length, reach = require_shape(x)[axis], 1
    while reach < length:
        combined = combine(rewriter.slice(x, 0, length - reach, axis), rewriter.slice(x, reach, length, axis))
        x, reach = rewriter.op("Concat", rewriter.slice(x, 0, reach, axis), combined, axis=axis), 2 * reach
    return x


@decomposition("CumProd")
def _running_product(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, along = inputs_of(node, 2)
    shape = require_shape(x)
    axis = int(require_constant(along, "axis").item()) % len(shape)

    def turned(value: ir.Value) -> ir.Value:
        backwards = {"starts": [-1], "ends": [-shape[axis] - 1], "axes": [axis], "steps": [-1]}
        return rewriter.op("Slice", value, **backwards) if attribute(node, "reverse") else value  # type: ignore[arg-type]

    x = turned(x)
    if attribute(node, "exclusive"):
        moved = [sign * (other == axis) for sign in (1, -1) for other in range(len(shape))]
        x = rewriter.op("Pad", x, moved, rewriter.weight(1, x))
    return [turned(_running(rewriter, x, axis, partial(rewriter.op, "Mul")))]


@decomposition("LogCumSumExp")
def _running_log_sum(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, op = first_input(node), rewriter.op

    def log_add_exp(left: ir.Value, right: ir.Value) -> ir.Value:
        rest = _log1p_of(rewriter, op("Exp", op("Neg", op("Abs", op("Sub", left, right)))))
        return op(
            "Add", op("Max", left, right), op("Where", op("Equal", left, right), rewriter.weight(math.log(2), x), rest)
        )

    return [_running(rewriter, x, attribute(node, "axis", 0), log_add_exp)]


RULES = [_log1p, _expm1, _hyperbolic, _integer_power, _standardize, _running_product, _running_log_sum]
