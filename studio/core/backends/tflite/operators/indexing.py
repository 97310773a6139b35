"""Operators that pick elements by their indices."""

from typing import Any

import numpy as np

from studio.core.backends.tflite.context import Context, Converter
from studio.core.backends.tflite.graph import BOOL, FLOAT, INT32, INT64, Tensor
from studio.core.backends.tflite.layouts import View
from studio.core.backends.unsupported import CannotEmit
from studio.core.formats.channels_last import perm_without_axes
from studio.core.passes.matching import slice_ranges

_FAR = 2**31 - 2  # a bound past this means the end of the axis
_MAX_SLICED_RANK = 5


def _slice(c: Context) -> View:
    view, ranges = c.view(), slice_ranges(c.node)
    if c.rank() > _MAX_SLICED_RANK:
        raise CannotEmit(f"TFLite slices at most {_MAX_SLICED_RANK} axes")
    if ranges is None:
        return _computed_slice(c)
    cuts = {view.order.index(axis): _bounded(taken, view.shape[axis]) for axis, taken in ranges.items()}
    return View(c.graph.strided(view.tensor, cuts), view.order)


def _bounded(taken: Any, size: int | str) -> slice:
    start, stop, step = taken.start, taken.stop, int(np.clip(taken.step, -_FAR, _FAR))
    if isinstance(size, int):  # backwards, ONNX takes the first element from a start before it, and Python nothing
        return slice(max(start, -size), stop, step)
    is_at_start, is_at_end = (start == 0, stop >= _FAR) if step > 0 else (start == -1, stop <= -_FAR)
    start, stop = np.clip([start, stop], -_FAR, _FAR).tolist()
    return slice(None if is_at_start else start, None if is_at_end else stop, step)


def _computed_slice(c: Context) -> View:
    graph, view = c.graph, c.view()
    count = c.fixed(*c.shape(1))[0]
    places = [view.order.index(axis % c.rank()) for axis in c.integers("axes", 3) or range(count)]
    steps = dict(zip(places, c.integers("steps", 4) or [1] * count, strict=True))
    picks = [places.index(place) if place in places else 0 for place in range(c.rank())]

    def bounds(index: int) -> Tensor:
        if c.is_constant(index):
            return graph.constant(c.constant(index).clip(-_FAR, _FAR)[picks], INT32)
        clamped = graph.binary("MAXIMUM", graph.binary("MINIMUM", c.tensor(index), _FAR), -_FAR)
        return graph.op("GATHER", graph.cast(clamped, INT32), picks, shape=[len(picks)], axis=0)

    whole = sum(1 << place for place in range(c.rank()) if place not in places)
    strides = [steps.get(place, 1) for place in range(c.rank())]
    return c.result(
        "STRIDED_SLICE", view.order, view.tensor, bounds(1), bounds(2), strides, beginMask=whole, endMask=whole
    )


def _from_the_start(c: Context, index: int, sizes: tuple[int | str, ...]) -> Tensor:
    """Indices that count from the end are not TFLite's. With several sizes, the last axis has one index for each."""
    graph, indices = c.graph, c.tensor(index)
    if indices.is_constant and (indices.values() >= 0).all():
        return graph.cast(indices, INT32)
    ends = graph.reshape(graph.sizes(sizes), () if len(sizes) == 1 else (len(sizes),))
    if indices.is_constant and ends.is_constant:
        return graph.constant(indices.values() % ends.values(), INT32)
    return graph.binary("FLOOR_MOD", graph.cast(indices, INT32), ends)


def _gather(c: Context) -> View:
    graph, view, axis, added = c.graph, c.view(), c.axis(0), c.rank(1)
    x, place = view.tensor, view.order.index(axis)
    is_embedding = (
        x.is_constant and len(x.shape) == 2 and axis == 0 and x.dtype != INT64 and c.value(1).is_graph_input()
    )
    indices = c.tensor(1) if is_embedding else _from_the_start(c, 1, (view.shape[axis],))
    if not added and indices.is_constant and 1 < len(x.shape) <= _MAX_SLICED_RANK:
        one = graph.slice(x, place, start := int(indices.values()), start + 1)
        return View(graph.reshape(one, x.shape[:place] + x.shape[place + 1 :]), perm_without_axes(view.order, [axis]))
    moved = [each if each < axis else each + added - 1 for each in view.order]
    return c.result("GATHER", (*moved[:place], *range(axis, axis + added), *moved[place + 1 :]), x, indices, axis=place)


def _gather_elements(c: Context) -> View:
    """With the axis last, every other one is a batch axis of GATHER."""
    graph, axis, rank = c.graph, c.axis(0), c.rank()
    order = (*(each for each in range(rank) if each != axis), axis)
    indices = c.translation.arrange(View.plain(_from_the_start(c, 1, (c.shape()[axis],))), order)
    x = c.tensor(0, order)
    fewer = {at: slice(0, size, 1) for at, size in enumerate(indices.shape[:-1]) if isinstance(size, int)}
    return c.result("GATHER", order, graph.strided(x, fewer), indices, axis=rank - 1, batchDims=rank - 1)


def _gather_nd(c: Context) -> View:
    if c.attr("batch_dims"):
        raise CannotEmit("TFLite has it without batch axes only")
    depth = c.fixed(c.shape(1)[-1])[0]
    return c.result("GATHER_ND", None, c.tensor(), _from_the_start(c, 1, c.shape()[:depth]))


def _scatter_nd(c: Context) -> View:
    """TFLite scatters sums into zeros, so a second scatter marks the places that were written."""
    graph, x, updates, reduction = c.graph, c.tensor(), c.tensor(2), c.attr("reduction", "none")
    if reduction not in ("none", "add") or x.dtype not in (FLOAT, INT32, INT64):
        raise CannotEmit("TFLite can only replace numbers or add to them")
    indices, sizes = _from_the_start(c, 1, x.shape[: c.fixed(c.shape(1)[-1])[0]]), graph.sizes(x.shape)
    scattered = graph.op("SCATTER_ND", indices, updates, sizes, shape=x.shape, dtype=x.dtype)
    if reduction == "add":
        return View.plain(graph.binary("ADD", x, scattered))
    ones = graph.op("FILL", graph.sizes(updates.shape), graph.constant(1, INT32), shape=updates.shape)
    written = graph.binary("GREATER", graph.op("SCATTER_ND", indices, ones, sizes, shape=x.shape), 0)
    return View.plain(graph.binary("SELECT_V2", written, scattered, x))


def _non_zero(c: Context) -> View:
    graph, x = c.graph, c.tensor()
    if not x.shape:
        raise CannotEmit("its input has no axes")
    return c.result("WHERE", (1, 0), x if x.dtype == BOOL else graph.binary("NOT_EQUAL", x, 0))


OPERATORS: dict[str, Converter] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "NonZero": _non_zero,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
}
