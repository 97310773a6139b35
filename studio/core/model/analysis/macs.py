"""Counts the multiply-adds of the operators that have them: convolutions, matrix products and recurrent layers."""

import math
from collections.abc import Callable

import onnx_ir as ir

from studio.core.model.formatting import ValueType


class _Unknown(Exception):
    pass


class _Sizes:
    def __init__(self, node: ir.Node, type_of: Callable[[ir.Value], ValueType]) -> None:
        self.node, self._type_of = node, type_of

    def of(self, value: ir.Value | None) -> list[int]:
        shape = None if value is None else self._type_of(value).shape
        if shape is None or not all(isinstance(size, int) and size >= 0 for size in shape):
            raise _Unknown
        return [size for size in shape if isinstance(size, int)]

    def input(self, index: int) -> list[int]:
        return self.of(self.node.inputs[index])

    def results(self) -> int:
        return math.prod(self.of(self.node.outputs[0]))


def _convolution(weights: int) -> Callable[[_Sizes], int]:
    return lambda sizes: sizes.results() * math.prod(sizes.input(weights)[1:])


def _matrix_product(sizes: _Sizes) -> int:
    return sizes.results() * sizes.input(0)[-1]


def _gemm(sizes: _Sizes) -> int:
    return sizes.results() * sizes.input(0)[0 if sizes.node.attributes.get_int("transA") else 1]


def _recurrent(sizes: _Sizes) -> int:
    return math.prod(sizes.input(0)[:2]) * (math.prod(sizes.input(1)) + math.prod(sizes.input(2)))


def _einsum(sizes: _Sizes) -> int:
    terms = sizes.node.attributes.get_string("equation", "").replace(" ", "").partition("->")[0].split(",")
    extents: dict[str | int, int] = {}
    for index, term in enumerate(terms):
        shape = sizes.input(index)
        before, _, after = term.partition("...")
        axes: list[str | int] = [*before, *range(len(shape) - len(before) - len(after), 0, -1), *after]
        for axis, size in zip(axes, shape, strict=False):
            extents[axis] = max(size, extents.get(axis, 0))
    return math.prod(extents.values()) * (len(terms) - 1)


def _attention(sizes: _Sizes) -> int:
    if sizes.node.domain:
        raise _Unknown
    past = sizes.node.inputs[4:5]
    keys = sizes.input(1)[-2] + (sizes.input(4)[-2] if past and past[0] is not None else 0)
    return keys * (math.prod(sizes.input(0)) + sizes.results())


_COUNTERS: dict[str, Callable[[_Sizes], int]] = {
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv", "FusedConv"), _convolution(weights=1)),
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul", "MatMulNBits"), _matrix_product),
    **dict.fromkeys(("Gemm", "FusedGemm", "QGemm"), _gemm),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _recurrent),
    "QLinearConv": _convolution(weights=3),
    "ConvTranspose": lambda sizes: math.prod(sizes.input(0)) * math.prod(sizes.input(1)[1:]),
    "Einsum": _einsum,
    "Attention": _attention,
}


def has_multiply_adds(node: ir.Node) -> bool:
    return node.op_type in _COUNTERS


def count_macs(node: ir.Node, type_of: Callable[[ir.Value], ValueType]) -> int | None:
    """None where the count depends on a size that is not known."""
    try:
        return _COUNTERS[node.op_type](_Sizes(node, type_of)) if has_multiply_adds(node) else 0
    except (_Unknown, IndexError, TypeError):
        return None
