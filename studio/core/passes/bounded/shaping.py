"""The operators that rearrange a padded tensor, or make one of a given size."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from studio.core.passes.bounded.context import Bounder, Bounding, Padded
from studio.core.passes.bounded.counts import Count, Dim, high, low
from studio.core.passes.matching import CannotRewrite, attribute, attributes, inputs_of, operands, permutation


def broadcast(b: Bounding, shapes: Sequence[Sequence[Dim]]) -> list[Dim]:
    """The shape that these broadcast to. A count may turn out to be 1."""
    dims: list[Dim] = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = list(dict.fromkeys(shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1))
        size, *others = [each for each in sizes if isinstance(each, int)][:1] or sizes or [1]
        for other in others:
            size = b.choice(b.op("Equal", b.value_of(size), 1), other, size)
        dims.append(size)
    return dims


def aligned(b: Bounding, tensor: Padded, dims: Sequence[Dim]) -> ir.Value:
    """The tensor in a shape that broadcasts to the bounds of `dims`."""
    value = tensor.value
    for axis, (own, size) in enumerate(zip(tensor.dims, dims[len(dims) - len(tensor.dims) :], strict=True)):
        if own not in (1, size):
            positions = b.op("Where", b.op("Equal", b.value_of(own), 1), 0, b.positions(size))
            value = b.taken(value, positions, axis)
    return value


def _is_packed(dims: Sequence[Dim]) -> bool:
    """Whether the used elements come first in memory."""
    return all(isinstance(size, int) for size in [size for size in dims if size != 1][1:])


def reshape(b: Bounding, tensor: Padded, dims: Sequence[Dim]) -> Padded:
    if [size for size in tensor.dims if size != 1] == [size for size in dims if size != 1]:
        return b.reshaped(tensor.value, dims)
    flat = b.rewriter.reshape(tensor.value, [-1])
    if not _is_packed(tensor.dims):
        flat = b.compacted(flat, b.rewriter.reshape(b.op("Expand", b.used(tensor.dims), tensor.bounds), [-1]), 0)
    if _is_packed(dims):
        return b.reshaped(b.fitted(flat, [b.product(dims)]).value, dims)
    positions = b.value_of(0)
    for axis, size in enumerate(dims):
        positions = b.op("Add", b.op("Mul", positions, b.value_of(size)), b.positions(size, axis, len(dims)))
    return Padded(b.taken(flat, positions, 0), tuple(dims))


def _sizes(b: Bounding, value: ir.Value | None) -> list[Dim]:
    """Where a model runs, the sizes that it asks for are not negative."""
    return [b.maximum(size, 0) if isinstance(size, Count) else size for size in b.listed(value)]


def _reshape(b: Bounding, node: ir.Node) -> Padded:
    tensor, dims = b[node.inputs[0]], _sizes(b, node.inputs[1])
    if not attribute(node, "allowzero"):
        dims = [tensor.dims[axis] if size == 0 else size for axis, size in enumerate(dims)]
    if -1 in dims:
        own, others = list(tensor.dims), [size for size in dims if size != -1]
        for size in [size for size in others if isinstance(size, Count)]:
            if size in own:
                own.remove(size)
                others.remove(size)
        dims[dims.index(-1)] = b.quotient(b.product(own), b.product(others))
    return reshape(b, tensor, dims)


def _flatten(b: Bounding, node: ir.Node) -> Padded:
    tensor, axis = b[node.inputs[0]], attribute(node, "axis", 1)
    return reshape(b, tensor, [b.product(tensor.dims[:axis]), b.product(tensor.dims[axis:])])


def _squeeze(b: Bounding, node: ir.Node) -> Padded:
    tensor = b[node.inputs[0]]
    if not (axes := [axis % len(tensor.dims) for axis in b.listed(inputs_of(node, 2)[1])]):
        raise CannotRewrite("it names no axes, so the rank of its result depends on the data")
    cut = b.fitted(tensor.value, [1 if axis in axes else size for axis, size in enumerate(tensor.dims)])
    return b.reshaped(cut.value, [size for axis, size in enumerate(tensor.dims) if axis not in axes])


def _unsqueeze(b: Bounding, node: ir.Node) -> Padded:
    tensor, axes = b[node.inputs[0]], b.listed(node.inputs[1])
    dims = list(tensor.dims)
    for axis in sorted(axis % (len(dims) + len(axes)) for axis in axes):
        dims.insert(axis, 1)
    return b.reshaped(tensor.value, dims)


def _transpose(b: Bounding, node: ir.Node) -> Padded:
    tensor = b[node.inputs[0]]
    return Padded(b.rewriter.like(node, tensor.value), tuple(tensor.dims[axis] for axis in permutation(node) or ()))


def _steps(b: Bounding, start: Dim, end: Dim, step: Dim) -> Dim:
    """The length of a range."""
    if not isinstance(step, int):
        raise CannotRewrite("its step depends on the data")
    span = end - start if step > 0 else start - end
    return b.quotient(b.maximum(span, 0) + (abs(step) - 1), abs(step))


def _position(b: Bounding, index: Dim, size: Dim, least: int, most: Dim) -> Dim:
    """A Slice's start or end, from the front of the axis."""
    if low(index) < 0:
        index = index + size if high(index) < 0 else b.choice(b.op("Less", b.value_of(index), 0), index + size, index)
    return b.minimum(b.maximum(index, least), most)


