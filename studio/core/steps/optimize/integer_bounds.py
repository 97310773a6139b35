"""Interval analysis: the largest magnitude that each integer tensor can reach."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.passes.matching import RESHAPES, attribute, int_list, is_constant, is_op, operand, operands

MAX_OPEN_SIZE = 1 << 24  # of one dynamic dimension

_KEEP_EVERY_ELEMENT = (*RESHAPES, "Identity", "Transpose", "Expand", "Tile")
_NO_LARGER_THAN_FIRST = (
    *_KEEP_EVERY_ELEMENT,
    *("Abs", "Compress", "DepthToSpace", "Div", "Gather", "GatherElements", "GatherND", "Neg", "ReduceMax"),
    *("ReduceMin", "Relu", "ReverseSequence", "Sign", "Slice", "SpaceToDepth", "Split", "TopK", "Trilu"),
)
_NO_LARGER_THAN_ANY = ("Clip", "Concat", "Max", "Min", "Pad", "Range", "ScatterElements", "ScatterND", "Where")
SUMS = ("CumSum", "ReduceL1", "ReduceSum")


class IntegerBounds:
    """`nodes` are in topological order and have their shapes. `known` bounds inputs, and casts from floats."""

    def __init__(self, nodes: Iterable[ir.Node], known: Mapping[str, float]) -> None:
        self._known = known
        self._as_indices: dict[ir.Value, float] = {}
        self._bounds: dict[ir.Value, float] = {}
        ordered = list(nodes)
        for node in reversed(ordered):
            self._follow_indices_back(node)
        for node in ordered:
            for value in node.outputs:
                if is_integer(value) and not node.domain and operands(node):
                    self._bounds[value] = self._of_result(node, value)

    def of(self, value: ir.Value) -> float:
        if not is_integer(value):
            return math.inf
        if value not in self._bounds and is_constant(value) and (array := constant_of(value)) is not None:
            self._bounds[value] = max(int(array.max(initial=0)), -int(array.min(initial=0)))
        return min(
            self._bounds.get(value, math.inf),
            self._as_indices.get(value, math.inf),
            self._known.get(value.name or "", math.inf),
            1 if value.dtype is None or value.dtype == ir.DataType.BOOL else _largest(value.dtype),
        )

    def _follow_indices_back(self, node: ir.Node) -> None:
        """A run fails on an index outside its table, which bounds the index and what it was made from."""
        given = operands(node)
        bound = self._as_indices.get(node.outputs[0], math.inf) if node.outputs else math.inf
        if is_op(node, "Gather", "GatherElements") and len(given) == 2:
            value, bound = given[1], max(_sizes(given[0], [attribute(node, "axis", 0)]))
        elif bound == math.inf:
            return
        elif is_op(node, *_KEEP_EVERY_ELEMENT, "Cast"):
            value = given[0]
        elif is_op(node, "Add", "Sub") and any(map(is_constant, given)):
            value, offset = sorted(given, key=is_constant)
            bound += self.of(offset)
        else:
            return
        if value.graph is node.graph and is_integer(value):  # a body may never run
            self._as_indices[value] = min(bound, self._as_indices.get(value, math.inf))

    def _of_result(self, node: ir.Node, value: ir.Value) -> float:
        given = operands(node)
        if is_op(node, "Shape", "ArgMax", "ArgMin", "NonZero") or (is_op(node, "TopK") and value.index()):
            return max(_sizes(given[0]), default=1)
        if is_op(node, *_NO_LARGER_THAN_FIRST, "Cast"):
            return self.of(given[0])
        if is_op(node, *_NO_LARGER_THAN_ANY) and attribute(node, "reduction", "none") == "none":
            return max(map(self.of, given))
        if is_op(node, "Add", "Sub"):
            return sum(map(self.of, given))
        if is_op(node, "Mul"):
            return math.prod(map(self.of, given))
        if is_op(node, "Mod"):
            return self.of(given[-1])
        if is_op(node, *SUMS):
            return self.of(given[0]) * summed_count(node)
        if is_op(node, "ConstantOfShape") and (filling := attribute(node, "value")) is not None:
            return float(np.abs(filling.numpy().astype(float)).max())
        return math.inf


def _largest(dtype: ir.DataType) -> int:
    return max(int(dtype.max), -int(dtype.min))


def is_integer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and (value.type.dtype.is_integer() or value.dtype == ir.DataType.BOOL)


def summed_count(node: ir.Node) -> float:
    """The most elements that go into one result of a reduction or a cumulative sum."""
    return math.prod(_sizes(operand(node, 0), int_list(node, "axes", 1) or None))


def _sizes(value: ir.Value | None, axes: list[int] | None = None) -> list[int]:
    """The largest size of each of these axes, or of all."""
    if value is None or value.shape is None:
        return [MAX_OPEN_SIZE] * (len(axes) if axes else 2)
    sizes = [size if isinstance(size, int) and size >= 0 else MAX_OPEN_SIZE for size in value.shape]
    return [sizes[axis] if -len(sizes) <= axis < len(sizes) else MAX_OPEN_SIZE for axis in axes] if axes else sizes
