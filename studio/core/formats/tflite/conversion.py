"""The context of each operator's converter: the source's tensors as ONNX values, in whatever layout it needs.

A tensor stays in the order of axes in which it was made (channels first, after a convolution) and is transposed only
when a consumer needs another. A quantized tensor is held as integers: reading it adds DequantizeLinear, and writing
it adds QuantizeLinear.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from studio.core.formats.channels_last import is_trivial_transpose
from studio.core.formats.tflite.builder import FoldingBuilder, Order, const_array, dtype_of, like
from studio.core.formats.tflite.network import DAMAGE_ERRORS, Operator, Quantization, Tensor
from studio.core.jobs import StudioError, check_cancelled
from studio.core.model.builder import InvalidNode, check_allocation_size, shape_of
from studio.core.model.channel_scales import set_channel_scales
from studio.core.model.origins import Origin, set_origin
from studio.core.model.specs import Dimension

NO_ACTIVATION, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
_CLAMPS = {RELU: (0.0, np.inf), RELU_N1_TO_1: (-1.0, 1.0), RELU6: (0.0, 6.0)}


class Unconvertible(Exception):
    """This use of an operator has no translation. The text completes "The operator ... cannot be converted:"."""


@dataclass(frozen=True)
class Constant:
    array: np.ndarray
    quantization: Quantization | None = None


Converter = Callable[["Conversion", Operator], None]


@dataclass(frozen=True)
class Settings:
    converters: Mapping[str, Converter]  # passed in, because those of loops and branches need the table themselves
    trust_shapes: bool  # the file's shapes may fill in what inference leaves open
    per_channel: bool  # the opset to be delivered has a scale for each channel
    depth: int = 0  # of loops and branches


def source_order(rank: int) -> Order:
    return tuple(range(rank))


def channels_first(rank: int) -> Order:
    return (0, rank - 1, *range(1, rank - 1))


class Conversion:
    """The tensors of one graph. The names of those in `outputs` are kept for the model's outputs."""

    def __init__(self, builder: FoldingBuilder, settings: Settings, outputs: Sequence[Tensor] = ()) -> None:
        self.builder, self.settings, self.op = builder, settings, builder.op
        self.twins: dict[Tensor, Tensor] = {}  # the uint8 form of int8 weights, which layers may share
        self._outputs = set(outputs)
        self._views: dict[Tensor, dict[Order, ir.Value]] = {}
        self._constants: dict[Tensor, Constant] = {}
        self._dequantized: dict[tuple[ir.Value, Tensor], ir.Value] = {}
        self._weights: dict[tuple[Tensor, Order], ir.Value] = {}
        self._qparams: dict[Tensor, tuple[ir.Value, ir.Value]] = {}

    def convert(self, operators: Sequence[Operator]) -> None:
        for operator in operators:
            check_cancelled()
            self.builder.scope = operator.output.short_name
            try:
                self.settings.converters[operator.kind](self, operator)
            except (Unconvertible, InvalidNode, *DAMAGE_ERRORS) as error:
                reason = error.message.rstrip(".") if isinstance(error, InvalidNode) else str(error)
                if not isinstance(error, Unconvertible | InvalidNode):
                    reason = "its settings do not suit its inputs"
                raise StudioError(
                    f"The {operator.kind} operator {operator.output.short_name!r} cannot be converted: {reason}.",
                    "Check the input shapes and give fixed ones, or choose outputs that come before this operator.",
                    repr(error),
                ) from error

    def constant(self, tensor: Tensor) -> Constant | None:
        if tensor not in self._constants and tensor not in self._views:
            if tensor.read:
                self._constants[tensor] = Constant(tensor.read(), tensor.quantization)
            elif tensor.is_state:
                check_allocation_size(*tensor.shape)
                self._constants[tensor] = Constant(np.zeros(tensor.shape, np.float32))
            else:
                raise Unconvertible(f"nothing computes its input {tensor.name!r}")
        return self._constants.get(tensor)

    def array(self, tensor: Tensor) -> np.ndarray:
        """Return the dequantized values of a tensor that must be constant."""
        constant = self._require_constant(tensor)
        return constant.quantization.dequantize(constant.array) if constant.quantization else constant.array

    def integers(self, tensor: Tensor) -> list[int]:
        return [int(number) for number in self._require_constant(tensor).array.ravel()]

    def axes(self, tensor: Tensor, rank: int) -> list[int]:
        return [axis % rank for axis in self.integers(tensor)] if rank else []

    def shape(self, tensor: Tensor) -> tuple[Dimension, ...]:
        """Return the tensor's shape in the source's layout."""
        if constant := self.constant(tensor):
            return constant.array.shape
        order, value = next(iter(self._views[tensor].items()))
        return tuple(shape_of(value)[order.index(axis)] for axis in range(len(order)))

    def rank(self, tensor: Tensor) -> int:
        return len(self.shape(tensor))

    def order(self, *tensors: Tensor) -> Order:
        """Return the axis order in which a layout-agnostic operator should take these tensors."""
        rank = max(map(self.rank, tensors))
        held = [order for tensor in tensors for order in self._views.get(tensor, ()) if len(order) == rank]
        return next((order for order in held if order != source_order(rank)), source_order(rank))

    def flat_order(self, tensor: Tensor) -> Order:
        """Return an axis order whose memory layout is the source's, if possible one that needs no Transpose."""
        shape = self.shape(tensor)
        flat = (order for order in self._views.get(tensor, ()) if is_trivial_transpose(shape, order))
        return next(flat, source_order(len(shape)))

    def stored(self, tensor: Tensor, order: Order | None = None) -> ir.Value:
        """Return the tensor in its stored dtype. An order longer than its rank adds leading axes, for broadcasting."""
        rank = self.rank(tensor)
        order = source_order(rank) if order is None or rank == 0 or order == source_order(len(order)) else order
        if constant := self.constant(tensor):
            name = f"{self.builder.scope}/{tensor.short_name.rpartition('/')[2]}"
            return self.builder.constant(_transposed(constant, order).array, name)
        views = self._views[tensor]
        if order not in views:
            held, value = next(iter(views.items()))
            if added := len(order) - rank:
                value = self.op("Unsqueeze", value, axes=list(range(added)))
                held = (*range(added), *(axis + added for axis in held))
            views[order] = self.builder.transpose(value, [held.index(axis) for axis in order])
        return views[order]

    def real(self, tensor: Tensor, order: Order | None = None) -> ir.Value:
        """Return the tensor's real values, dequantized if it is quantized."""
        constant = self.constant(tensor)
        if constant is None:
            real = self.dequantize(tensor, self.stored(tensor, order))
            if tensor.quantization and (order is None or len(order) == self.rank(tensor)):
                _record_source(real, tensor, order)
            return real
        order = source_order(constant.array.ndim) if order is None else order
        if (tensor, order) not in self._weights:
            self._weights[tensor, order] = self.weight(tensor, _transposed(constant, order))
        return self._weights[tensor, order]

    def result(self, tensor: Tensor) -> ir.Value:
        """Return the tensor as a model output: in the source's layout and dtype, and under its name if possible."""
        if self.constant(tensor) and not tensor.quantization:
            return self.builder.constant(self.array(tensor))
        value = self.stored(tensor)
        is_free = value.producer() and not value.meta.get("is_claimed") and not value.is_graph_output()
        return self.builder.rename(value, tensor.name) if is_free else value

    def index(self, tensor: Tensor) -> ir.Value:
        """Return a tensor of sizes or indices as int64, which ONNX requires."""
        if constant := self.constant(tensor):
            return self.builder.constant(constant.array.astype(np.int64))
        return self.builder.cast(self.stored(tensor), np.int64)

    def weight(self, tensor: Tensor, constant: Constant) -> ir.Value:
        array, qparams = constant.array, constant.quantization
        if qparams is None:
            return self.builder.constant(array, tensor.name)
        if array.dtype == np.int64 or (qparams.per_channel and not self.settings.per_channel):
            return self.builder.constant(qparams.dequantize(array), tensor.name)
        stored = self.builder.constant(array, tensor.name)
        axis = qparams.axis if qparams.per_channel else None
        return self.op("DequantizeLinear", stored, *self._scale_and_zero(qparams, array.dtype), axis=axis)

    def dequantize(self, tensor: Tensor, stored: ir.Value) -> ir.Value:
        if tensor.quantization is None:
            return stored
        if (stored, tensor) not in self._dequantized:
            self._dequantized[stored, tensor] = self.add_dequantize(tensor, stored)
        return self._dequantized[stored, tensor]

    def add_dequantize(self, tensor: Tensor, stored: ir.Value) -> ir.Value:
        scale, zero = self.qparams(tensor)
        if tensor.dtype == np.int32:  # for which ONNX has no zero point
            return self.op("DequantizeLinear", self.op("Sub", stored, zero), scale)
        return self.op("DequantizeLinear", stored, scale, zero)

    def quantize(self, tensor: Tensor, real: ir.Value) -> ir.Value:
        if tensor.quantization is None:
            return real if tensor.dtype in (None, np.complex64) else self.builder.cast(real, tensor.dtype)
        real, (scale, zero) = self.builder.cast(real, np.float32), self.qparams(tensor)
        if tensor.dtype == np.int32:  # which QuantizeLinear does not give
            return self.op("Add", self.builder.cast(self.op("Round", self.op("Div", real, scale)), np.int32), zero)
        return self.op("QuantizeLinear", real, scale, zero)

    def qparams(self, tensor: Tensor) -> tuple[ir.Value, ir.Value]:
        """Return the scale and zero point of a computed tensor."""
        qparams = tensor.quantization
        if qparams is None or qparams.per_channel or tensor.dtype is None:
            raise Unconvertible(f"{tensor.name!r} is not a weight, yet it has a scale for each channel")
        if tensor not in self._qparams:
            self._qparams[tensor] = self._scale_and_zero(qparams, tensor.dtype)
        return self._qparams[tensor]

    def activate(self, value: ir.Value, activation: int, result: Tensor | None = None) -> ir.Value:
        """Apply a fused activation, unless quantizing to `result` clamps to the same range."""
        if activation == NO_ACTIVATION:
            return value
        if activation == TANH:
            return self.op("Tanh", value)
        if activation not in _CLAMPS:
            raise Unconvertible(f"its fused activation, number {activation}, is unknown")
        low, high = _CLAMPS[activation]
        if (
            result
            and result.quantization
            and result.dtype
            and result.quantization.saturates_within(low, high, result.dtype)
        ):
            return value
        if high == np.inf:
            return self.op("Relu", value)
        return self.op("Clip", value, like(value, low), like(value, high))

    def put(self, tensor: Tensor, real: ir.Value, order: Order | None = None, activation: int = NO_ACTIVATION) -> None:
        """Record `real`, whose axes are in `order`, as the source's `tensor`, activated and quantized as needed."""
        self.put_stored(tensor, self.quantize(tensor, self.activate(real, activation, tensor)), order)

    def put_stored(self, tensor: Tensor, value: ir.Value, order: Order | None = None) -> None:
        if value.shape is None:
            value.shape = ir.Shape([None] * len(tensor.shape if order is None else order))
        order = source_order(len(value.shape)) if order is None else order
        if sorted(order) != list(range(len(value.shape))):
            raise Unconvertible("its axes do not match its input's")
        if (array := const_array(value)) is not None:
            return self.put_constant(tensor, Constant(array.transpose(np.argsort(order)), tensor.quantization))
        self._views[tensor] = {order: value}
        if self.settings.trust_shapes and len(tensor.signature) == len(order):
            pairs = zip(shape_of(value), (tensor.signature[axis] for axis in order), strict=True)
            value.shape = ir.Shape([recorded if size is None else size for size, recorded in pairs])
        if value.producer() and not value.meta.get("is_claimed") and dtype_of(value) == tensor.dtype:
            value.meta["is_claimed"] = True
            keeps_name = order == source_order(len(order)) or tensor not in self._outputs
            self.builder.rename(value, tensor.name if keeps_name else f"{tensor.short_name}/transposed")
            if not tensor.quantization:
                _record_source(value, tensor, order)
        return None

    def put_constant(self, tensor: Tensor, constant: Constant) -> None:
        self._constants[tensor] = constant

    def _require_constant(self, tensor: Tensor) -> Constant:
        if constant := self.constant(tensor):
            return constant
        raise Unconvertible(f"its input {tensor.name!r} is computed, where ONNX needs a constant")

    def _scale_and_zero(self, qparams: Quantization, dtype: np.dtype) -> tuple[ir.Value, ir.Value]:
        shape, scope = (-1,) if qparams.per_channel else (), self.builder.scope
        return (
            self.builder.constant(qparams.scale.reshape(shape), f"{scope}/scale"),
            self.builder.constant(qparams.zero_point.astype(dtype).reshape(shape), f"{scope}/zero_point"),
        )


def _record_source(value: ir.Value, tensor: Tensor, order: Order | None) -> None:
    axes = None if order is None or order == source_order(len(order)) else tuple(np.argsort(order).tolist())
    set_origin(value, Origin(tensor.name, axes))
    if scales := tensor.channel_scales:
        set_channel_scales(value, replace(scales, axis=axes[scales.axis] - len(axes)) if axes else scales)


def _transposed(constant: Constant, order: Order) -> Constant:
    array, qparams = constant.array, constant.quantization
    if array.ndim == 0 or order == source_order(len(order)):
        return constant
    added = len(order) - array.ndim
    array = array.reshape((1,) * added + array.shape).transpose(order)
    return Constant(array, qparams and replace(qparams, axis=order.index(qparams.axis + added)))
