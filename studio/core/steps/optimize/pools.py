"""Splits a pool that is too large for an accelerator into a chain of small ones."""

import itertools
import math

import numpy as np
import onnx_ir as ir
from pydantic import Field

from studio.core.passes.matching import attribute, first_input, symbolic_shape
from studio.core.passes.rewriter import Match, Rewriter, Rule, rule
from studio.core.steps.optimize.base import Rewrite


class SplitLargePools(Rewrite):
    """Replaces each pool whose window is too large with a chain of smaller pools."""

    id = "split-large-pools"
    title = "Split large pools"
    done, thing = "Split {}", "large pool"

    largest: int = Field(7, ge=2, title="Largest window", description="The widest pool that the accelerator takes.")

    def active_rules(self) -> list[Rule]:
        return [rule("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")(self._large_pool)]

    def _large_pool(self, node: ir.Node, rewriter: Rewriter) -> Match | None:
        x, spatial = first_input(node), (symbolic_shape(node.inputs[0]) or ())[2:]
        kernel = list(attribute(node, "kernel_shape", spatial))
        if not kernel or not all(isinstance(size, int) for size in kernel) or max(kernel) <= self.largest:
            return None
        is_plain = attribute(node, "auto_pad", "NOTSET") in ("NOTSET", "VALID") and len(node.outputs) == 1
        if not is_plain or attribute(node, "ceil_mode") or max(attribute(node, "dilations", [1])) > 1:
            return None
        op_type = node.op_type.removeprefix("Global")
        pads = np.reshape(attribute(node, "pads", [0] * 2 * len(kernel)), (2, -1))
        strides = list(attribute(node, "strides", [1] * len(kernel)))
        if tuple(kernel) == spatial and not pads.any():
            return Match([node], lambda: self._global_pool(rewriter, op_type, x, kernel))
        factors = [_factors(size, self.largest) for size in kernel]
        if strides == kernel and not pads.any() and all(factors):
            return Match([node], lambda: _tiled(rewriter, op_type, x, factors))
        if op_type == "MaxPool":
            return Match([node], lambda: self._overlapping(rewriter, x, np.array(kernel), strides, pads))
        if pads.any() and not attribute(node, "count_include_pad"):
            return None
        return Match([node], lambda: _as_convolution(rewriter, node, kernel)) if isinstance(_channels(x), int) else None

    def _global_pool(self, rewriter: Rewriter, op_type: str, x: ir.Value, kernel: list[int]) -> ir.Value:
        """A size with a large prime factor is padded to one without; the mean is then rescaled."""
        padded = [next(n for n in itertools.count(size) if _factors(n, self.largest)) for size in kernel]
        if padded != kernel:
            pads = [0] * (len(kernel) + 4) + [new - old for new, old in zip(padded, kernel, strict=True)]
            x = rewriter.op("Pad", x, pads=pads, mode="edge" if op_type == "MaxPool" else None)
        result = _tiled(rewriter, op_type, x, [_factors(size, self.largest) for size in padded])
        if op_type == "MaxPool" or padded == kernel:
            return result
        return rewriter.op("Mul", result, rewriter.weight(math.prod(padded) / math.prod(kernel), x))

    def _overlapping(
        self, rewriter: Rewriter, x: ir.Value, kernel: np.ndarray, strides: list[int], pads: np.ndarray
    ) -> ir.Value:
        """The maximum over a + b - 1 elements is the maximum of b adjacent maxima over a elements."""
        while kernel.max() > self.largest:
            step = np.where(kernel > self.largest, self.largest, 1)
            rest = kernel - step + 1
            taken = np.maximum(pads * (step - 1) // np.maximum(kernel - 1, 1), pads - rest + 1)
            x = rewriter.op("MaxPool", x, kernel_shape=step, pads=taken.ravel())
            kernel, pads = rest, pads - taken
        return rewriter.op("MaxPool", x, kernel_shape=kernel, strides=strides, pads=pads.ravel())


def _factors(size: int, largest: int) -> list[int]:
    """Numbers up to `largest` whose product is `size`; empty if there are none."""
    if size <= largest:
        return [size]
    factor = next((n for n in range(largest, 1, -1) if size % n == 0), None)
    rest = _factors(size // factor, largest) if factor else []
    return [factor, *rest] if factor and rest else []


def _tiled(rewriter: Rewriter, op_type: str, x: ir.Value, factors: list[list[int]]) -> ir.Value:
    for window in itertools.zip_longest(*factors, fillvalue=1):
        x = rewriter.op(op_type, x, kernel_shape=window, strides=window)
    return x


def _channels(x: ir.Value) -> int | str | None:
    return (symbolic_shape(x) or (None, None))[1]


def _as_convolution(rewriter: Rewriter, node: ir.Node, kernel: list[int]) -> ir.Value:
    """Overlapping means are no chain of smaller ones, but they are a depthwise convolution."""
    x, channels = first_input(node), int(_channels(first_input(node)) or 0)
    weight = rewriter.weight(np.full((channels, 1, *kernel), 1 / math.prod(kernel)), x)
    attrs = {name: attribute(node, name) for name in ("strides", "pads")}
    return rewriter.op("Conv", x, weight, group=channels, kernel_shape=kernel, **attrs)
