"""Constant folding, so that tf2onnx finds weights and shapes where it needs them.

Grappler's own folding also reorders arithmetic under the old names, after which no layer could be compared by name.
"""

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from studio.core.formats.tensorflow.worker.freezing import prune
from studio.core.formats.tensorflow.worker.graphs import (
    PLACEHOLDERS,
    GraphDef,
    NodeDef,
    ancestors,
    by_name,
    data_inputs,
    import_graph,
    make_constant,
    node_name,
    open_session,
    rewire,
)
from studio.core.formats.tensorflow.worker.safety import may_run

_FLOW = ("Enter", "Switch", "Merge", "Exit", "NextIteration", "LoopCond", "NoOp", "TensorList", "EmptyTensorList")
_QUANTIZING = ("FakeQuant", "QuantizeAndDequantize")  # these become QuantizeLinear and DequantizeLinear


def _is_foldable(node: NodeDef) -> bool:
    if not may_run(node.op) or node.op in PLACEHOLDERS or node.op.startswith((*_FLOW, *_QUANTIZING)):
        return False
    is_in_frame = len(data_inputs(node)) < len(node.input)
    return not is_in_frame and not op_def_registry.get(node.op).is_stateful and "While" not in node.op


def constant_nodes(ordered: list[NodeDef]) -> set[str]:
    found: set[str] = set()
    for node in ordered:
        if _is_foldable(node) and all(node_name(tensor) in found for tensor in node.input):
            found.add(node.name)
    return found


def fold_constants(graph: GraphDef, ends: list[str]) -> GraphDef:
    """Fold the constant parts by running them. The graph must have passed the checks in `safety`."""
    loaded, nodes = import_graph(graph), by_name(graph)
    has_frames = any(node.op == "Switch" for node in graph.node)
    for node in graph.node if not has_frames else ():
        if node.op == "Shape" and (shape := loaded.get_operation_by_name(node.name).inputs[0].shape).is_fully_defined():
            dtype = loaded.get_operation_by_name(node.name).outputs[0].dtype
            make_constant(node, np.array(shape.as_list(), dtype.as_numpy_dtype))
    ordered = ancestors(nodes, ends)
    constants = constant_nodes(ordered)
    read = [tensor for node in ordered if node.name not in constants for tensor in data_inputs(node)]
    wanted = [
        tensor
        for tensor in dict.fromkeys(read)
        if node_name(tensor) in constants
        and nodes[node_name(tensor)].op != "Const"
        and loaded.get_tensor_by_name(tensor).dtype not in (tf.variant, tf.resource)
    ]
    if not wanted:
        return prune(graph, ends)
    with open_session(import_graph(prune(graph, wanted))) as session:
        values = session.run(wanted)
    replacements = {}
    for tensor, value in zip(wanted, values, strict=True):
        node = nodes[node_name(tensor)]
        if len(loaded.get_operation_by_name(node.name).outputs) > 1:
            node = graph.node.add(name=f"{tensor.replace(':', '_')}_value")
            replacements[tensor] = node.name
        make_constant(node, np.asarray(value))
    rewire(graph, replacements)
    return prune(graph, ends)
