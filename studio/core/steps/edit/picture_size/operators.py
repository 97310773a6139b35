"""What each operator needs at another picture size.

A rule notes its changes in the trace, and returns the axes of the node's outputs where sizes alone do not tell them.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from studio.core.passes.matching import attribute, is_op, operand, producer_of
from studio.core.steps.edit.picture_size.axes import (
    Axis,
    CannotAdapt,
    changes,
    concatenated,
    direction_of,
    is_spatial,
    leaves,
    moved_bound,
    part_bounds,
    parts_of,
    plain_axis,
    regrouped,
    sizes_of,
)
from studio.core.steps.edit.picture_size.shapes import Shapes
from studio.core.steps.edit.picture_size.tables import regenerated
from studio.core.steps.edit.picture_size.tracing import MISFIT, TOO_SMALL, Trace

Axes = Sequence[Axis]
Outputs = Sequence[Axes] | None
_Rule = Callable[[Trace, ir.Node, Axes], Outputs]
_RULES: dict[str, _Rule] = {}
_POOLS = ("AveragePool", "MaxPool", "LpPool")
_TO_THE_END = 2**31 - 1


def adapt(trace: Trace, node: ir.Node) -> Outputs:
    """A rule is given the axes of the node's first input that is computed from the model's inputs."""
    axes = trace.axes(next((value for value in node.inputs if value in trace.data), None))
    rule = _RULES.get(node.op_type)
    if rule is None or node.domain or axes is None or trace.old.shape(node.outputs[0]) is None:
        return None
    return rule(trace, node, axes)


def _rule(*op_types: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(op_types, rule))
        return rule

    return register


def _numbers(shapes: Shapes, node: ir.Node, index: int, name: str = "") -> list[int] | None:
    """An input's integers, which old opsets have in the attribute `name`."""
    if name in node.attributes:
        return list(attribute(node, name))
    data = shapes.data(operand(node, index))
    return None if data is None else [int(number) for number in data.flat]


def _set_numbers(trace: Trace, node: ir.Node, index: int, numbers: Sequence[int], name: str = "") -> None:
    if list(numbers) != _numbers(trace.new, node, index, name):
        held = trace.old.data(operand(node, index))
        array = np.array(numbers, np.int64 if held is None else held.dtype)
        trace.change(node, name if name in node.attributes else index, array)


def _old_shape(trace: Trace, value: ir.Value | None) -> tuple[int, ...]:
    return trace.old.shape(value) or ()


def _is_fixed(trace: Trace, value: ir.Value | None) -> bool:
    return value is not None and value not in trace.data and value not in trace.following


