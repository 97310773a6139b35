"""Which nodes of a model can work in integers, and how finely each is to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from studio.core.model.graphs import subgraphs
from studio.core.passes.matching import (
    attribute,
    fixed_shape,
    is_constant,
    is_op,
    operand,
    operands,
    rank_of,
    sole_consumer,
)

Bits = Literal[8, 16]

# These move or pick values without making new ones, so their results keep the scale of their input.
SCALE_KEEPING = ("MaxPool", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
_CONVOLUTIONS = ("Conv", "ConvTranspose")
_JOINERS = ("Add", "Concat", "AveragePool", "GlobalAveragePool")
_SMALLEST_TABLE = 1 << 16  # elements of an embedding that is worth quantizing


@dataclass(frozen=True)
class Precision:
    activations: Bits | None  # None is float
    weights: Bits | None

    def __str__(self) -> str:
        if self.activations is None:
            return "float" if self.weights is None else f"{self.weights}-bit weights"
        return f"{self.activations}-bit" + (f", {self.weights}-bit weights" if self.weights != self.activations else "")


FLOAT = Precision(None, None)
Use = tuple[ir.Node, int]  # a reader, and which of its inputs
Plan = Mapping[str, Precision]  # by the layer's name


@dataclass(frozen=True)
class Rounding:
    of: Literal["tensor", "weights"]
    name: str  # of the tensor, or of the weights' layer
    bits: Bits


@dataclass(frozen=True)
class Layer:
    """A node, with the Relu or Clip after it. The name is that of the node's output, which every node has."""

    node: ir.Node
    inputs: tuple[ir.Value, ...]  # the computed ones that are to be quantized
    output: ir.Value | None  # None where it stays float
    weight: ir.Value | None = None
    channel_axis: int = 0  # of the weight

    @property
    def name(self) -> str:
        return self.node.outputs[0].name or ""

    @property
    def bias(self) -> ir.Value | None:
        """If it is simply one number added to each channel."""
        node, bias = self.node, operand(self.node, 2)
        if is_op(node, "Gemm"):
            is_plain = attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1 and not attribute(node, "transA")
            channels = (fixed_shape(self.weight) or (0, 0))[self.channel_axis]
            return bias if is_plain and fixed_shape(bias) in ((channels,), (1, channels)) else None
        return bias

    def is_called(self, name: str) -> bool:
        return name in (self.name, self.node.name, self.output and self.output.name)


class Readers:
    """Which nodes get a tensor as it was rounded, if the layers `in_integers` work in integers."""

    def __init__(self, layers: list[Layer], in_integers: list[Layer]) -> None:
        self._rounding = {layer.node for layer in in_integers}
        self._exact = {layer.node for layer in layers} - self._rounding
        self._results = {layer.output for layer in in_integers}

    def of(self, value: ir.Value) -> list[Use]:
        """What is computed in float stays exact for all but those layers, as a transformer's residual must."""
        if value in self._results:
            return [(node, index) for node, index in value.uses() if node not in self._exact]
        return [(node, index) for node, index in value.uses() if node in self._rounding]


def find_layers(model: ir.Model) -> list[Layer]:
    """In running order. Inside If and Loop bodies only weights are quantized, as their values cannot be watched."""
    feeds_convolution = _upstream_of_convolutions(model.graph)
    layers, in_integers = [], set[ir.Value]()
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        given = operands(node)
        if not given or node.domain or given[0].dtype != ir.DataType.FLOAT:
            continue
        is_watched = node.graph is model.graph
        result = _after_activation(node.outputs[0])
        # The last convolutions' results stay float: rounding them would cost accuracy and save no time.
        output = result if is_watched and result in feeds_convolution else None
        if is_op(node, "Gather") and _is_table(node):
            layers.append(Layer(node, (), None, given[0], 1))
        elif (axis := _channel_axis(node)) is not None:
            output = output if is_op(node, *_CONVOLUTIONS) else None
            layers.append(Layer(node, (given[0],) if is_watched else (), output, given[1], axis))
            in_integers.update([given[0], output] if output else [given[0]])
        elif is_op(node, *_JOINERS) and output and in_integers.issuperset(given):
            layers.append(Layer(node, tuple(dict.fromkeys(given)), output))
            in_integers.add(output)
        elif is_op(node, *SCALE_KEEPING) and given[0] in in_integers and output is node.outputs[0]:
            layers.append(Layer(node, (given[0],), output))
            in_integers.add(node.outputs[0])
    return layers


def _channel_axis(node: ir.Node) -> int | None:
    """For a convolution or a dense layer with constant weights."""
    given = operands(node)
    if len(given) < 2 or is_constant(given[0]) or not all(map(is_constant, given[1:])):
        return None
    if 0 in (fixed_shape(given[1]) or (0,)):
        return None
    if is_op(node, *_CONVOLUTIONS):
        return 0 if node.op_type == "Conv" else 1
    if is_op(node, "Gemm"):
        return 0 if attribute(node, "transB", 0) else 1
    return 1 if is_op(node, "MatMul") and rank_of(given[1]) == 2 else None


def _is_table(node: ir.Node) -> bool:
    shape = fixed_shape(node.inputs[0]) or ()
    is_large = len(shape) == 2 and shape[0] * shape[1] >= _SMALLEST_TABLE
    return is_large and is_constant(node.inputs[0]) and attribute(node, "axis", 0) == 0


def _after_activation(value: ir.Value) -> ir.Value:
    user = sole_consumer(value)
    is_clamp = user and is_op(user, "Relu", "Clip") and all(map(is_constant, operands(user)[1:]))
    return user.outputs[0] if user and is_clamp and user.graph is value.graph else value


def _upstream_of_convolutions(graph: ir.Graph) -> set[ir.Value]:
    upstream: set[ir.Value] = set()
    for node in reversed(graph):
        reads_values = not is_op(node, "Shape", "Size") and not any(subgraphs(node))
        if reads_values and (is_op(node, *_CONVOLUTIONS) or not upstream.isdisjoint(node.outputs)):
            upstream.update(operands(node))
    return upstream
