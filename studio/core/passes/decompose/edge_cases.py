"""Guards the operands for which a processor's own instruction traps, or gives something else than ONNX.

Each replacement holds the operator itself, so these rules are applied once.
"""

import math

import numpy as np
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.passes.matching import attribute, inputs_of
from studio.core.passes.rewriter import Replacement, Rewriter, decomposition


def _may_shift_too_far(node: ir.Node) -> bool:
    x, amount = inputs_of(node, 2)
    known = constant_of(amount)
    return x.dtype is not None and (known is None or bool(((known < 0) | (known >= x.dtype.bitwidth)).any()))


@decomposition("BitShift", when=_may_shift_too_far)
def _shift(node: ir.Node, rewriter: Rewriter) -> Replacement:
    """A shift by the type's width or more moves every bit out. Processors take the amount modulo the width."""
    (x, amount), op = inputs_of(node, 2), rewriter.op
    zero, most = rewriter.weight(0, x), rewriter.weight(x.dtype.bitwidth - 1, x)
    is_within = op("And", op("LessOrEqual", amount, most), op("LessOrEqual", zero, amount))
    shifted = rewriter.like(node, x, op("Where", is_within, amount, most))
    keeps_sign = x.dtype.is_signed() and attribute(node, "direction") == "RIGHT"
    return [shifted if keeps_sign else op("Where", is_within, shifted, zero)]


def _may_have_odd_divisor(node: ir.Node) -> bool:
    divisor = inputs_of(node, 2)[1]
    known = constant_of(divisor)
    return divisor.dtype is not None and (known is None or not (np.isfinite(known) & (known > 0)).all())


@decomposition("Mod", when=_may_have_odd_divisor)
def _remainder(node: ir.Node, rewriter: Rewriter) -> Replacement:
    (x, divisor), op = inputs_of(node, 2), rewriter.op
    zero, one = rewriter.weight(0, divisor), rewriter.weight(1, divisor)
    if divisor.dtype.is_integer():  # 0 would end the program, and so would -1 under the lowest integer
        traps = op("Equal", divisor, zero)
        if divisor.dtype.is_signed():
            traps = op("Or", traps, op("Equal", divisor, rewriter.weight(-1, divisor)))
        return [rewriter.like(node, x, op("Where", traps, one, divisor))]
    infinity = rewriter.weight(math.inf, divisor)
    is_whole = op("And", op("Equal", op("Abs", divisor), infinity), op("Less", op("Abs", x), infinity))
    # Without fmod the remainder takes the divisor's sign.
    whole = x if attribute(node, "fmod") else op("Where", op("Less", op("Mul", x, divisor), zero), divisor, x)
    return [op("Where", is_whole, whole, rewriter.like(node, x, divisor))]


RULES = [_shift, _remainder]
