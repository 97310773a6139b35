"""Adding and replacing operators."""

from typing import Annotated, Any

import onnx_ir as ir
from onnx.defs import OpSchema
from pydantic import Field

from studio.core.jobs import StudioError
from studio.core.jobs.options import RefersTo
from studio.core.model.operators import attribute_kind
from studio.core.model.subgraphs import ScopeKey, bodies, node_label
from studio.core.steps.edit.addresses import NodeRef, ValueRef
from studio.core.steps.edit.operands import (
    Operand,
    add_default_bodies,
    find_schema,
    make_attributes,
    require_attributes,
    resolve_operands,
)
from studio.core.steps.edit.wiring import (
    drop_unused_constants,
    enclosing_node,
    hoist_before,
    insert_after_inputs,
    replace_output,
    require_visible,
    set_inputs,
    upstream,
)
from studio.core.steps.edit.workspace import Edit, Workspace

_OPERANDS_HELP = 'Each is the name of a value, null for none, or a new constant such as {"values": [1, -1]}.'


class OperatorEdit(Edit):
    operator: Annotated[str, RefersTo("operator")] = Field(min_length=1, title="Operator", description="Such as Relu.")
    domain: str = Field("", title="Domain", description="Empty for ONNX's own operators.")
    attributes: dict[str, Any] = Field({}, title="Attributes", description="Names and values.")


class NewNodeEdit(OperatorEdit):
    name: str | None = Field(None, title="Name", description="By default it is named after its operator.")
    outputs: int | None = Field(
        None, ge=1, le=4096, title="Number of results", description="For operators such as Split."
    )

    def make(self, work: Workspace, graph: ir.Graph, operands: list[Operand | ir.Value]) -> ir.Node:
        schema = find_schema(work, graph, self.domain, self.operator)
        name = work.claim_node_name(self.name, graph) if self.name else work.names.new(self.operator)
        inputs = resolve_operands(work, graph, schema, operands, name)
        count = self.outputs or _default_output_count(schema, len(inputs))
        if schema is not None and not schema.min_output <= count <= schema.max_output:
            raise StudioError(f"{self.operator} cannot have {count} results.", "Leave the number of results empty.")
        for value in filter(None, inputs):
            require_visible(work, value, graph)
        node = work.new_node(self.operator, inputs, make_attributes(schema, self.attributes), name, count, self.domain)
        add_default_bodies(work, node)
        require_attributes(schema, node)
        insert_after_inputs(graph, node)
        for value in filter(None, inputs):
            if value.graph is not graph:
                hoist_before(work, value, node)
        return node


def _default_output_count(schema: OpSchema | None, inputs: int) -> int:
    carried = {"Loop": inputs - 2, "Scan": inputs, "SequenceMap": inputs}
    return max(carried.get(schema.name, schema.min_output), 1) if schema else 1


class AddNode(NewNodeEdit):
    """Adds an operator beside the others. Nothing reads its result until it is connected."""

    id = "add-node"
    title = "Add an operator"

    inputs: list[Operand] = Field([], title="Inputs", description=_OPERANDS_HELP)
    graph: ScopeKey = Field((), title="Body", description="The body to add it to. By default, the main graph.")

    def edit(self, work: Workspace) -> str:
        return f"Added {_node_text(self.make(work, work.graph(self.graph), list(self.inputs)))}"


