"""Rewires a graph, keeping its topological order and the names of its outputs."""

from collections.abc import Iterable

import onnx_ir as ir
from onnx.defs import OpSchema

from studio.core.jobs import StudioError
from studio.core.model.operators import schema_for
from studio.core.model.subgraphs import all_inputs, bodies, node_label
from studio.core.passes.matching import is_constant, is_used
from studio.core.passes.rewriter import detach_graph
from studio.core.steps.edit.value_types import callers, clear_type_pending, mark_type_pending
from studio.core.steps.edit.workspace import Workspace, prepend_node, rename


def upstream(values: Iterable[ir.Value], stop: Iterable[ir.Value] = ()) -> set[ir.Node]:
    """Return the nodes that compute these values, back to the values in `stop`."""
    found: set[ir.Node] = set()
    stack, stops = list(values), set(stop)
    while stack:
        value = stack.pop()
        node = value.producer()
        if node is not None and node not in found and value not in stops:
            found.add(node)
            stack += all_inputs(node)
    return found


def enclosing_node(work: Workspace, node: ir.Node, graph: ir.Graph | None) -> ir.Node | None:
    """Return the node of `graph` that is `node` or holds it in a subgraph, or None if there is none."""
    outer: ir.Node | None = node
    while outer is not None and outer.graph is not graph:
        outer = work.scope_of(outer.graph).owner
    return outer


def require_visible(work: Workspace, value: ir.Value, graph: ir.Graph) -> None:
    owner = work.scope_of(graph).owner
    if value.graph is not graph and (owner is None or enclosing_node(work, owner, value.graph) is None):
        raise StudioError(
            f"“{value.name}” lies in another graph, and cannot be read from here.",
            "A body can read the values around it, but its own leave it only through its outputs.",
        )


def checked_ancestors(work: Workspace, value: ir.Value, consumer: ir.Node) -> set[ir.Node]:
    """Return the ancestors of `value`. Raise if it is out of scope for `consumer`, or would close a cycle."""
    assert consumer.graph is not None
    require_visible(work, value, consumer.graph)
    needed = upstream([value])
    if enclosing_node(work, consumer, value.graph) in needed:
        raise StudioError(
            f"“{value.name}” is computed from the result of {node_label(consumer)}, so this would make a cycle.",
            "Connect a value from earlier in the graph.",
        )
    return needed


def hoist_before(work: Workspace, value: ir.Value, consumer: ir.Node) -> None:
    """Move the ancestors of `value` ahead of `consumer`, where they are not already."""
    needed = checked_ancestors(work, value, consumer)
    outer, graph = enclosing_node(work, consumer, value.graph), value.graph
    if needed and outer is not None and graph is not None:
        order = list(graph)
        graph.insert_before(outer, [node for node in order[order.index(outer) :] if node in needed])


def connect(work: Workspace, value: ir.Value | None, node: ir.Node, index: int) -> None:
    if value is not None:
        hoist_before(work, value, node)
    if index >= len(node.inputs):
        node.resize_inputs(index + 1)
    node.replace_input_with(index, value)
    work.changed(node)


def compact_inputs(node: ir.Node) -> None:
    """Drop unconnected inputs at the end, and those in a variadic list such as Concat's."""
    schema = schema_for(node.domain, node.op_type)
    inputs = list(node.inputs)
    is_variadic = schema and schema.inputs and schema.inputs[-1].option == OpSchema.FormalParameterOption.Variadic
    if any(bodies(node)):  # its inputs pair up with those of its body
        return
    if schema and is_variadic:
        first = len(schema.inputs) - 1
        inputs[first:] = [value for value in inputs[first:] if value is not None]
    while inputs and inputs[-1] is None:
        inputs.pop()
    set_inputs(node, inputs)


def replace_uses(old: ir.Value, new: ir.Value | None) -> None:
    for consumer, index in old.uses():
        consumer.replace_input_with(index, new)


def set_inputs(node: ir.Node, inputs: list[ir.Value | None]) -> None:
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        if node.inputs[index] is not value:
            node.replace_input_with(index, value)


def insert_after_inputs(graph: ir.Graph, node: ir.Node) -> None:
    """Insert a new node at the earliest valid position."""
    producers = {value.producer() for value in all_inputs(node)}
    last = next((other for other in reversed(graph) if other in producers), None)
    if last is not None:
        graph.insert_after(last, node)
    else:
        prepend_node(graph, node)


def ensure_own_output(work: Workspace, value: ir.Value, graph: ir.Graph) -> ir.Value:
    """Return `value` if it can be a new output of `graph`, and otherwise an Identity of it."""
    if value.graph is graph and value.producer() is not None and not value.is_graph_output():
        return value
    require_visible(work, value, graph)
    if (owner := work.scope_of(graph).owner) is not None and value.graph is not graph:
        hoist_before(work, value, owner)
    identity = work.new_node("Identity", [value])
    graph.append(identity)
    return identity.outputs[0]


def replace_output(work: Workspace, old: ir.Value, new: ir.Value) -> None:
    """Make `new` the graph's output in place of `old`, under the same name."""
    graph, name = old.graph, old.name or ""
    assert graph is not None
    new = ensure_own_output(work, new, graph)
    for index, output in enumerate(graph.outputs):
        if output is old:
            graph.outputs[index] = new
    mark_type_pending(new, old)
    clear_type_pending(old)
    if (producer := old.producer()) is not None:
        rename(old, work.names.new(f"{producer.name or producer.op_type}_output"))
        rename(new, name)
    work.touch(new)
    if graph is not work.model.graph:
        for caller in callers(work.model, work.scope_of(graph)):
            work.changed(caller)


def redirect(work: Workspace, old: ir.Value, new: ir.Value, exclude: ir.Node | None = None) -> None:
    """Point the consumers of `old`, except `exclude`, at `new`, which must be computed before all of them."""
    for consumer, index in old.uses():
        if consumer is not exclude:
            consumer.replace_input_with(index, new)
            work.changed(consumer)
    if old.is_graph_output():
        replace_output(work, old, new)


def detach(node: ir.Node) -> list[ir.Value]:
    """Remove a node from its graph, and return its inputs."""
    read = all_inputs(node)
    node.resize_inputs(0)
    for _, body in bodies(node):
        detach_graph(body)
    assert node.graph is not None
    node.graph.remove(node)
    return read


def drop_unused_constants(values: Iterable[ir.Value | None]) -> None:
    for value in values:
        if value is None or value.graph is None or is_used(value) or not is_constant(value):
            continue
        graph = value.graph
        if (producer := value.producer()) is not None:
            graph.remove(producer)
            continue
        if value.is_graph_input():
            graph.inputs.remove(value)
        del graph.initializers[value.name or ""]
