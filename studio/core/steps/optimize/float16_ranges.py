"""Finds the tensors whose values float16 may not hold."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from studio.core.model.graphs import subgraphs
from studio.core.model.subgraphs import all_inputs
from studio.core.passes.matching import array_of, attribute, is_constant, is_op, operands
from studio.core.steps.optimize.integer_bounds import MAX_OPEN_SIZE, SUMS, IntegerBounds, is_integer, summed_count
from studio.core.steps.optimize.narrowing import MASK_THRESHOLD, Peaks

FLOAT16_MAX, FLOAT16_TINY = float(np.finfo(np.float16).max), float(np.finfo(np.float16).tiny)
_HEADROOM = 2  # for inputs that are worse than any that was tried
_LARGEST_PROBED_INTEGER = 1 << 16
_BOUNDING = (
    *("Atan", "Cos", "Erf", "GroupNormalization", "HardSigmoid", "Hardmax", "InstanceNormalization"),
    *("LayerNormalization", "LpNormalization", "RMSNormalization", "Sigmoid", "Sign", "Sin", "Softmax", "Softsign"),
    "Tanh",
)
_SHAPED_BY_LATER_INPUTS = ("Resize", "Upsample", "CastLike")


def unbounded_values(nodes: Sequence[ir.Node], unknown: Collection[ir.Value], bounds: IntegerBounds) -> set[ir.Value]:
    """The floats that grow with an input of unknown range or with a dynamic size, so that no run shows their range."""
    found = {value for value in unknown if not is_integer(value)}
    for node in nodes:
        given = operands(node)[:1] if is_op(node, *_SHAPED_BY_LATER_INPUTS) else all_inputs(node)
        is_clamp = is_op(node, "Clip") and len([*operands(node)[1:], *node.attributes]) == 2
        if is_op(node, *_BOUNDING) or (is_clamp and found.isdisjoint(given[1:])):
            continue
        cast = given if any(subgraphs(node)) else given[:1] if is_op(node, "Cast", "CastLike") else []
        is_sum = is_op(node, *SUMS, "ReduceL2", "ReduceSumSquare", "ReduceProd")
        if (
            not found.isdisjoint(given)
            or any(is_integer(value) and bounds.of(value) > _LARGEST_PROBED_INTEGER for value in cast)
            or (is_sum and summed_count(node) >= MAX_OPEN_SIZE)
        ):
            found.update(value for value in node.outputs if not is_integer(value))
    return found


def values_out_of_range(inputs: Sequence[ir.Value], nodes: Sequence[ir.Node], peaks: Peaks) -> set[ir.Value]:
    """The floats that were measured to come near overflowing, or to vanish. What a mask adds does not count."""
    masked: set[ir.Value] = set()
    for node in nodes:
        huge = [value for value in node.outputs if peaks.get(value.name or "", (0, 0))[0] >= MASK_THRESHOLD]
        if huge and (is_op(node, "ConstantOfShape") or any(v in masked or _is_mask(v) for v in operands(node))):
            masked.update(huge)
    found = set()
    for value in (*inputs, *(value for node in nodes for value in node.outputs)):
        peak = peaks.get(value.name or "", (0, 0))[value in masked]
        if not is_integer(value) and (peak > FLOAT16_MAX / _HEADROOM or 0 < peak < FLOAT16_TINY):
            found.add(value)
    return found


def _is_mask(value: ir.Value) -> bool:
    if (node := value.producer()) and is_op(node, "ConstantOfShape") and attribute(node, "value") is not None:
        return bool(attribute(node, "value").numpy().min() <= -MASK_THRESHOLD)
    return is_constant(value) and not is_integer(value) and array_of(value).min(initial=0) <= -MASK_THRESHOLD
