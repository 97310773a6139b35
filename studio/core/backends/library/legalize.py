"""Brings a model into the form that the compilers take, and finds what they cannot build. Runs in a worker."""

import dataclasses
import math

import onnx_ir as ir
from onnx_ir.passes import common

from studio.core.backends.library.compiled import FIND_UNSUPPORTED, Unsupported
from studio.core.jobs import report
from studio.core.jobs.wire import resolve
from studio.core.model import real_inputs
from studio.core.model.graphs import subgraphs
from studio.core.model.subgraphs import first_output_name
from studio.core.passes.constant_folding import fold_constants
from studio.core.passes.decompose import decompose, inline_functions
from studio.core.passes.opset import raise_opset

OLDEST_OPSET = 17
_MOST_ROUNDS = 200  # each round writes out at least one level of nesting, or one layer whose sizes were not yet known
_FEW_NUMBERS = 8
# The operands that choose a size or a path. For other operators, they are those after the data.
_STEERING = {"If": slice(1), "Loop": slice(2), "Range": slice(3), "ConstantOfShape": slice(1)}


def legalize(model: ir.Model, accelerator: str) -> tuple[ir.Model, list[Unsupported]]:
    """`model` has inputs of fixed shapes."""
    report("Preparing the model")
    if model.functions:
        common.InlinePass()(model)
    model.graph.sort()
    common.RemoveInitializersFromInputsPass()(model)
    common.RemoveUnusedNodesPass()(model)
    raise_opset(model, OLDEST_OPSET)
    reasons = simplify(model)
    report("Looking for operators that cannot be built")
    find = resolve(FIND_UNSUPPORTED[accelerator])
    unsupported = find(model)
    if unsupported and (spelled := inline_functions(model, {node.op_type for node in unsupported})):
        simplify(spelled)
        if len(remaining := find(spelled)) < len(unsupported):
            model, unsupported = spelled, remaining
    deciding = _deciding_inputs(model) if unsupported else {}
    return model, [
        dataclasses.replace(
            node, reason=reasons.get(node.output, node.reason), deciding_inputs=deciding.get(node.output, ())
        )
        for node in unsupported
    ]


def simplify(model: ir.Model) -> dict[str, str]:
    """Folds and lowers in turns, since each can make more of the other possible."""
    for _ in range(_MOST_ROUNDS):
        fold_constants(model)
        changed, reasons = decompose(model)
        if not changed:
            break
    return reasons


def _deciding_inputs(model: ir.Model) -> dict[str, tuple[str, ...]]:
    """By a node's first output: the few-numbered inputs that alone give its condition, its count or its sizes."""
    sources: dict[ir.Value, set[str]] = {value: set() for value in model.graph.initializers.values()}
    for value in real_inputs(model):
        if value.shape is not None and value.shape.is_static() and math.prod(value.shape.numpy()) <= _FEW_NUMBERS:
            sources[value] = {value.name or ""}
    deciding = {}
    for node in model.graph:
        operands = [value for value in node.inputs if value is not None]
        steering = _STEERING.get(node.op_type, slice(1, None))
        names = {name for value in node.inputs[steering] if value for name in sources.get(value, ())}
        deciding[first_output_name(node)] = tuple(sorted(names))
        if all(value in sources for value in operands) and not any(subgraphs(node)):
            names = {name for value in operands for name in sources[value]}
            sources.update((value, names) for value in node.outputs)
    return deciding
