"""Brings a model into the form that the compilers take, and finds what they cannot build. Runs in a worker."""

import dataclasses
import math
import re

import onnx_ir as ir
from onnx_ir.passes import common

from studio.core.backends.registry import COMPILERS
from studio.core.backends.unsupported import UnsupportedNode
from studio.core.jobs import report
from studio.core.jobs.wire import resolve
from studio.core.model import real_inputs
from studio.core.model.graphs import subgraphs
from studio.core.model.subgraphs import first_output_name
from studio.core.passes.constant_folding import fold_constants
from studio.core.passes.decompose import decompose, edge_cases, fused, inline_functions
from studio.core.passes.matching import operands, static_shape
from studio.core.passes.opset import raise_opset

OLDEST_OPSET = 17
_MAX_ROUNDS = 200  # each round unrolls at least one level of nesting, or one layer whose sizes were not yet known
_MAX_CONTROL_ELEMENTS = 8
# The reasons that a constant input can remove. For any other, it would be false advice.
_ASKS_FOR_CONSTANT = re.compile("depends on the (data|input)|input decides|is computed|may be in training")
# The operands that choose a size or a path. For other operators, they are those after the data.
_CONTROL_OPERANDS = {"If": slice(1), "Loop": slice(2), "Range": slice(3), "ConstantOfShape": slice(1)}


def legalize(model: ir.Model, accelerator: str) -> tuple[ir.Model, list[UnsupportedNode]]:
    """`model` has inputs of fixed shapes."""
    report("Preparing the model")
    if model.functions:
        common.InlinePass()(model)
    model.graph.sort()
    common.RemoveInitializersFromInputsPass()(model)
    common.RemoveUnusedNodesPass()(model)
    fused.mark_as_contrib(model)
    raise_opset(model, OLDEST_OPSET)
    reasons = _fold_and_decompose(model)
    report("Looking for operators that cannot be built")
    find = resolve(COMPILERS[accelerator]["find_unsupported"])
    unsupported = find(model)
    if unsupported and (inlined := inline_functions(model, {node.op_type for node in unsupported})):
        _fold_and_decompose(inlined)
        if len(remaining := find(inlined)) < len(unsupported):
            model, unsupported = inlined, remaining
    deciding = _deciding_inputs(model) if unsupported else {}
    unsupported = [dataclasses.replace(node, reason=reasons.get(node.output, node.reason)) for node in unsupported]
    return model, [
        dataclasses.replace(node, deciding_inputs=deciding.get(node.output, ()))
        if _ASKS_FOR_CONSTANT.search(node.reason)
        else node
        for node in unsupported
    ]


def _fold_and_decompose(model: ir.Model) -> dict[str, str]:
    """Alternate constant folding and decomposition, since each can make more of the other possible."""
    for _ in range(_MAX_ROUNDS):
        fold_constants(model)
        changed, reasons = decompose(model)
        if not changed:
            break
    decompose(model, edge_cases.RULES)
    return reasons


def _deciding_inputs(model: ir.Model) -> dict[str, tuple[str, ...]]:
    """Map each node's first output to the small model inputs that decide its condition, trip count or shape."""
    sources: dict[ir.Value, set[str]] = {value: set() for value in model.graph.initializers.values()}
    for value in real_inputs(model):
        if (shape := static_shape(value)) is not None and math.prod(shape) <= _MAX_CONTROL_ELEMENTS:
            sources[value] = {value.name or ""}
    deciding = {}
    for node in model.graph:
        control = _CONTROL_OPERANDS.get(node.op_type, slice(1, None))
        names = {name for value in node.inputs[control] if value for name in sources.get(value, ())}
        deciding[first_output_name(node)] = tuple(sorted(names))
        if all(value in sources for value in operands(node)) and not any(subgraphs(node)):
            names = {name for value in operands(node) for name in sources[value]}
            sources.update((value, names) for value in node.outputs)
    return deciding
