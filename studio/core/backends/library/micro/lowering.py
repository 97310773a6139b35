"""Turns an 8-bit model into layers that need no float between its input and its output."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.backends.library.compiled import TensorInfo
from studio.core.backends.library.micro import elementwise, moving, windows
from studio.core.backends.library.micro.context import NOT_INTEGERS, Context, weights_of
from studio.core.backends.library.micro.layers import BYTES, Block, Layer, Tensor
from studio.core.backends.unsupported import CannotEmit
from studio.core.devices.microcontrollers import Kernels
from studio.core.jobs import check_cancelled
from studio.core.model import real_inputs
from studio.core.passes.matching import static_shape

LOWERINGS: dict[str, Any] = {**elementwise.LOWERINGS, **moving.LOWERINGS, **windows.LOWERINGS}
_BYTE_TABLES = {"int8": BYTES, "uint8": BYTES % 256}

End = tuple[TensorInfo, Block]


@dataclass(frozen=True)
class IntegerModel:
    layers: list[Layer]
    inputs: list[End]
    outputs: list[End]


class NotIntegers(Exception):
    """Names the first place at which a model needs more than the integer kernels."""


def lower(model: ir.Model, kernels: Kernels) -> IntegerModel:
    """`model` is legalized. Raises `NotIntegers`."""
    c, place = Context(kernels), ""
    try:
        inputs, outputs = [], []
        for value in real_inputs(model):
            place, info = f"the input {value.name}", _info(value)
            places = np.arange(np.prod(info.shape, dtype=int), dtype=np.int32).reshape(info.shape)
            inputs.append((info, block := Block(places.size * np.dtype(info.dtype).itemsize)))
            c.tensors[value] = Tensor(block, places, _BYTE_TABLES.get(info.dtype))
        for c.node in model.graph:
            check_cancelled()
            place = f"the {c.node.op_type} {c.node.name or c.node.outputs[0].name}"
            _lower_node(c, c.node)
        for value in model.graph.outputs:
            place, c.node = f"the output {value.name}", value.producer()
            outputs.append((info := _info(value), _output(c, c.tensor(value), info)))
    except CannotEmit as reason:
        raise NotIntegers(f"{place}: {reason}") from None
    return IntegerModel(c.layers, inputs, outputs)


def _lower_node(c: Context, node: ir.Node) -> None:
    if node.op_type == "Constant" or weights_of(node.outputs[0]):
        return
    if node.op_type not in LOWERINGS or (node.domain and not node.op_type.endswith("uantizeLinear")):
        raise CannotEmit("it has no integer kernel")
    with np.errstate(all="ignore"):  # a table has entries for bytes that never occur
        results = LOWERINGS[node.op_type](c, node)
    c.tensors.update(zip(node.outputs, results if isinstance(results, list) else [results], strict=False))


def _info(value: ir.Value) -> TensorInfo:
    shape, dtype = static_shape(value), value.dtype.numpy().name if value.dtype else ""
    if shape is None or 0 in shape or dtype not in ("float32", *_BYTE_TABLES):
        raise CannotEmit("it is not a tensor of bytes or floats with a fixed size")
    return TensorInfo(value.name or "", shape, dtype)


def _output(c: Context, x: Tensor, info: TensorInfo) -> Block:
    places, floats = np.arange(x.places.size).reshape(x.shape), Block(4 * x.places.size)
    if x.as_floats and np.array_equal(x.places, places) and x.block.size == places.size and np.isinf(x.limits).all():
        c.add(x.as_floats(floats))
        return floats
    if x.table is None or x.block.data is not None:
        raise CannotEmit(NOT_INTEGERS)
    table, x = x.table, c.arranged(x, places)
    if info.dtype != "float32":
        return c.looked_up(x, table.astype(info.dtype).view(np.int8)).block
    fields = {"length": places.size, "floats": table.astype(np.float32)}
    c.add(Layer("dequantize", "lookup", fields, [x.block], floats, description="Dequantize"))
    return floats
