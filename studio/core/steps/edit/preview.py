"""Infers an operator's output types in isolation, before it is added to a model."""

import onnx_ir as ir

from studio.core.model.analysis.validate import ModelAnalysis, analyze
from studio.core.model.formatting import constant_tensor
from studio.core.steps.edit.addresses import ValueAddress
from studio.core.steps.edit.nodes import AddNode, ReplaceOperator
from studio.core.steps.edit.value_types import declare
from studio.core.steps.edit.workspace import renamed_tensor


def preview_operator(
    model: ir.Model, step: AddNode, reads: list[ir.Value], analysis: ModelAnalysis, like: ir.Node | None = None
) -> str:
    """Describe the outputs or the error. `reads` are the step's inputs; `like` is a node to take attributes from."""
    graph = ir.Graph([], [], nodes=[], name="preview", opset_imports=dict(model.opset_imports))
    for value in dict.fromkeys(reads):
        placeholder, tensor = ir.Value(name=value.name), constant_tensor(value)
        declare(placeholder, analysis.type_of(value))
        if placeholder.type is None:
            return f"The type of “{value.name}” is not known, so that of the result cannot be told."
        if tensor is None:
            graph.inputs.append(placeholder)
        else:
            placeholder.const_value = renamed_tensor(tensor, value.name or "")
            graph.register_initializer(placeholder)
    scratch = ir.Model(graph, ir_version=max(model.ir_version, 4))
    inputs = [str(each) if isinstance(each, ValueAddress) else each for each in step.inputs]
    if like is None:
        step.replace(inputs=inputs).apply(scratch)
    else:
        plain = [a for a in like.attributes.values() if not a.is_ref() and not isinstance(a.value, ir.Graph)]
        if len(plain) < len(like.attributes):
            return ""
        graph.append(ir.Node("", "Identity", [], plain, num_outputs=len(like.outputs), name="preview"))
        ReplaceOperator(**{**step.given(), "node": "preview", "inputs": inputs}).apply(scratch)
    node, result = graph[-1], analyze(scratch)
    for problem in result.problems:
        if problem.severity == "error" and problem.subject is node:
            return problem.message
    return f"It gives {'; '.join(str(result.type_of(value)) for value in node.outputs[:4])}."
