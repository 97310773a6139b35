"""Operators that change a tensor's shape, join tensors, or make them from sizes."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.backends.tflite.context import Context, Converter, dtype_of, shape_of
from studio.core.backends.tflite.graph import INT32, INT64, Tensor
from studio.core.backends.tflite.layouts import View, natural, order_after_reshape, permuted
from studio.core.backends.unsupported import CannotEmit
from studio.core.passes.matching import attribute, first_input, is_constant, is_op, permutation, producer_of, rank_of


def _reshape(c: Context) -> View:
    graph, view, shape = c.graph, c.view(), c.result_shape
    if not graph.knows(shape, but=1):
        if not is_op(c.node, "Reshape") or c.is_constant(1):
            raise CannotEmit("more than one of its sizes is not known before it runs")
        return c.result("RESHAPE", None, c.tensor(), c.indices(1))
    if view.tensor.is_constant:
        return View.plain(graph.reshape(c.tensor(), shape))
    if (order := order_after_reshape(view, shape)) is not None:
        return View(graph.reshape(view.tensor, permuted(shape, order)), order)
    if (
        len(shape) == 2
        and shape[0] == view.shape[0] == view.tensor.shape[0]
        and _only_dense_layers_read(c.node.outputs[0])
    ):
        rest: Any = view.shape[1:]
        if view.order[0] == 0 and isinstance(shape[1], int) and all(isinstance(size, int) for size in rest):
            columns = np.arange(shape[1]).reshape(1, *rest).transpose(view.order).ravel()
            return View(graph.reshape(view.tensor, shape), natural(2), columns)
    return View.plain(graph.reshape(c.tensor(), shape))


def _only_dense_layers_read(value: ir.Value) -> bool:
    """Those can have their weights reordered, which saves transposing the map."""

    def is_fit(node: ir.Node) -> bool:
        if is_op(node, "QuantizeLinear", "DequantizeLinear"):
            return rank_of(node.inputs[1]) == 0 and _only_dense_layers_read(node.outputs[0])
        if not is_op(node, "Gemm", "MatMul") or attribute(node, "transA") or value in node.inputs[1:]:
            return False
        unpacking = producer_of(weights := node.inputs[1], "DequantizeLinear")
        is_packed = unpacking and is_constant(first_input(unpacking)) and _has_scales_by_row(node, unpacking)
        return rank_of(weights) == 2 and bool(is_constant(weights) or is_packed)

    return not value.is_graph_output() and all(map(is_fit, value.consumers()))


def _has_scales_by_row(layer: ir.Node, unpacking: ir.Node) -> bool:
    by_row = attribute(unpacking, "axis", 1) % 2 == (0 if attribute(layer, "transB") else 1)
    return all(map(is_constant, filter(None, unpacking.inputs))) and (rank_of(unpacking.inputs[1]) or 0) <= by_row


def _transpose(c: Context) -> View:
    view, perm = c.view(), permutation(c.node) or []
    return replace(view, order=tuple(perm.index(axis) for axis in view.order))


def _concat(c: Context) -> View:
    order, axis = c.common_order(), c.axis(0)
    filled = [at for at in range(len(c.node.inputs)) if c.shape(at)[axis] != 0] or [0]
    return View(c.graph.concatenate([c.tensor(at, order) for at in filled], order.index(axis)), order)


def _split(c: Context) -> list[View]:
    """Parts of unequal sizes are slices, which more accelerators take than SPLIT_V."""
    graph, view, axis = c.graph, c.view(), c.axis(0)
    place, shapes = view.order.index(axis), [shape_of(value) for value in c.node.outputs]
    sizes = [shape[axis] for shape in shapes]
    is_open = isinstance(view.shape[axis], str) and not c.has(1)
    if len(sizes) > 1 and (len(set(sizes)) == 1 or is_open) and view.tensor.dtype.kind != "b":
        parts = [graph.new(permuted(shape, view.order), view.tensor.dtype, "SPLIT") for shape in shapes]
        for part in parts:
            part.quantization = view.tensor.quantization
        graph.add("SPLIT", [place, view.tensor], parts, numSplits=len(parts))
    else:
        ends = np.cumsum([0, *c.fixed(*sizes)]).tolist()
        parts = [graph.slice(view.tensor, place, *ends[at : at + 2]) for at in range(len(sizes))]
    return [View(part, view.order) for part in parts]


def _pad(c: Context) -> View:
    graph, view, mode = c.graph, c.view(), c.attr("mode", "constant")
    axes = [axis % c.rank() for axis in c.integers("axes", 3)] or list(range(c.rank()))
    if not c.is_constant(1):
        return _computed_pad(c)
    given = dict(zip(axes, c.constant(1).reshape(2, -1).T.tolist(), strict=True))
    pads = [given.get(axis, (0, 0)) for axis in view.order]
    cuts = {at: slice(max(-before, 0) or None, min(after, 0) or None, 1) for at, (before, after) in enumerate(pads)}
    grown = [(max(before, 0), max(after, 0)) for before, after in pads]
    if mode == "constant":
        return View(graph.strided(graph.pad(view.tensor, grown, _filling(c)), cuts), view.order)
    x = graph.strided(view.tensor, cuts)
    if mode == "reflect" and all(
        isinstance(size, str) or max(pad) < size for size, pad in zip(x.shape, grown, strict=True)
    ):
        return c.result("MIRROR_PAD", view.order, x, grown, mode=0)
    if mode == "edge" and max(map(max, grown)) == 1:
        return c.result("MIRROR_PAD", view.order, x, grown, mode=1)
    for place, pad in enumerate(grown):
        if any(pad):
            taken = np.pad(np.arange(c.fixed(x.shape[place])[0]), pad, mode)
            x = graph.op("GATHER", x, taken, shape=(*x.shape[:place], len(taken), *x.shape[place + 1 :]), axis=place)
    return View(x, view.order)


def _filling(c: Context) -> float | Tensor:
    if not c.has(2):
        return 0
    return c.constant(2).item() if c.is_constant(2) else c.graph.reshape(c.tensor(2), ())


def _computed_pad(c: Context) -> View:
    graph, order = c.graph, c.view().order
    if c.has(3) or c.attr("mode", "constant") != "constant":
        raise CannotEmit("its padding is computed from the input")
    pairs = graph.op(
        "GATHER", c.indices(1), [[axis, axis + len(order)] for axis in order], shape=[len(order), 2], axis=0
    )
    filling = _filling(c)
    filling = filling if isinstance(filling, Tensor) else graph.constant(filling, c.view().tensor.dtype)
    return c.result("PADV2", order, c.view().tensor, pairs, filling)


def _tile(c: Context) -> View:
    if not c.is_constant(1):
        return c.result("TILE", None, c.tensor(), c.indices(1))
    return c.result("TILE", c.view().order, c.view().tensor, c.constant(1)[list(c.view().order)])


def _expand(c: Context) -> View:
    graph, shape = c.graph, c.result_shape
    if shape == c.shape():
        return c.view()
    if graph.knows(shape):
        order = c.view().order if c.rank() == len(shape) else natural(len(shape))
        return c.result("BROADCAST_TO", order, c.tensor(0, order), graph.sizes(permuted(shape, order)))
    target = graph.op("BROADCAST_ARGS", graph.shape_of(c.tensor()), c.indices(1), shape=[len(shape)])
    return c.result("BROADCAST_TO", None, c.tensor(), target)


def _constant_of_shape(c: Context) -> View:
    value = c.attr("value")
    number = 0 if value is None else value.numpy().item()
    return c.result("FILL", None, c.indices(0), c.graph.constant(number, dtype_of(c.node.outputs[0])))


def _shape(c: Context) -> View:
    graph, view = c.graph, c.view()
    wanted = range(c.rank())[c.attr("start", 0) : c.attr("end")]
    sizes = graph.op("SHAPE", view.tensor, shape=[c.rank()], dtype=INT64, outType=INT64)
    places = [view.order.index(axis) for axis in wanted]
    return View.plain(sizes) if places == list(range(c.rank())) else c.result("GATHER", None, sizes, places, axis=0)


def _size(c: Context) -> View:
    return View.plain(c.graph.cast(c.graph.reduce("REDUCE_PROD", c.graph.shape_of(c.view().tensor), [0], False), INT64))


def _range(c: Context) -> View:
    graph, dtype = c.graph, dtype_of(c.node.outputs[0])
    bounds = [graph.reshape(graph.cast(c.tensor(at), INT32 if dtype.itemsize < 4 else dtype), ()) for at in range(3)]
    return View.plain(graph.cast(graph.op("RANGE", *bounds, shape=c.result_shape), dtype))


def _triangle(c: Context) -> View:
    graph, x = c.graph, c.tensor()

    def counted(size: int | str) -> Tensor:
        if isinstance(size, int):
            return graph.constant(np.arange(size), INT32)
        return graph.op("RANGE", graph.constant(0, INT32), graph.reshape(graph.size(size), ()), 1, shape=[size])

    rows, columns = x.shape[-2:]
    above = graph.binary("SUB", counted(columns), graph.reshape(counted(rows), (rows, 1)))
    kept = graph.binary("GREATER_EQUAL" if c.attr("upper", 1) else "LESS_EQUAL", above, c.indices(1) if c.has(1) else 0)
    return View.plain(graph.binary("SELECT_V2", kept, x, 0))


OPERATORS: dict[str, Converter] = {
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "Pad": _pad,
    "Range": _range,
    "Shape": _shape,
    "Size": _size,
    "Split": _split,
    "Tile": _tile,
    "Transpose": _transpose,
    "Trilu": _triangle,
}
