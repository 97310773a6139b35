"""Rewrites the operators that the compilers lack in terms of those that they have."""

from collections.abc import Collection, Mapping

import onnx.inliner
import onnx_ir as ir

from studio.core.jobs import check_cancelled
from studio.core.model import opset_of, pack
from studio.core.model.builder import InvalidNode
from studio.core.model.io.skeleton import from_proto
from studio.core.model.subgraphs import first_output_name, node_label
from studio.core.passes.decompose import control_flow, fourier, quantized, recurrent, simple
from studio.core.passes.decompose.splice import CannotLower, Rule, Splice

Rules = Mapping[tuple[str, str], Rule]

RULES: Rules = {**quantized.RULES, **recurrent.RULES, **control_flow.RULES, **fourier.RULES, **simple.RULES}


def decompose(model: ir.Model, rules: Rules = RULES) -> tuple[int, dict[str, str]]:
    """One pass over the main graph. Gives how many nodes were replaced, and why others were not, by first output."""
    from onnx_ir.passes.common import RemoveUnusedNodesPass

    waiting = [node for node in model.graph if (node.domain, node.op_type) in rules]
    if not waiting:
        return 0, {}
    splice, replaced, reasons = Splice(model), 0, {}
    for node in waiting:
        check_cancelled()
        splice.scope = node_label(node)
        try:
            if (outputs := rules[node.domain, node.op_type](splice, node)) is not None:
                splice.replace(node, outputs)
                replaced += 1
        except (CannotLower, InvalidNode) as reason:
            reasons[first_output_name(node)] = str(reason).rstrip(".")
    model.graph.sort()
    RemoveUnusedNodesPass()(model)
    return replaced, reasons


def inline_functions(model: ir.Model, op_types: Collection[str]) -> ir.Model | None:
    """The model with those operators replaced by ONNX's own definitions of them; None if it defines none so."""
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
