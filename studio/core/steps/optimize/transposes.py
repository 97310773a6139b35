"""Transposes that undo each other, directly or across elementwise operators."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from studio.core.passes.matching import (
    BROADCASTING,
    UNARY,
    array_of,
    exclusive_producer,
    first_input,
    is_constant,
    operands,
    permutation,
    producer_of,
    rank_of,
    scalar_of,
)
from studio.core.passes.rewriter import Match, Rewriter, rule
from studio.core.steps.optimize.no_ops import bypass

_MAX_DEPTH = 32  # operators that are looked across


@rule("Transpose")
def transpose_chain(node: ir.Node, rewriter: Rewriter) -> Match | None:
    before = producer_of(node.inputs[0], "Transpose")
    if before is None or (first := permutation(before)) is None or (second := permutation(node)) is None:
        return None
    order = [first[axis] for axis in second]
    if order == sorted(order):
        return bypass(node, first_input(before), (before,))
    return Match([before, node], lambda: rewriter.op("Transpose", first_input(before), perm=order))


@rule("Transpose")
def transposes_around(node: ir.Node, rewriter: Rewriter) -> Match | None:
    order, crossed = permutation(node), [node]
    if order is None or not exclusive_producer(node.inputs[0], *UNARY, *BROADCASTING):
        return None
    rebuild = _transposed(first_input(node), order, rewriter, crossed)
    return Match(crossed, rebuild) if rebuild else None


def _transposed(
    value: ir.Value, order: list[int], rewriter: Rewriter, crossed: list[ir.Node]
) -> Callable[[], ir.Value] | None:
    """Return a function that builds the transposed `value` without a Transpose, if that is possible."""
    if scalar_of(value) is not None:
        return lambda: value
    if is_constant(value) and (rank := rank_of(value)) is not None:
        new_axes = tuple(range(len(order) - rank))
        return lambda: rewriter.weight(np.expand_dims(array_of(value), new_axes).transpose(order), value)
    if before := producer_of(value, "Transpose"):
        crossed.append(before)
        return (lambda: first_input(before)) if permutation(before) == np.argsort(order).tolist() else None
    node = exclusive_producer(value, *UNARY, *BROADCASTING)
    if node is None or len(crossed) > _MAX_DEPTH or len(operands(node)) != len(node.inputs):
        return None
    crossed.append(node)
    inputs = [builder for given in operands(node) if (builder := _transposed(given, order, rewriter, crossed))]
    return (lambda: rewriter.like(node, *(build() for build in inputs))) if len(inputs) == len(node.inputs) else None
