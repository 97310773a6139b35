"""Proposes the inputs and outputs of a graph, which does not record them."""

import re
from collections.abc import Collection

import tensorflow as tf

from studio.core.formats.tensorflow.worker.graphs import (
    PLACEHOLDERS,
    WEIGHTED,
    NodeDef,
    Nodes,
    ancestors,
    consumers,
    data_inputs,
    descendants,
    full_name,
    node_name,
)
from studio.core.formats.tensorflow.worker.safety import is_unsupported
from studio.core.model.specs import Dimension

_PIPELINE_OPS = ("IteratorGetNext", "QueueDequeue")  # a training pipeline's data arrives through these
_TRAINING_SCOPE = re.compile(r"(^|/)(gradients|save|[a-z_]*cross_entropy\w*|AssignMovingAvg)(_\d+)?/")
_TRAINING_OP = re.compile(r"^(Resource)?(Sparse)?Apply|^Assign|Summary|CrossEntropy|^Save|^Restore|^NoOp$|^Assert$")
_KEEPING_CHANNELS = {
    *("Identity", "Cast", "Sub", "Mul", "RealDiv", "Add", "AddV2", "BiasAdd", "FusedBatchNorm", "FusedBatchNormV3"),
    *("Pad", "MirrorPad", "SpaceToBatchND", "ResizeBilinear", "ResizeNearestNeighbor", "MaxPool", "AvgPool"),
}
_CONTROL_FLOW = {"If", "StatelessIf", "While", "StatelessWhile"}
_VARIANT = tf.variant.as_datatype_enum
_SHAPE_OPS = {"Shape", "ShapeN", "Rank", "Size"}


def is_pipeline(node: NodeDef) -> bool:
    return bool(node.op.startswith(_PIPELINE_OPS))


def default_inputs(nodes: Nodes, outputs: list[str], given: Collection[str]) -> list[str]:
    """Return the placeholders and data pipelines that the outputs need, besides the tensors `given`."""
    read = {tensor for node in nodes.values() for tensor in data_inputs(node)}
    fed = [tensor for tensor in read if is_pipeline(nodes[node_name(tensor)])]
    needed = ancestors(nodes, outputs, {*given, *fed})
    wanted = {tensor for node in needed for tensor in data_inputs(node)}.union(outputs).difference(given)
    placeholders = [full_name(node.name) for node in nodes.values() if node.op in ("Placeholder", "PlaceholderV2")]
    return [tensor for tensor in (*placeholders, *sorted(fed)) if tensor in wanted]


def default_outputs(nodes: Nodes, flags: Collection[str], given: Collection[str]) -> list[str]:
    """Return the last tensors that depend on the inputs, leaving out whatever trains, saves or measures."""
    everything = list(nodes.values())
    starts = [node.name for node in everything if node.op in PLACEHOLDERS or is_pipeline(node)]
    starts = [name for name in starts if full_name(name) not in flags] + [node_name(name) for name in given]
    training = [node.name for node in everything if _TRAINING_OP.search(node.op) and node.op != "AssignSub"]
    training += [node.name for node in everything if _TRAINING_SCOPE.search(node.name)]
    is_for_training = any("Apply" in node.op or node.name.startswith("gradients") for node in everything)
    excluded = descendants(everything, training)
    kept = [node for node in everything if node.name not in excluded]
    if is_for_training:  # then an input that reaches no layer is the labels, and what it reaches is a loss or a score
        layers = {node.name for node in kept if node.op in WEIGHTED}
        labels = [name for name in starts if not descendants(kept, [name]) & layers]
        excluded |= descendants(kept, [*(labels if layers else ()), *_unused_shapes(kept)])
    live = descendants(kept, starts) - excluded
    read = {node_name(tensor) for name in live for tensor in data_inputs(nodes[name])}
    ends = [node for node in kept if node.name in live - read and node.name not in starts]
    # TensorFlow 1 marks each branch with an Identity that nothing need read.
    ends = [node for node in ends if not any(nodes[node_name(tensor)].op == "Switch" for tensor in node.input[:1])]
    # TensorFlow 2 gives every result of a branch or a loop an Identity, wanted or not.
    marks = [node for node in kept if node.op == "Identity" and nodes[node_name(node.input[0])].op in _CONTROL_FLOW]
    continued = {node_name(node.input[0]) for node in marks if node.name in read}
    unused = {node.name for node in marks if node_name(node.input[0]) in continued or node.attr["T"].type == _VARIANT}
    ends = [node for node in ends if node.name not in unused]
    from_layers = descendants(kept, [node.name for node in kept if node.op in WEIGHTED])
    return [full_name(node.name) for node in [node for node in ends if node.name in from_layers] or ends]


def _unused_shapes(kept: list[NodeDef]) -> list[str]:
    """Return the shape nodes that only the loss read."""
    read = consumers(kept)
    return [node.name for node in kept if node.op in _SHAPE_OPS and not read[full_name(node.name)]]


def after_preprocessing(nodes: Nodes, outputs: list[str], given: Collection[str]) -> list[str]:
    """Return the tensors at which to start so as to skip unsupported preprocessing, such as decoding a JPEG."""
    needed = ancestors(nodes, outputs, given)
    network = descendants(needed, [node.name for node in needed if node.op in WEIGHTED])
    varying = descendants(
        needed, [node.name for node in needed if node.op in PLACEHOLDERS or node.op.startswith("Decode")]
    )
    blocking = [node.name for node in needed if is_unsupported(node) and node.name in varying - network]
    skipped = {node.name for node in ancestors(nodes, blocking, given)} & varying
    entries = (tensor for node in needed if node.name not in skipped for tensor in data_inputs(node))
    return list(dict.fromkeys(tensor for tensor in entries if node_name(tensor) in skipped))


def likely_shape(nodes: Nodes, tensor: str) -> tuple[Dimension, ...] | None:
    """Guess the shape of an input of unknown rank from the first layer that reads it."""
    users, queue = consumers(nodes.values()), [tensor]
    for current in queue:
        for node in users[current]:
            is_first = data_inputs(node)[0] == current
            weights = _weights_shape(nodes, node) if is_first and node.op in WEIGHTED else None
            if weights and node.op in ("Conv2D", "DepthwiseConv2dNative"):
                is_nchw = "data_format" in node.attr and node.attr["data_format"].s == b"NCHW"
                return (None, weights[2], None, None) if is_nchw else (None, None, None, weights[2])
            if weights and node.op == "MatMul":
                return (None, weights[int("transpose_b" in node.attr and node.attr["transpose_b"].b)])
            if is_first and node.op in _KEEPING_CHANNELS and full_name(node.name) not in queue:
                queue.append(full_name(node.name))
    return None


def _weights_shape(nodes: Nodes, layer: NodeDef) -> list[int] | None:
    holder = nodes[node_name(layer.input[1])]
    while holder.op.startswith(("Identity", "ReadVariableOp", "Cast", "Dequantize", "FakeQuant")):
        holder = nodes[node_name(holder.input[0])]
    if holder.op == "Const":
        return [axis.size for axis in holder.attr["value"].tensor.tensor_shape.dim]
    return [axis.size for axis in holder.attr["shape"].shape.dim] if "shape" in holder.attr else None
