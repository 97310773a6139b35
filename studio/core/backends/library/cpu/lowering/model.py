"""Lowers a whole model, node by node."""

import contextlib
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.backends.library.compiled import TensorInfo
from studio.core.backends.library.cpu.graph.expressions import cast
from studio.core.backends.library.cpu.graph.operations import Operation
from studio.core.backends.library.cpu.graph.storage import Buffer, View, allocate, constant, storage_dtype
from studio.core.backends.library.cpu.lowering import (
    convolution,
    elementwise,
    gather,
    matmul,
    reductions,
    selection,
    views,
)
from studio.core.backends.library.cpu.lowering.attention import fused_attention
from studio.core.backends.library.cpu.lowering.context import Lower, Lowering, Node, Tensor
from studio.core.backends.library.cpu.lowering.labels import sizes_of
from studio.core.backends.library.cpu.lowering.scaled_means import scaled_mean
from studio.core.backends.library.cpu.lowering.tvm_fallback import NO_SUCH_OPERATOR, evaluate, lower_with_tvm
from studio.core.backends.library.tvm_frontend import has_converter, is_standard
from studio.core.backends.node_loop import NodeLoop
from studio.core.backends.unsupported import CannotEmit, UnsupportedNode
from studio.core.devices.processor import Processor
from studio.core.jobs import StudioError
from studio.core.model import constant_of, opset_of, real_inputs

OPERATORS: dict[str, Lower] = {
    name: lower
    for module in (convolution, elementwise, gather, matmul, reductions, selection, views)
    for name, lower in module.OPERATORS.items()
}
_KEEP_INTEGERS = {*views.OPERATORS, "DequantizeLinear", "QuantizeLinear"} - {"Concat"}
"""Lowered even when their inputs are constant, so that quantized weights stay quantized."""
_EXPLICIT_DTYPE = ("Cast", "CastLike", "DequantizeLinear")


@dataclass
class Lowered:
    operations: list[Operation]
    inputs: list[tuple[TensorInfo, Buffer]] = field(default_factory=list)
    outputs: list[tuple[TensorInfo, Buffer]] = field(default_factory=list)
    layers: list[tuple[TensorInfo, View]] = field(default_factory=list)
    unsupported: list[UnsupportedNode] = field(default_factory=list)


def lower_model(
    model: ir.Model,
    processor: Processor,
    level: int,
    keep_layers: bool = False,
    winograd_tiles: dict[Hashable, int] | None = None,
) -> Lowered:
    lowering = Lowering(processor, level, {} if winograd_tiles is None else winograd_tiles)
    return _ModelLowering(model, lowering, keep_layers).run()


