"""What every operator's lowering works with: tensors, and the list of operations so far."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.backends.library.cpu.graph.expressions import Expression, Read, Result, apply, cast
from studio.core.backends.library.cpu.graph.operations import Core, Fill, Operation, Store
from studio.core.backends.library.cpu.graph.storage import Buffer, ConstantPool, View, allocate, constant, storage_dtype
from studio.core.backends.unsupported import CannotEmit
from studio.core.devices.processor import Processor

Pads = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Tensor:
    """An ONNX value. With a scale it is quantized: each reader computes (view - zero point) * scale itself."""

    view: View
    dtype: str
    scale: View | None = None
    zero: View | None = None

    @staticmethod
    def of(array: np.ndarray) -> "Tensor":
        return Tensor(constant(array), array.dtype.name)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.view.is_constant

    @property
    def array(self) -> np.ndarray:
        if not self.is_constant:
            raise CannotEmit("an input that must be a constant is computed at run time")
        if self.scale is None or self.zero is None:
            return self.view.array
        return (self.view.array - self.zero.array).astype(np.float32) * self.scale.array

    @property
    def quantization(self) -> tuple[float, float] | None:
        """The scale and zero point, if it is quantized per tensor."""
        if self.scale and self.zero and self.scale.is_scalar and self.zero.is_scalar:
            return float(self.scale.array.flat[0]), float(self.zero.array.flat[0])
        return None

    @property
    def expression(self) -> Expression:
        if self.scale is None or self.zero is None:
            return Read(self.view)
        return (cast(Read(self.view), "float32") - Read(self.zero)) * Read(self.scale)

    def map_views(self, change: Callable[[View], View]) -> "Tensor":
        scale, zero = (view and change(view) for view in (self.scale, self.zero))
        return Tensor(change(self.view), self.dtype, scale, zero)

    def with_view(self, view: View) -> "Tensor":
        """A tensor of another view, of any shape, with the same per-tensor quantization."""
        return replace(self.map_views(lambda old: old.with_axes(()).broadcast(view.shape)), view=view)


@dataclass(frozen=True)
class Node:
    op_type: str
    opset: int
    inputs: list[Tensor | None]
    attributes: dict[str, Any]
    source: ir.Node

    def __getitem__(self, index: int) -> Tensor:
        tensor = self.inputs[index]
        assert tensor is not None
        return tensor

    def optional(self, index: int) -> Tensor | None:
        tensor = self.inputs[index] if index < len(self.inputs) else None
        return tensor if tensor and tensor.view.size else None

    def get(self, name: str, default: Any = None, input_index: int | None = None) -> Any:
        """An attribute, or the constant input that replaced it in a later opset."""
        tensor = None if input_index is None else self.optional(input_index)
        return self.attributes.get(name, default) if tensor is None else tensor.array.tolist()

    def uses_output(self, index: int) -> bool:
        return any(output.uses() or output.is_graph_output() for output in self.source.outputs[index:])


class Lowering:
    def __init__(self, processor: Processor, level: int, winograd_tiles: dict[Hashable, int]) -> None:
        """`winograd_tiles` are the choices so far, by weights. The sizes of one library share them."""
        self.winograd_tiles = winograd_tiles
        self.processor = processor
        self.level = level
        self.operations: list[Operation] = []
        self.weights = ConstantPool()
        self._written_at: dict[Buffer, int] = {}
        self._staged: dict[tuple[Any, ...], View] = {}

    def add(self, core: Core | None, stores: Sequence[Store] = (), flops: int = 0) -> None:
        operation = Operation(core, list(stores), flops=flops)
        if any(view.size for view in operation.written):
            self._written_at.update((view.buffer, len(self.operations)) for view in operation.written)
            self.operations.append(operation)

    def map(self, function: Callable[..., Expression], *tensors: Tensor, dtype: str | None = None) -> Tensor:
        """Add an elementwise function, with broadcasting. The result is laid out like its newest full-size operand."""
        try:
            shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
        except ValueError as error:
            shapes = " and ".join(str(list(tensor.shape)) for tensor in tensors)
            raise CannotEmit(f"its inputs of the shapes {shapes} do not fit together") from error
        whole = [tensor.view for tensor in tensors if tensor.shape == shape and _is_not_broadcast(tensor.view)]
        newest = max(whole, key=lambda view: self._written_at.get(view.buffer, -1 - view.is_constant), default=None)
        order = newest.order if newest else range(len(shape))
        dtype = dtype or tensors[0].dtype
        return self.compute(None, shape, order, lambda _, *operands: function(*operands), *tensors, dtype=dtype)

    def compute(
        self,
        core: Core | None,
        shape: Sequence[int],
        order: Sequence[int],
        function: Callable[..., Expression] = lambda result: result,
        *tensors: Tensor,
        dtype: str = "float32",
        flops: int = 0,
    ) -> Tensor:
        """Add a core and its epilogue: a function of its results, with axes in `order`, and of other tensors."""
        operands = (t.map_views(lambda view: view.broadcast(shape).transposed(order)).expression for t in tensors)
        value = function(Result(storage_dtype(dtype)), *operands)
        target = allocate(storage_dtype(dtype), shape, order)
        self.add(core, [Store(target.transposed(order), cast(value, target.dtype))], flops)
        return Tensor(target, dtype)

    def copy(self, tensor: Tensor, target: View, function: Callable[[Expression], Expression] | None = None) -> None:
        order = tensor.view.order if _is_not_broadcast(tensor.view) and not tensor.is_constant else target.order
        value = tensor.map_views(lambda view: view.transposed(order)).expression
        self.add(None, [Store(target.transposed(order), function(value) if function else cast(value, target.dtype))])

    def dequantized(self, tensor: Tensor) -> Tensor:
        """Dequantize the tensor into memory, if it is quantized."""
        if tensor.scale is None:
            return tensor
        if tensor.is_constant:
            return Tensor(constant(tensor.array), tensor.dtype)
        key = ("plain", tensor)
        if key not in self._staged:
            self._staged[key] = self.map(lambda value: value, tensor).view
        return Tensor(self._staged[key], tensor.dtype)

    def per_tensor(self, tensor: Tensor) -> Tensor:
        """Keep per-tensor quantization, and dequantize any other kind."""
        return tensor if tensor.quantization else self.dequantized(tensor)

    def require_float(self, tensor: Tensor) -> Tensor:
        if storage_dtype(tensor.dtype) != "float32":
            raise CannotEmit(f"its input is {tensor.dtype}")
        return tensor

    def dense(self, view: View, order: Sequence[int] | None = None) -> View:
        order = range(len(view.shape)) if order is None else order
        return view if view.transposed(order).is_dense else self.stage(view, order)

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if any(view and view.reshaped(shape) is None for view in (tensor.view, tensor.scale, tensor.zero)):
            tensor = self.per_tensor(tensor)
            tensor = replace(tensor, view=self.dense(tensor.view))
        return tensor.map_views(lambda view: view.reshaped(shape) or view)

    def stage(self, view: View, order: Sequence[int], pads: Pads = (), value: float = 0, dtype: str = "") -> View:
        """Make a dense copy for a kernel to read: with the axes in `order`, padded with `value`, and of `dtype`.

        Integers keep their order: those that change signedness move by `recentring`.
        """
        dtype, pads = dtype or view.dtype, pads or ((0, 0),) * len(view.shape)
        key = (view, tuple(order), pads, value, dtype)
        if key in self._staged:
            return self._staged[key]
        if view.is_constant and dtype == view.dtype:
            padded = np.pad(view.array, pads, constant_values=value) if pads else view.array
            return constant(padded.transpose(order)).transposed(np.argsort(order).tolist())
        target = allocate(dtype, [size + sum(pad) for size, pad in zip(view.shape, pads, strict=True)], order)
        inside, borders = target, []
        for axis in order:
            (before, after), size = pads[axis], view.shape[axis]
            borders += [inside.sliced(axis, 0, before), inside.sliced(axis, before + size, after)]
            inside = inside.sliced(axis, before, size)
        self.copy(Tensor(view, view.dtype), inside, lambda element: _change_sign(element, dtype))
        if regions := tuple(border.transposed(order) for border in borders if border.size):
            self.add(Fill(regions, constant(np.array(value + sign_shift(view.dtype, dtype)).astype(dtype), dtype)))
        self._staged[key] = target
        return target


def sign_shift(source: str, target: str) -> int:
    """The offset that maps a signed integer type onto the unsigned type of its size, or back."""
    if source == target or "float" in source or np.dtype(source).itemsize != np.dtype(target).itemsize:
        return 0
    return int(np.iinfo(target).min - np.iinfo(source).min)


def _change_sign(value: Expression, dtype: str) -> Expression:
    shift = sign_shift(value.dtype, dtype)
    return cast(apply("xor", value, -shift) if shift else value, dtype)


def _is_not_broadcast(view: View) -> bool:
    return all(stride or size == 1 for size, stride in view.axes)


def scalar(value: float, dtype: str = "float32") -> Tensor:
    return Tensor.of(np.array(value, dtype))


def per_channel(array: np.ndarray, rank: int, axis: int = 1) -> Tensor:
    """A vector that broadcasts along one axis of a tensor."""
    return Tensor.of(array.astype(np.float32).reshape(-1, *[1] * (rank - 1 - axis % rank)))


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


Lower = Callable[[Lowering, Node], Tensor | list[Tensor]]
