"""Finds the layers that can be quantized, and describes their precision."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from studio.core.model.graphs import subgraphs
from studio.core.passes.matching import (
    attribute,
    is_constant,
    is_op,
    operand,
    operands,
    rank_of,
    sole_consumer,
    static_shape,
)

Bits = Literal[8, 16]

# These only move or select values, so their output reuses the qparams of their input.
SAME_SCALE_OPS = ("MaxPool", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
_CONVOLUTIONS = ("Conv", "ConvTranspose")
_WEIGHTLESS_OPS = ("Add", "Concat", "AveragePool", "GlobalAveragePool")
_MIN_EMBEDDING_SIZE = 1 << 16  # elements of an embedding that is worth quantizing


@dataclass(frozen=True)
class Precision:
    activations: Bits | None  # None is float
    weights: Bits | None

    def __str__(self) -> str:
        if self.activations is None:
            return "float" if self.weights is None else f"{self.weights}-bit weights"
        return f"{self.activations}-bit" + (f", {self.weights}-bit weights" if self.weights != self.activations else "")


FLOAT = Precision(None, None)
Use = tuple[ir.Node, int]  # a consumer and its input index
Plan = Mapping[str, Precision]  # the precision of each layer, by its name


@dataclass(frozen=True)
class QuantSite:
    """One place where quantization adds error: an activation tensor, or a layer's weights."""

    kind: Literal["activation", "weights"]
    name: str  # of the tensor, or of the weights' layer
    bits: Bits


@dataclass(frozen=True)
class Layer:
    """A node, with the Relu or Clip after it. The name is that of the node's output, which every node has."""

    node: ir.Node
    inputs: tuple[ir.Value, ...]  # the activations to quantize
    output: ir.Value | None  # None where it stays float
    weight: ir.Value | None = None
    channel_axis: int = 0  # of the weight

    @property
    def name(self) -> str:
        return self.node.outputs[0].name or ""

    @property
    def bias(self) -> ir.Value | None:
        """The bias input, if it is a plain per-channel addition."""
        node, bias = self.node, operand(self.node, 2)
        if is_op(node, "Gemm"):
            is_plain = attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1 and not attribute(node, "transA")
            channels = (static_shape(self.weight) or (0, 0))[self.channel_axis]
            return bias if is_plain and static_shape(bias) in ((channels,), (1, channels)) else None
        return bias

    def has_name(self, name: str) -> bool:
        return name in (self.name, self.node.name, self.output and self.output.name)


class QuantizedUses:
    """Decides which consumers of a tensor read its dequantized form, given the quantized layers."""

    def __init__(self, layers: list[Layer], quantized: list[Layer]) -> None:
        self._quantized_nodes = {layer.node for layer in quantized}
        self._float_nodes = {layer.node for layer in layers} - self._quantized_nodes
        self._quantized_outputs = {layer.output for layer in quantized}

    def of(self, value: ir.Value) -> list[Use]:
        """A tensor computed in float stays exact for all but quantized layers, as a transformer's residual must."""
        if value in self._quantized_outputs:
            return [(node, index) for node, index in value.uses() if node not in self._float_nodes]
        return [(node, index) for node, index in value.uses() if node in self._quantized_nodes]


def find_layers(model: ir.Model) -> list[Layer]:
    """Return the layers in topological order. Subgraphs cannot be calibrated, so only their weights are quantized."""
    feeds_convolution = _upstream_of_convolutions(model.graph)
    layers, quantized = [], set[ir.Value]()
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        inputs = operands(node)
        if not inputs or node.domain or inputs[0].dtype != ir.DataType.FLOAT:
            continue
        is_calibrated = node.graph is model.graph
        result = _after_activation(node.outputs[0])
        # The last convolutions' outputs stay float: quantizing them would cost accuracy and save no time.
        output = result if is_calibrated and result in feeds_convolution else None
        if is_op(node, "Gather") and _is_embedding(node):
            layers.append(Layer(node, (), None, inputs[0], 1))
        elif (axis := _channel_axis(node)) is not None:
            output = output if is_op(node, *_CONVOLUTIONS) else None
            layers.append(Layer(node, (inputs[0],) if is_calibrated else (), output, inputs[1], axis))
            quantized.update([inputs[0], output] if output else [inputs[0]])
        elif is_op(node, *_WEIGHTLESS_OPS) and output and quantized.issuperset(inputs):
            layers.append(Layer(node, tuple(dict.fromkeys(inputs)), output))
            quantized.add(output)
        elif is_op(node, *SAME_SCALE_OPS) and inputs[0] in quantized and output is node.outputs[0]:
            layers.append(Layer(node, (inputs[0],), output))
            quantized.add(node.outputs[0])
    return layers


def _channel_axis(node: ir.Node) -> int | None:
    """Return the output-channel axis of a convolution's or dense layer's constant weights, or None."""
    inputs = operands(node)
    if len(inputs) < 2 or is_constant(inputs[0]) or not all(map(is_constant, inputs[1:])):
        return None
    if 0 in (static_shape(inputs[1]) or (0,)):
        return None
    if is_op(node, *_CONVOLUTIONS):
        return 0 if node.op_type == "Conv" else 1
    if is_op(node, "Gemm"):
        return 0 if attribute(node, "transB", 0) else 1
    return 1 if is_op(node, "MatMul") and rank_of(inputs[1]) == 2 else None


def _is_embedding(node: ir.Node) -> bool:
    shape = static_shape(node.inputs[0]) or ()
    is_large = len(shape) == 2 and shape[0] * shape[1] >= _MIN_EMBEDDING_SIZE
    return is_large and is_constant(node.inputs[0]) and attribute(node, "axis", 0) == 0


def _after_activation(value: ir.Value) -> ir.Value:
    consumer = sole_consumer(value)
    is_clamp = consumer and is_op(consumer, "Relu", "Clip") and all(map(is_constant, operands(consumer)[1:]))
    return consumer.outputs[0] if consumer and is_clamp and consumer.graph is value.graph else value


def _upstream_of_convolutions(graph: ir.Graph) -> set[ir.Value]:
    upstream: set[ir.Value] = set()
    for node in reversed(graph):
        reads_values = not is_op(node, "Shape", "Size") and not any(subgraphs(node))
        if reads_values and (is_op(node, *_CONVOLUTIONS) or not upstream.isdisjoint(node.outputs)):
            upstream.update(operands(node))
    return upstream
