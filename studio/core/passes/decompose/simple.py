"""Operators that TVM lacks or gets wrong, and that a few others can stand for."""

import itertools
import math

import numpy as np
import onnx_ir as ir

from studio.core.passes.decompose.splice import (
    CannotLower,
    Replacement,
    Rule,
    Splice,
    attributes_of,
    fixed_shape,
    fixed_value,
    inputs_of,
)


def _lp_normalization(splice: Splice, node: ir.Node) -> Replacement:
    x, axes = inputs_of(node, 1)[0], [node.attributes.get_int("axis", -1)]
    if node.attributes.get_int("p", 2) == 1:
        norm = splice.op("ReduceSum", splice.op("Abs", x), axes=axes)
    else:
        norm = splice.op("Sqrt", splice.op("ReduceSum", splice.op("Mul", x, x), axes=axes))
    is_zero = splice.op("Equal", norm, splice.like(x, 0))
    return [splice.op("Div", x, splice.op("Where", is_zero, splice.like(x, 1), norm))]


def _reverse_sequence(splice: Splice, node: ir.Node) -> Replacement:
    x, lengths = inputs_of(node, 2)
    shape, time_axis = fixed_shape(x), node.attributes.get_int("time_axis", 0)
    times = np.expand_dims(np.arange(shape[time_axis]), 1 - time_axis)
    lengths = splice.op("Unsqueeze", lengths, axes=[time_axis])
    sources = splice.op("Where", splice.op("Less", times, lengths), splice.op("Sub", lengths, times + 1), times)
    first, second = np.indices(shape[:2])
    if time_axis == 0:
        rows = splice.op("Add", splice.op("Mul", sources, shape[1]), second)
    else:
        rows = splice.op("Add", sources, first * shape[1])
    return [splice.op("Gather", splice.reshape(x, [-1, *shape[2:]]), rows, axis=0)]


def _is_infinite(splice: Splice, node: ir.Node) -> Replacement:
    (x,) = inputs_of(node, 1)
    sought = [
        limit if node.attributes.get_int(f"detect_{side}", 1) else math.nan
        for side, limit in (("negative", -math.inf), ("positive", math.inf))
    ]
    return [splice.op("Or", *(splice.op("Equal", x, splice.like(x, limit)) for limit in sought))]


def _one_hot(splice: Splice, node: ir.Node) -> Replacement:
    indices, depth, values = inputs_of(node, 3)
    count, rank = int(fixed_value(depth, "depth").item()), len(fixed_shape(indices)) + 1
    axis = node.attributes.get_int("axis", -1) % rank
    places = np.arange(count).reshape(-1, *[1] * (rank - 1 - axis))
    indices = splice.op("Unsqueeze", splice.op("Cast", indices, to=ir.DataType.INT64), axes=[axis])
    is_hot = splice.op("Or", splice.op("Equal", indices, places), splice.op("Equal", indices, places - count))
    return [splice.op("Where", is_hot, splice.pick(values, 1), splice.pick(values, 0))]


def _any_or_all(splice: Splice, node: ir.Node) -> Replacement | None:
    truths, *axes = node.inputs
    if truths is None or truths.dtype != ir.DataType.BOOL:
        return None
    found = splice.op(node.op_type, splice.op("Cast", truths, to=ir.DataType.FLOAT), *axes, **attributes_of(node))
    return [splice.op("Greater", found, splice.like(found, 0))]


def _places_of_maxima(splice: Splice, node: ir.Node) -> Replacement | None:
    """Each tap is compared with the maximum, the last first, so that the first of equals is left."""
    if len(node.outputs) < 2 or not node.outputs[1].name:
        return None
    (x,), attributes = inputs_of(node, 1), node.attributes
    if attributes.get_int("storage_order") or attributes.get_string("auto_pad", "NOTSET").startswith("SAME"):
        raise CannotLower("its indices count by columns, or its padding is automatic")
    shape, kernel = fixed_shape(x), attributes["kernel_shape"].as_ints()
    strides, dilations = (attributes.get_ints(key, [1] * len(kernel)) for key in ("strides", "dilations"))
    befores = attributes.get_ints("pads", [0] * len(kernel))
    maxima, places = splice.op("MaxPool", x, **attributes_of(node)), splice.constant(0)
    for taps in reversed(list(itertools.product(*map(range, kernel)))):
        seen, place, is_inside = x, np.zeros((), np.int64), np.ones((), bool)
        for axis, (tap, length, count) in enumerate(
            zip(taps, shape[2:], fixed_shape(node.outputs[0])[2:], strict=True)
        ):
            along = np.arange(count) * strides[axis] + tap * dilations[axis] - befores[axis]
            seen = splice.op("Gather", seen, along.clip(0, length - 1), axis=axis + 2)
            place = np.add.outer(place * length, along)
            is_inside = np.logical_and.outer(is_inside, (along >= 0) & (along < length))
        places = splice.op("Where", splice.op("And", splice.op("Equal", seen, maxima), is_inside), place, places)
    planes = np.arange(math.prod(shape[:2])).reshape(*shape[:2], *[1] * len(kernel)) * math.prod(shape[2:])
    return [maxima, splice.op("Add", places, planes)]


def _unpool(splice: Splice, node: ir.Node) -> Replacement:
    x, places, sizes = inputs_of(node, 3)
    shape = fixed_shape(node.outputs[0]) if sizes is None else fixed_value(sizes, "shape").tolist()
    zeros = splice.like(x, np.zeros(math.prod(shape)))
    filled = splice.op("ScatterElements", zeros, splice.reshape(places, [-1]), splice.reshape(x, [-1]))
    return [splice.reshape(filled, shape)]


def _aligned_regions(splice: Splice, node: ir.Node) -> Replacement | None:
    """TVM takes half a pixel off the regions before it scales them, so they come to it scaled."""
    if (scale := node.attributes.get_float("spatial_scale", 1.0)) == 1:
        return None
    x, regions, pictures = inputs_of(node, 3)
    scaled = splice.op("Mul", regions, splice.like(regions, scale))
    return [splice.op("RoiAlign", x, scaled, pictures, **attributes_of(node, "spatial_scale"))]


RULES: dict[tuple[str, str], Rule] = {
    ("", "IsInf"): _is_infinite,
    ("", "LpNormalization"): _lp_normalization,
    ("", "MaxPool"): _places_of_maxima,
    ("", "MaxUnpool"): _unpool,
    ("", "OneHot"): _one_hot,
    ("", "ReduceMax"): _any_or_all,
    ("", "ReduceMin"): _any_or_all,
    ("", "ReverseSequence"): _reverse_sequence,
    ("", "RoiAlign"): _aligned_regions,
}
