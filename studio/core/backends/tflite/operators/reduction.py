"""Reductions, normalizations and rankings."""

from functools import partial

from studio.core.backends.tflite.context import Context, Converter
from studio.core.backends.tflite.graph import BOOL, FLOAT, INT32, INT64, Graph, Tensor
from studio.core.backends.tflite.layouts import Order, View, permuted, with_last
from studio.core.backends.unsupported import CannotEmit
from studio.core.formats.channels_last import perm_without_axes
from studio.core.passes.matching import is_used

_KINDS = {"ReduceMax": "REDUCE_MAX", "ReduceMean": "MEAN", "ReduceMin": "REDUCE_MIN", "ReduceProd": "REDUCE_PROD"}
_OF_TRUTH_VALUES = {"REDUCE_MAX": "REDUCE_ANY", "REDUCE_MIN": "REDUCE_ALL"}


def _places(order: Order, axes: list[int] | range) -> list[int]:
    return [order.index(axis % len(order)) for axis in axes]


def _reduce(kind: str, c: Context) -> View:
    view, keeps, axes = c.view(), bool(c.attr("keepdims", 1)), c.integers("axes", 1)
    if not view.order or (not axes and c.attr("noop_with_empty_axes")):
        return view
    if 0 in view.shape:
        raise CannotEmit("its input is empty")
    x, axes = view.tensor, sorted({axis % c.rank() for axis in axes or range(c.rank())})
    kind = _OF_TRUTH_VALUES[kind] if x.dtype == BOOL else kind
    result = c.graph.cast(c.graph.reduce(kind, c.graph.widened(x), _places(view.order, axes), keeps), x.dtype)
    return View(result, view.order if keeps else perm_without_axes(view.order, axes))


def _arg(kind: str, c: Context) -> View:
    graph, view, axis = c.graph, c.view(), c.axis(0)
    x, place = view.tensor, view.order.index(axis)
    if x.dtype == INT64:
        raise CannotEmit("TFLite does not have it for int64")
    if takes_last := c.attr("select_last_index"):
        x = graph.strided(x, {place: slice(None, None, -1)})
    result = graph.op(kind, x, place, shape=x.shape[:place] + x.shape[place + 1 :], dtype=INT64, outputType=INT64)
    if takes_last:
        result = graph.binary("SUB", c.fixed(view.shape[axis])[0] - 1, result)
    if c.attr("keepdims", 1):
        return View(graph.reshape(result, (*x.shape[:place], 1, *x.shape[place + 1 :])), view.order)
    return View(result, perm_without_axes(view.order, [axis]))


def _softmax(kind: str, c: Context) -> View:
    x = c.floats(0, order := with_last(c.view().order, c.axis(-1)))
    return View(c.graph.op(kind, x, beta=1.0) if kind == "SOFTMAX" else c.graph.op(kind, x), order)


def _standardized(graph: Graph, x: Tensor, places: list[int], epsilon: float) -> Tensor:
    centred = graph.binary("SUB", x, graph.reduce("MEAN", x, places))
    variance = graph.reduce("MEAN", graph.binary("MUL", centred, centred), places)
    return graph.binary("MUL", centred, graph.op("RSQRT", graph.binary("ADD", variance, epsilon)))


def _layer_norm(c: Context) -> View:
    if any(map(is_used, c.node.outputs[1:])):
        raise CannotEmit("only its first output can be written")
    graph, order = c.graph, c.view().order
    result = _standardized(
        graph, c.floats(0, order), _places(order, range(c.axis(-1), c.rank())), c.attr("epsilon", 1e-5)
    )
    result = graph.binary("MUL", result, c.floats(1, order))
    return View(graph.binary("ADD", result, c.floats(2, order)) if c.has(2) else result, order)


def _per_channel(c: Context, index: int) -> Tensor:
    order = c.view().order
    return c.graph.reshape(c.floats(index), (*c.shape(index), *[1] * (len(order) - 1 - order.index(1))))


def _instance_norm(c: Context) -> View:
    graph, order = c.graph, c.view().order
    result = _standardized(graph, c.floats(0, order), _places(order, range(2, c.rank())), c.attr("epsilon", 1e-5))
    return View(graph.binary("ADD", graph.binary("MUL", result, _per_channel(c, 1)), _per_channel(c, 2)), order)


def _batch_norm(c: Context) -> View:
    """One with constant statistics has become a Mul and an Add by now."""
    if c.attr("training_mode"):
        raise CannotEmit("it is in training mode")
    binary, order = c.graph.binary, c.view().order
    gamma, beta, mean, variance = (_per_channel(c, index) for index in range(1, 5))
    factor = binary("MUL", gamma, c.graph.op("RSQRT", binary("ADD", variance, c.attr("epsilon", 1e-5))))
    return View(binary("ADD", binary("MUL", binary("SUB", c.floats(0, order), mean), factor), beta), order)


def _cumulative_sum(c: Context) -> View:
    view, axis = c.view(), int(c.constant(1, "axis").item()) % c.rank()
    settings = {"exclusive": bool(c.attr("exclusive")), "reverse": bool(c.attr("reverse"))}
    return c.result("CUMSUM", view.order, view.tensor, view.order.index(axis), **settings)


def _top_k(c: Context) -> list[View]:
    graph, order, is_largest = c.graph, with_last(c.view().order, c.axis(-1)), c.attr("largest", 1)
    x = c.tensor(0, order)
    if x.dtype not in (FLOAT, INT32, INT64):
        raise CannotEmit(f"TFLite does not have it for {x.dtype}")
    values, indices = (graph.new(permuted(c.result_shape, order), dtype, "TOPK_V2") for dtype in (x.dtype, INT32))
    graph.add("TOPK_V2", [x if is_largest else graph.op("NEG", x), graph.reshape(c.indices(1), ())], [values, indices])
    return [View(values if is_largest else graph.op("NEG", values), order), View(graph.cast(indices, INT64), order)]


OPERATORS: dict[str, Converter] = {
    **{name: partial(_reduce, kind) for name, kind in _KINDS.items()},
    "ArgMax": partial(_arg, "ARG_MAX"),
    "ArgMin": partial(_arg, "ARG_MIN"),
    "BatchNormalization": _batch_norm,
    "CumSum": _cumulative_sum,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": partial(_softmax, "LOG_SOFTMAX"),
    "ReduceSum": partial(_reduce, "SUM"),
    "Softmax": partial(_softmax, "SOFTMAX"),
    "TopK": _top_k,
}
