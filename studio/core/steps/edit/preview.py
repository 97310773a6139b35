"""Tries an operator on its own, to say what it would give before it is put into a model."""

import onnx_ir as ir

from studio.core.model.analysis.validate import ModelAnalysis, analyze
from studio.core.model.formatting import constant_tensor
from studio.core.steps.edit.addresses import ValueAddress
from studio.core.steps.edit.nodes import AddNode, ReplaceOperator
from studio.core.steps.edit.value_types import declare
from studio.core.steps.edit.workspace import renamed_tensor


def try_operator(
    model: ir.Model, step: AddNode, reads: list[ir.Value], findings: ModelAnalysis, like: ir.Node | None = None
) -> str:
    """A sentence. `reads` are the values that the step names, and `like` a node whose attributes it inherits."""
    graph = ir.Graph([], [], nodes=[], name="trial", opset_imports=dict(model.opset_imports))
    for value in dict.fromkeys(reads):
        stand_in, tensor = ir.Value(name=value.name), constant_tensor(value)
        declare(stand_in, findings.type_of(value))
        if stand_in.type is None:
            return f"The type of “{value.name}” is not known, so that of the result cannot be told."
        if tensor is None:
            graph.inputs.append(stand_in)
        else:
            stand_in.const_value = renamed_tensor(tensor, value.name or "")
            graph.register_initializer(stand_in)
    trial = ir.Model(graph, ir_version=max(model.ir_version, 4))
    inputs = [str(each) if isinstance(each, ValueAddress) else each for each in step.inputs]
    if like is None:
        step.replace(inputs=inputs).apply(trial)
    else:
        plain = [a for a in like.attributes.values() if not a.is_ref() and not isinstance(a.value, ir.Graph)]
        if len(plain) < len(like.attributes):
            return ""
        graph.append(ir.Node("", "Identity", [], plain, num_outputs=len(like.outputs), name="trial"))
        ReplaceOperator(**{**step.given(), "node": "trial", "inputs": inputs}).apply(trial)
    node, found = graph[-1], analyze(trial)
    for problem in found.problems:
        if problem.severity == "error" and problem.subject is node:
            return problem.message
    return f"It gives {'; '.join(str(found.type_of(value)) for value in node.outputs[:4])}."
