"""Runs a program in integers, as the C++ that Athos generates does.

A product has twice the scale, and Athos scales it down only when it must: before the next product, in a Relu, before
Pad, Concat and Identity, and at an output. A sum scales its smaller operand up. Both change the operand in place.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from studio.core.backends.athos.integers import (
    Bilinear,
    as_integers,
    bits_for,
    peak_of,
    product,
    require_finite,
    truncated,
    with_peak,
    wrapped,
)
from studio.core.backends.athos.program import Node, Program, Shape, same_padding
from studio.core.jobs import check_cancelled
from studio.core.runtime import Arrays

_NONLINEAR_BITS = 32  # Athos' Sigmoid and Sqrt take no more, whatever the program's integers
_NONLINEAR: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Sigmoid": lambda x: 0.5 + 0.5 * np.tanh(x / 2),
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
}
_PATCH_VALUES = 1 << 21  # how many a convolution gathers at a time


@dataclass
class Fixed:
    array: np.ndarray  # whole numbers; those of weights and inputs are held as floats, which multiply faster
    scale: int
    peak: float  # no value is larger

    def real(self) -> np.ndarray:
        return (self.array / 2.0**self.scale).astype(np.float32) if self.scale else self.array


class Simulation:
    def __init__(self, program: Program, scale: int, bits: int) -> None:
        self.program, self.scale, self.bits = program, scale, bits
        self.bits_needed = 0  # by the largest number of all runs so far
        self.spare_bits = bits
        self.overflows: dict[str, int] = {}  # the bits needed by each layer that lacks some, in running order

    def run(self, inputs: Arrays) -> Iterator[tuple[Node, Fixed]]:
        """Yield each node's result. `inputs` are by node, in the nodes' layout."""
        nodes, outputs = self.program.nodes, {port.node for port in self.program.outputs}
        last_reader = {source: node for node in nodes for source in node.inputs}
        held: dict[Node, Fixed] = {}
        for node in nodes:
            check_cancelled()
            if node.op == "Placeholder":
                held[node] = self._encode(node, inputs[node.name])
            elif node.inputs:
                held |= {source: self._encode(source, source.array) for source in node.inputs if source not in held}
                held[node] = _OPERATORS[node.op](self, node, *(held[source] for source in node.inputs))
                if node in outputs:
                    yield node, self._scaled_down(replace(held[node]))
                else:
                    yield node, held[node]
                for source in {source for source in node.inputs if last_reader[source] is node}:
                    del held[source]

    def _encode(self, node: Node, array: np.ndarray) -> Fixed:
        if node.dtype != "float32":
            return Fixed(array, 0, 0)
        peak = require_finite(node.name, peak_of(array)) * 2.0**self.scale
        return self._result(node, truncated(array, self.scale), peak, self.scale)

    def _result(self, node: Node, array: np.ndarray, peak: float, scale: int) -> Fixed:
        if not self._fits(node, peak, self.bits):
            array = wrapped(array, self.bits)
            peak = peak_of(array)
        return Fixed(array, scale, peak)

    def _fits(self, node: Node, peak: float, bits: int) -> bool:
        needed = bits_for(peak)
        self.bits_needed, self.spare_bits = max(self.bits_needed, needed), min(self.spare_bits, bits - needed)
        if needed > bits:
            self.overflows[node.label] = max(needed, self.overflows.get(node.label, 0))
        return needed <= bits

    def _scaled_down(self, x: Fixed) -> Fixed:
        if (extra := x.scale - self.scale) > 0:
            x.array, x.scale, x.peak = as_integers(x.array) >> extra, self.scale, x.peak / 2**extra + 1
        return x

    def _scaled_up(self, node: Node, x: Fixed, scale: int) -> None:
        if extra := scale - x.scale:
            made = self._result(node, as_integers(x.array) << extra, x.peak * 2**extra, scale)
            x.array, x.scale, x.peak = made.array, scale, made.peak

    def _add(self, node: Node, a: Fixed, b: Fixed) -> Fixed:
        scale = max(a.scale, b.scale)
        for x in (a, b):
            self._scaled_up(node, x, scale)
        return self._result(node, *with_peak(np.add, a.peak + b.peak, a.array, b.array), scale)

    def _multiply(self, node: Node, a: Fixed, b: Fixed) -> Fixed:
        a, b = self._scaled_down(a), self._scaled_down(b)
        return self._result(node, *with_peak(np.multiply, a.peak * b.peak, a.array, b.array), 2 * self.scale)

    def _batch_norm(self, node: Node, x: Fixed, gamma: Fixed, beta: Fixed, *unused: Fixed) -> Fixed:
        return self._add(node, self._multiply(node, x, gamma), replace(beta))

    def _weighted_sum(self, node: Node, x: Fixed, weights: Fixed) -> Fixed:
        operation: Bilinear = np.matmul
        if node.op != "MatMul":
            operation = functools.partial(_depthwise if node.op.startswith("Depthwise") else _convolve, node)
        terms = math.prod(weights.array.shape[: -2 if node.op.startswith("Depthwise") else -1])
        x, weights = self._scaled_down(x), self._scaled_down(weights)
        return self._result(node, *product(operation, x.array, weights.array, terms), 2 * self.scale)

    def _relu(self, node: Node, x: Fixed) -> Fixed:
        return self._scaled_down(Fixed(np.maximum(x.array, 0), x.scale, x.peak))

    def _max_pool(self, node: Node, x: Fixed) -> Fixed:
        self._fits(node, float(x.array.max()) - float(x.array.min()), self.bits)  # it compares by subtracting
        return Fixed(functools.reduce(np.maximum, _taps(node, x.array, node.settings["ksize"][1:-1])), x.scale, x.peak)

    def _average_pool(self, node: Node, x: Fixed) -> Fixed:
        kernel = node.settings["ksize"][1:-1]
        count = math.prod(kernel)
        sums = with_peak(lambda array: functools.reduce(np.add, _taps(node, array, kernel)), x.peak * count, x.array)
        return Fixed(self._result(node, *sums, x.scale).array // count, x.scale, x.peak)

    def _reduce(self, node: Node, x: Fixed, axes: Fixed) -> Fixed:
        count = x.array.size // math.prod(node.shape)
        sums = with_peak(lambda array: array.sum(tuple(axes.array)).reshape(node.shape), x.peak * count, x.array)
        total = self._result(node, *sums, x.scale)
        if node.op == "Sum":
            return total
        return Fixed(np.sign(total.array) * (np.abs(total.array) // count), x.scale, x.peak)

    def _nonlinear(self, node: Node, x: Fixed) -> Fixed:
        """Athos approximates these with tables, to within a few steps. Here they are exact."""
        self._fits(node, peak_of(x.array), _NONLINEAR_BITS)
        whole = np.maximum(x.array, int(node.op == "Rsqrt")) if node.op.endswith("qrt") else x.array
        result = np.floor(_NONLINEAR[node.op](whole / 2.0**x.scale) * 2.0**x.scale)
        return self._result(node, as_integers(result), peak_of(result), x.scale)

    def _pad(self, node: Node, x: Fixed, margins: Fixed) -> Fixed:
        return Fixed(np.pad(self._scaled_down(x).array, margins.array), self.scale, x.peak)

    def _concatenate(self, node: Node, a: Fixed, b: Fixed, axis: Fixed) -> Fixed:
        parts = [as_integers(self._scaled_down(x).array) for x in (a, b)]
        return Fixed(np.concatenate(parts, int(axis.array)), self.scale, max(a.peak, b.peak))

    def _identity(self, node: Node, x: Fixed) -> Fixed:
        return replace(self._scaled_down(x))

    def _arg_max(self, node: Node, x: Fixed, axis: Fixed) -> Fixed:
        return Fixed(x.array.argmax(-1), 0, 0)


def _moving(move: Callable[..., np.ndarray]) -> Callable[..., Fixed]:
    return lambda _, node, x, *settings: Fixed(move(node, x.array, *(each.array for each in settings)), x.scale, x.peak)


def _windows(node: Node, x: np.ndarray, kernel: Shape) -> np.ndarray:
    """Sliding windows, with the axes: batch, output positions, channels, kernel positions."""
    strides = node.settings["strides"][1:-1]
    if node.settings["padding"] == "SAME" and max(kernel) > 1:
        x = np.pad(x, [(0, 0), *same_padding(x.shape[1:-1], kernel, strides), (0, 0)])
    windows = sliding_window_view(x, kernel, tuple(range(1, x.ndim - 1)))  # type: ignore[call-overload]
    return np.asarray(windows[:, *(slice(None, None, stride) for stride in strides)])


def _taps(node: Node, x: np.ndarray, kernel: Shape) -> Iterator[np.ndarray]:
    windows = _windows(node, x, kernel)
    return (windows[..., *place] for place in np.ndindex(kernel))


def _convolve(node: Node, x: np.ndarray, filters: np.ndarray) -> np.ndarray:
    windows = np.moveaxis(_windows(node, x, filters.shape[:-2]), x.ndim - 1, -1)
    matrix, result = filters.reshape(-1, filters.shape[-1]), np.empty(node.shape)
    rows = max(_PATCH_VALUES // windows[0, 0].size, 1)
    for item in range(len(x)):
        for top in range(0, node.shape[1], rows):
            patches = windows[item, top : top + rows].reshape(-1, len(matrix))
            np.matmul(patches, matrix, out=result[item, top : top + rows].reshape(len(patches), -1))
    return result


def _depthwise(node: Node, x: np.ndarray, filters: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("nhwcij,ijcm->nhwcm", _windows(node, x, filters.shape[:2]), filters)).reshape(
        node.shape
    )


def _slice(node: Node, x: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return x[tuple(map(slice, starts, starts + sizes))]


_OPERATORS: dict[str, Callable[..., Fixed]] = {
    **dict.fromkeys(("Add", "BiasAdd"), Simulation._add),
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul"), Simulation._weighted_sum),
    **dict.fromkeys(("Mean", "Sum"), Simulation._reduce),
    **dict.fromkeys(_NONLINEAR, Simulation._nonlinear),
    "ArgMax": Simulation._arg_max,
    "AvgPool": Simulation._average_pool,
    "ConcatV2": Simulation._concatenate,
    "FusedBatchNorm": Simulation._batch_norm,
    "Identity": Simulation._identity,
    "MaxPool": Simulation._max_pool,
    "Mul": Simulation._multiply,
    "Pad": Simulation._pad,
    "Relu": Simulation._relu,
    "Neg": _moving(lambda node, x: -x),
    "Reshape": _moving(lambda node, x, shape: x.reshape(node.shape)),
    "Slice": _moving(_slice),
    "Transpose": _moving(lambda node, x, order: x.transpose(order)),
}


def approximated_in(program: Program) -> list[str]:
    return sorted({node.op for node in program.nodes} & _NONLINEAR.keys())
