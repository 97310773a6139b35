"""Transposes that undo each other, directly or across operators that treat every element alike."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from studio.core.passes.matching import (
    BROADCASTING,
    UNARY,
    array_of,
    first_input,
    is_constant,
    only_made_by,
    operands,
    permutation,
    producer_of,
    rank_of,
    scalar_of,
)
from studio.core.passes.rewriter import Match, Rewriter, rule
from studio.core.steps.optimize.no_ops import bypass

_DEEPEST = 32  # operators that are looked across


@rule("Transpose")
def transpose_chain(node: ir.Node, editor: Rewriter) -> Match | None:
    before = producer_of(node.inputs[0], "Transpose")
    if before is None or (early := permutation(before)) is None or (late := permutation(node)) is None:
        return None
    order = [early[axis] for axis in late]
    if order == sorted(order):
        return bypass(node, first_input(before), (before,))
    return Match([before, node], lambda: editor.op("Transpose", first_input(before), perm=order))


@rule("Transpose")
def transposes_around(node: ir.Node, editor: Rewriter) -> Match | None:
    order, crossed = permutation(node), [node]
    if order is None or not only_made_by(node.inputs[0], *UNARY, *BROADCASTING):
        return None
    rebuild = _transposed(first_input(node), order, editor, crossed)
    return Match(crossed, rebuild) if rebuild else None


def _transposed(
    value: ir.Value, order: list[int], editor: Rewriter, crossed: list[ir.Node]
) -> Callable[[], ir.Value] | None:
    """How to make the transposed `value` without a Transpose, if that can be done."""
    if scalar_of(value) is not None:
        return lambda: value
    if is_constant(value) and (rank := rank_of(value)) is not None:
        return lambda: editor.weight(
            np.expand_dims(array_of(value), tuple(range(len(order) - rank))).transpose(order), value
        )
    if before := producer_of(value, "Transpose"):
        crossed.append(before)
        return (lambda: first_input(before)) if permutation(before) == np.argsort(order).tolist() else None
    node = only_made_by(value, *UNARY, *BROADCASTING)
    if node is None or len(crossed) > _DEEPEST or len(operands(node)) != len(node.inputs):
        return None
    crossed.append(node)
    parts = [made for given in operands(node) if (made := _transposed(given, order, editor, crossed))]
    return (lambda: editor.like(node, *(make() for make in parts))) if len(parts) == len(node.inputs) else None
