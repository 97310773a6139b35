"""Tensor arrays that a TensorFlow 1 loop fills and that are then joined, which tf2onnx does not take.

Beside an array, a loop carries a "flow": a number that only orders the writes. Here it carries the joined tensor.
"""

import numpy as np
import tensorflow as tf

from studio.core.formats.tensorflow.worker.graphs import (
    GraphDef,
    NodeDef,
    Nodes,
    become,
    become_constant,
    behind_identities,
    by_name,
    consumers,
    full_name,
    node_name,
)
from studio.core.formats.tensorflow.worker.training_flags import scalar_of


def join_while_looping(graph: GraphDef) -> None:
    """An array that is used in any other way is left alone, and is refused after the translation."""
    for join in [node for node in graph.node if node.op == "TensorArrayConcatV3"]:
        nodes, readers = by_name(graph), consumers(graph.node)
        array, leaving = (nodes[node_name(tensor)] for tensor in join.input[:2])
        entering = [node for node in readers[full_name(array.name)] if node.name != join.name]
        writes = [node for enter in entering for node in readers[full_name(enter.name)]]
        if leaving.op != "Exit" or [node.op for node in (*entering, *writes)] != ["Enter", "TensorArrayWriteV3"]:
            continue
        (write,), row = writes, tf.TensorShape(join.attr["element_shape_except0"].shape)
        row = row if row.is_fully_defined() else tf.TensorShape(array.attr["element_shape"].shape)[1:]
        flow = _loop_variable(nodes, write.input[3])
        is_plain = flow and flow[-1].input[0] == write.name and node_name(leaving.input[0]) == flow[0].name
        if not is_plain or not row.is_fully_defined() or not _counts_steps(nodes, write.input[1]):
            continue
        if readers[f"{join.name}:1"]:  # the lengths of the parts
            continue
        kind, carried = {"type": join.attr["dtype"].type}, write.input[3]
        for node in (*flow, nodes[node_name(carried)], leaving):
            node.attr["T"].type = kind["type"]
        empty, start, axis = (graph.node.add(name=f"{join.name}/{word}") for word in ("empty", "start", "axis"))
        become_constant(empty, np.zeros((0, *row), tf.as_dtype(kind["type"]).as_numpy_dtype))
        become_constant(axis, np.zeros((), np.int32))
        axis.input.append(f"^{node_name(carried)}")  # which places it inside the loop
        growing = {"shape": tf.TensorShape([None, *row]).as_proto()}  # or the result too is taken to be empty
        become(start, "PlaceholderWithDefault", [empty.name], dtype=kind, shape=growing)
        flow[2].input[0] = start.name
        become(write, "ConcatV2", [carried, write.input[2], axis.name], T=kind, N={"i": 2})
        become(join, "Identity", [leaving.name], T=kind)


def _loop_variable(nodes: Nodes, tensor: str) -> list[NodeDef]:
    """The Switch, Merge, Enter and NextIteration behind a tensor of a loop's body; empty if it is no loop variable."""
    switch = nodes[node_name(behind_identities(nodes, tensor))]
    if switch.op != "Switch" or (merge := nodes[node_name(switch.input[0])]).op != "Merge":
        return []
    ends = [nodes[node_name(source)] for source in merge.input]
    return [switch, merge, *ends] if [node.op for node in ends] == ["Enter", "NextIteration"] else []


def _counts_steps(nodes: Nodes, tensor: str) -> bool:
    if not (variable := _loop_variable(nodes, tensor)):
        return False
    switch, _, enter, following = variable
    step = nodes[node_name(behind_identities(nodes, following.input[0]))]
    return (
        scalar_of(nodes, enter.input[0]) == 0
        and step.op in ("Add", "AddV2")
        and scalar_of(nodes, step.name, {switch.name: 0}) == 1
        and scalar_of(nodes, step.name, {switch.name: 5}) == 6
    )
