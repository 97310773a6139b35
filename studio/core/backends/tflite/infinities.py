"""Keeps a mask's -inf on its way to an output, or to a test for it, as in attention with a row that is all masked.

XNNPACK's ADD and REDUCE_MAX give -inf, but LiteRT's own kernels clamp it to the lowest float, and the test then fails.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
import onnx_ir as ir

from studio.core.model import all_nodes, constant_of
from studio.core.passes.rewriter import Replacement, Rewriter, decomposition

_CARRIERS = {
    "Add", "Cast", "Concat", "ConstantOfShape", "Expand", "Identity", "Pad", "ReduceMax", "Reshape", "Slice", "Softmax",
    "Tile", "Transpose", "Trilu", "Unsqueeze", "Where",
}  # fmt: skip


def keep_infinities(rewriter: Rewriter) -> int:
    """Return how many nodes were rewritten."""
    nodes = list(all_nodes(rewriter.model))
    tested = _leading_to(nodes, {x for node in nodes if _is_test(node) for x in node.inputs if x}, _CARRIERS)
    given = _leading_to(nodes, set(rewriter.model.graph.outputs), _CARRIERS - {"Softmax"})
    masks = _reached(nodes, tested, lambda value: _holds_infinity(value) or _is_float_input(value))
    masks |= _reached(nodes, given, _holds_infinity)

    @decomposition("Add", when=lambda node: node.outputs[0].name in masks)
    def add_and_select(node: ir.Node, rewriter: Rewriter) -> Replacement:
        infinity = rewriter.weight(-np.inf, node.outputs[0])
        tests = [rewriter.op("Equal", each, infinity) for each in node.inputs if each and each.name in masks]
        is_masked = reduce(lambda a, b: rewriter.op("Or", a, b), tests)
        return [rewriter.op("Where", is_masked, infinity, rewriter.like(node, *node.inputs))]

    @decomposition("ReduceMax", when=lambda node: node.outputs[0].name in masks)
    def reduce_and_select(node: ir.Node, rewriter: Rewriter) -> Replacement:
        op, (x, *axes), infinity = rewriter.op, node.inputs, rewriter.weight(-np.inf, node.outputs[0])
        any_seen = rewriter.like(node, op("Cast", op("Greater", x, infinity), to=ir.DataType.FLOAT), *axes)
        return [op("Where", op("Greater", any_seen, np.float32(0)), rewriter.like(node, *node.inputs), infinity)]

    return rewriter.run([add_and_select, reduce_and_select], once=True).total()


def _leading_to(nodes: list[ir.Node], ends: set[ir.Value], carriers: set[str]) -> set[ir.Value]:
    found = set(ends)
    for node in reversed(nodes):
        if node.op_type in carriers and node.outputs[0] in found:
            found.update(filter(None, node.inputs))
    return found


def _reached(nodes: list[ir.Node], among: set[ir.Value], is_mask: Callable[[ir.Value], bool]) -> set[str | None]:
    """The masks, and what they are carried into. By name, which a rewritten value keeps."""
    names = {value.name for value in among if is_mask(value)}
    for node in nodes:
        if node.op_type in _CARRIERS and node.outputs[0] in among and any(x and x.name in names for x in node.inputs):
            names.add(node.outputs[0].name)
    return names


def _is_test(node: ir.Node) -> bool:
    return node.op_type in ("IsInf", "IsNaN") or (node.op_type == "Equal" and any(map(_holds_infinity, node.inputs)))


def _holds_infinity(value: ir.Value | None) -> bool:
    array = constant_of(value)
    return array is not None and array.dtype.kind == "f" and bool(np.isneginf(array).any())


def _is_float_input(value: ir.Value) -> bool:
    return value.is_graph_input() and not value.is_initializer() and value.dtype == ir.DataType.FLOAT
