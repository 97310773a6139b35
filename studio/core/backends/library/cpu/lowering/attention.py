"""Finds softmax(queries @ keys * scale + masks) @ values from its last product, and makes one operation of it.

The nodes before that product have been lowered already. Unless something else reads their results, they are dead code.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import onnx_ir as ir

from studio.core.backends.library.cpu.graph.expressions import Expression, where
from studio.core.backends.library.cpu.graph.operations import Attention
from studio.core.backends.library.cpu.graph.storage import View, storage_dtype
from studio.core.backends.library.cpu.lowering.context import Lowering, Tensor, scalar
from studio.core.devices.processor import FLOAT32, Arithmetic
from studio.core.passes.matching import attribute, is_op, operands, producer_of, scalar_of, sole_consumer

MIN_QUERIES = 8  # they lie in the lanes
MAX_INTEGER_KEYS = 2048  # the probabilities of a query share 32,767 steps
_HUGE = 1e30  # adding a score to a number as large leaves it as it is


@dataclass(frozen=True)
class _Scores:
    queries: ir.Value
    keys: ir.Value  # transposed
    scale: float
    added: tuple[ir.Value, ...] = ()
    chosen: tuple[tuple[ir.Value, float, float], ...] = ()  # a condition, and what it adds if true and if false


def fused_attention(lowering: Lowering, node: ir.Node, tensors: Mapping[ir.Value, Tensor]) -> Tensor | None:
    if not is_op(node, "MatMul") or lowering.level < 2 or not lowering.processor.isa.fuses_attention:
        return None
    probabilities, last = operands(node)
    unguarded = _without_nan_guard(probabilities)
    softmax = producer_of(unguarded, "Softmax")
    scores = softmax and _scores(operands(softmax)[0])
    if not softmax or not scores or not all(value in tensors for value in (probabilities, last)):
        return None
    queries, keys, values = (tensors[value] for value in (scores.queries, scores.keys, last))
    shape = tensors[probabilities].shape
    if any(
        x.rank < 2 or x.shape[:-2] != shape[:-2] or storage_dtype(x.dtype) != "float32" for x in (queries, keys, values)
    ):
        return None
    is_over_keys = attribute(softmax, "axis", -1) % len(shape) == len(shape) - 1
    if not is_over_keys or shape[-2:] != (queries.shape[-2], keys.shape[-1]) or shape[-2] < MIN_QUERIES:
        return None
    if not all(x.view.size for x in (queries, keys, values)):
        return None
    turned = (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)
    keys = keys.map_views(lambda view: view.transposed(turned))
    core = Attention(
        queries=_rows(lowering, queries),
        keys=_rows(lowering, keys),
        values=_rows(lowering, values),
        mask=_mask(lowering, scores, tensors, shape, turned),
        scale=scores.scale,
        heads=shape[1] if len(shape) == 4 else 1,
        zeroes_nan=unguarded is not probabilities,
        arithmetic=_arithmetic(lowering, node, keys),
    )
    order = (0, 2, 1, 3) if len(shape) == 4 else range(len(shape))  # so that joining the heads takes no copy
    flops = 2 * math.prod(shape) * (keys.shape[-1] + values.shape[-1])
    return replace(lowering.compute(core, (*shape[:-1], values.shape[-1]), order, flops=flops), dtype=values.dtype)


def _without_nan_guard(value: ir.Value) -> ir.Value:
    """PyTorch gives a query whose keys are all masked probabilities of zero."""
    if guard := producer_of(value, "Where"):
        condition, replacement, guarded = operands(guard)
        if (test := producer_of(condition, "IsNaN")) and test.inputs[0] is guarded and scalar_of(replacement) == 0:
            return guarded
    return value


def _scores(value: ir.Value, masks_left: int = 3) -> _Scores | None:
    if masks_left and (node := producer_of(value, "Add")):
        for inner, mask in (operands(node), operands(node)[::-1]):
            if found := _scores(inner, masks_left - 1):
                return replace(found, added=(*found.added, mask))
    if masks_left and (node := producer_of(value, "Where")):
        condition, if_true, if_false = operands(node)
        for inner, other in ((if_true, if_false), (if_false, if_true)):
            if (fill := scalar_of(other) or 0) < -_HUGE and (found := _scores(inner, 0)):
                return replace(found, chosen=((condition, 0.0, fill) if inner is if_true else (condition, fill, 0.0),))
    value, scale = _unscaled(value)
    if not (node := producer_of(value, "MatMul")):
        return None
    (queries, first), (keys, second) = map(_unscaled, operands(node))
    return _Scores(queries, keys, scale * first * second)


def _unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    if node := producer_of(value, "Mul", "Div"):
        for inner, other in (operands(node), operands(node)[::-1])[: 2 if is_op(node, "Mul") else 1]:
            if (number := scalar_of(other)) and math.isfinite(number):
                return inner, number if is_op(node, "Mul") else 1 / number
    return value, 1.0


def _rows(lowering: Lowering, tensor: Tensor) -> View:
    view = lowering.dequantized(tensor).view
    return view if view.strides[-1] == 1 else lowering.dense(view)


def _mask(
    lowering: Lowering,
    scores: _Scores,
    tensors: Mapping[ir.Value, Tensor],
    shape: tuple[int, ...],
    turned: tuple[int, ...],
) -> View | None:
    """The sum of the masks, as [batch..., key, query], with the queries next to one another or all alike."""
    terms = [lowering.dequantized(tensors[value]) for value in scores.added]
    for condition, *fills in scores.chosen:
        terms.append(lowering.map(where, tensors[condition], *map(scalar, fills), dtype="float32"))
    if not terms:
        return None
    view = (lowering.map(_sum, *terms) if terms[1:] else terms[0]).view.broadcast(shape).transposed(turned)
    if view.strides[-1] not in (0, 1):
        distinct = view.with_axes((size if stride else 1, stride) for size, stride in view.axes)
        view = lowering.dense(distinct).broadcast(view.shape)
    return view


def _sum(first: Expression, *rest: Expression) -> Expression:
    return sum(rest, first)


def _arithmetic(lowering: Lowering, node: ir.Node, keys: Tensor) -> Arithmetic:
    """Integers of 16 bits multiply as fast as bfloat16, and err less than it or the rounding that follows does."""
    isa, (count, depth) = lowering.processor.isa, keys.shape[-2:]
    follower = sole_consumer(node.outputs[0])
    while follower and is_op(follower, "Transpose", "Reshape", "Flatten", "Mul"):
        follower = sole_consumer(follower.outputs[0])
    may_round = isa.floats.is_half or (is_op(follower, "QuantizeLinear") and lowering.level >= 3)
    return isa.int16 if may_round and isa.int16.depth == 2 and depth % 2 == 0 and count <= MAX_INTEGER_KEYS else FLOAT32