class InsertNode(NewNodeEdit):
    """Puts an operator on an edge: for everything that reads a value, or for one node only."""

    id = "insert-node"
    title = "Insert an operator"

    value: ValueRef | None = Field(None, title="On the value", description="The value that passes through it.")
    after: NodeRef | None = Field(None, title="After the node", description="Stands for that node's first result.")
    before: NodeRef | None = Field(None, title="Before the node", description="Only this node reads the new result.")
    input: int | None = Field(None, ge=0, title="At its input", description="Which input of that node, from 0.")
    only_output: bool = Field(
        False, title="Only for the output", description="Only the graph's output gives the new result."
    )
    inputs: list[Operand] = Field([], title="Further inputs", description=_OPERANDS_HELP)
    position: int = Field(
        0, ge=0, le=4096, title="Place among the inputs", description="Where the value goes in, from 0."
    )

    def edit(self, work: Workspace) -> str:
        target = None if self.before is None else work.node(self.before)
        value = self._value(work, target)
        uses = [use for use in value.uses() if target in (None, use.node) and self.input in (None, use.idx)]
        if target is not None and not uses:
            raise StudioError(f"{node_label(target)} does not read “{value.name}” there.", "Choose one of its inputs.")
        if self.only_output and not value.is_graph_output():
            raise StudioError(f"“{value.name}” is not an output.", "Insert it for all readers instead.")
        graph, name = (target or value).graph, value.name
        assert graph is not None
        operands: list[Operand | ir.Value] = [*self.inputs, *[None] * (self.position - len(self.inputs))]
        operands.insert(self.position, value)
        node = self.make(work, graph, operands)
        result = node.outputs[0]
        if not self.only_output:
            # The new node's own ancestors keep reading the old value, as in x * sigmoid(x).
            needed = upstream([result], [value]) if target is None else set()
            enclosing = {use: enclosing_node(work, use.node, graph) for use in uses}
            moved = {use: outer for use, outer in enclosing.items() if outer not in needed}
            consumers = set(moved.values())
            if first := next((other for other in graph if other in consumers), None):
                hoist_before(work, result, first)
            for use in moved:
                use.node.replace_input_with(use.idx, result)
                work.changed(use.node)
        if target is None and value.is_graph_output():
            replace_output(work, value, result)
        return f"Inserted {_node_text(node)} " + (f"before {node_label(target)}" if target else f"after {name}")

    def _value(self, work: Workspace, target: ir.Node | None) -> ir.Value:
        if self.value is not None:
            return work.value(self.value)
        if self.after is not None:
            return work.node(self.after).outputs[0]
        index = self.input or 0
        if target is None or index >= len(target.inputs) or (value := target.inputs[index]) is None:
            raise StudioError("There is no edge there to insert on.", "Give a value, a node, or a connected input.")
        return value


class ReplaceOperator(OperatorEdit):
    """Gives a node another operator. It keeps its links, and the attributes that the new operator has too."""

    id = "replace-operator"
    title = "Replace an operator"

    node: NodeRef = Field(title="Node", description="The node to change.")
    inputs: list[Operand] | None = Field(None, title="Inputs", description=f"By default they stay. {_OPERANDS_HELP}")

    def edit(self, work: Workspace) -> str:
        node = work.node(self.node)
        graph, old_op_type, old_inputs = node.graph, node.op_type, list(node.inputs)
        assert graph is not None
        schema = find_schema(work, graph, self.domain, self.operator)
        if any(bodies(node)) and (self.domain, self.operator) != (node.domain, old_op_type):
            raise StudioError(f"{node_label(node)} holds a body, which would be lost.", "Delete it, and add a node.")
        operands: list[Operand | ir.Value] = list(old_inputs[: schema.max_input if schema else None])
        if self.inputs is not None:
            operands = list(self.inputs)
        inputs = resolve_operands(work, graph, schema, operands, node.name or self.operator)
        for value in inputs:
            if value is not None and value not in old_inputs:
                hoist_before(work, value, node)
        set_inputs(node, inputs)
        drop_unused_constants(old_inputs)
        node.op_type, node.domain, node.overload, node.version = self.operator, self.domain, "", None
        for name, attribute in list(node.attributes.items()):
            spec = schema.attributes.get(name) if schema else None
            fits = schema is None or (spec is not None and attribute_kind(spec) == attribute.type)
            if name in self.attributes or not fits:
                del node.attributes[name]
        for attribute in make_attributes(schema, self.attributes):
            node.attributes.add(attribute)
        if old_op_type != self.operator:
            add_default_bodies(work, node)
        require_attributes(schema, node)
        if schema is not None:
            _fit_outputs(work, node, schema)
        work.changed(node)
        if old_op_type == self.operator:
            return f"Changed the inputs and attributes of {node_label(node)}"
        return f"Replaced {old_op_type} with {self.operator} in {node_label(node)}"


def _fit_outputs(work: Workspace, node: ir.Node, schema: OpSchema) -> None:
    for value in node.outputs[schema.max_output :]:
        if value.uses() or value.is_graph_output():
            raise StudioError(
                f"{schema.name} has no result to put in the place of “{value.name}”.", "Disconnect that result first."
            )
    node.resize_outputs(min(max(len(node.outputs), schema.min_output), schema.max_output))
    for value in node.outputs:
        if value.name is None:
            value.name = work.names.new(f"{node.name or node.op_type}_output")


def _node_text(node: ir.Node) -> str:
    name = node_label(node)
    return name if name.startswith(node.op_type) else f"{name} ({node.op_type})"
