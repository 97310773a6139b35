"""What every operator's rule works with: padded tensors, and arithmetic on the counts of their used parts."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.model.builder import check_allocation_size
from studio.core.passes.bounded.counts import Count, Dim, Unknown, high, low
from studio.core.passes.matching import CannotRewrite, require_shape
from studio.core.passes.rewriter import Rewriter

_MAX_COUNTED = 1 << 24  # elements are counted in float32


@dataclass(frozen=True)
class Padded:
    """A tensor that has the largest shape that `dims` can be. Past them it may hold anything."""

    value: ir.Value
    dims: tuple[Dim, ...]

    @property
    def bounds(self) -> list[int]:
        return [high(size) for size in self.dims]


class Bounding:
    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter, self.op = rewriter, rewriter.op
        self.dims: dict[ir.Value, tuple[Dim, ...]] = {}  # of the tensors that are padded
        self.sizes: dict[ir.Value, np.ndarray] = {}  # what the tensors that are computed from shapes hold
        self.holders: list[ir.Node] = []
        self._values: dict[Count, ir.Value] = {}
        self._found: dict[ir.Value, Padded] = {}

    def hold(self, value: ir.Value) -> ir.Node:
        """A reader outside the graph, which keeps the value from being pruned and follows it when it is replaced."""
        self.holders.append(ir.Node("", "Identity", [value]))
        return self.holders[-1]

    def __getitem__(self, value: ir.Value | None) -> Padded:
        assert value is not None
        return Padded(value, self.dims.get(value) or require_shape(value))

    def array(self, value: ir.Value | None) -> np.ndarray:
        """The `Dim`s in a tensor that gives sizes or positions."""
        known = self.sizes[value] if value in self.sizes else constant_of(value)
        if known is None:
            raise CannotRewrite("the size of its result depends on the data, and has no known bound")
        return known.astype(object)

    def listed(self, value: ir.Value | None) -> list[Any]:
        return list(self.array(value).flat) if value else []

    def unknown(self, value: ir.Value, least: int, most: int) -> Dim:
        if least == most:
            return least
        self.hold(value)
        return Count(frozenset({(Unknown(value, least, most), 1)}))

    def value_of(self, size: Dim) -> ir.Value:
        """The size as an int64 scalar."""
        if isinstance(size, int):
            return self.rewriter.constant(size)
        if size not in self._values:
            terms = sorted(size.terms, key=lambda term: term[0].value.name or "")
            parts = [each.value if factor == 1 else self.op("Mul", each.value, factor) for each, factor in terms]
            parts += [self.value_of(size.offset)] if size.offset else []
            self._values[size] = functools.reduce(functools.partial(self.op, "Add"), parts)
            self.hold(self._values[size])
        return self._values[size]

    def vector_of(self, sizes: Sequence[Dim]) -> ir.Value:
        return self.rewriter.stack([self.value_of(size) for size in sizes], 0)

    def _computed(self, op_type: str, left: Dim, right: Dim, function: Callable[[int, int], int]) -> Dim:
        """`function` is at its extremes where its operands are."""
        corners = [function(one(left), other(right)) for one in (low, high) for other in (low, high)]
        return self.unknown(self.op(op_type, self.value_of(left), self.value_of(right)), min(corners), max(corners))

    def minimum(self, left: Dim, right: Dim) -> Dim:
        if high(left - right) <= 0 or low(left - right) >= 0:
            return left if high(left - right) <= 0 else right
        return self._computed("Min", left, right, min)

    def maximum(self, left: Dim, right: Dim) -> Dim:
        if high(left - right) <= 0 or low(left - right) >= 0:
            return right if high(left - right) <= 0 else left
        return self._computed("Max", left, right, max)

    def times(self, left: Dim, right: Dim) -> Dim:
        if isinstance(right, int):
            return left * right
        return right * left if isinstance(left, int) else self._computed("Mul", left, right, int.__mul__)

    def product(self, sizes: Sequence[Dim]) -> Dim:
        return functools.reduce(self.times, sizes) if sizes else 1

    def quotient(self, left: Dim, right: Dim) -> Dim:
        """Rounded down. A divisor of 0, as in the shape of an empty tensor, counts as 1."""
        if low(left) < 0 or low(right) < 0:
            raise CannotRewrite("it divides a size that may be negative")
        right = self.maximum(right, 1)
        if isinstance(right, int) and isinstance(left, int):
            return left // right
        exact = left.divided(right) if isinstance(left, Count) and isinstance(right, int) else None
        return exact or self._computed("Div", left, right, int.__floordiv__)

    def choice(self, condition: ir.Value, if_true: Dim, if_false: Dim) -> Dim:
        if if_true == if_false:
            return if_true
        chosen = self.op("Where", condition, self.value_of(if_true), self.value_of(if_false))
        return self.unknown(chosen, min(low(if_true), low(if_false)), max(high(if_true), high(if_false)))

    def count(self, found: ir.Value) -> Dim:
        """How many of a list of positions are not the -1 that fills it up."""
        if (bound := math.prod(require_shape(found))) > _MAX_COUNTED:
            raise CannotRewrite(f"it may give {bound:,} results, and the limit is {_MAX_COUNTED:,}")
        used = self.op("Cast", self.op("Less", -1, found), to=ir.DataType.FLOAT)
        return self.unknown(self.op("Cast", self.op("ReduceSum", used, keepdims=0), to=ir.DataType.INT64), 0, bound)

    def positions(self, size: Dim, axis: int = 0, rank: int = 1) -> np.ndarray:
        """0, 1, 2 and so on to the bound, along one axis of a tensor."""
        check_allocation_size(high(size))
        return np.arange(high(size)).reshape(-1, *[1] * (rank - 1 - axis))

    def used(self, dims: Sequence[Dim], axes: Sequence[int] | None = None) -> ir.Value | None:
        """True within `dims`, along those axes or all. None if they are not padded."""
        tests = [
            self.op("Less", self.positions(size, axis, len(dims)), self.value_of(size))
            for axis, size in enumerate(dims)
            if isinstance(size, Count) and (axes is None or axis in axes)
        ]
        return functools.reduce(functools.partial(self.op, "And"), tests) if tests else None

    def filled(self, tensor: Padded, filling: Any, axes: Sequence[int] | None = None) -> ir.Value:
        """The tensor with `filling` in its padding."""
        used = self.used(tensor.dims, axes)
        return (
            self.op("Where", used, tensor.value, self.rewriter.weight(filling, tensor.value)) if used else tensor.value
        )

    def fitted(self, value: ir.Value, dims: Sequence[Dim]) -> Padded:
        """Cut or pad a tensor to the bounds of `dims`."""
        shape, bounds = require_shape(value), [high(size) for size in dims]
        check_allocation_size(*bounds)
        growth = [max(bound - size, 0) for size, bound in zip(shape, bounds, strict=True)]
        if any(bound < size for size, bound in zip(shape, bounds, strict=True)):
            value = self.op("Slice", value, starts=[0] * len(bounds), ends=bounds)
        return Padded(self.op("Pad", value, pads=[0] * len(bounds) + growth) if any(growth) else value, tuple(dims))

    def reshaped(self, value: ir.Value, dims: Sequence[Dim]) -> Padded:
        return Padded(self.op("Reshape", value, [high(size) for size in dims], allowzero=1), tuple(dims))

    def taken(self, value: ir.Value, positions: ir.Value, axis: int) -> ir.Value:
        """Gather, with the positions in the padding moved to the nearest that exists."""
        inside = self.op("Min", self.op("Max", positions, 0), require_shape(value)[axis] - 1)
        return self.op("Gather", value, inside, axis=axis)

    def non_zero(self, tensor: Padded) -> Padded:
        """NonZero. The compiler's kernel fills its result up with -1."""
        if not tensor.dims:
            raise CannotRewrite("its input is a single number")
        if tensor.value not in self._found:
            found = self.op("NonZero", self.filled(tensor, 0))
            found = self.reshaped(found, [len(tensor.dims), math.prod(tensor.bounds)]).value
            self.hold(found)
            self._found[tensor.value] = Padded(found, (len(tensor.dims), self.count(self.rewriter.gather(found, 0))))
        return self._found[tensor.value]

    def compacted(self, value: ir.Value, is_kept: ir.Value, axis: int) -> ir.Value:
        """Move the entries of an axis that are kept to its front."""
        positions = self.rewriter.reshape(self.op("NonZero", is_kept), [require_shape(value)[axis]])
        return self.taken(value, positions, axis)


Bounder = Callable[[Bounding, ir.Node], Padded | list[Padded]]
