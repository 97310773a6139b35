"""Tensor arrays that a TensorFlow 1 loop fills and that are then joined, which tf2onnx does not take.

Beside an array, a loop carries a "flow": a number that only orders the writes. Here it carries the joined tensor.
"""

import numpy as np
import tensorflow as tf

from studio.core.formats.tensorflow.worker.graphs import (
    GraphDef,
    NodeDef,
    Nodes,
    by_name,
    consumers,
    full_name,
    make_constant,
    node_name,
    replace_node,
    skip_identities,
)
from studio.core.formats.tensorflow.worker.training_flags import scalar_of


def concat_in_loops(graph: GraphDef) -> None:
    """Concatenate inside the loop. An array used in any other way is left, and refused after the translation."""
    for join in [node for node in graph.node if node.op == "TensorArrayConcatV3"]:
        nodes, users = by_name(graph), consumers(graph.node)
        array, exit_node = (nodes[node_name(tensor)] for tensor in join.input[:2])
        enters = [node for node in users[full_name(array.name)] if node.name != join.name]
        writes = [node for enter in enters for node in users[full_name(enter.name)]]
        if exit_node.op != "Exit" or [node.op for node in (*enters, *writes)] != ["Enter", "TensorArrayWriteV3"]:
            continue
        (write,), row = writes, tf.TensorShape(join.attr["element_shape_except0"].shape)
        row = row if row.is_fully_defined() else tf.TensorShape(array.attr["element_shape"].shape)[1:]
        flow = _loop_variable(nodes, write.input[3])
        is_plain = flow and flow[-1].input[0] == write.name and node_name(exit_node.input[0]) == flow[0].name
        if not is_plain or not row.is_fully_defined() or not _is_loop_counter(nodes, write.input[1]):
            continue
        if users[f"{join.name}:1"]:  # the lengths of the parts
            continue
        kind, carried = {"type": join.attr["dtype"].type}, write.input[3]
        for node in (*flow, nodes[node_name(carried)], exit_node):
            node.attr["T"].type = kind["type"]
        empty, start, axis = (graph.node.add(name=f"{join.name}/{word}") for word in ("empty", "start", "axis"))
        make_constant(empty, np.zeros((0, *row), tf.as_dtype(kind["type"]).as_numpy_dtype))
        make_constant(axis, np.zeros((), np.int32))
        axis.input.append(f"^{node_name(carried)}")  # which places it inside the loop
        growing = {"shape": tf.TensorShape([None, *row]).as_proto()}  # or the result too is taken to be empty
        replace_node(start, "PlaceholderWithDefault", [empty.name], dtype=kind, shape=growing)
        flow[2].input[0] = start.name
        replace_node(write, "ConcatV2", [carried, write.input[2], axis.name], T=kind, N={"i": 2})
        replace_node(join, "Identity", [exit_node.name], T=kind)


def _loop_variable(nodes: Nodes, tensor: str) -> list[NodeDef]:
    """Return the Switch, Merge, Enter and NextIteration of a loop variable; empty for any other tensor."""
    switch = nodes[node_name(skip_identities(nodes, tensor))]
    if switch.op != "Switch" or (merge := nodes[node_name(switch.input[0])]).op != "Merge":
        return []
    ends = [nodes[node_name(source)] for source in merge.input]
    return [switch, merge, *ends] if [node.op for node in ends] == ["Enter", "NextIteration"] else []


def _is_loop_counter(nodes: Nodes, tensor: str) -> bool:
    if not (variable := _loop_variable(nodes, tensor)):
        return False
    switch, _, enter, following = variable
    step = nodes[node_name(skip_identities(nodes, following.input[0]))]
    return (
        scalar_of(nodes, enter.input[0]) == 0
        and step.op in ("Add", "AddV2")
        and scalar_of(nodes, step.name, {switch.name: 0}) == 1
        and scalar_of(nodes, step.name, {switch.name: 5}) == 6
    )
