"""Runs of Cast, Reshape, Slice and Concat that one node, or none, can do."""

import itertools

import numpy as np
import onnx_ir as ir

from studio.core.passes.constant_folding import constant_reshape_target
from studio.core.passes.matching import (
    RESHAPES,
    attribute,
    exclusive_producer,
    first_input,
    int_list,
    operands,
    producer_of,
    rank_of,
    slice_ranges,
    symbolic_shape,
)
from studio.core.passes.rewriter import Match, Rewriter, rule
from studio.core.steps.optimize.no_ops import bypass


@rule("Cast")
def cast_chain(node: ir.Node, rewriter: Rewriter) -> Match | None:
    """Only where the first Cast loses nothing: going through an integer, say, rounds on purpose."""
    before = producer_of(node.inputs[0], "Cast")
    if before is None or not _is_lossless_cast(first_input(before).dtype, first_input(node).dtype):
        return None
    if first_input(before).dtype == attribute(node, "to"):
        return bypass(node, first_input(before), (before,))
    return Match([before, node], lambda: rewriter.like(node, first_input(before)))


def _is_lossless_cast(source: ir.DataType | None, target: ir.DataType | None) -> bool:
    if source is None or target is None:
        return False
    narrow, wide = source.numpy(), target.numpy()
    if narrow.kind not in "biuf" or wide.kind not in "biuf" or (narrow.kind != "f" and narrow.itemsize == 8):
        return False
    return bool(np.can_cast(narrow, wide, "safe"))


@rule(*RESHAPES)
def reshape_chain(node: ir.Node, rewriter: Rewriter) -> Match | None:
    before = producer_of(node.inputs[0], *RESHAPES)
    if before is None:
        return None
    source, after = first_input(before), symbolic_shape(node.outputs[0])
    if after is not None and after == symbolic_shape(source):
        return bypass(node, source, (before,))
    if before.op_type == node.op_type == "Unsqueeze" and (axes := _joined_axes(before, node)):
        return Match([before, node], lambda: rewriter.op("Unsqueeze", source, axes=axes))
    shape = int_list(node, "shape", 1) if node.op_type == "Reshape" else None
    if not shape or 0 in shape:
        shape = None if after is None or 0 in after else constant_reshape_target(rewriter, source, list(after))
    if shape is None or rewriter.opset < 5 or not exclusive_producer(node.inputs[0], *RESHAPES):
        return None
    return Match([before, node], lambda: rewriter.op("Reshape", source, shape))


def _joined_axes(before: ir.Node, node: ir.Node) -> list[int] | None:
    rank, first, second = rank_of(before.inputs[0]), int_list(before, "axes", 1), int_list(node, "axes", 1)
    if rank is None or not first or not second:
        return None
    marks = np.expand_dims(np.expand_dims(np.empty([0] * rank), first), second)
    return [axis for axis, size in enumerate(marks.shape) if size == 1]


@rule("Slice")
def slice_chain(node: ir.Node, rewriter: Rewriter) -> Match | None:
    before = exclusive_producer(node.inputs[0], "Slice")
    if before is None or (ranges := slice_ranges(before)) is None or (later := slice_ranges(node)) is None:
        return None
    sizes = symbolic_shape(before.inputs[0]) or ()
    for axis, taken in later.items():
        if axis in ranges:
            size = sizes[axis] if sizes else None
            if not isinstance(size, int) or min(ranges[axis].step, taken.step) < 1:
                return None
            both = range(size)[ranges[axis]][taken]
            taken = slice(both.start, max(both.stop, both.start), both.step)
        ranges[axis] = taken
    return Match([before, node], lambda: make_slice(rewriter, first_input(before), ranges))


def make_slice(rewriter: Rewriter, source: ir.Value, ranges: dict[int, slice]) -> ir.Value:
    starts, ends, steps = ([getattr(taken, part) for taken in ranges.values()] for part in ("start", "stop", "step"))
    return rewriter.op(
        "Slice", source, starts=starts, ends=ends, axes=list(ranges), steps=steps if set(steps) != {1} else None
    )


@rule("Concat")
def concat_chain(node: ir.Node, rewriter: Rewriter) -> Match | None:
    inner = {
        value: before
        for value in operands(node)
        if (before := exclusive_producer(value, "Concat")) and _axis(before) == _axis(node)
    }
    if not inner:
        return None
    parts = [part for value in operands(node) for part in (operands(inner[value]) if value in inner else [value])]
    return Match([*inner.values(), node], lambda: rewriter.like(node, *parts))


@rule("Concat")
def rejoined_slices(node: ir.Node, rewriter: Rewriter) -> Match | None:
    """Replace a Concat of adjacent Slices of one tensor with a single Slice."""
    axis, slices = _axis(node), [producer for value in node.inputs if (producer := producer_of(value, "Slice"))]
    if len(slices) != len(node.inputs) or len({first_input(each) for each in slices}) != 1:
        return None
    source, taken = first_input(slices[0]), [slice_ranges(each) or {} for each in slices]
    size = dict(enumerate(symbolic_shape(source) or ())).get(axis)
    if not isinstance(size, int) or any(list(ranges) != [axis] or ranges[axis].step != 1 for ranges in taken):
        return None
    pieces = [range(size)[ranges[axis]] for ranges in taken]
    if not all(pieces) or any(left.stop != right.start for left, right in itertools.pairwise(pieces)):
        return None
    joined = {axis: slice(pieces[0].start, pieces[-1].stop, 1)}
    return Match([*slices, node], lambda: make_slice(rewriter, source, joined))


def _axis(concat: ir.Node) -> int:
    axis: int = attribute(concat, "axis", 1)
    return axis + (rank_of(concat.outputs[0]) or 0) if axis < 0 else axis
