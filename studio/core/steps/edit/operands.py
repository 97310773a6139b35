"""The inputs, attributes and bodies of a new operator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.defs import OpSchema

from studio.core.jobs.errors import StudioError, error_prefix
from studio.core.model import store_array
from studio.core.model.operators import schema_for
from studio.core.steps.edit.addresses import ValueAddress
from studio.core.steps.edit.attributes import make_attribute
from studio.core.steps.edit.literals import Constant
from studio.core.steps.edit.value_types import data_type, mark_type_pending
from studio.core.steps.edit.workspace import Workspace

Operand = str | ValueAddress | Constant | None
# ONNX wants a list for these even when there is one number.
LIST_INPUTS = frozenset(
    {"shape", "axes", "starts", "ends", "steps", "pads", "split", "repeats", "sizes", "scales", "K"}
)


def find_schema(work: Workspace, graph: ir.Graph, domain: str, op_type: str) -> OpSchema | None:
    """Return the schema, or None for a custom operator. Add the domain to the opset imports if need be."""
    opset = work.opset(graph, domain)
    if opset is None:
        newest = schema_for(domain, op_type)
        opset = newest.since_version if newest else 1
        work.model.opset_imports.setdefault(domain, opset)
    work.root_of(graph).opset_imports.setdefault(domain, opset)
    schema = schema_for(domain, op_type, opset)
    if schema is None and schema_for(domain, op_type) is not None:
        raise StudioError(
            f"{op_type} does not exist in opset {opset}, which this model uses.", "Raise the model's opset first."
        )
    if schema is None and not domain and ("", op_type, "") not in work.model.functions:
        raise StudioError(
            f"ONNX has no operator called “{op_type}”.", "Check its capitals, or give the domain of a custom operator."
        )
    return schema


def parameter_at(parameters: Sequence[OpSchema.FormalParameter], index: int) -> OpSchema.FormalParameter | None:
    if index < len(parameters):
        return parameters[index]
    return parameters[-1] if parameters and parameters[-1].option == OpSchema.FormalParameterOption.Variadic else None


def default_dtype(schema: OpSchema | None, index: int, known: Sequence[ir.DataType | None]) -> ir.DataType | None:
    """Choose the dtype of a constant at this input, given the dtypes of the other inputs."""
    parameter = parameter_at(schema.inputs, index) if schema else None
    if schema is None or parameter is None:
        return None
    for other, dtype in enumerate(known):
        if dtype and (peer := parameter_at(schema.inputs, other)) and peer.type_str == parameter.type_str:
            return dtype
    allowed = sorted(text[len("tensor(") : -1] for text in parameter.types if text.startswith("tensor("))
    return next((data_type(name) for name in ("float", "int64", *allowed) if name in allowed), None)


def resolve_operands(
    work: Workspace, graph: ir.Graph, schema: OpSchema | None, operands: Sequence[Operand | ir.Value], owner: str
) -> list[ir.Value | None]:
    """Look up the named values, and create the literal constants."""
    if schema is not None and len(operands) > schema.max_input:
        raise StudioError(f"{schema.name} takes at most {schema.max_input} inputs.", "Leave the others out.")
    found = [work.value(each) if isinstance(each, str | ValueAddress) else each for each in operands]
    known = [each.dtype if isinstance(each, ir.Value) else None for each in found]
    inputs: list[ir.Value | None] = []
    for index, operand in enumerate(found):
        if not isinstance(operand, Constant):
            inputs.append(operand)
            continue
        parameter = parameter_at(schema.inputs, index) if schema else None
        role = parameter.name if parameter else f"input{index}"
        with error_prefix(f"{role}: "):
            tensor = operand.tensor(default_dtype(schema, index, known))
        if role in LIST_INPUTS and not len(tensor.shape) and operand.shape is None:
            tensor = store_array(tensor.numpy().reshape(1))
        name = work.claim_value_name(operand.name) if operand.name else work.names.new(f"{owner}_{role}")
        inputs.append(work.new_constant(tensor, name, graph))
    while inputs and inputs[-1] is None:
        inputs.pop()
    return inputs


def make_attributes(schema: OpSchema | None, raw: dict[str, Any]) -> list[ir.Attr]:
    return [make_attribute(name, value, schema) for name, value in raw.items() if value is not None]


def require_attributes(schema: OpSchema | None, node: ir.Node) -> None:
    for name, spec in schema.attributes.items() if schema else ():
        if spec.required and name not in node.attributes:
            raise StudioError(f"{node.op_type} needs its attribute “{name}”.", " ".join(spec.description.split())[:300])


def add_default_bodies(work: Workspace, node: ir.Node) -> None:
    """Give a new If, Loop or Scan placeholder subgraphs for the user to edit."""
    if node.domain:
        return
    if node.op_type == "If":
        for label in ("then_branch", "else_branch"):
            zero = ir.AttrTensor("value", ir.tensor(np.float32(0)))
            _add_body(work, node, label, [], [work.new_node("Constant", [], [zero]) for _ in node.outputs])
    elif node.op_type in ("Loop", "Scan", "SequenceMap"):
        inputs = [ir.Value(name=work.names.new(f"{node.name}_item")) for _ in node.inputs]
        if node.op_type == "Loop":
            node.resize_inputs(max(len(node.inputs), 2))
            inputs[:2] = [
                ir.val(work.names.new(f"{node.name}_turn"), ir.DataType.INT64, []),
                ir.val(work.names.new(f"{node.name}_goes_on"), ir.DataType.BOOL, []),
            ]
        passed = inputs[1:] if node.op_type == "Loop" else inputs
        _add_body(work, node, "body", inputs, [work.new_node("Identity", [value]) for value in passed])


def _add_body(work: Workspace, node: ir.Node, label: str, inputs: list[ir.Value], nodes: list[ir.Node]) -> None:
    body = ir.Graph(inputs, [inner.outputs[0] for inner in nodes], nodes=nodes, name=f"{node.name}_{label}")
    for value in (*body.inputs, *body.outputs):
        mark_type_pending(value)
    node.attributes.add(ir.AttrGraph(label, body))
