"""Cuts the planned part out of a graph, and freezes it."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from studio.core.formats.tensorflow.files import MAX_GRAPH_BYTES
from studio.core.formats.tensorflow.worker.graphs import (
    VARIABLES,
    GraphDef,
    NodeDef,
    Nodes,
    ancestors,
    by_name,
    graph_of,
    make_constant,
    make_identity,
    node_name,
    replace_node,
    rewire,
)
from studio.core.formats.tensorflow.worker.loading import SourceGraph, inline_calls
from studio.core.formats.tensorflow.worker.training_flags import fold_branches
from studio.core.formats.tensorflow.worker_messages import Plan
from studio.core.jobs import StudioError


def drop_side_effects(graph: GraphDef) -> None:
    """Remove the control edges that only order assertions, printing and updates, so that those are pruned."""
    nodes = by_name(graph)
    for node in graph.node:
        if node.op in ("Print", "CheckNumerics", "EnsureShape"):
            make_identity(node, node.input[0])
        if any(name.startswith("^") for name in node.input):
            node.input[:] = [name for name in node.input if not name.startswith("^") or _is_pivot(nodes, name)]


def _is_pivot(nodes: Nodes, name: str) -> bool:
    """Whether the edge is what places a node inside a loop or a branch of TensorFlow 1."""
    node = nodes.get(node_name(name))
    if node is not None and node.op == "Identity":
        return bool(nodes[node_name(node.input[0])].op == "Switch")
    return node is not None and node.op == "Merge" and nodes[node_name(node.input[0])].op == "Enter"


def placeholder_for(tensor: str) -> str:
    """Name the placeholder that replaces a tensor. It has one output, so a node's later outputs need new names."""
    return tensor if tensor.endswith(":0") else f"{tensor.replace(':', '_')}_input:0"


def cut(source: SourceGraph, plan: Plan, keep_side_effects: bool = False) -> GraphDef:
    nodes = by_name(source.graph)
    outputs = [plan.tensors[name] for name in plan.outputs]
    entries = {plan.tensors[name] for name in (*plan.fixed, *(spec.name for spec in plan.inputs))}
    graph = graph_of(ancestors(nodes, outputs, entries), source.graph)
    if split := {node_name(tensor) for tensor in entries if tensor.endswith(":0")} & set(by_name(graph)):
        raise StudioError(f"The graph is cut at only one of the outputs of {min(split)}.", "Name them all as inputs.")
    for spec in plan.inputs:
        shape = tf.TensorShape(spec.shape and [size if isinstance(size, int) else None for size in spec.shape])
        node = graph.node.add(name=node_name(placeholder_for(plan.tensors[spec.name])))
        dtype = tf.as_dtype(spec.dtype).as_datatype_enum
        replace_node(node, "Placeholder", dtype={"type": dtype}, shape={"shape": shape.as_proto()})
    for name, value in plan.fixed.items():
        original = nodes[node_name(plan.tensors[name])]
        shape = [max(axis.size, 1) for axis in original.attr["shape"].shape.dim]
        dtype = tf.as_dtype(original.attr["dtype"].type).as_numpy_dtype
        make_constant(graph.node.add(name=original.name), np.full(shape, value, dtype))
    rewire(graph, {tensor: placeholder_for(tensor) for tensor in entries})
    for node in graph.node:
        node.attr.pop("_output_shapes", None)  # they were for the inputs' old shapes
        if node.op == "PlaceholderWithDefault":
            replace_node(node, "Identity", node.input, T={"type": node.attr["dtype"].type})
    ends = [*outputs, *(placeholder_for(plan.tensors[spec.name]) for spec in plan.inputs)]
    fold_branches(graph, outputs)
    graph = inline_calls(prune(graph, ends), ends)
    if not keep_side_effects:
        drop_side_effects(graph)
    return prune(graph, ends)


def prune(graph: GraphDef, ends: Sequence[str]) -> GraphDef:
    return graph_of(ancestors(by_name(graph), ends), graph)


def freeze(source: SourceGraph, graph: GraphDef) -> GraphDef:
    """Replace the variables with constants."""
    variables = [node for node in graph.node if node.op in VARIABLES]
    if not variables or source.read_variable is None:
        return graph
    if sum(map(_size_of, variables)) > MAX_GRAPH_BYTES:
        raise StudioError(f"The weights of {source.title} are over 2 GB.", "Convert it in parts, by cutting the graph.")
    reader = _CheckpointAsSession(source.read_variable)
    graph = tf.compat.v1.graph_util.convert_variables_to_constants(reader, graph, list(by_name(graph)))
    for node in graph.node:
        node.op = {"RefSwitch": "Switch", "RefEnter": "Enter"}.get(node.op, node.op)
    return graph


def _size_of(variable: NodeDef) -> int:
    count = tf.TensorShape(variable.attr["shape"].shape).num_elements() or 0
    return int(count * tf.as_dtype(variable.attr["dtype"].type).size)


class _CheckpointAsSession:
    """Stands in for a session, of which TensorFlow's freezing asks only the variables' values."""

    def __init__(self, read_variable: Callable[[str], np.ndarray]) -> None:
        self._read_variable = read_variable

    def run(self, tensors: Sequence[str]) -> list[np.ndarray]:
        return [self._read_variable(node_name(tensor).removesuffix("/Read/ReadVariableOp")) for tensor in tensors]
