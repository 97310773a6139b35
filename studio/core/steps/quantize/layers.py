"""Finds the layers that have weights to quantize."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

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
from studio.core.steps.quantize.runtimes import FULL_INT8, INT8, Bits, Precision, Runtime

CONVOLUTIONS = ("Conv", "ConvTranspose")
_RECURRENT = ("LSTM", "GRU", "RNN")
_FEW_INPUTS = 32  # that each result of a layer is a sum of
_MIN_LARGE_SIZE = 1 << 16  # elements of an embedding that is worth quantizing, or of a matrix that is worth 4 bits


@dataclass(frozen=True)
class Layer:
    """A node with constant weights. The name is that of the node's first named output."""

    node: ir.Node
    channel_axis: int  # of the weights: the one that has a scale for each index
    weight_slots: tuple[int, ...] = (1,)
    input: ir.Value | None = None  # the activation that can be quantized; None if only the weights can

    @property
    def name(self) -> str:
        return next((value.name for value in self.node.outputs if value.name), "")

    @property
    def weight(self) -> ir.Value:
        weight = self.node.inputs[self.weight_slots[0]]
        assert weight is not None
        return weight

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return static_shape(self.weight) or ()

    @property
    def weight_count(self) -> int:
        return sum(int(np.prod(static_shape(self.node.inputs[slot]) or 0)) for slot in self.weight_slots)

    @property
    def inputs_per_result(self) -> int:
        return self.weight_count // self.weight_shape[self.channel_axis]

    @property
    def groups(self) -> int:
        return int(attribute(self.node, "group", 1))

    @property
    def is_depthwise(self) -> bool:
        return is_op(self.node, "Conv") and self.groups > 1 and self.weight_shape[:2] == (self.groups, 1)

    @property
    def is_transposed(self) -> bool:
        return is_op(self.node, "ConvTranspose")

    @property
    def is_dense(self) -> bool:
        return is_op(self.node, "MatMul", "Gemm")

    @property
    def feature_axis(self) -> int | None:
        """The channel axis of its input and of its result, from the end. None unless its weights are a plain matrix."""
        is_interleaved = self.is_transposed and self.groups > 1
        if self.input is None or is_interleaved or attribute(self.node, "transA"):
            return None
        return self.result_axis

    @property
    def result_axis(self) -> int:
        return 1 - len(self.weight_shape)

    @property
    def bias(self) -> ir.Value | None:
        """The bias input, if it is a plain per-channel addition."""
        node, bias = self.node, operand(self.node, 2)
        if is_op(node, "Gemm"):
            is_plain = attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1 and not attribute(node, "transA")
            channels = self.weight_shape[self.channel_axis]
            return bias if is_plain and static_shape(bias) in ((channels,), (1, channels)) else None
        return bias if is_op(node, *CONVOLUTIONS) else None

    @property
    def result(self) -> ir.Value:
        return after_clamp(self.node.outputs[0])

    def limited(self, precision: Precision, runtime: Runtime) -> Precision:
        """As much of a precision as this layer can have. Only large dense layers get 4 bits, in whole blocks."""
        weights = precision.weights
        if weights == 4:
            is_large = self.is_dense and self.weight_count >= _MIN_LARGE_SIZE and runtime.weight_block
            weights = (
                4 if is_large and self.weight_shape[1 - self.channel_axis] % (runtime.weight_block or 1) == 0 else 8
            )
        return replace(precision, weights=weights) if self.input else Precision(None, weights)

    def weight_bits(self, precision: Precision, runtime: Runtime) -> Bits | None:
        """How many bits the weights really use. A layer with few inputs needs all, and is not slowed by having them."""
        has_few_inputs = self.inputs_per_result <= _FEW_INPUTS
        is_winograd = runtime.has_integer_winograd and self.weight_shape[2:] == (3, 3)
        keeps_all = (has_few_inputs or is_winograd or precision.uses_all_bits) and not runtime.is_stand_in
        return runtime.weight_bits if self.can_overflow(precision) and not keeps_all else precision.weights

    def can_overflow(self, precision: Precision) -> bool:
        """Whether x86 without VNNI would add pairs of its products in 16 bits."""
        return precision in (INT8, FULL_INT8) and not self.is_depthwise

    def has_name(self, name: str) -> bool:
        return name in (self.name, self.node.name, self.result.name)

    def as_matrix(self, weight: np.ndarray) -> np.ndarray:
        """Groups x outputs x input channels x taps, of a layer that has a `feature_axis`."""
        rows = np.moveaxis(weight, self.channel_axis, 0)
        return rows.reshape(self.groups, len(rows) // self.groups, rows.shape[1], -1)

    def from_matrix(self, matrix: np.ndarray) -> np.ndarray:
        shape = list(self.weight_shape)
        rows = matrix.reshape(shape.pop(self.channel_axis), *shape)
        return np.ascontiguousarray(np.moveaxis(rows, 0, self.channel_axis))

    def as_sums(self, weight: np.ndarray) -> np.ndarray:
        """Groups x sums x the inputs of each. Every tap of a transposed convolution is a sum of its own."""
        if self.is_transposed:
            return weight.reshape(1, len(weight), -1).swapaxes(1, 2)
        return (matrix := self.as_matrix(weight)).reshape(*matrix.shape[:2], -1)

    def from_sums(self, sums: np.ndarray) -> np.ndarray:
        return sums[0].T.reshape(self.weight_shape).copy() if self.is_transposed else self.from_matrix(sums)


def find_layers(model: ir.Model) -> list[Layer]:
    """Return the layers in topological order. Subgraphs cannot be calibrated, so only their weights are quantized."""
    found = (layer_of(node, node.graph is model.graph) for node in ir.traversal.RecursiveGraphIterator(model.graph))
    return [layer for layer in found if layer]


def layer_of(node: ir.Node, is_calibrated: bool = True) -> Layer | None:
    inputs = operands(node)
    if len(inputs) < 2 or node.domain or inputs[0].dtype != ir.DataType.FLOAT:
        return None
    if is_op(node, "Gather"):
        return Layer(node, 1, (0,)) if _is_embedding(node) else None
    if is_op(node, *_RECURRENT):
        return Layer(node, 1, (1, 2)) if all(map(is_constant, inputs[1:3])) else None
    axis = _channel_axis(node)
    return None if axis is None else Layer(node, axis, input=inputs[0] if is_calibrated else None)


def after_clamp(value: ir.Value) -> ir.Value:
    """The result of the Relu or Clip that alone reads a value, which rounding to an integer range takes in."""
    consumer = sole_consumer(value)
    is_clamp = consumer and is_op(consumer, "Relu", "Clip") and all(map(is_constant, operands(consumer)[1:]))
    return consumer.outputs[0] if consumer and is_clamp and consumer.graph is value.graph else value


def _channel_axis(node: ir.Node) -> int | None:
    """Return the output-channel axis of a convolution's or dense layer's constant weights, or None."""
    inputs = operands(node)
    if is_constant(inputs[0]) or not all(map(is_constant, inputs[1:])) or 0 in (static_shape(inputs[1]) or (0,)):
        return None
    if is_op(node, *CONVOLUTIONS):
        return 0 if node.op_type == "Conv" else 1
    if is_op(node, "Gemm"):
        return 0 if attribute(node, "transB", 0) else 1
    return 1 if is_op(node, "MatMul") and rank_of(inputs[1]) == 2 else None


def _is_embedding(node: ir.Node) -> bool:
    shape = static_shape(node.inputs[0]) or ()
    is_large = len(shape) == 2 and shape[0] * shape[1] >= _MIN_LARGE_SIZE
    return is_large and is_constant(node.inputs[0]) and attribute(node, "axis", 0) == 0
