"""Nodes that pass their input through unchanged."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.passes.matching import (
    RESHAPES,
    attribute,
    first_input,
    int_list,
    is_constant,
    is_used,
    operand,
    operands,
    permutation,
    producer_of,
    scalar_of,
    slice_ranges,
    static_shape,
    symbolic_shape,
)
from studio.core.passes.rewriter import Match, Rewriter, can_become_output, rule

_NEUTRAL = {"Add": 0, "Sub": 0, "Or": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1}
_COMMUTATIVE = ("Add", "Mul", "And", "Or")
_MAX_NEUTRAL_ELEMENTS = 1 << 16  # elements worth reading to see whether they are all 0 or 1
_TO_THE_END = 2**31 - 1


def _keeps_shape(node: ir.Node, source: ir.Value | None = None) -> bool:
    shape = symbolic_shape(node.outputs[0])
    return shape is not None and shape == symbolic_shape(source or node.inputs[0])


def _is_whole_slice(node: ir.Node) -> bool:
    ranges = slice_ranges(node)
    if ranges is None or any(taken.step != 1 for taken in ranges.values()):
        return False
    return _keeps_shape(node) or all(taken.start == 0 and taken.stop >= _TO_THE_END for taken in ranges.values())


def _is_inference_dropout(node: ir.Node) -> bool:
    training = operand(node, 2)
    return not any(map(is_used, node.outputs[1:])) and (training is None or scalar_of(training) == 0)


def _is_unit_pool(node: ir.Node) -> bool:
    sizes = [*attribute(node, "kernel_shape", [0]), *attribute(node, "strides", [])]
    return set(sizes) == {1} and not any(attribute(node, "pads", [])) and len(node.outputs) == 1


_IS_NO_OP: dict[str, Callable[[ir.Node], bool]] = {
    **dict.fromkeys((*RESHAPES, "Expand", "Tile"), _keeps_shape),
    **dict.fromkeys(("Concat", "Sum", "Max", "Min", "Mean"), lambda node: len(node.inputs) == 1),
    **dict.fromkeys(("MaxPool", "AveragePool"), _is_unit_pool),
    "Identity": lambda node: True,
    "Dropout": _is_inference_dropout,
    "Cast": lambda node: first_input(node).dtype == attribute(node, "to"),
    "CastLike": lambda node: first_input(node).dtype is not None and first_input(node).dtype == operands(node)[1].dtype,
    "Transpose": lambda node: (order := permutation(node)) is not None and order == sorted(order),
    "Pad": lambda node: set(int_list(node, "pads", 1) or [1]) == {0},
    "Slice": _is_whole_slice,
    "Split": lambda node: len(node.outputs) == 1,
    "Relu": lambda node: producer_of(node.inputs[0], "Relu") is not None,
}


def bypass(node: ir.Node, source: ir.Value, also: tuple[ir.Node, ...] = ()) -> Match | None:
    """Replace the node with `source`. A graph output keeps its name, so `source` must be able to take it."""
    output = node.outputs[0]
    if output.is_graph_output() and not can_become_output(source, output) and not also:
        return None
    return Match([*also, node], lambda: source)


@rule(*_IS_NO_OP)
def no_op(node: ir.Node, rewriter: Rewriter) -> Match | None:
    return bypass(node, first_input(node)) if operand(node, 0) and _IS_NO_OP[node.op_type](node) else None


@rule(*_NEUTRAL)
def neutral_arithmetic(node: ir.Node, rewriter: Rewriter) -> Match | None:
    """Adding 0 and multiplying by 1, where that does not broadcast."""
    given = operands(node)
    for source, other in (given, given[::-1]) if node.op_type in _COMMUTATIVE else (given,):
        shape = static_shape(other)
        if not is_constant(other) or shape is None or np.prod(shape) > _MAX_NEUTRAL_ELEMENTS:
            continue
        if (shape == () or _keeps_shape(node, source)) and np.all(constant_of(other) == _NEUTRAL[node.op_type]):
            return bypass(node, source)
    return None
