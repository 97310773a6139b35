"""Counts the multiply-adds (MACs) of convolutions, matrix products, attention and recurrent layers."""

import math
from collections.abc import Callable

import onnx_ir as ir

from studio.core.model.formatting import ValueType


class _UnknownShape(Exception):
    pass


class _NodeShapes:
    def __init__(self, node: ir.Node, type_of: Callable[[ir.Value], ValueType]) -> None:
        self.node, self._type_of = node, type_of

    def of(self, value: ir.Value | None) -> list[int]:
        shape = None if value is None else self._type_of(value).shape
        if shape is None or not all(isinstance(size, int) and size >= 0 for size in shape):
            raise _UnknownShape
        return [size for size in shape if isinstance(size, int)]

    def input(self, index: int) -> list[int]:
        return self.of(self.node.inputs[index])

    def output_size(self) -> int:
        return math.prod(self.of(self.node.outputs[0]))


def _convolution(weights: int) -> Callable[[_NodeShapes], int]:
    return lambda shapes: shapes.output_size() * math.prod(shapes.input(weights)[1:])


def _matmul(shapes: _NodeShapes) -> int:
    return shapes.output_size() * shapes.input(0)[-1]


def _gemm(shapes: _NodeShapes) -> int:
    return shapes.output_size() * shapes.input(0)[0 if shapes.node.attributes.get_int("transA") else 1]


def _recurrent(shapes: _NodeShapes) -> int:
    return math.prod(shapes.input(0)[:2]) * (math.prod(shapes.input(1)) + math.prod(shapes.input(2)))


def _einsum(shapes: _NodeShapes) -> int:
    terms = shapes.node.attributes.get_string("equation", "").replace(" ", "").partition("->")[0].split(",")
    extents: dict[str | int, int] = {}
    for index, term in enumerate(terms):
        shape = shapes.input(index)
        before, _, after = term.partition("...")
        axes: list[str | int] = [*before, *range(len(shape) - len(before) - len(after), 0, -1), *after]
        for axis, size in zip(axes, shape, strict=False):
            extents[axis] = max(size, extents.get(axis, 0))
    return math.prod(extents.values()) * (len(terms) - 1)


def _attention(shapes: _NodeShapes) -> int:
    if shapes.node.domain:
        raise _UnknownShape
    past = shapes.node.inputs[4:5]
    keys = shapes.input(1)[-2] + (shapes.input(4)[-2] if past and past[0] is not None else 0)
    return keys * (math.prod(shapes.input(0)) + shapes.output_size())


_COUNTERS: dict[str, Callable[[_NodeShapes], int]] = {
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv", "FusedConv"), _convolution(weights=1)),
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul", "MatMulNBits"), _matmul),
    **dict.fromkeys(("Gemm", "FusedGemm", "QGemm"), _gemm),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _recurrent),
    "QLinearConv": _convolution(weights=3),
    "ConvTranspose": lambda shapes: math.prod(shapes.input(0)) * math.prod(shapes.input(1)[1:]),
    "Einsum": _einsum,
    "Attention": _attention,
}


def has_macs(node: ir.Node) -> bool:
    return node.op_type in _COUNTERS


def count_macs(node: ir.Node, type_of: Callable[[ir.Value], ValueType]) -> int | None:
    """Return the node's MACs, or None if they depend on an unknown size."""
    try:
        return _COUNTERS[node.op_type](_NodeShapes(node, type_of)) if has_macs(node) else 0
    except (_UnknownShape, IndexError, TypeError):
        return None