@_rule("Transpose")
def _transpose(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    return [[axes[at] for at in attribute(node, "perm", range(len(axes))[::-1])]]


@_rule("Flatten")
def _flatten(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    at = attribute(node, "axis", 1)
    return [[sum(axes[:at], ()), sum(axes[at:], ())]]


@_rule("Reshape")
def _reshape(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    shape, old = _old_shape(trace, node.outputs[0]), _numbers(trace.old, node, 1, "shape")
    count, new_count = sizes_of(sum(axes, ()))
    if old is None or not count or not any(map(is_spatial, axes)):
        return None
    if math.prod(shape) != count:
        raise CannotAdapt(MISFIT)
    new = _numbers(trace.new, node, 1, "shape") or old
    own = [sizes_of(axes[at])[1] if size == 0 else size for at, size in enumerate(new)]
    own = [new_count // -math.prod(own) if size == -1 else size for size in own]
    adapts_itself = (new != old or not changes(sum(axes, ()))) and math.prod(own) == new_count
    try:
        result = regrouped(axes, shape, [at for at, size in enumerate(new) if size <= 0 or size != old[at]])
    except CannotAdapt:
        if adapts_itself:
            return None
        raise
    wanted = [sizes_of(axis)[1] for axis in result]
    if adapts_itself:
        return [result] if wanted == own else None
    kept = [given == -1 or was == size for given, was, size in zip(new, own, wanted, strict=True)]
    _set_numbers(trace, node, 1, np.where(kept, new, wanted).tolist(), "shape")
    return [result]


@_rule("Resize")
def _resize(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    """A map is resized to match an earlier one, or by a whole factor. Any other size is meant as it stands."""
    old = _numbers(trace.old, node, 3)
    if not old:
        return None
    new, result = _numbers(trace.new, node, 3) or list(old), list(axes)
    for index, at in enumerate(at % len(axes) for at in attribute(node, "axes", range(len(axes)))):
        size, (before, after) = old[index], sizes_of(axes[at])
        like = axes[at] if size == before else trace.earlier_axis(len(axes), at, size)
        if new[index] == size and like is not None:
            new[index] = sizes_of(like)[1]
        elif new[index] == size and max(size, before) % min(size, before) == 0:
            new[index] = size * after // before
        result[at] = plain_axis(size, new[index], direction_of(like or axes[at]))
    _set_numbers(trace, node, 3, new)
    return [result] if attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch" else None


@_rule("Expand", "Tile")
def _repeat(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    """A single value that is repeated to the size of an earlier map follows that map."""
    old, shape = _numbers(trace.old, node, 1), _old_shape(trace, node.outputs[0])
    if not old:
        return None
    new, result = _numbers(trace.new, node, 1) or list(old), [*[()] * (len(shape) - len(axes)), *axes]
    for at in range(-len(old), 0):
        own = result[at]
        if old[at] == 1 == new[at]:
            continue
        if own and node.op_type == "Tile":
            result[at] = (*plain_axis(old[at], new[at]), *own)
            continue
        like = own or trace.earlier_axis(len(shape), len(shape) + at, old[at]) or ()
        if like and new[at] == old[at]:
            new[at] = sizes_of(like)[1]
        result[at] = like if sizes_of(like) == (old[at], new[at]) else plain_axis(old[at], new[at])
    _set_numbers(trace, node, 1, new)
    return [result]


@_rule("Slice")
def _slice(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    old_starts, old_ends = _numbers(trace.old, node, 1, "starts"), _numbers(trace.old, node, 2, "ends")
    if old_starts is None or old_ends is None:
        return None
    starts = _numbers(trace.new, node, 1, "starts") or list(old_starts)
    ends = _numbers(trace.new, node, 2, "ends") or list(old_ends)
    steps, result = _numbers(trace.old, node, 4) or [1] * len(starts), list(axes)
    for index, at in enumerate(_numbers(trace.old, node, 3, "axes") or range(len(starts))):
        axis, step, (old, new) = axes[at], steps[index], sizes_of(axes[at])
        was = slice(old_starts[index], old_ends[index], step)
        if changes(axis) and (starts[index], ends[index]) == (was.start, was.stop):
            like = trace.earlier_axis(len(axes), at % len(axes), len(range(old)[was]))
            starts[index], ends[index] = _moved_slice(axis, was, like)
        result[at] = _part_of(axis, range(old)[was], range(new)[starts[index] : ends[index] : step])
    _set_numbers(trace, node, 1, starts, "starts")
    _set_numbers(trace, node, 2, ends, "ends")
    return [result]


def _moved_slice(axis: Axis, was: slice, like: Axis | None) -> tuple[int, int]:
    """`like` is an earlier map as long as the slice, which is then a crop to that map's size."""
    (old, new), start, end = sizes_of(axis), was.start, was.stop
    if like and was.step == 1 and start >= 0 and 1 < end < old and direction_of(axis) != "unknown":
        length = sizes_of(like)[1]
        start = (new - length) // 2 if start and start == (old - (end - start)) // 2 else start
        if start < 0 or start + length > new:
            raise CannotAdapt(MISFIT)
        return start, start + length

    def moved(bound: int) -> int:
        if bound >= old or bound < -old:
            return bound if abs(bound) >= _TO_THE_END else bound + (new - old) * (1 if bound > 0 else -1)
        if bound < 0:
            return bound if direction_of(axis) != "unknown" else moved_bound(axis, old + bound) - new
        return bound if bound < was.step else moved_bound(axis, bound)

    return moved(start), moved(end)


def _part_of(axis: Axis, old: range, new: range) -> Axis:
    bounds, ends = part_bounds(axis), [(old.start, new.start), (old.stop, new.stop)]
    if old and old.step == 1 and all(end in bounds for end in ends):
        return concatenated(parts_of(axis)[slice(*map(bounds.index, ends))])
    return plain_axis(len(old), len(new), direction_of(axis))


@_rule("Split")
def _split(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    at, old = attribute(node, "axis", 0) % len(axes), _numbers(trace.old, node, 1, "split")
    if not old or not is_spatial(axes[at]):
        return None
    old_bounds = list(itertools.accumulate(old, initial=0))
    bounds = list(itertools.accumulate(_numbers(trace.new, node, 1, "split") or old, initial=0))
    if bounds == old_bounds and changes(axes[at]):
        is_even = len(set(old)) == 1 and len(parts_of(axes[at])) == 1
        share = sizes_of(axes[at])[1] // len(old)
        bounds = [share * n if is_even else moved_bound(axes[at], bound) for n, bound in enumerate(old_bounds)]
        _set_numbers(trace, node, 1, np.diff(bounds).tolist(), "split")
    pieces = zip(itertools.pairwise(old_bounds), itertools.pairwise(bounds), strict=True)
    return [[*axes[:at], _part_of(axes[at], range(*was), range(*now)), *axes[at + 1 :]] for was, now in pieces]


@_rule("Concat")
def _concat(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    at, parts = attribute(node, "axis", 0) % len(axes), []
    for index, value in enumerate(node.inputs):
        own = trace.axes(value)
        if own is None and value in trace.data:
            return None
        length = _old_shape(trace, value)[at]
        parts.append(own[at] if own else plain_axis(length, length))
        _fit_table(trace, node, index, [*axes[:at], parts[-1], *axes[at + 1 :]])
    return [[*axes[:at], concatenated(parts), *axes[at + 1 :]]]


@_rule(*_POOLS)
def _pool(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    """A global or adaptive pool that was written with a fixed kernel keeps the size of its result."""
    kernel = list(attribute(node, "kernel_shape"))
    strides, cells = list(attribute(node, "strides", [1] * len(kernel))), _old_shape(trace, node.outputs[0])[2:]
    if any(attribute(node, "pads", ())) or "SAME" in attribute(node, "auto_pad", "") or _is_downsampling(trace, node):
        return None
    is_adaptive = kernel == strides and _is_in_pyramid(trace, node)
    for at, (old, new) in enumerate(map(sizes_of, axes[2:])):
        if kernel[at] * cells[at] == old and (is_adaptive or (cells[at] == 1 and (old > 1 or max(kernel) == 1))):
            if new % cells[at]:
                raise CannotAdapt(f"would have to divide {new} by {cells[at]}")
            strides[at] = new // cells[at] if strides[at] == kernel[at] else strides[at]
            kernel[at] = new // cells[at]
    _set_numbers(trace, node, 1, kernel, "kernel_shape")
    if "strides" in node.attributes:
        _set_numbers(trace, node, 1, strides, "strides")
    return None


def _is_global(trace: Trace, pool: ir.Node) -> bool:
    return set(_old_shape(trace, pool.outputs[0])[2:]) == {1}


def _is_downsampling(trace: Trace, pool: ir.Node) -> bool:
    """Whether it covers its map only by chance: the model has the same pool on larger maps too."""

    def form(node: ir.Node) -> object:
        return node.op_type, attribute(node, "kernel_shape"), attribute(node, "strides")

    alike = (node for node in pool.graph or () if node.op_type == pool.op_type and form(node) == form(pool))
    return _is_global(trace, pool) and not all(_is_global(trace, node) for node in alike)


def _is_in_pyramid(trace: Trace, pool: ir.Node) -> bool:
    """Pyramid pooling, as in PSPNet, averages one map down to several fixed sizes, of which the first is 1."""
    readers = pool.inputs[0].consumers() if pool.inputs[0] else ()
    pools = [node for node in readers if is_op(node, "AveragePool", "GlobalAveragePool", "ReduceMean")]
    siblings = [node for node in pools if len(set(_old_shape(trace, node.outputs[0])[2:])) == 1]
    return len(siblings) > 2 and pool in siblings and any(_is_global(trace, node) for node in siblings)


@_rule("TopK")
def _top_k(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    at = attribute(node, "axis", -1) % len(axes)
    k, (old, new) = _old_shape(trace, node.outputs[0])[at], sizes_of(axes[at])
    (new_k,) = _numbers(trace.new, node, 1) or [k]
    if _is_fixed(trace, operand(node, 1)):
        new_k = new if k == old else min(k, new)
        _set_numbers(trace, node, 1, [new_k])
    return [[*axes[:at], plain_axis(k, new_k), *axes[at + 1 :]]] * 2


@_rule("Gather")
def _gather(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    picks_inside = _is_fixed(trace, node.inputs[1]) and _numbers(trace.old, node, 1) not in ([0], [-1])
    if picks_inside and changes(axes[attribute(node, "axis", 0)]):
        raise CannotAdapt("picks positions by their numbers, which mean others at another size", is_final=True)
    return None


@_rule("Gemm", "MatMul", "MatMulInteger", "QLinearMatMul")
def _dense(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    """Checked here because a picture of another shape may have as many pixels, and would then run."""
    left, right = node.inputs[0], node.inputs[3 if node.op_type == "QLinearMatMul" else 1]
    if _is_fixed(trace, right):
        summed = axes[0 if attribute(node, "transA", 0) else -1]
    else:
        summed = axes[-1 if attribute(node, "transB", 0) else -min(2, len(axes))] if _is_fixed(trace, left) else ()
    if changes(summed):
        raise CannotAdapt("is a dense layer with a weight for each position in the picture", is_final=True)
    return None


@_rule("Conv", "ConvTranspose", "ConvInteger", "QLinearConv")
def _convolution(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    if node.inputs[0] not in trace.data:
        return None
    if changes(axes[1]) and _is_fixed(trace, node.inputs[1]):
        raise CannotAdapt("has a weight for each position in the picture", is_final=True)
    if node.op_type == "Conv" and "SAME" not in attribute(node, "auto_pad", ""):
        # ONNX's inference gives a size of 1 where the kernel does not quite fit.
        kernel = np.array(_old_shape(trace, node.inputs[1])[2:] or 1)
        reach = (kernel - 1) * np.array(attribute(node, "dilations", 1)) + 1
        padding = np.reshape(attribute(node, "pads", (0, 0)), (2, -1)).sum(0)
        if (padding + [sizes_of(axis)[1] for axis in axes[2:]] < reach).any():
            raise CannotAdapt(TOO_SMALL)
    if given := attribute(node, "output_shape"):
        pairs = zip(given[2 - len(axes) :], attribute(node, "strides", [1] * len(given)), axes[2:], strict=False)
        grown = [size + stride * (sizes_of(axis)[1] - sizes_of(axis)[0]) for size, stride, axis in pairs]
        _set_numbers(trace, node, 1, [*given[: 2 - len(axes)], *grown], "output_shape")
    return None


@_rule("ScatterND")
def _scatter(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    """An assignment to a slice, as in y[..., :2] = xy, is exported with a table of all the indices."""
    if updates := trace.axes(node.inputs[2]):
        *leading, depth = _old_shape(trace, node.inputs[1])
        whole = [plain_axis(*sizes_of(axis)) for axis in updates[: len(leading)]]
        _fit_table(trace, node, 1, [*whole, plain_axis(depth, depth)])
    return None


@_rule(
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Mean", "PRelu", "Clip", "LayerNormalization"),
    *("Where", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor"),
)
def _elementwise(trace: Trace, node: ir.Node, axes: Axes) -> Outputs:
    shape = _old_shape(trace, node.outputs[0])
    known = [own for value in node.inputs if value in trace.data and (own := trace.axes(value))]
    result = [
        next((own[at] for own in known if len(own) >= -at and own[at] and sizes_of(own[at])[0] == shape[at]), ())
        for at in range(-len(shape), 0)
    ]
    for index, value in enumerate(node.inputs):
        if not _fit_table(trace, node, index, result) and _is_fixed(trace, value):
            _fit_divisor_of_sum(trace, node, index)
            if not trace.decoded.isdisjoint(node.inputs) and node.op_type in ("Mul", "Div", "Clip", "Min"):
                _fit_picture_size(trace, node, index, result)
    return None


def _fit_table(trace: Trace, node: ir.Node, index: int, axes: Axes) -> bool:
    """Regenerate an input that has an entry for each position of `axes`. Returns whether it is such a table."""
    value = node.inputs[index]
    shape = _old_shape(trace, value)
    if value is None or value in trace.data or not shape or len(shape) > len(axes):
        return False
    pairs = zip(shape, axes[-len(shape) :], strict=True)
    own = [axis if 1 < size == sizes_of(axis)[0] else plain_axis(size, size) for size, axis in pairs]
    if not any(map(is_spatial, own)):
        return False
    fits = trace.new.shape(value) == tuple(sizes_of(axis)[1] for axis in own)
    if changes(sum(own, ())) and not (value in trace.following and fits):
        table = trace.old.computed(value)
        if table is None:
            raise CannotAdapt("reads a table that is made for the old size", is_final=True)
        trace.change(node, index, regenerated(table, own, trace.old_size, trace.new_size))
        if node.op_type in ("Add", "Sub") and len(np.unique(table)) > 1:
            trace.decoded.add(node.outputs[0])
    return True


def _fit_divisor_of_sum(trace: Trace, node: ir.Node, index: int) -> None:
    """A mean over the picture may be written as a sum and a division."""
    total = producer_of(node.inputs[0], "ReduceSum") if node.op_type in ("Mul", "Div") and index == 1 else None
    number, axes = trace.old.data(node.inputs[index]), trace.axes(total.inputs[0]) if total else None
    if total and axes and number is not None and number.size == 1:
        summed = _numbers(trace.old, total, 1, "axes") or range(len(axes))
        old, new = sizes_of(factor for at in summed for factor in axes[at])
        power = 1 if node.op_type == "Div" else -1
        if old != new and number == np.array(old**power, number.dtype):
            trace.change(node, index, np.full_like(number, new**power))


def _fit_picture_size(trace: Trace, node: ir.Node, index: int, axes: Axes) -> None:
    """Boxes may be scaled by the picture's width and height, or clipped to them."""
    numbers = trace.old.data(node.inputs[index])
    if numbers is None or numbers.dtype.kind != "f" or numbers.size not in (1, 2, 4):
        return
    old, new = np.array(trace.old_size[::-1], float), np.array(trace.new_size[::-1], float)
    forms = [(old, new), (1 / old, 1 / new)] if node.op_type in ("Mul", "Div") else [(old, new), (old - 1, new - 1)]
    for was, now in forms:
        if numbers.size > 1 and np.array_equal(numbers, np.resize(was, numbers.shape).astype(numbers.dtype)):
            trace.change(node, index, np.resize(now, numbers.shape).astype(numbers.dtype))
        elif numbers.size == 1 and (meant := set(now[was.astype(numbers.dtype) == numbers.item()])):
            if len(meant) > 1:
                raise CannotAdapt("has one number for both the width and the height of the picture")
            trace.change(node, index, np.full_like(numbers, meant.pop()))
    cells = {factor.old for factor in leaves(sum(axes, ())) if factor.old != factor.new and factor.old > 2}
    if node.op_type == "Div" and node not in trace.changes and cells.issuperset(numbers.flat):
        raise CannotAdapt("divides boxes by the size of their grid, which other constants may hold too", is_final=True)
