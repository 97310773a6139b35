"""Builds Athos' graph, in only those forms that its library of functions has."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from studio.core.backends.athos.program import Node, Shape
from studio.core.backends.unsupported import CannotEmit
from studio.core.formats.channels_last import is_trivial_transpose
from studio.core.model import UniqueNames

MAX_RANK = 5
_MAX_SLICES = 8


def sanitize_name(name: str) -> str:
    """Make a name valid in TensorFlow, and harmless in the comments of the program that Athos generates."""
    name = re.sub(r"(/read|/ReadVariableOp(_\d+)?)?:0(?=$|_)", "", name)
    return re.sub(r"[^A-Za-z0-9_./-]", "_", name).lstrip("_./-")[:200] or "node"


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.layer = ""  # the model's layer that new nodes are part of
        self.never_negative: set[Node] = set()
        self.weight_names: dict[Node, str] = {}  # what the model calls them
        self._weights: dict[tuple[str, Shape], Node] = {}
        self._transposed: dict[tuple[Node, Shape], Node] = {}
        self._names = UniqueNames()

    def unique_name(self, wanted: str) -> str:
        return self._names.new(sanitize_name(wanted))

    def add(self, op: str, inputs: Sequence[Node], shape: Sequence[int], name: str = "", **settings: Any) -> Node:
        if len(shape) > MAX_RANK:
            raise CannotEmit(f"it needs a tensor of more than {MAX_RANK} axes")
        if min(shape, default=1) < 1:
            raise CannotEmit("it makes an empty tensor")
        dtype = inputs[0].dtype if inputs else "float32"
        if op != "Reshape" and any(source.dtype == "int64" for source in inputs):
            raise CannotEmit("it computes with the result of an ArgMax")
        name = self.unique_name(name or f"{self.layer}/{op}")
        node = Node(name, op, tuple(inputs), tuple(map(int, shape)), settings, None, dtype, self.layer)
        moves = op in ("Reshape", "Transpose", "Slice", "Pad", "MaxPool", "AvgPool", "ConcatV2")
        data = [source for source in inputs if source.dtype == "float32"]
        if op in ("Relu", "Sigmoid") or (moves and self.never_negative.issuperset(data)):
            self.never_negative.add(node)
        self.nodes.append(node)
        return node

    def weight(self, array: np.ndarray | float, name: str = "", role: str = "constant") -> Node:
        """Add a secret constant. `name` is given for one of the model's own weights, which is written once."""
        array = np.ascontiguousarray(array, np.float32)
        known = self._weights.get((name, array.shape)) if name else None
        if known and np.array_equal(known.array, array):
            return known
        node = self._weights[name, array.shape] = self.add(
            "VariableV2", [], array.shape, name or f"{self.layer}/{role}"
        )
        node.value, self.weight_names[node] = array, name
        return node

    def const(self, numbers: Any, role: str, dtype: str = "int32") -> Node:
        node = self.add("Const", [], np.shape(numbers), f"{self.layer}/{role}")
        node.value, node.dtype = np.array(numbers, dtype), dtype
        return node

    def apply(self, op: str, *inputs: Node) -> Node:
        return self.add(op, inputs, np.broadcast_shapes(*(node.shape for node in inputs)))

    def relu(self, x: Node) -> Node:
        return self.with_rank(x, 4, lambda x: self.apply("Relu", x)) if len(x.shape) == 3 else self.apply("Relu", x)

    def subtract(self, a: Node, b: Node) -> Node:
        """Athos' own Sub may scale its second operand before computing it."""
        return self.apply("Add", a, self.apply("Neg", b))

    def nonlinear(self, op: str, x: Node) -> Node:
        """Sigmoid or Sqrt, flattened since Athos misplaces the rows of a matrix here. The Identity makes it scale a
        product down first, which would otherwise leave few of these functions' 32 bits for the whole part."""
        flat = self.apply("Identity", self.reshape(x, [math.prod(x.shape)]))
        return self.reshape(self.apply(op, flat), x.shape)

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        if tuple(shape) == x.shape:
            return x
        if x.op == "Reshape" and x.inputs[0].shape == tuple(shape):
            return x.inputs[0]
        return self.add("Reshape", [x, self.const(shape, "shape")], shape)

    def transpose(self, x: Node, order: Sequence[int]) -> Node:
        shape, key = [x.shape[axis] for axis in order], (x, tuple(order))
        if is_trivial_transpose(x.shape, order):
            return self.reshape(x, shape)
        if key not in self._transposed:
            self._transposed[key] = self.add("Transpose", [x, self.const(order, "order")], shape)
        return self._transposed[key]

    def with_rank(self, x: Node, count: int, change: Callable[[Node], Node]) -> Node:
        """Apply `change` to `x`, padded to rank `count` with leading axes of size 1."""
        added = count - len(x.shape)
        changed = change(self.reshape(x, (1,) * added + x.shape))
        return self.reshape(changed, changed.shape[added:])

    def pad(self, x: Node, margins: Sequence[tuple[int, int]]) -> Node:
        if not np.any(margins):
            return x
        if len(x.shape) < 4:
            return self.with_rank(x, 4, lambda x: self.pad(x, [(0, 0)] * (4 - len(margins)) + list(margins)))
        return self.add("Pad", [x, self.const(margins, "margins")], np.add(x.shape, np.sum(margins, 1)).tolist())

    def slice(self, x: Node, axis: int, start: int, size: int) -> Node:
        if size == x.shape[axis]:
            return x
        starts, shape = _replaced((0,) * len(x.shape), axis, start), _replaced(x.shape, axis, size)
        return self.add("Slice", [x, self.const(starts, "starts"), self.const(shape, "sizes")], shape)

    def concatenate(self, parts: Sequence[Node], axis: int) -> Node:
        """Concatenate in pairs, at rank 2 or 4: the 32-bit library has no other kind."""
        if len(parts) == 1:
            return parts[0]
        shape = _replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        if len(shape) not in (2, 4):
            rows = [self.reshape(part, (math.prod(shape[:axis]), math.prod(part.shape[axis:]))) for part in parts]
            return self.reshape(self.concatenate(rows, 1), shape)
        halves = [self.concatenate(half, axis) for half in (parts[: len(parts) // 2], parts[len(parts) // 2 :])]
        return self.add("ConcatV2", [*halves, self.const(axis, "axis")], shape, N=2)

    def take(self, x: Node, axis: int, places: np.ndarray) -> Node:
        """Gather by concatenating slices or, where that would take many, by a one-hot matrix."""
        if not places.size:
            raise CannotEmit("it makes an empty tensor")
        runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        if len(runs) <= _MAX_SLICES:
            return self.concatenate([self.slice(x, axis, int(run[0]), len(run)) for run in runs], axis)
        return self.matmul(x, axis, self.weight(np.arange(x.shape[axis])[:, None] == places, role="selection"))

    def matmul(self, x: Node, axis: int, matrix: Node) -> Node:
        order = [*(other for other in range(len(x.shape)) if other != axis), axis]
        moved = self.transpose(x, order)
        rows = self.reshape(moved, (math.prod(moved.shape[:-1]), moved.shape[-1]))
        mixed = self.add(
            "MatMul", [rows, matrix], (rows.shape[0], matrix.shape[1]), transpose_a=False, transpose_b=False
        )
        return self.transpose(self.reshape(mixed, (*moved.shape[:-1], matrix.shape[1])), np.argsort(order).tolist())


def _replaced(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
