"""Rewrites the operators that the compilers lack in terms of those that they have."""

from collections.abc import Collection, Sequence

import onnx.inliner
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from studio.core.jobs import check_cancelled
from studio.core.model import all_nodes, opset_of, pack
from studio.core.model.builder import InvalidNode
from studio.core.model.io.skeleton import from_proto
from studio.core.model.subgraphs import first_output_name
from studio.core.passes.decompose import (
    attention,
    control_flow,
    fourier,
    fused,
    numerics,
    quantized,
    recurrent,
    sampling,
    simple,
)
from studio.core.passes.matching import is_plain_onnx_op, static_shape
from studio.core.passes.rewriter import Rewriter, Rule

_MODULES = (quantized, recurrent, control_flow, fourier, simple, numerics, sampling, fused, attention)
RULES = [rule for module in _MODULES for rule in module.RULES]


def decompose(model: ir.Model, rules: Sequence[Rule] = RULES, in_bodies: bool = False) -> tuple[int, dict[str, str]]:
    """Make one pass over a graph that is sorted and has its shapes inferred.

    Returns how many nodes were replaced, and by first output why others were not. More folding may yet help those.
    """
    nodes = list(all_nodes(model) if in_bodies else model.graph)
    if not any(rule.accepts(node) for node in nodes for rule in rules):
        return 0, {}
    rewriter, replaced, reasons = Rewriter(model, trust_shapes=True), 0, {}
    for node in nodes:
        check_cancelled()
        # Nothing is known of what follows an operator that ONNX does not define, until that has been replaced.
        if (
            replaced
            and node.graph
            and None in map(static_shape, node.outputs)
            and is_plain_onnx_op(node, rewriter.opset)
        ):
            rewriter.shapes.infer(node)
        try:
            replaced += rewriter.apply(rules, node) is not None
        except InvalidNode as reason:
            reasons[first_output_name(node)] = str(reason).rstrip(".")
    RemoveUnusedNodesPass()(model)
    return replaced, reasons


def inline_functions(model: ir.Model, op_types: Collection[str]) -> ir.Model | None:
    """Return the model with those operators replaced by their ONNX function bodies, or None if none has one."""
    opset = opset_of(model)
    schemas = [onnx.defs.get_schema(op_type, opset) for op_type in op_types if onnx.defs.has(op_type, opset)]
    defined = [("", schema.name) for schema in schemas if schema.has_function or schema.has_context_dependent_function]  # type: ignore[attr-defined]
    if not defined:
        return None
    skeleton = pack(model)
    proto = onnx.ModelProto.FromString(skeleton.proto)
    try:
        return from_proto(onnx.inliner.inline_selected_functions(proto, defined, False, True), skeleton.files)
    except (RuntimeError, ValueError):  # the definition needs types that are not known
        return None
