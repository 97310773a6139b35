"""Operators that TVM lacks or gets wrong, and that a few others can stand for."""

import itertools
import math

import numpy as np
import onnx_ir as ir

from studio.core.passes.matching import (
    CannotRewrite,
    attribute,
    attributes,
    first_input,
    inputs_of,
    require_constant,
    require_shape,
)
from studio.core.passes.padding import window_axes
from studio.core.passes.rewriter import Replacement, Rewriter, decomposition


@decomposition("LpNormalization")
def _lp_norm(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, axes = inputs_of(node, 1)[0], [node.attributes.get_int("axis", -1)]
    if node.attributes.get_int("p", 2) == 1:
        norm = rewriter.op("ReduceSum", rewriter.op("Abs", x), axes=axes)
    else:
        norm = rewriter.op("Sqrt", rewriter.op("ReduceSum", rewriter.op("Mul", x, x), axes=axes))
    is_zero = rewriter.op("Equal", norm, rewriter.weight(0, x))
    return [rewriter.op("Div", x, rewriter.op("Where", is_zero, rewriter.weight(1, x), norm))]


@decomposition("ReverseSequence")
def _reverse_sequence(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, lengths = inputs_of(node, 2)
    shape, time_axis = require_shape(x), node.attributes.get_int("time_axis", 0)
    times = np.expand_dims(np.arange(shape[time_axis]), 1 - time_axis)
    lengths = rewriter.op("Unsqueeze", lengths, axes=[time_axis])
    sources = rewriter.op("Where", rewriter.op("Less", times, lengths), rewriter.op("Sub", lengths, times + 1), times)
    first, second = np.indices(shape[:2])
    if time_axis == 0:
        rows = rewriter.op("Add", rewriter.op("Mul", sources, shape[1]), second)
    else:
        rows = rewriter.op("Add", sources, first * shape[1])
    return [rewriter.op("Gather", rewriter.reshape(x, [-1, *shape[2:]]), rows, axis=0)]


@decomposition("IsInf")
def _is_inf(node: ir.Node, rewriter: Rewriter) -> Replacement:
    (x,) = inputs_of(node, 1)
    infinities = {"detect_negative": -math.inf, "detect_positive": math.inf}
    limits = [limit if attribute(node, name, 1) else math.nan for name, limit in infinities.items()]
    return [rewriter.op("Or", *(rewriter.op("Equal", x, rewriter.weight(limit, x)) for limit in limits))]


@decomposition("OneHot")
def _one_hot(node: ir.Node, rewriter: Rewriter) -> Replacement:
    indices, depth, values = inputs_of(node, 3)
    count, rank = int(require_constant(depth, "depth").item()), len(require_shape(indices)) + 1
    axis = node.attributes.get_int("axis", -1) % rank
    classes = np.arange(count).reshape(-1, *[1] * (rank - 1 - axis))
    indices = rewriter.op("Unsqueeze", rewriter.op("Cast", indices, to=ir.DataType.INT64), axes=[axis])
    is_hot = rewriter.op("Or", rewriter.op("Equal", indices, classes), rewriter.op("Equal", indices, classes - count))
    return [rewriter.op("Where", is_hot, rewriter.gather(values, 1), rewriter.gather(values, 0))]


@decomposition("ReduceMax", "ReduceMin", when=lambda node: first_input(node).dtype == ir.DataType.BOOL)
def _reduce_bool(node: ir.Node, rewriter: Rewriter) -> Replacement:
    found = rewriter.like(node, rewriter.op("Cast", node.inputs[0], to=ir.DataType.FLOAT), *node.inputs[1:])
    return [rewriter.op("Greater", found, rewriter.weight(0, found))]


@decomposition("MaxPool", when=lambda node: any(value.name for value in node.outputs[1:]))
def _pool_indices(node: ir.Node, rewriter: Rewriter) -> Replacement:
    """Each tap is compared with the maximum, in reverse order, so that the first of equal elements wins."""
    x, kernel, op = first_input(node), attribute(node, "kernel_shape"), rewriter.op
    windows = window_axes(attributes(node).get, kernel)
    if attribute(node, "storage_order") or windows[0].is_same:
        raise CannotRewrite("its indices count by columns, or its padding is automatic")
    shape, output_shape = require_shape(x), require_shape(node.outputs[0])
    maxima, indices = rewriter.like(node, x), rewriter.constant(0)
    for taps in reversed(list(itertools.product(*map(range, kernel)))):
        tapped, index, is_inside = x, np.zeros((), np.int64), np.ones((), bool)
        for axis, (tap, window) in enumerate(zip(taps, windows, strict=True), start=2):
            length = shape[axis]
            along = np.arange(output_shape[axis]) * window.stride + tap * window.dilation - window.pads(length)[0]
            tapped = op("Gather", tapped, along.clip(0, length - 1), axis=axis)
            index = np.add.outer(index * length, along)
            is_inside = np.logical_and.outer(is_inside, (along >= 0) & (along < length))
        indices = op("Where", op("And", op("Equal", tapped, maxima), is_inside), index, indices)
    planes = np.arange(math.prod(shape[:2])).reshape(*shape[:2], *[1] * len(kernel)) * math.prod(shape[2:])
    return [maxima, op("Add", indices, planes)]


@decomposition("MaxUnpool")
def _unpool(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, indices, sizes = inputs_of(node, 3)
    shape = require_shape(node.outputs[0]) if sizes is None else require_constant(sizes, "shape").tolist()
    zeros = rewriter.weight(np.zeros(math.prod(shape)), x)
    filled = rewriter.op("ScatterElements", zeros, rewriter.reshape(indices, [-1]), rewriter.reshape(x, [-1]))
    return [rewriter.reshape(filled, shape)]


@decomposition("RoiAlign", when=lambda node: attribute(node, "spatial_scale", 1) != 1)
def _roi_align(node: ir.Node, rewriter: Rewriter) -> Replacement:
    """TVM takes half a pixel off the regions before it scales them, so they are scaled beforehand."""
    x, regions, batch_indices = inputs_of(node, 3)
    scaled = rewriter.op("Mul", regions, rewriter.weight(attribute(node, "spatial_scale"), regions))
    return [rewriter.op("RoiAlign", x, scaled, batch_indices, **attributes(node, "spatial_scale"))]


@decomposition("OptionalHasElement", when=lambda node: not any(node.inputs))
def _has_nothing(node: ir.Node, rewriter: Rewriter) -> Replacement:
    return [rewriter.constant(False)]


@decomposition("Binarizer", domain="ai.onnx.ml")
def _binarize(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x = first_input(node)
    threshold = attribute(node, "threshold", 0.0)
    threshold = math.floor(threshold) if x.dtype and x.dtype.is_integer() else threshold
    return [rewriter.op("Cast", rewriter.op("Greater", x, rewriter.weight(threshold, x)), to=x.dtype)]


RULES = [
    _has_nothing,
    _binarize,
    _lp_norm,
    _reverse_sequence,
    _is_inf,
    _one_hot,
    _reduce_bool,
    _pool_indices,
    _unpool,
    _roi_align,
]
