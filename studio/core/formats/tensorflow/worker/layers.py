"""The tensors of a frozen graph that can be compared."""

import tensorflow as tf

from studio.core.formats.tensorflow.worker.graphs import (
    GraphDef,
    NodeDef,
    Nodes,
    ancestors,
    by_name,
    data_inputs,
    descendants,
    node_name,
    skip_identities,
)
from studio.core.formats.tensorflow.worker.training_flags import scalar_of
from studio.core.runtime import Layer


def layers_of(graph: GraphDef, loaded: tf.Graph, inputs: dict[str, str], outputs: list[str]) -> list[Layer]:
    """List the comparable tensors. `inputs` maps each input tensor to the user's name for it."""
    nodes = by_name(graph)
    ordered = ancestors(nodes, outputs)
    read = {tensor for node in ordered for tensor in data_inputs(node)}.union(outputs)
    value_nodes = [node for node in ordered if node.op not in ("Shape", "Size")]
    visible = descendants(value_nodes, map(node_name, inputs)) - inside_frames(nodes, ordered) - _random_nodes(ordered)
    layers: dict[str, Layer] = {}
    for node in ordered:
        if node.name not in visible or node.op in ("Identity", "Placeholder"):
            continue
        given = [skip_identities(nodes, tensor) for tensor in data_inputs(node)]
        known = tuple(inputs.get(tensor, tensor) for tensor in given if tensor in inputs or tensor in layers)
        for tensor in loaded.get_operation_by_name(node.name).outputs:
            is_flow = node.op.startswith("TensorArray") and not node.op.startswith(
                ("TensorArrayGather", "TensorArrayRead")
            )
            if tensor.name in read and not is_flow and (tensor.dtype.is_floating or tensor.name in outputs):
                layers[tensor.name] = Layer(tensor.name, node.op, known, node.name, _quant_step(nodes, node))
    return list(layers.values())


def inside_frames(nodes: Nodes, ordered: list[NodeDef]) -> set[str]:
    """Return the nodes inside a loop or a branch, whose tensors TensorFlow 1 cannot fetch."""
    depths: dict[str, int] = {}
    for node in ordered:
        sources = [nodes[node_name(tensor)] for tensor in node.input]
        kinds = {source.op for source in sources}
        opens = node.op == "Enter" or (node.op == "Switch" and "LoopCond" not in kinds)
        closes = node.op == "Exit" or (node.op == "Merge" and "NextIteration" not in kinds)
        depths[node.name] = max((depths.get(source.name, 0) for source in sources), default=0) + opens - closes
    return {name for name, depth in depths.items() if depth > 0}


def _random_nodes(ordered: list[NodeDef]) -> set[str]:
    """Return the nodes that hold random numbers, up to the dropout mask that is made of them."""
    before_masks = [node for node in ordered if node.op not in ("Floor", "GreaterEqual")]
    return descendants(before_masks, [node.name for node in ordered if node.op.startswith("Random")])


def _quant_step(nodes: Nodes, node: NodeDef) -> float:
    """Return the quantization step of a FakeQuant node, by which two runtimes may differ; 0 for other nodes."""
    if node.op == "FakeQuantWithMinMaxArgs":
        low, high = (node.attr[key].f if key in node.attr else default for key, default in (("min", -6), ("max", 6)))
    elif node.op == "FakeQuantWithMinMaxVars":
        low, high = (scalar_of(nodes, tensor) or 0.0 for tensor in data_inputs(node)[1:])
    else:
        return 0.0
    return float(high - low) / (2 ** (node.attr["num_bits"].i if "num_bits" in node.attr else 8) - 1)
