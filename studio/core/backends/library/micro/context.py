"""What the lowering of every operator shares: the layers so far, and tensors in the form that a kernel takes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.backends.library.micro.copying import copy_layer
from studio.core.backends.library.micro.fixed_point import Factor, rounded
from studio.core.backends.library.micro.layers import BYTES, Block, Finish, Layer, Range, Tensor, laid_out
from studio.core.backends.unsupported import CannotEmit
from studio.core.devices.microcontrollers import Kernels
from studio.core.model import constant_of
from studio.core.model.subgraphs import first_output_name
from studio.core.passes.matching import attribute, inputs_of, producer_of
from studio.core.runtime import QuantParams

UNSIGNED_OFFSET = 128
NOT_INTEGERS = "it does not work between 8-bit tensors"


@dataclass(frozen=True)
class Weights:
    integers: np.ndarray  # less their zero point
    scales: np.ndarray  # broadcast to their shape


def weights_of(value: ir.Value | None) -> Weights | None:
    """None unless the value is a dequantized constant."""
    node = producer_of(value, "DequantizeLinear")
    stored, scale, zero = (each and constant_of(each) for each in inputs_of(node, 3)) if node else (None, None, None)
    if node is None or stored is None or scale is None or scale.ndim > 1 or attribute(node, "block_size", 0):
        return None
    shape = [-1 if axis == attribute(node, "axis", 1) % stored.ndim else 1 for axis in range(stored.ndim)]
    integers = stored.astype(np.int64) - (0 if zero is None else zero.astype(np.int64).reshape(shape))
    return Weights(integers, np.broadcast_to(scale.astype(np.float32).reshape(shape), stored.shape))


def dequantized(block: Block, places: np.ndarray, qparams: QuantParams) -> Tensor:
    return Tensor(block, places, qparams.real(BYTES), qparams)


def _in_steps(tensor: Tensor, step: float) -> np.ndarray:
    if own := tensor.qparams:
        return Factor.of(own.step / step).times(BYTES - own.zero)
    return tensor.steps(step) if tensor.steps else rounded(np.nan_to_num(np.asarray(tensor.table)) / step)


class Context:
    def __init__(self, kernels: Kernels) -> None:
        self.kernels, self.layers = kernels, list[Layer]()
        self.tensors: dict[ir.Value, Tensor] = {}
        self.node: ir.Node | None = None  # that is being lowered

    def tensor(self, value: ir.Value | None) -> Tensor:
        if value in self.tensors:
            return self.tensors[value]
        node, weights = producer_of(value, "DequantizeLinear"), weights_of(value)
        if not (node and weights) or np.ptp(weights.scales) or np.ptp(weights.integers) > BYTES.size - 1:
            raise CannotEmit("an operand is not an 8-bit tensor with one scale")
        zero = -128 - min(int(weights.integers.min()), max(int(weights.integers.max()) - 255, 0))
        data = (weights.integers + zero).astype(np.int8)
        places = np.arange(data.size).reshape(data.shape)
        return dequantized(Block(data.size, data), places, QuantParams(float(weights.scales.flat[0]), zero))

    def plain(self, value: ir.Value | None) -> tuple[Tensor, QuantParams]:
        """A tensor whose bytes have a scale and a zero point."""
        tensor = self.tensor(value)
        if tensor.qparams is None or not np.array_equal(np.asarray(tensor.table), tensor.qparams.real(BYTES)):
            raise CannotEmit(NOT_INTEGERS)
        return tensor, tensor.qparams

    def add(self, *layers: Layer, node: ir.Node | None = None) -> None:
        for layer in layers:
            if owner := node or self.node:
                layer.node = owner.name or first_output_name(owner)
            self.layers.append(layer)

    def arranged(self, tensor: Tensor, places: np.ndarray) -> Tensor:
        """The tensor with its bytes at `places`, which are those of a dense tensor. It is copied only if need be."""
        if np.array_equal(tensor.places, places):
            return tensor
        if (data := tensor.block.data) is not None:
            moved = data.ravel()[tensor.places.ravel()[np.argsort(places.ravel())]]
            return replace(tensor, block=Block(moved.size, moved), places=places)
        self.add(copy_layer(tensor.block, tensor.places, block := Block(places.size), places))
        return replace(tensor, block=block, places=places)

    def dense(self, tensor: Tensor, order: tuple[int, ...] | None = None) -> Tensor:
        """Without an order, the tensor need only fill the start of its block."""
        if order is None and tensor.places.max() + 1 == tensor.places.size == len(np.unique(tensor.places)):
            return tensor
        return self.arranged(tensor, laid_out(tensor.shape, order or tensor.order))

    def waiting(self, block: Block, places: np.ndarray, finish: Finish, **more: Any) -> Tensor:
        """The result of the present node, whose layers can be made once its scale is known."""
        node = self.node

        def named(qparams: QuantParams, to: Range) -> list[Layer]:
            self.add(*(layers := finish(qparams, to)), node=node)
            return layers

        return Tensor(block, places, finish=named, **more)

    def looked_up(self, tensor: Tensor, new_bytes: np.ndarray) -> Tensor:
        if np.array_equal(new_bytes, BYTES):
            return tensor
        tensor = self.dense(tensor)
        fields, block = {"length": tensor.places.size, "table": new_bytes.astype(np.int8)}, Block(tensor.places.size)
        self.add(Layer("look_up", "lookup", fields, [tensor.block], block, in_place=True, description="Table"))
        return replace(tensor, block=block)

    def quantized(self, tensor: Tensor, qparams: QuantParams) -> Tensor:
        """Make the bytes that hold a real tensor at that scale."""
        to = Range.of(qparams, tensor.limits)
        if tensor.finish:
            if any(layer.output is tensor.block for layer in self.layers):
                raise CannotEmit("a result is quantized twice")
            tensor.finish(qparams, to)
        elif tensor.table is None:
            if tensor.places.size * 4 != tensor.block.size:
                raise CannotEmit("it takes a part of a float tensor")
            fields, block = {"length": tensor.places.size, "scale": qparams.step, "to": to}, Block(tensor.places.size)
            layer = Layer("quantize", "quantization", fields, [tensor.block], block, in_place=True)
            self.add(replace(layer, description="Quantize"))
            tensor = replace(tensor, block=block)
        else:
            tensor = self.looked_up(tensor, np.clip(_in_steps(tensor, qparams.step) + to.zero, to.low, to.high))
        return dequantized(tensor.block, tensor.places, qparams)
