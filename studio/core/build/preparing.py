"""Brings a model into the form that the compilers take, and finds what they cannot build. Runs in a worker."""

import dataclasses

import onnx_ir as ir
from onnx_ir.passes import common

from studio.core.build.compiler.result import Unsupported
from studio.core.build.lowering import lower, spell_out
from studio.core.jobs import report
from studio.core.jobs.wire import resolve
from studio.core.steps.rewrite.folding import fold_constants
from studio.core.steps.rewrite.opset import raise_opset

OLDEST_OPSET = 17
_MOST_ROUNDS = 200  # each round writes out at least one level of nesting, or one layer whose sizes were not yet known
_FINDERS = {
    "cpu": "studio.core.build.compiler.entry:unsupported_nodes",
    "gpu": "studio.core.build.opencl.entry:unsupported_nodes",
}


def prepare(model: ir.Model, accelerator: str) -> tuple[ir.Model, list[Unsupported]]:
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
    find = resolve(_FINDERS[accelerator])
    unsupported = find(model)
    if unsupported and (spelled := spell_out(model, {node.op_type for node in unsupported})):
        simplify(spelled)
        if len(remaining := find(spelled)) < len(unsupported):
            model, unsupported = spelled, remaining
    return model, [dataclasses.replace(node, reason=reasons.get(node.output, node.reason)) for node in unsupported]


def simplify(model: ir.Model) -> dict[str, str]:
    """Folds and lowers in turns, since each can make more of the other possible."""
    for _ in range(_MOST_ROUNDS):
        fold_constants(model)
        changed, reasons = lower(model)
        if not changed:
            break
    return reasons
