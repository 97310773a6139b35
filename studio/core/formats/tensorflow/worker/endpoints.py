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
from studio.core.formats.tensorflow.worker.safety import stands_in_the_way
from studio.core.model.specs import Dimension

_FEEDERS = ("IteratorGetNext", "QueueDequeue")  # a training pipeline's data arrives through these
_TRAINING_SCOPE = re.compile(r"(^|/)(gradients|save|[a-z_]*cross_entropy\w*|AssignMovingAvg)(_\d+)?/")
_TRAINING_OP = re.compile(r"^(Resource)?(Sparse)?Apply|^Assign|Summary|CrossEntropy|^Save|^Restore|^NoOp$|^Assert$")
_KEEPING_CHANNELS = {
    *("Identity", "Cast", "Sub", "Mul", "RealDiv", "Add", "AddV2", "BiasAdd", "FusedBatchNorm", "FusedBatchNormV3"),
    *("Pad", "MirrorPad", "SpaceToBatchND", "ResizeBilinear", "ResizeNearestNeighbor", "MaxPool", "AvgPool"),
}
_CONTROL = {"If", "StatelessIf", "While", "StatelessWhile"}
_VARIANT = tf.variant.as_datatype_enum
_ABOUT_SHAPE = {"Shape", "ShapeN", "Rank", "Size"}


def is_feeder(node: NodeDef) -> bool:
    return bool(node.op.startswith(_FEEDERS))


def natural_inputs(nodes: Nodes, outputs: list[str], given: Collection[str]) -> list[str]:
    """The placeholders and data pipelines that the outputs need, besides the tensors `given`."""
    read = {tensor for node in nodes.values() for tensor in data_inputs(node)}
    fed = [tensor for tensor in read if is_feeder(nodes[node_name(tensor)])]
    needed = ancestors(nodes, outputs, {*given, *fed})
    wanted = {tensor for node in needed for tensor in data_inputs(node)}.union(outputs).difference(given)
    placeholders = [full_name(node.name) for node in nodes.values() if node.op in ("Placeholder", "PlaceholderV2")]
    return [tensor for tensor in (*placeholders, *sorted(fed)) if tensor in wanted]


def natural_outputs(nodes: Nodes, switches: Collection[str], given: Collection[str]) -> list[str]:
    """The last tensors that come from the inputs, leaving out whatever trains, saves or measures the network."""
    everything = list(nodes.values())
    starts = [node.name for node in everything if node.op in PLACEHOLDERS or is_feeder(node)]
    starts = [name for name in starts if full_name(name) not in switches] + [node_name(name) for name in given]
    apart = [node.name for node in everything if _TRAINING_OP.search(node.op) and node.op != "AssignSub"]
    apart += [node.name for node in everything if _TRAINING_SCOPE.search(node.name)]
    is_for_training = any("Apply" in node.op or node.name.startswith("gradients") for node in everything)
    excluded = descendants(everything, apart)
    kept = [node for node in everything if node.name not in excluded]
    if is_for_training:  # then an input that reaches no layer is the labels, and what it reaches is a loss or a score
        layers = {node.name for node in kept if node.op in WEIGHTED}
        labels = [name for name in starts if not descendants(kept, [name]) & layers]
        excluded |= descendants(kept, [*(labels if layers else ()), *_idle_shapes(kept)])
    live = descendants(kept, starts) - excluded
    read = {node_name(tensor) for name in live for tensor in data_inputs(nodes[name])}
    ends = [node for node in kept if node.name in live - read and node.name not in starts]
    # TensorFlow 1 marks each branch with an Identity that nothing need read.
    ends = [node for node in ends if not any(nodes[node_name(tensor)].op == "Switch" for tensor in node.input[:1])]
    # TensorFlow 2 gives every result of a branch or a loop an Identity, wanted or not.
    marks = [node for node in kept if node.op == "Identity" and nodes[node_name(node.input[0])].op in _CONTROL]
    continued = {node_name(node.input[0]) for node in marks if node.name in read}
    idle = {node.name for node in marks if node_name(node.input[0]) in continued or node.attr["T"].type == _VARIANT}
    ends = [node for node in ends if node.name not in idle]
    from_layers = descendants(kept, [node.name for node in kept if node.op in WEIGHTED])
    return [full_name(node.name) for node in [node for node in ends if node.name in from_layers] or ends]


def _idle_shapes(kept: list[NodeDef]) -> list[str]:
    """Shapes that only the loss asked for."""
    read = consumers(kept)
    return [node.name for node in kept if node.op in _ABOUT_SHAPE and not read[full_name(node.name)]]


def front_end(nodes: Nodes, outputs: list[str], given: Collection[str]) -> list[str]:
    """The tensors at which to enter so as to skip unconvertible preparation, such as decoding audio or a JPEG."""
    needed = ancestors(nodes, outputs, given)
    network = descendants(needed, [node.name for node in needed if node.op in WEIGHTED])
    varying = descendants(
        needed, [node.name for node in needed if node.op in PLACEHOLDERS or node.op.startswith("Decode")]
    )
    blocking = [node.name for node in needed if stands_in_the_way(node) and node.name in varying - network]
    skipped = {node.name for node in ancestors(nodes, blocking, given)} & varying
    entries = (tensor for node in needed if node.name not in skipped for tensor in data_inputs(node))
    return list(dict.fromkeys(tensor for tensor in entries if node_name(tensor) in skipped))


def likely_shape(nodes: Nodes, tensor: str) -> tuple[Dimension, ...] | None:
    """For an input of unknown rank, the shape that its first layer takes."""
    readers, waiting = consumers(nodes.values()), [tensor]
    for current in waiting:
        for node in readers[current]:
            is_first = data_inputs(node)[0] == current
            weights = _weights_shape(nodes, node) if is_first and node.op in WEIGHTED else None
            if weights and node.op in ("Conv2D", "DepthwiseConv2dNative"):
                is_nchw = "data_format" in node.attr and node.attr["data_format"].s == b"NCHW"
                return (None, weights[2], None, None) if is_nchw else (None, None, None, weights[2])
            if weights and node.op == "MatMul":
                return (None, weights[int("transpose_b" in node.attr and node.attr["transpose_b"].b)])
            if is_first and node.op in _KEEPING_CHANNELS and full_name(node.name) not in waiting:
                waiting.append(full_name(node.name))
    return None


def _weights_shape(nodes: Nodes, layer: NodeDef) -> list[int] | None:
    holder = nodes[node_name(layer.input[1])]
    while holder.op.startswith(("Identity", "ReadVariableOp", "Cast", "Dequantize", "FakeQuant")):
        holder = nodes[node_name(holder.input[0])]
    if holder.op == "Const":
        return [axis.size for axis in holder.attr["value"].tensor.tensor_shape.dim]
    return [axis.size for axis in holder.attr["shape"].shape.dim] if "shape" in holder.attr else None