def sliced(b: Bounding, tensor: Padded, axis: int, start: Dim, end: Dim, step: int = 1) -> Padded:
    size, last = tensor.dims[axis], -(step < 0)
    start, end = _position(b, start, size, 0, size + last), _position(b, end, size, last, size + last)
    dims = list(tensor.dims)
    dims[axis] = _steps(b, start, end, step)
    if isinstance(start, int) and step > 0:
        part = b.op("Slice", tensor.value, starts=[start], ends=[high(size)], axes=[axis], steps=[step])
        return b.fitted(part, dims)
    return Padded(b.taken(tensor.value, b.op("Add", b.positions(dims[axis]) * step, b.value_of(start)), axis), (*dims,))


def _slice(b: Bounding, node: ir.Node) -> Padded:
    tensor, (starts, ends, axes, steps) = b[node.inputs[0]], map(b.listed, inputs_of(node, 5)[1:])
    for axis, *taken in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True):
        tensor = sliced(b, tensor, axis % len(tensor.dims), *taken)
    return tensor


def _split(b: Bounding, node: ir.Node) -> list[Padded]:
    tensor, count = b[node.inputs[0]], len(node.outputs)
    axis = attribute(node, "axis", 0) % len(tensor.dims)
    lengths = b.listed(inputs_of(node, 2)[1]) or [_steps(b, 0, tensor.dims[axis], count)] * count
    return [sliced(b, tensor, axis, sum(lengths[:part]), sum(lengths[: part + 1])) for part in range(count)]


def _concat(b: Bounding, node: ir.Node) -> Padded:
    parts = [b[value] for value in operands(node)]
    axis = attribute(node, "axis") % len(parts[0].dims)
    dims = [min(sizes, key=high) for sizes in zip(*(part.dims for part in parts), strict=True)]
    lengths = [part.dims[axis] for part in parts]
    values = [b.fitted(part.value, [*dims[:axis], part.dims[axis], *dims[axis + 1 :]]).value for part in parts]
    joined, dims[axis] = b.op("Concat", *values, axis=axis), sum(lengths)
    if any(isinstance(length, Count) for length in lengths[:-1]):
        is_used = [b.used([length]) or np.ones(high(length), bool) for length in lengths]
        joined = b.compacted(joined, b.op("Concat", *is_used, axis=0), axis)
    return b.fitted(joined, dims)


def _pad(b: Bounding, node: ir.Node) -> Padded:
    if attribute(node, "mode", "constant") != "constant":
        raise CannotRewrite("it repeats the edge of a tensor whose size depends on the data")
    data, pads, filling, axes = inputs_of(node, 4)
    value, dims, amounts = data, list(b[data].dims), b.listed(pads)
    filling = b.rewriter.reshape(filling, []) if filling else b.rewriter.weight(0, data)
    befores, afters = amounts[: len(amounts) // 2], amounts[len(amounts) // 2 :]
    for axis, before, after in zip(b.listed(axes) or range(len(dims)), befores, afters, strict=True):
        if (before, after) != (0, 0):
            axis, size = axis % len(dims), dims[axis]
            dims[axis] = b.maximum(size + before + after, 0)
            places = b.op("Sub", b.positions(dims[axis], axis, len(dims)), b.value_of(before))
            is_inside = b.op("And", b.op("Less", -1, places), b.op("Less", places, b.value_of(size)))
            value = b.op("Where", is_inside, b.taken(value, b.rewriter.reshape(places, [-1]), axis), filling)
    return Padded(value, tuple(dims))


def _expand(b: Bounding, node: ir.Node) -> Padded:
    tensor = b[node.inputs[0]]
    dims = broadcast(b, [tensor.dims, _sizes(b, node.inputs[1])])
    return Padded(b.op("Expand", aligned(b, tensor, dims), [high(size) for size in dims]), tuple(dims))


def _tile(b: Bounding, node: ir.Node) -> Padded:
    tensor = b[node.inputs[0]]
    value, dims = tensor.value, list(tensor.dims)
    for axis, (size, repeats) in enumerate(zip(tensor.dims, _sizes(b, node.inputs[1]), strict=True)):
        if repeats != 1:
            dims[axis], period = b.times(size, repeats), b.value_of(b.maximum(size, 1))
            places = b.positions(dims[axis])
            value = b.taken(value, b.op("Sub", places, b.op("Mul", b.op("Div", places, period), period)), axis)
    return Padded(value, tuple(dims))


def _constant_of_shape(b: Bounding, node: ir.Node) -> Padded:
    dims, filling = _sizes(b, node.inputs[0]), attributes(node).get("value")
    number = np.zeros((), np.float32) if filling is None else filling.numpy().reshape(())
    return Padded(b.op("Expand", number, [high(size) for size in dims]), tuple(dims))


def _range(b: Bounding, node: ir.Node) -> Padded:
    start, end, step = (b.listed(value)[0] for value in node.inputs)
    length = _steps(b, start, end, step)
    numbers = b.op("Add", b.positions(length) * step, b.value_of(start))
    return Padded(b.op("Cast", numbers, to=node.outputs[0].dtype), (length,))


OPERATORS: dict[str, Bounder] = {
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "Flatten": _flatten,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
