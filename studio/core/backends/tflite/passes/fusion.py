"""Merges operators, without changing a result."""

import math

from studio.core.backends.tflite.graph import CLIP, FLOAT, Graph, Operator, Tensor
from studio.core.formats.tflite.conversion import RELU, RELU6, RELU_N1_TO_1

ACTIVATION = "fusedActivationFunction"
_ACTIVATIONS = {(0, math.inf): (RELU, "RELU"), (-1, 1): (RELU_N1_TO_1, "RELU_N1_TO_1"), (0, 6): (RELU6, "RELU6")}
_TAKE_ACTIVATION = frozenset({
    "ADD", "AVERAGE_POOL_2D", "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "DIV", "FULLY_CONNECTED", "MAX_POOL_2D", "MUL",
    "SUB", "TRANSPOSE_CONV",
})  # fmt: skip


def cancel_reshapes(graph: Graph) -> None:
    """Of a chain of reshapes only the last is needed, and none if it leads back to the first shape."""
    sources: dict[Tensor, Tensor] = {}
    needless = {}
    for op in graph.operators:
        if op.kind == "RESHAPE":
            op.inputs[0] = sources[op.output] = sources.get(op.inputs[0], op.inputs[0])
            if op.inputs[0].shape == op.output.shape:
                needless[op.output] = op.inputs[0]
    graph.substitute(needless)


def drop_flattening(graph: Graph) -> None:
    """FULLY_CONNECTED flattens its input by itself."""
    producers = graph.producers()
    for op in graph.operators:
        source = producers.get(op.inputs[0])
        if op.kind == "FULLY_CONNECTED" and not op.options["keepNumDims"] and source and source.kind == "RESHAPE":
            op.inputs[0] = source.inputs[0]
    graph.substitute({})


def fuse_biases(graph: Graph) -> None:
    """ONNX's MatMul has no bias, so one follows it as a sum."""
    producers, readers, fused = graph.producers(), graph.readers(), {}
    for op in (op for op in graph.operators if op.kind == "ADD"):
        x, bias = sorted(op.inputs, key=lambda tensor: tensor.is_constant)
        layer = producers.get(x)
        if not layer or layer.kind != "FULLY_CONNECTED" or len(readers[x]) > 1 or op.output.shape != x.shape:
            continue
        old = layer.inputs[2]
        if bias.is_constant and bias.shape == old.shape and old.is_constant and not old.values().any():
            layer.inputs[2], fused[op.output], x.name = bias, x, op.output.name
    graph.substitute(fused)


def fuse_activations(graph: Graph) -> None:
    """A clamp goes into the operator before it, also across a reshape, or into the QUANTIZE after it."""
    producers, readers, fused = graph.producers(), graph.readers(), {}
    for op in (op for op in graph.operators if op.kind == CLIP):
        x = source = op.inputs[0]
        while (layer := producers.get(source)) and layer.kind == "RESHAPE" and len(readers[source]) == 1:
            source = layer.inputs[0]
        if layer is None or len(readers[source]) > 1 or layer.kind in (CLIP, "DEQUANTIZE"):
            continue
        bounds = op.options["low"], op.options["high"]
        if bounds in _ACTIVATIONS and layer.kind in _TAKE_ACTIVATION:
            layer.options[ACTIVATION] = _ACTIVATIONS[bounds][0]
        elif not all(_saturates_within(reader, *bounds) for reader in readers[op.output]):
            continue
        fused[op.output], x.name, x.span = x, op.output.name, op.output.span
    graph.substitute(fused)


def _saturates_within(reader: Operator | None, low: float, high: float) -> bool:
    qparams = reader.output.quantization if reader and reader.kind == "QUANTIZE" else None
    return bool(reader and qparams and qparams.saturates_within(low, high, reader.output.dtype))


def write_out_clips(graph: Graph) -> None:
    old, graph.operators = graph.operators, []
    for op in old:
        if op.kind != CLIP:
            graph.operators.append(op)
        elif (bounds := (op.options["low"], op.options["high"])) in _ACTIVATIONS:
            graph.add(_ACTIVATIONS[bounds][1], op.inputs, op.outputs)
        else:
            graph.scope, (low, high) = op.output.name, bounds
            x = op.inputs[0] if low == -math.inf else graph.binary("MAXIMUM", op.inputs[0], low)
            graph.add("MINIMUM", [x, graph.constant(high, FLOAT)], op.outputs)


def is_activation(op: Operator) -> bool:
    return op.kind == CLIP and (op.options["low"], op.options["high"]) in _ACTIVATIONS
