"""Matrix products."""

import numpy as np

from studio.core.backends.tflite.context import Context, Converter
from studio.core.backends.tflite.graph import FLOAT, Tensor
from studio.core.backends.tflite.layouts import View, natural, with_last
from studio.core.backends.unsupported import CannotEmit


def _fully_connected(c: Context, features: int, weights: Tensor, bias: Tensor | None) -> View:
    """The input's axis `features` must be last in memory, and the others may lie in any order."""
    graph, view, units = c.graph, c.view(), c.fixed(weights.shape[0])[0]
    x = c.floats(0, order := with_last(view.order, features))
    if (columns := view.columns) is not None:
        weights = weights.rearranged(lambda data: data[:, columns], lambda axis: axis)
    bias = bias or graph.constant(np.zeros(units), FLOAT, f"{graph.scope}/bias")
    result = graph.op("FULLY_CONNECTED", x, weights, bias, shape=(*x.shape[:-1], units), keepNumDims=len(order) != 2)
    return View(result, order if features == len(order) - 1 else natural(2))


def _gemm(c: Context) -> View:
    graph, alpha, beta = c.graph, c.attr("alpha", 1.0), c.attr("beta", 1.0)
    weights = c.floats(1, (0, 1) if c.attr("transB") else (1, 0))
    is_bias = c.has(2) and alpha == beta == 1 and c.shape(2) in (weights.shape[:1], (1, weights.shape[0]))
    bias = c.floats(2) if is_bias else None
    if bias and len(bias.shape) == 2:
        bias = (
            graph.constant(bias.values()[0], name=bias.name)
            if bias.is_constant
            else graph.reshape(bias, bias.shape[1:])
        )
    if c.attr("transA") and c.rank() != 2:
        raise CannotEmit("it transposes an input that is not a matrix")
    result = c.translation.arrange(_fully_connected(c, 0 if c.attr("transA") else c.rank() - 1, weights, bias))
    result = result if alpha == 1 else graph.binary("MUL", result, alpha)
    if c.has(2) and not is_bias:
        result = graph.binary("ADD", result, c.floats(2) if beta == 1 else graph.binary("MUL", c.floats(2), beta))
    return View.plain(result)


def _matmul(c: Context) -> View:
    if c.rank(1) == 2 and c.view(1).tensor.is_constant:
        return _fully_connected(c, c.rank() - 1, c.floats(1, (1, 0)), None)
    if min(c.rank(0), c.rank(1)) == 1:
        return _with_a_vector(c)
    rank = len(c.result_shape)
    is_alike = c.rank(0) == c.rank(1)
    batch = tuple(axis for axis in c.view().order if axis < rank - 2) if is_alike else natural(rank - 2)
    factors, is_turned = [], []
    for index in (0, 1):
        own = c.rank(index)
        leading = batch if is_alike else natural(own - 2)
        is_turned.append(c.view(index).order == (*leading, own - 1, own - 2))
        factors.append(c.floats(index, c.view(index).order if is_turned[-1] else (*leading, own - 2, own - 1)))
    return c.result("BATCH_MATMUL", (*batch, rank - 2, rank - 1), *factors, adjX=is_turned[0], adjY=is_turned[1])


def _with_a_vector(c: Context) -> View:
    graph, left, right = c.graph, c.floats(0), c.floats(1)
    if len(right.shape) == 1:
        product = graph.binary("MUL", left, right)
        return View.plain(graph.reduce("SUM", product, [len(product.shape) - 1], keeps=False))
    product = graph.binary("MUL", graph.reshape(left, (*left.shape, 1)), right)
    return View.plain(graph.reduce("SUM", product, [len(product.shape) - 2], keeps=False))


OPERATORS: dict[str, Converter] = {"Gemm": _gemm, "MatMul": _matmul}
