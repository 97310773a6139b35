"""Connecting and rewiring."""

import onnx_ir as ir
from pydantic import Field

from studio.core.jobs import StudioError
from studio.core.model.operators import input_name, schema_for
from studio.core.model.subgraphs import node_label
from studio.core.steps.edit.addresses import NodeRef, ValueRef
from studio.core.steps.edit.operands import Operand, resolve_operands
from studio.core.steps.edit.wiring import compact_inputs, connect, drop_unused_constants, replace_output
from studio.core.steps.edit.workspace import Edit, Workspace


class Connect(Edit):
    """Makes one input of a node read another value, a new constant, or nothing."""

    id = "connect"
    title = "Connect an input"

    node: NodeRef = Field(title="Node", description="The node that reads.")
    input: int = Field(0, ge=0, title="Input", description="Counted from 0. The next free number adds one to a list.")
    value: Operand = Field(
        title="Value", description='A value\'s name, a constant such as {"values": 0.5}, or null to disconnect.'
    )

    def edit(self, work: Workspace) -> str:
        node = work.node(self.node)
        assert node.graph is not None
        opset = work.opset(node.graph, node.domain)
        schema = schema_for(node.domain, node.op_type, opset)
        limit = min(schema.max_input, max(len(schema.inputs), len(node.inputs) + 1)) if schema else len(node.inputs) + 1
        if self.input >= limit:
            raise StudioError(f"{node_label(node)} has no input {self.input}.", "Inputs are counted from 0.")
        previous = node.inputs[self.input] if self.input < len(node.inputs) else None
        operands: list[Operand | ir.Value] = [*node.inputs, *[None] * (self.input + 1 - len(node.inputs))]
        operands[self.input] = self.value
        inputs = resolve_operands(work, node.graph, schema, operands, node.name or node.op_type)
        value = inputs[self.input] if self.input < len(inputs) else None
        connect(work, value, node, self.input)
        drop_unused_constants([previous])
        port = f"{input_name(node, self.input, opset)} of {node_label(node)}"
        if value is None:
            compact_inputs(node)
            return f"Disconnected {port}"
        return f"Connected {value.name} to {port}"


class ConnectOutput(Edit):
    """Makes an output of the model or of a body give another value. The output keeps its name."""

    id = "connect-output"
    title = "Connect an output"

    output: ValueRef = Field(title="Output", description="The output to rewire.")
    value: ValueRef = Field(title="Value", description="What it is to give.")

    def edit(self, work: Workspace) -> str:
        output, value = work.value(self.output), work.value(self.value)
        summary = f"Connected {value.name} to the output {output.name}"
        if not output.is_graph_output():
            raise StudioError(f"“{output.name}” is not an output.", "Choose one of the outputs.")
        if value is not output:
            replace_output(work, output, value)
        return summary
