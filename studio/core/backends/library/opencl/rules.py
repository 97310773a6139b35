"""Rewrites the nodes that TVM's front end gets wrong, or that it would run unsafely."""

import functools

import numpy as np
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.model.builder import GraphBuilder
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
from studio.core.runtime.ort.session import open_session

_BY_TUPLES = ("GatherND", "ScatterND")
_INDEXED = ("Gather", "GatherElements", "ScatterElements", *_BY_TUPLES)


def _run(op_type: str, opset: int, values: np.ndarray, **settings: object) -> np.ndarray:
    """What ONNX Runtime makes of one operator."""
    builder = GraphBuilder("probe", opset)
    builder.output(builder.op(op_type, builder.input("x", values.shape), **settings))  # type: ignore[arg-type]
    return np.asarray(open_session(builder.finish(), optimize=False, threads=1).run(None, {"x": values})[0])


def _resize(splice: Splice, node: ir.Node) -> Replacement:
    """Axis by axis, as weighted look-ups. Resizing an identity matrix shows the places and the weights."""
    x, _, scales, sizes = inputs_of(node, 4)
    settings, shape = attributes_of(node, "axes"), fixed_shape(x)
    if settings.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise CannotLower("it crops")
    if settings.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise CannotLower("it keeps the aspect ratio")
    by_size = sizes is not None and fixed_value(sizes, "size").size > 0
    amounts, dtype = fixed_value(sizes if by_size else scales, "scale"), x.dtype
    blends = settings.get("mode", "nearest") != "nearest"
    if blends_integers := blends and dtype.is_integer():
        x = splice.op("Cast", x, to=ir.DataType.FLOAT)
    for axis, amount in zip(node.attributes.get_ints("axes", range(len(shape))), amounts, strict=True):
        axis, old = axis % len(shape), shape[axis]
        if amount == (old if by_size else 1):
            continue
        wanted = {"sizes": np.array([old, amount])} if by_size else {"scales": np.array([1, amount], np.float32)}
        weights = _run("Resize", splice.opset, np.eye(old, dtype=np.float32), **settings, **wanted).T
        taps = np.argsort(-np.abs(weights), axis=1)[:, : np.count_nonzero(weights, axis=1).max()].T
        parts = [splice.op("Gather", x, tap.astype(np.int32), axis=axis) for tap in taps]
        if blends:
            shares = (weights[np.arange(len(tap)), tap].reshape(-1, *[1] * (len(shape) - axis - 1)) for tap in taps)
            parts = [splice.op("Mul", part, splice.like(x, share)) for part, share in zip(parts, shares, strict=True)]
        x = functools.reduce(lambda total, part: splice.op("Add", total, part), parts)
    if blends_integers:
        x = splice.op("Cast", splice.op("Clip", x, splice.like(x, dtype.min), splice.like(x, dtype.max)), to=dtype)
    return [x]


def _power(splice: Splice, node: ir.Node) -> Replacement | None:
    base, exponent = inputs_of(node, 2)
    return (
        None if base.dtype == exponent.dtype else [splice.op("Pow", base, splice.op("Cast", exponent, to=base.dtype))]
    )


def _explicit_pads(node: ir.Node, kernel: list[int], sizes: tuple[int, ...]) -> list[int]:
    """The pads that give results of these sizes with no rounding up and no automatic padding."""
    count, mode = len(kernel), node.attributes.get_string("auto_pad", "NOTSET")
    strides, dilations = (node.attributes.get_ints(key, [1] * count) for key in ("strides", "dilations"))
    befores, afters = [], []
    for axis, length in enumerate(fixed_shape(node.inputs[0])[2:]):
        total = max((sizes[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1 - length, 0)
        given = node.attributes.get_ints("pads", [0] * count)[axis]
        befores.append({"SAME_UPPER": total // 2, "SAME_LOWER": total - total // 2, "VALID": 0}.get(mode, given))
        afters.append(max(total - befores[-1], 0))
    return befores + afters


def _convolution(splice: Splice, node: ir.Node) -> Replacement:
    pads = _explicit_pads(node, list(fixed_shape(node.inputs[1])[2:]), fixed_shape(node.outputs[0])[2:])
    return [splice.op("Conv", *node.inputs, **attributes_of(node, "auto_pad", "pads"), pads=pads)]


def _pool(splice: Splice, node: ir.Node) -> Replacement:
    if len(node.outputs) > 1:
        raise CannotLower("it also gives the places of its maxima")
    x = inputs_of(node, 1)[0]
    ones = np.ones((1, 1, *fixed_shape(x)[2:]), np.float32)
    true_means = _run(node.op_type, splice.opset, ones, **attributes_of(node))
    pads = _explicit_pads(node, list(node.attributes["kernel_shape"].as_ints()), true_means.shape[2:])
    settings = attributes_of(node, "auto_pad", "pads", "ceil_mode", "count_include_pad")
    if node.op_type == "MaxPool":
        return [splice.op("MaxPool", x, **settings, pads=pads)]
    half = len(pads) // 2
    all_pads = [0, 0, *pads[:half], 0, 0, *pads[half:]]
    means = splice.op("AveragePool", splice.op("Pad", x, all_pads) if any(pads) else x, **settings)
    padded_ones = np.pad(ones, np.reshape(all_pads, (2, -1)).T)
    correction = true_means / _run("AveragePool", splice.opset, padded_ones, **settings)
    return [means if np.allclose(correction, 1) else splice.op("Mul", means, splice.like(x, correction))]


RULES: dict[tuple[str, str], Rule] = {
    ("", "Resize"): _resize,
    ("", "Pow"): _power,
    ("", "Conv"): _convolution,
    ("", "MaxPool"): _pool,
    ("", "AveragePool"): _pool,
}


def guard_indices(model: ir.Model) -> ir.Value | None:
    """TVM's kernels trust their indices, so these are kept in range. Gives a tensor that is 1 if one was not."""
    indexed = [node for node in model.graph if node.op_type in _INDEXED]
    splice, faults = Splice(model), []
    for node in indexed:
        (data, indices), first = inputs_of(node, 2), node.attributes.get_int("batch_dims", 0)
        if (known := constant_of(indices)) is not None and (known >= 0).all():
            continue
        shape = fixed_shape(data)
        by_tuples = node.op_type in _BY_TUPLES
        sizes = np.array(
            shape[first:][: fixed_shape(indices)[-1]] if by_tuples else shape[node.attributes.get_int("axis", 0)]
        )
        zero, from_end = splice.like(indices, 0), splice.op("Add", indices, splice.like(indices, sizes))
        forwards = splice.op("Where", splice.op("Less", indices, zero), from_end, indices)
        safe = splice.op("Min", splice.op("Max", forwards, zero), splice.like(indices, sizes - 1))
        node.replace_input_with(1, safe)
        moved = splice.op("Cast", splice.op("Not", splice.op("Equal", safe, forwards)), to=ir.DataType.FLOAT)
        faults.append(splice.op("ReduceMax", splice.reshape(moved, [-1])))
    fault = functools.reduce(lambda one, other: splice.op("Max", one, other), faults) if faults else None
    model.graph.sort()
    return fault
