"""Axis orders. A tensor stays in the order in which it was made, and is transposed only for a reader that needs it."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from studio.core.backends.tflite.graph import Graph, Shape, Tensor
from studio.core.formats.channels_last import is_trivial_transpose

Order = tuple[int, ...]  # for each axis of a TFLite tensor, the axis of the ONNX value that it holds


@dataclass(frozen=True, eq=False)
class View:
    """An ONNX value as a TFLite tensor."""

    tensor: Tensor
    order: Order
    columns: np.ndarray | None = None  # of a flattened map that only dense layers read: ONNX's column at each place

    @classmethod
    def plain(cls, tensor: Tensor) -> "View":
        return cls(tensor, natural(len(tensor.shape)))

    @property
    def shape(self) -> Shape:
        """As ONNX has it."""
        return tuple(self.tensor.shape[self.order.index(axis)] for axis in range(len(self.order)))


def natural(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def with_last(order: Order, *axes: int) -> Order:
    """The same order, but for `axes`, which come last."""
    return (*(axis for axis in order if axis not in axes), *axes)


def permuted(shape: Shape, order: Iterable[int]) -> Shape:
    return tuple(shape[axis] for axis in order)


def arrange(graph: Graph, view: View, order: Order) -> Tensor:
    """The tensor in `order`. One that is longer than its rank adds leading axes, as broadcasting does."""
    added = len(order) - len(view.order)
    tensor, held = view.tensor, (*range(added), *(axis + added for axis in view.order))
    if held == order or not view.order:
        return tensor
    perm, widened = [held.index(axis) for axis in order], (1,) * added + tensor.shape
    if tensor.is_constant:
        return tensor.rearranged(
            lambda data: data.reshape((1,) * added + data.shape).transpose(perm), lambda axis: perm.index(axis + added)
        )
    if is_trivial_transpose(widened, perm):
        return graph.reshape(tensor, permuted(widened, perm))
    return graph.op("TRANSPOSE", graph.reshape(tensor, widened), perm, shape=permuted(widened, perm))


def order_after_reshape(view: View, shape: Shape) -> Order | None:
    """An order in which reshaping to `shape` moves no element, if there is one."""
    old = [axis for axis, size in enumerate(view.shape) if size != 1]
    new = [axis for axis, size in enumerate(shape) if size != 1]
    held = [axis for axis in view.order if axis in old]
    if held == old:
        return natural(len(shape))
    runs = []
    for (start, new_start), (end, new_end) in pairwise(_cuts(permuted(view.shape, old), permuted(shape, new))):
        first = held.index(old[start]) if start < end else -1
        if first < 0 or held[first : first + end - start] != old[start:end]:
            return None
        runs.append((first, new[new_start:new_end]))
    wanted = [axis for _, run in sorted(runs) for axis in run]
    if sorted(wanted) != new:
        return None
    if [axis for axis in channels_last(len(shape)) if axis in new] == wanted:
        return channels_last(len(shape))
    for axis in sorted(set(range(len(shape))).difference(new)):
        wanted.insert(axis, axis)
    return tuple(wanted)


def _cuts(old: Shape, new: Shape) -> list[tuple[int, int]]:
    """The places in both shapes before which, or after which, they have equally many elements."""
    return [
        (mine, theirs)
        for mine in range(len(old) + 1)
        for theirs in range(len(new) + 1)
        if _product(old[:mine]) == _product(new[:theirs]) or _product(old[mine:]) == _product(new[theirs:])
    ]


def _product(sizes: Sequence[int | str]) -> tuple[int, Counter[str]]:
    return math.prod(size for size in sizes if isinstance(size, int)), Counter(s for s in sizes if isinstance(s, str))