class _ModelLowering(NodeLoop[Tensor]):
    def __init__(self, model: ir.Model, lowering: Lowering, keep_layers: bool) -> None:
        super().__init__(model)
        self.lowering = lowering
        self.keep_layers = keep_layers
        self.lowered = Lowered(lowering.operations)

    def run(self) -> Lowered:
        for value in real_inputs(self.model):
            self._add_input(value)
        self.translate_nodes()
        self.lowered.unsupported = self.unsupported()
        if not self.lowered.unsupported:
            for value in self.model.graph.outputs:
                self._add_output(value)
        return self.lowered

    def _add_input(self, value: ir.Value) -> None:
        info = _static_info(value)
        if info is None:
            raise _no_c_type("input", value.name, value.type)
        view = allocate(_c_dtype(info.dtype), info.shape)
        view.buffer.kind = "input"
        self.lowered.inputs.append((info, view.buffer))
        tensor = Tensor(view, info.dtype)
        self.tensors[value] = tensor if view.dtype != "float16" else self.lowering.map(lambda x: x, tensor)

    def _add_output(self, value: ir.Value) -> None:
        info, view = self._exported(value, self._tensor(value))
        if np.dtype(info.dtype).kind not in "biuf":
            raise _no_c_type("output", value.name, info.dtype)
        view.buffer.kind = "output"
        self.lowered.outputs.append((info, view.buffer))

    def _exported(self, value: ir.Value, tensor: Tensor | None) -> tuple[TensorInfo, View]:
        """A dense copy of a value, in its own type."""
        assert tensor is not None
        view = allocate(_c_dtype(tensor.dtype), tensor.shape)
        self.lowering.copy(tensor, view, lambda x: cast(x, view.dtype))
        return TensorInfo(value.name or "", tensor.shape, tensor.dtype), view

    def _keep_layer(self, value: ir.Value, stored: Tensor) -> None:
        tensor = self.lowering.dequantized(stored)
        if tensor.view.buffer.kind == "input" or tensor.view.dtype != _c_dtype(tensor.dtype):
            self.lowered.layers.append(self._exported(value, stored))
        else:
            self.lowered.layers.append((TensorInfo(value.name or "", tensor.shape, tensor.dtype), tensor.view))

    def _tensor(self, value: ir.Value | None) -> Tensor | None:
        if value is not None and value not in self.tensors and (array := constant_of(value)) is not None:
            if array.dtype.kind in "OSUc":
                raise CannotEmit("it works on text or complex numbers")
            self.tensors[value] = Tensor.of(array)
        return None if value is None else self.tensors.get(value)

    def translate(self, node: ir.Node) -> list[Tensor]:
        first, described = len(self.lowering.operations), self._node(node)
        fused = fused_attention(self.lowering, node, self.tensors)
        fused = fused or scaled_mean(self.lowering, described, self.tensors)
        outputs = [fused] if fused else self._outputs(described)
        for value, tensor in zip(node.outputs, outputs, strict=False):
            if self.keep_layers and value.name and tensor.view.size and not tensor.is_constant:
                self._keep_layer(value, tensor)
        sizes = sizes_of(described, outputs[0]) if outputs else ""
        for operation in self.lowering.operations[first:]:
            operation.nodes, operation.sizes = [(node.name or "", node.op_type)], sizes
        return outputs

    def placeholder(self, value: ir.Value) -> Tensor | None:
        info = _static_info(value) if self.refused else None
        return Tensor(allocate(storage_dtype(info.dtype), info.shape), info.dtype) if info else None

    def _node(self, source: ir.Node) -> Node:
        inputs = [tensor and _constant_if_empty(tensor) for tensor in map(self._tensor, source.inputs)]
        attributes = {name: _attribute(attribute) for name, attribute in source.attributes.items()}
        return Node(source.op_type, opset_of(self.model), inputs, attributes, source)

    def _outputs(self, node: Node) -> list[Tensor]:
        source, inputs = node.source, node.inputs
        lower = OPERATORS.get(node.op_type) if is_standard(source) else None
        present = [tensor for value, tensor in zip(source.inputs, inputs, strict=True) if value is not None]
        if present and all(tensor and tensor.is_constant for tensor in present) and node.op_type not in _KEEP_INTEGERS:
            with contextlib.suppress(CannotEmit):
                return evaluate(node)
        if lower is None and not has_converter(source):
            raise CannotEmit(NO_SUCH_OPERATOR)
        if None in present:
            return []
        if lower is None:
            return lower_with_tvm(self.lowering, node)
        try:
            result = lower(self.lowering, node)
            return [_restore_float16(node, tensor) for tensor in (result if isinstance(result, list) else [result])]
        except CannotEmit:
            with contextlib.suppress(CannotEmit):
                return lower_with_tvm(self.lowering, node)
            raise


def _restore_float16(node: Node, result: Tensor) -> Tensor:
    """Mark the result of a float16 node as float16, since kernels compute it as float32."""
    is_half = result.dtype == "float32" and node[0].dtype == "float16" and node.op_type not in _EXPLICIT_DTYPE
    return replace(result, dtype="float16") if is_half else result


def _constant_if_empty(tensor: Tensor) -> Tensor:
    """Make an empty tensor a constant, so that no kernel has to reduce over nothing."""
    if tensor.view.size:
        return tensor
    return Tensor(constant(np.zeros(tensor.shape, storage_dtype(tensor.dtype))), tensor.dtype)


def _attribute(attribute: ir.Attr) -> Any:
    return attribute.value.decode() if isinstance(attribute.value, bytes) else attribute.value


def _no_c_type(role: str, name: str | None, kind: object) -> StudioError:
    return StudioError(
        f'The {role} "{name}" is of the type {str(kind).lower()}, which a C program has no plain array for.',
        f"Change the {role}'s type to float32, or to integers of 8 bits or more.",
    )


def _c_dtype(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


def _static_info(value: ir.Value) -> TensorInfo | None:
    if not isinstance(value.type, ir.TensorType) or value.shape is None or not value.shape.is_static():
        return None
    dtype = value.type.dtype.numpy()
    return TensorInfo(value.name or "", value.shape.numpy(), dtype.name) if dtype.kind in "biuf" else None
