"""Deleting nodes."""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir
from pydantic import Field

from studio.core.jobs import StudioError
from studio.core.model import all_nodes
from studio.core.model.formatting import plural
from studio.core.model.subgraphs import all_inputs, node_label
from studio.core.passes.matching import is_constant, operands
from studio.core.passes.rewriter import can_become_output
from studio.core.steps.edit.addresses import NodeRef
from studio.core.steps.edit.value_types import mark_type_pending
from studio.core.steps.edit.wiring import (
    compact_inputs,
    detach,
    drop_unused_constants,
    enclosing_node,
    redirect,
    replace_uses,
)
from studio.core.steps.edit.workspace import Edit, Workspace, listed


class RemoveNode(Edit):
    """Deletes a node and heals the gap: what read its result reads its input instead."""

    id = "remove-node"
    title = "Delete a node"

    node: NodeRef = Field(title="Node", description="The node to delete.")
    through: int | None = Field(
        None, ge=0, title="Input to pass on", description="Counted from 0. By default, the first that is no constant."
    )

    def edit(self, work: Workspace) -> str:
        node = work.node(self.node)
        name = node_label(node)
        if self.through is not None and (self.through >= len(node.inputs) or node.inputs[self.through] is None):
            raise StudioError(f"{name} has no input {self.through}.", "Inputs are counted from 0.")
        source = _main_input(node) if self.through is None else node.inputs[self.through]
        produces_output = node.op_type == "Identity" and _produces_graph_output(node)
        if source is not None and produces_output and not can_become_output(source, node.outputs[0]):
            raise StudioError(
                f"{name} is all that links “{source.name}” to the output “{node.outputs[0].name}”.",
                "Connect another value to that output, or remove the output first.",
            )
        _bypass(work, node, source)
        return f"Deleted {name} ({node.op_type})"


class RemoveNodes(Edit):
    """Deletes several nodes, and heals the gap that each leaves."""

    id = "remove-nodes"
    title = "Delete nodes"

    nodes: list[NodeRef] = Field(min_length=1, title="Nodes", description="The nodes to delete.")

    def edit(self, work: Workspace) -> str:
        chosen = set(work.nodes(self.nodes))
        # Constants go last, or with their consumers: they have no input to pass on.
        for node in sorted((n for n in all_nodes(work.model) if n in chosen), key=lambda n: not n.inputs):
            if node.graph is not None:
                _bypass(work, node, _main_input(node))
        return f"Deleted {plural(len(chosen), 'node')}: {listed(self.nodes)}"


def _main_input(node: ir.Node) -> ir.Value | None:
    return min(operands(node), key=is_constant, default=None)


def _bypass(work: Workspace, node: ir.Node, source: ir.Value | None) -> None:
    if source is not None and node.outputs:
        redirect(work, node.outputs[0], source)
        work.touch(source)
    remove_nodes(work, [node])


@dataclass(frozen=True)
class Branch:
    """The effect of deleting nodes together with everything that only they feed or need."""

    nodes: list[ir.Node]
    lost_inputs: list[ir.Value]
    lost_outputs: list[ir.Value]
    new_outputs: list[ir.Value]  # the new outputs, if the model would otherwise have none
    disconnected: list[ir.Node]  # these stay, and lose an input


def find_branch(work: Workspace, chosen: list[ir.Node]) -> Branch:
    graph = chosen[0].graph
    assert graph is not None
    if any(node.graph is not graph for node in chosen):
        raise StudioError("The nodes lie in different graphs.", "Delete the nodes of one graph at a time.")
    is_main = graph is work.model.graph

    def consumers(node: ir.Node) -> list[ir.Node | None]:
        return [enclosing_node(work, use.node, graph) for value in node.outputs for use in value.uses()]

    removed, constants = set(chosen), set()
    for node in graph:
        variable_inputs = [v for v in all_inputs(node) if not v.is_initializer() and v.producer() not in constants]
        if not variable_inputs and node not in removed:
            constants.add(node)
        # A body must keep its outputs, so the nodes that give them stay.
        elif all(v.producer() in removed for v in variable_inputs) and (is_main or not _produces_graph_output(node)):
            removed.add(node)
    lost_outputs = [value for value in graph.outputs if value.producer() in removed]
    new_outputs = []
    if is_main and lost_outputs and len(lost_outputs) == len(graph.outputs):
        cut = dict.fromkeys(value for node in graph if node in removed for value in all_inputs(node))
        new_outputs = [v for v in cut if (source := v.producer()) and source not in removed and source not in constants]
    for node in reversed(graph):
        kept = _produces_graph_output(node) or any(value in new_outputs for value in node.outputs)
        if not kept and (successors := consumers(node)) and all(consumer in removed for consumer in successors):
            removed.add(node)
    nodes = [node for node in graph if node in removed]
    inputs = [value for value in graph.inputs if is_main and value.uses() and not value.is_initializer()]
    lost_inputs = [
        value
        for value in inputs
        if not value.is_graph_output() and all(enclosing_node(work, use.node, graph) in removed for use in value.uses())
    ]
    left_open = dict.fromkeys(other for node in nodes for other in consumers(node) if other and other not in removed)
    return Branch(nodes, lost_inputs, lost_outputs, new_outputs, list(left_open))


def _produces_graph_output(node: ir.Node) -> bool:
    return any(value.is_graph_output() for value in node.outputs)


class RemoveBranch(Edit):
    """Deletes nodes with everything that only they feed or need."""

    id = "remove-branch"
    title = "Delete a branch"

    nodes: list[NodeRef] = Field(min_length=1, title="Nodes", description="The nodes to start from.")

    def edit(self, work: Workspace) -> str:
        chosen = work.nodes(self.nodes)
        graph, branch = chosen[0].graph, find_branch(work, chosen)
        assert graph is not None
        if len(branch.nodes) == len(graph):
            raise StudioError("That would delete every node.", "Delete the node alone, and heal the gap.")
        names = listed(map(node_label, chosen))
        graph.outputs.extend(branch.new_outputs)
        for value in branch.new_outputs:
            mark_type_pending(value)
        work.touch(*branch.new_outputs)
        remove_nodes(work, branch.nodes)
        for value in branch.lost_inputs:
            graph.inputs.remove(value)
        others = len(branch.nodes) - len(set(chosen))
        return f"Deleted {names}" + (f" and {plural(others, 'node')} of its branch" if others else "")


def remove_nodes(work: Workspace, nodes: Iterable[ir.Node]) -> None:
    nodes = list(nodes)
    results = [value for node in nodes for value in node.outputs]
    for value in results:
        if value.is_graph_output() and value.graph is not work.model.graph:
            raise StudioError(
                f"“{value.name}” is an output of its body, which cannot do without it.",
                "Connect another value to that output first.",
            )
        while value.is_graph_output():
            work.model.graph.outputs.remove(value)
    read = [value for node in nodes for value in detach(node)]
    disconnected = dict.fromkeys(use.node for value in results for use in value.uses())
    for value in results:
        replace_uses(value, None)
    for consumer in disconnected:
        compact_inputs(consumer)
        work.changed(consumer)
    drop_unused_constants(read)
