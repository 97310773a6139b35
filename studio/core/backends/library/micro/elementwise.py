"""Operators on each element. Those of one tensor only change its table, which a single pass applies in the end."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.backends.library.micro.context import NOT_INTEGERS, UNSIGNED_OFFSET, Context, dequantized, weights_of
from studio.core.backends.library.micro.fixed_point import Factor, exponentials, hard_swish, leaky_relu
from studio.core.backends.library.micro.layers import BYTES, Block, Layer, Range, Tensor, laid_out
from studio.core.backends.library.micro.windows import later_bias
from studio.core.backends.unsupported import CannotEmit
from studio.core.model import constant_of
from studio.core.passes.matching import attribute, inputs_of, operand, producer_of, scalar_of
from studio.core.runtime import QuantParams

_HEADROOM = 1 << 20
_MAX_SOFTMAX_LENGTH = 4095
_SOFTMAX_RESULT = QuantParams(1 / 256, -128)
_COMBINATIONS = ("Add", "Sub", "Mul")  # in the order of their numbers in layers.h
_BINARY: dict[str, Any] = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power}
_UNARY: dict[str, Callable[[np.ndarray, Callable[[str, float], float]], np.ndarray]] = {
    "Abs": lambda x, _: np.abs(x),
    "Elu": lambda x, get: np.where(x > 0, x, get("alpha", 1) * np.expm1(x)),
    "Erf": lambda x, _: np.vectorize(math.erf)(x),
    "Exp": lambda x, _: np.exp(x),
    "HardSigmoid": lambda x, get: np.clip(get("alpha", 0.2) * x + get("beta", 0.5), 0, 1),
    "HardSwish": lambda x, _: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda x, get: np.where(x > 0, x, get("alpha", 0.01) * x),
    "Log": lambda x, _: np.log(x),
    "Neg": lambda x, _: -x,
    "Sigmoid": lambda x, _: 1 / (1 + np.exp(-x)),
    "Sqrt": lambda x, _: np.sqrt(x),
    "Tanh": lambda x, _: np.tanh(x),
}


def _qparams(node: ir.Node, stored: ir.Value | None) -> tuple[QuantParams, int]:
    """For signed bytes, and what is added to those to give the stored integers."""
    scale, zero = (value and constant_of(value) for value in inputs_of(node, 3)[1:])
    dtype = zero.dtype if zero is not None else stored.dtype.numpy() if stored and stored.dtype else np.uint8
    if scale is None or scale.size != 1 or dtype not in (np.int8, np.uint8) or (zero is None and operand(node, 2)):
        raise CannotEmit("it is not for 8 bits with one scale")
    offset = UNSIGNED_OFFSET * (dtype == np.uint8)
    return QuantParams(float(scale.item()), (0 if zero is None else int(zero.item())) - offset), int(offset)


def _quantize(c: Context, node: ir.Node) -> Tensor:
    qparams, offset = _qparams(node, node.outputs[0])
    result = c.quantized(c.tensor(node.inputs[0]), qparams)
    return Tensor(result.block, result.places, BYTES + offset)


def _dequantize(c: Context, node: ir.Node) -> Tensor:
    (qparams, offset), x = _qparams(node, node.inputs[0]), c.tensor(node.inputs[0])
    x = c.looked_up(x, _table(x) - offset)
    return dequantized(x.block, x.places, qparams)


def _table(x: Tensor) -> np.ndarray:
    if x.table is None:
        raise CannotEmit(NOT_INTEGERS)
    return x.table


def _real_table(x: Tensor) -> np.ndarray:
    if _table(x).dtype.kind != "f":
        raise CannotEmit("it computes in plain integers")
    return _table(x).astype(np.float64)


def _cast(c: Context, node: ir.Node) -> Tensor:
    if attribute(node, "to") != ir.DataType.FLOAT:
        raise CannotEmit(NOT_INTEGERS)
    return replace(x := c.tensor(node.inputs[0]), table=_table(x).astype(np.float32))


def _unary(c: Context, node: ir.Node) -> Tensor:
    x = c.tensor(node.inputs[0])
    result = Tensor(x.block, x.places, _UNARY[node.op_type](_real_table(x), partial(attribute, node)))
    if (own := x.qparams) is None or np.isfinite(x.limits).any():
        return result
    ways: dict[str, Callable[[float], np.ndarray]] = {
        "HardSwish": partial(hard_swish, BYTES - own.zero, own.step),
        "LeakyRelu": partial(leaky_relu, BYTES - own.zero, own.step, alpha=attribute(node, "alpha", 0.01)),
    }
    return replace(result, steps=ways.get(node.op_type))


def _clip(c: Context, node: ir.Node) -> Tensor:
    x, given = c.tensor(node.inputs[0]), inputs_of(node, 3)[1:]
    usual = (0.0 if node.op_type == "Relu" else -np.inf, np.inf)
    low, high = (other if value is None else scalar_of(value) for value, other in zip(given, usual, strict=True))
    if low is None or high is None:
        raise CannotEmit("its limits are computed")
    limits = min(max(x.limits[0], low), high), min(max(x.limits[1], low), high)
    return replace(x, limits=limits, table=None if x.table is None else np.clip(_real_table(x), low, high))


def _scalar(value: ir.Value | None) -> float | None:
    weights = weights_of(value)
    return scalar_of(value) if not weights or weights.integers.size > 1 else (weights.integers * weights.scales).item()


def _binary(c: Context, node: ir.Node) -> Tensor:
    for value in node.inputs:
        if node.op_type == "Add" and later_bias(producer_of(value, "MatMul")):
            return c.tensor(value)
    tensors = [c.tensors[value] for value in node.inputs if value in c.tensors]
    if not tensors:
        raise CannotEmit(NOT_INTEGERS)
    are_quantized = all(value in c.tensors or weights_of(value) for value in node.inputs)
    if node.op_type in _COMBINATIONS and are_quantized and all(x.qparams for x in tensors):
        return _combination(c, node)
    x = tensors[0]
    operands = [_real_table(c.tensors[value]) if value in c.tensors else _scalar(value) for value in node.inputs]
    is_one_tensor = all(other.block is x.block and np.array_equal(other.places, x.places) for other in tensors)
    ranks = [len(value.shape) for value in node.inputs if value and value.shape and value not in c.tensors]
    if not is_one_tensor or any(each is None for each in operands) or max(ranks, default=0) > len(x.shape):
        raise CannotEmit(NOT_INTEGERS)
    return Tensor(x.block, x.places, _BINARY[node.op_type](*operands))


def _combination(c: Context, node: ir.Node) -> Tensor:
    (a, a_scale), (b, b_scale) = map(c.plain, node.inputs)
    if (b.places.size, b.block.data is None) > (a.places.size, a.block.data is None) and node.op_type != "Sub":
        (a, a_scale), (b, b_scale) = (b, b_scale), (a, a_scale)
    shape = np.broadcast_shapes(a.shape, b.shape)
    a = replace(a, places=np.broadcast_to(a.places, shape))
    b = replace(b, places=b.places.reshape((1,) * (len(shape) - len(b.shape)) + b.shape))
    order = tuple(sorted(a.order, key=lambda axis: b.shape[axis] > 1))  # the axes along which b repeats come first
    a, b = c.dense(a, order), c.arranged(b, laid_out(b.shape, order))
    block, common = Block(a.places.size), 2 * max(a_scale.step, b_scale.step)

    def finish(qparams: QuantParams, to: Range) -> list[Layer]:
        step = a_scale.step * b_scale.step if node.op_type == "Mul" else common / _HEADROOM
        fields = {
            "kind": _COMBINATIONS.index(node.op_type),
            "repeats": a.places.size // b.places.size,
            "length": b.places.size,
            "zeros": (a_scale.zero, b_scale.zero),
            "scales": (Factor.of(a_scale.step / common), Factor.of(b_scale.step / common)),
            "by": Factor.of(step / qparams.step),
            "to": to,
        }
        layer = Layer("combine", "combination", fields, [a.block, b.block], block, description=node.op_type)
        return [replace(layer, in_place=a.block is not b.block, operations=block.size)]

    return c.waiting(block, a.places, finish)


def _softmax(c: Context, node: ir.Node) -> Tensor:
    x, own = c.plain(node.inputs[0])
    last = attribute(node, "axis", -1) % len(x.shape)
    if x.shape[last] > _MAX_SOFTMAX_LENGTH:
        raise CannotEmit(f"its rows have more than {_MAX_SOFTMAX_LENGTH} values")
    x = c.dense(x, tuple(sorted(x.order, key=lambda axis: axis == last)))
    size, block = x.places.size, Block(x.places.size)
    fields = {"rows": size // x.shape[last], "length": x.shape[last], "exponentials": exponentials(own.step)}
    layer = Layer("softmax", "softening", fields, [x.block], block, description="Softmax", operations=size)

    def as_floats(floats: Block) -> Layer:
        return replace(layer, kernel="float_softmax", output=floats)

    def finish(qparams: QuantParams, to: Range) -> list[Layer]:
        if (qparams, to[1:]) == (_SOFTMAX_RESULT, (-128, 127)):
            return [layer]
        floats, rounding = Block(4 * size), {"length": size, "scale": qparams.step, "to": to}
        return [as_floats(floats), Layer("quantize", "quantization", rounding, [floats], block, description="Quantize")]

    return c.waiting(block, x.places, finish, as_floats=as_floats)


LOWERINGS = {
    "Cast": _cast,
    "DequantizeLinear": _dequantize,
    "QuantizeLinear": _quantize,
    "Softmax": _softmax,
    **dict.fromkeys(("Clip", "Relu"), _clip),
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(_UNARY, _unary),
}
