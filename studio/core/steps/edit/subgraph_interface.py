"""Edits a subgraph's inputs and outputs together with those of its If, Loop or Scan node, since they pair up."""

import onnx_ir as ir

from studio.core.jobs import StudioError
from studio.core.model.subgraphs import bodies, node_label
from studio.core.steps.edit.value_types import clear_type_pending, mark_type_pending
from studio.core.steps.edit.wiring import ensure_own_output, hoist_before, replace_uses, set_inputs
from studio.core.steps.edit.workspace import Workspace

_PER_OUTPUT_ATTRIBUTES = ("scan_output_axes", "scan_output_directions")


def _owner(work: Workspace, body: ir.Graph | None, *op_types: str) -> ir.Node:
    owner = work.scope_of(body).owner
    if owner is None or owner.op_type not in op_types:
        location = f"a body of {owner.op_type}" if owner else "a function"
        raise StudioError(
            f"That cannot be done in {location}.", f"It can in the main graph, and in {', '.join(op_types)}."
        )
    return owner


def add_body_output(work: Workspace, value: ir.Value, otherwise: ir.Value | None) -> ir.Value:
    """Return the owner's new output. For a Loop or Scan it is a scan output, stacked over all iterations."""
    owner = _owner(work, value.graph, "If", "Loop", "Scan")
    for _, body in bodies(owner):
        given = value if body is value.graph else otherwise
        if given is None:
            raise StudioError("Both branches of an If must give the output.", "Choose a value for the other branch.")
        body.outputs.append(ensure_own_output(work, given, body))
        mark_type_pending(body.outputs[-1])
    for name in _PER_OUTPUT_ATTRIBUTES:
        if name in owner.attributes:
            owner.attributes[name] = ir.AttrInt64s(name, [*owner.attributes[name].value, 0])
    results = [*owner.outputs, ir.Value(name=work.names.new(f"{value.name}_result"))]
    return _set_outputs(work, owner, results).outputs[-1]


def remove_body_output(work: Workspace, value: ir.Value) -> None:
    owner, body = _owner(work, value.graph, "If", "Loop", "Scan"), value.graph
    assert body is not None
    position = body.outputs.index(value)
    result = position - (owner.op_type == "Loop")
    carried = len(owner.inputs) - (2 if owner.op_type == "Loop" else owner.attributes.get_int("num_scan_inputs", 1))
    if result < carried:
        raise StudioError(
            f"“{value.name}” is handed on to the next turn of {node_label(owner)}.",
            "Connect another value to it, or remove the input that it is handed to.",
        )
    for name in _PER_OUTPUT_ATTRIBUTES:
        if name in owner.attributes:
            kept = [entry for index, entry in enumerate(owner.attributes[name].value) if index != result - carried]
            owner.attributes[name] = ir.AttrInt64s(name, kept)
    _drop_output(work, owner, position, result)


def add_loop_carried(work: Workspace, body: ir.Graph, value: ir.Value, start: ir.Value | None) -> None:
    """Add a loop-carried input that starts as `start`, and passes through unchanged until it is rewired."""
    owner = _owner(work, body, "Loop")
    if start is None:
        raise StudioError("An input of a loop needs a value for the first turn.", "Choose one from outside the loop.")
    hoist_before(work, start, owner)
    carried = len(owner.inputs) - 2
    body.inputs.insert(2 + carried, value)
    body.outputs.insert(1 + carried, ensure_own_output(work, value, body))
    mark_type_pending(value)
    mark_type_pending(body.outputs[1 + carried])
    set_inputs(owner, [*owner.inputs, start])
    results = list(owner.outputs)
    results.insert(carried, ir.Value(name=work.names.new(f"{value.name}_result")))
    _set_outputs(work, owner, results)


def remove_loop_carried(work: Workspace, value: ir.Value) -> None:
    owner, body = _owner(work, value.graph, "Loop"), value.graph
    assert body is not None
    position = body.inputs.index(value)
    if position < 2:
        raise StudioError(f"Every loop has the input “{value.name}”.", "Leave it; nothing has to read it.")
    body.inputs.pop(position)
    set_inputs(owner, [given for index, given in enumerate(owner.inputs) if index != position])
    _drop_output(work, owner, position - 1, position - 2)


def _drop_output(work: Workspace, owner: ir.Node, position: int, result: int) -> None:
    lost = owner.outputs[result]
    if lost.uses() or lost.is_graph_output() or len(owner.outputs) == 1:
        raise StudioError(
            f"That gives “{lost.name}”, which {node_label(owner)} cannot do without.",
            "Disconnect what reads that result first.",
        )
    for _, body in bodies(owner):
        clear_type_pending(body.outputs.pop(position))
    _set_outputs(work, owner, [value for value in owner.outputs if value is not lost])


def _set_outputs(work: Workspace, owner: ir.Node, results: list[ir.Value]) -> ir.Node:
    """Set the owner's outputs. They cannot be reordered, so names, types and consumers move between them."""
    graph = owner.graph
    assert graph is not None
    snapshots = [
        (value, value.name, value.uses(), dict(value.metadata_props), value.type, value.shape) for value in results
    ]
    outputs = list(graph.outputs)
    for value in results:
        replace_uses(value, None)
    owner.resize_outputs(len(results))
    for new, (_, name, uses, metadata, value_type, shape) in zip(owner.outputs, snapshots, strict=True):
        new.name, new.type, new.shape = name, value_type, shape
        new.metadata_props.clear()
        new.metadata_props.update(metadata)
        for consumer, index in uses:
            consumer.replace_input_with(index, new)
    replacements = dict(zip(results, owner.outputs, strict=True))
    graph.outputs[:] = [replacements.get(value, value) for value in outputs]
    work.changed(owner)
    return owner
