"""Changing what reads what, while keeping the graph in running order and the names of its outputs."""

from collections.abc import Iterable

import onnx_ir as ir
from onnx.defs import OpSchema

from studio.core.jobs import StudioError
from studio.core.model.operators import schema_for
from studio.core.model.subgraphs import all_inputs, bodies, node_label
from studio.core.steps.edit.value_types import await_type, callers, stop_awaiting
from studio.core.steps.edit.workspace import Workspace, put_first, rename


def is_constant(value: ir.Value) -> bool:
    producer = value.producer()
    return value.is_initializer() if producer is None else producer.op_type == "Constant"


def upstream(values: Iterable[ir.Value], stop: Iterable[ir.Value] = ()) -> set[ir.Node]:
    """The nodes that these values are computed by, back to the values in `stop`."""
    found: set[ir.Node] = set()
    waiting, stops = list(values), set(stop)
    while waiting:
        value = waiting.pop()
        node = value.producer()
        if node is not None and node not in found and value not in stops:
            found.add(node)
            waiting += all_inputs(node)
    return found


def standing_in(work: Workspace, node: ir.Node, graph: ir.Graph | None) -> ir.Node | None:
    """The node of `graph` that is `node` or holds it in a body; None if `node` lies outside `graph`."""
    holder: ir.Node | None = node
    while holder is not None and holder.graph is not graph:
        holder = work.place_of(holder.graph).owner
    return holder


def require_visible(work: Workspace, value: ir.Value, graph: ir.Graph) -> None:
    owner = work.place_of(graph).owner
    if value.graph is not graph and (owner is None or standing_in(work, owner, value.graph) is None):
        raise StudioError(
            f"“{value.name}” lies in another graph, and cannot be read from here.",
            "A body can read the values around it, but its own leave it only through its outputs.",
        )


def nodes_to_run_first(work: Workspace, value: ir.Value, reader: ir.Node) -> set[ir.Node]:
    """What `value` needs. Raises if `reader` may not read it."""
    assert reader.graph is not None
    require_visible(work, value, reader.graph)
    needed = upstream([value])
    if standing_in(work, reader, value.graph) in needed:
        raise StudioError(
            f"“{value.name}” is computed from the result of {node_label(reader)}, so this would make a cycle.",
            "Connect a value from earlier in the graph.",
        )
    return needed


def bring_before(work: Workspace, value: ir.Value, reader: ir.Node) -> None:
    """Moves what makes `value` ahead of `reader`, where it is not there already."""
    needed = nodes_to_run_first(work, value, reader)
    holder, graph = standing_in(work, reader, value.graph), value.graph
    if needed and holder is not None and graph is not None:
        order = list(graph)
        graph.insert_before(holder, [node for node in order[order.index(holder) :] if node in needed])


def connect(work: Workspace, value: ir.Value | None, node: ir.Node, index: int) -> None:
    if value is not None:
        bring_before(work, value, node)
    if index >= len(node.inputs):
        node.resize_inputs(index + 1)
    node.replace_input_with(index, value)
    work.changed(node)


def close_input_gaps(node: ir.Node) -> None:
    """Drops unconnected inputs at the end, and those in a list such as Concat's."""
    schema = schema_for(node.domain, node.op_type)
    inputs = list(node.inputs)
    is_list = schema and schema.inputs and schema.inputs[-1].option == OpSchema.FormalParameterOption.Variadic
    if any(bodies(node)):  # its inputs pair up with those of its body
        return
    if schema and is_list:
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


def place_after_inputs(graph: ir.Graph, node: ir.Node) -> None:
    """Puts a new node as early as it can run."""
    producers = {value.producer() for value in all_inputs(node)}
    last = next((other for other in reversed(graph) if other in producers), None)
    if last is not None:
        graph.insert_after(last, node)
    else:
        put_first(graph, node)


def as_own_output(work: Workspace, value: ir.Value, graph: ir.Graph) -> ir.Value:
    """`value`, or an Identity of it where it has a role already or belongs to a graph further out."""
    if value.graph is graph and value.producer() is not None and not value.is_graph_output():
        return value
    require_visible(work, value, graph)
    if (owner := work.place_of(graph).owner) is not None and value.graph is not graph:
        bring_before(work, value, owner)
    identity = work.new_node("Identity", [value])
    graph.append(identity)
    return identity.outputs[0]


def replace_output(work: Workspace, old: ir.Value, new: ir.Value) -> None:
    """`new` gives the graph's output in place of `old`, under the name that the output had."""
    graph, name = old.graph, old.name or ""
    assert graph is not None
    new = as_own_output(work, new, graph)
    for index, output in enumerate(graph.outputs):
        if output is old:
            graph.outputs[index] = new
    await_type(new, old)
    stop_awaiting(old)
    if (producer := old.producer()) is not None:
        rename(old, work.names.new(f"{producer.name or producer.op_type}_output"))
        rename(new, name)
    work.touch(new)
    if graph is not work.model.graph:
        for caller in callers(work.model, work.place_of(graph)):
            work.changed(caller)


def redirect(work: Workspace, old: ir.Value, new: ir.Value, but: ir.Node | None = None) -> None:
    """All that read `old`, except `but`, read `new` instead. `new` must be made before any of them runs."""
    for reader, index in old.uses():
        if reader is not but:
            reader.replace_input_with(index, new)
            work.changed(reader)
    if old.is_graph_output():
        replace_output(work, old, new)


def detach(node: ir.Node) -> list[ir.Value]:
    """Takes a node out of its graph, and gives what it read."""
    read = all_inputs(node)
    _unlink(node)
    assert node.graph is not None
    node.graph.remove(node)
    return read


def _unlink(node: ir.Node) -> None:
    node.resize_inputs(0)
    for _, body in bodies(node):
        for inner in body:
            _unlink(inner)


def drop_unused_constants(values: Iterable[ir.Value | None]) -> None:
    for value in values:
        if value is None or value.graph is None or value.uses() or value.is_graph_output() or not is_constant(value):
            continue
        graph = value.graph
        if (producer := value.producer()) is not None:
            graph.remove(producer)
            continue
        if value.is_graph_input():
            graph.inputs.remove(value)
        del graph.initializers[value.name or ""]
