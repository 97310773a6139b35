"""Operators that move elements by computed or tabulated positions, as Gathers."""

import itertools
import math

import numpy as np
import onnx_ir as ir

from studio.core.model.builder import check_allocation_size
from studio.core.passes.matching import CannotRewrite, attribute, attributes, inputs_of, require_constant, require_shape
from studio.core.passes.padding import window_axes
from studio.core.passes.rewriter import Replacement, Rewriter, decomposition


@decomposition("Col2Im")
def _columns_to_image(node: ir.Node, rewriter: Rewriter) -> Replacement:
    """Each pixel sums, for each tap, the one block that covers it with that tap, or else a spare zero."""
    x, image, block = inputs_of(node, 3)
    sizes, kernel = (require_constant(value, "shape").tolist() for value in (image, block))
    (batch, rows, blocks), taps = require_shape(x), math.prod(kernel)
    check_allocation_size(taps, *sizes)
    windows, table = window_axes(attributes(node).get, kernel), []
    for number, tap in enumerate(itertools.product(*map(range, kernel))):
        index, is_covered = np.zeros((), np.int64), np.ones((), bool)
        for size, step, window in zip(sizes, tap, windows, strict=True):
            along, rest = np.divmod(np.arange(size) + window.pads(size)[0] - step * window.dilation, window.stride)
            index = np.add.outer(index * window.output_size(size), along)
            is_covered = np.logical_and.outer(
                is_covered, (rest == 0) & (along >= 0) & (along < window.output_size(size))
            )
        table.append(np.where(is_covered, number * blocks + index, taps * blocks))
    flat = rewriter.op("Pad", rewriter.reshape(x, [batch, rows // taps, -1]), [0, 0, 0, 0, 0, 1])
    return [rewriter.op("ReduceSum", rewriter.gather(flat, np.stack(table), 2), axes=[2], keepdims=0)]


@decomposition("DeformConv")
def _deformable_convolution(node: ir.Node, rewriter: Rewriter) -> Replacement:
    """The taps are sampled bilinearly, and then are the channels of a 1x1 convolution."""
    (x, weights, offsets, bias, mask), op = inputs_of(node, 5), rewriter.op
    if len(require_shape(x)) != 4:
        raise CannotRewrite("it has other than two spatial axes")
    (batch, channels, *sizes), (outputs, _, *kernel) = require_shape(x), require_shape(weights)
    groups, taps, places = attribute(node, "offset_group", 1), math.prod(kernel), require_shape(offsets)[2:]
    check_allocation_size(taps, *places)
    grid, shape = np.indices([*kernel, *places]), [batch, groups, taps, *places]
    offsets, neighbours = rewriter.reshape(offsets, [batch, groups, taps, 2, *places]), []
    for axis, (size, window) in enumerate(zip(sizes, window_axes(attributes(node).get, kernel), strict=True)):
        usual = grid[axis] * window.dilation + grid[2 + axis] * window.stride - window.pads(size)[0]
        position = op("Add", rewriter.gather(offsets, axis, 3), rewriter.weight(usual.reshape(shape[2:]), x))
        neighbours.append(_neighbours(rewriter, position, size))
    by_group = op("Transpose", rewriter.reshape(x, [batch * groups, channels // groups, -1]), perm=[0, 2, 1])
    pixels = rewriter.reshape(by_group, [-1, channels // groups])
    firsts, total = np.arange(batch * groups).reshape(batch, groups, 1, 1, 1) * math.prod(sizes), None
    for (row, down), (column, across) in itertools.product(*neighbours):
        share = op("Mul", down, across)
        share = op("Unsqueeze", op("Mul", share, rewriter.reshape(mask, shape)) if mask else share, axes=[5])
        part = op("Mul", rewriter.gather(pixels, op("Add", op("Add", op("Mul", row, sizes[1]), column), firsts)), share)
        total = op("Add", total, part) if total else part
    sampled = rewriter.reshape(op("Transpose", total, perm=[0, 1, 5, 2, 3, 4]), [batch, channels * taps, *places])
    result = op("Conv", sampled, rewriter.reshape(weights, [outputs, -1, 1, 1]), group=attribute(node, "group", 1))
    return [op("Add", result, rewriter.reshape(bias, [-1, 1, 1])) if bias else result]


def _neighbours(rewriter: Rewriter, position: ir.Value, size: int) -> list[tuple[ir.Value, ir.Value]]:
    """The index on either side of a position, and its share, which is 0 outside the axis."""
    op, found = rewriter.op, []
    zero, one, end = (rewriter.weight(number, position) for number in (0, 1, size))
    low = op("Floor", position)
    for index in (low, op("Add", low, one)):
        is_inside = op("And", op("LessOrEqual", zero, index), op("Less", index, end))
        share = op("Where", is_inside, op("Sub", one, op("Abs", op("Sub", position, index))), zero)
        found.append((op("Cast", op("Where", is_inside, index, zero), to=ir.DataType.INT64), share))
    return found


@decomposition("TensorScatter")
def _update_cache(node: ir.Node, rewriter: Rewriter) -> Replacement:
    (cache, update, starts), op = inputs_of(node, 3), rewriter.op
    shape, axis = require_shape(cache), attribute(node, "axis", -2) % len(require_shape(cache))
    length, lines = require_shape(update)[axis], math.prod(shape[:axis])
    starts = rewriter.reshape(starts or rewriter.constant([0]), [-1, *[1] * axis])
    steps = op("Sub", np.arange(shape[axis]), starts)
    if attribute(node, "mode", "linear") == "circular":
        steps = op("Mod", steps, shape[axis])
    is_new = op("And", op("LessOrEqual", 0, steps), op("Less", steps, length))
    rows = op("Add", op("Where", is_new, steps, 0), np.arange(lines).reshape(*shape[:axis], 1) * length)
    new = rewriter.gather(rewriter.reshape(update, [lines * length, *shape[axis + 1 :]]), rows)
    return [op("Where", rewriter.reshape(is_new, [*require_shape(is_new), *[1] * len(shape[axis + 1 :])]), new, cache)]


@decomposition("ArrayFeatureExtractor", domain="ai.onnx.ml")
def _features(node: ir.Node, rewriter: Rewriter) -> Replacement:
    x, indices = inputs_of(node, 2)
    rows = x if len(require_shape(x)) > 1 else rewriter.reshape(x, [1, -1])
    return [rewriter.gather(rows, rewriter.reshape(indices, [-1]), -1)]


RULES = [_columns_to_image, _deformable_convolution, _update_cache, _features]
