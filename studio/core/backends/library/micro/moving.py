"""Operators that only move elements. Most change nothing but where a tensor's elements are looked for."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from studio.core.backends.library.micro.context import NOT_INTEGERS, Context
from studio.core.backends.library.micro.copying import copy_layer
from studio.core.backends.library.micro.layers import BYTES, Block, Layer, Range, Tensor, laid_out
from studio.core.backends.unsupported import CannotEmit
from studio.core.passes.matching import attribute, int_list, operand, permutation, scalar_of, slice_ranges, static_shape
from studio.core.runtime import QuantParams

# The ways of resizing that repeat each element, when the factor is a whole number.
_REPEATING = {("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"), ("half_pixel", "round_prefer_ceil")}


def _result_shape(node: ir.Node, index: int = 0) -> tuple[int, ...]:
    if (shape := static_shape(node.outputs[index])) is None or 0 in shape:
        raise CannotEmit("its result has no fixed size")
    return shape


def _reshape(c: Context, node: ir.Node) -> Tensor:
    return replace(x := c.tensor(node.inputs[0]), places=x.places.reshape(_result_shape(node)))


def _transpose(c: Context, node: ir.Node) -> Tensor:
    return replace(x := c.tensor(node.inputs[0]), places=x.places.transpose(permutation(node)))


def _slice(c: Context, node: ir.Node) -> Tensor:
    x, ranges = c.tensor(node.inputs[0]), slice_ranges(node)
    if ranges is None:
        raise CannotEmit("its range is computed")
    places = x.places[tuple(ranges.get(axis, slice(None)) for axis in range(len(x.shape)))]
    if places.shape != _result_shape(node):
        raise CannotEmit("its range lies outside its input")
    return replace(x, places=places)


def _split(c: Context, node: ir.Node) -> list[Tensor]:
    x, axis = c.tensor(node.inputs[0]), attribute(node, "axis", 0)
    ends = np.cumsum([_result_shape(node, index)[axis] for index in range(len(node.outputs) - 1)], dtype=int)
    return [replace(x, places=part) for part in np.split(x.places, ends, axis)]


def _resize(c: Context, node: ir.Node) -> Tensor:
    x, shape = c.tensor(node.inputs[0]), _result_shape(node)
    way = (
        attribute(node, "coordinate_transformation_mode", "half_pixel"),
        attribute(node, "nearest_mode", "round_prefer_floor"),
    )
    scales = operand(node, 2)
    is_whole = not np.mod(shape, x.shape).any() and not (
        scales and scales.const_value and (scales.const_value.numpy() % 1).any()
    )
    if attribute(node, "mode", "nearest") != "nearest" or way not in _REPEATING or not is_whole:
        raise CannotEmit("it does more than repeat each element")
    places = x.places
    for axis, size in enumerate(shape):
        places = places.repeat(size // x.shape[axis], axis)
    return replace(x, places=places)


def _pad(c: Context, node: ir.Node) -> Tensor:
    x, pads, filler = c.tensor(node.inputs[0]), int_list(node, "pads", 1), operand(node, 2)
    value = scalar_of(filler) if filler else 0
    if attribute(node, "mode", "constant") != "constant" or not pads or min(pads) < 0 or operand(node, 3):
        raise CannotEmit("it does more than add a border of one value")
    if x.table is None or not (x.table == value).any():
        raise CannotEmit(NOT_INTEGERS)
    places = laid_out(_result_shape(node), x.order)
    block, byte = Block(places.size), BYTES[x.table == value][:1].astype(np.int8)
    inner = places[tuple(slice(before, before + size) for before, size in zip(pads, x.shape, strict=False))]
    c.add(copy_layer(Block(1, byte), np.zeros_like(places), block, places), copy_layer(x.block, x.places, block, inner))
    return replace(x, block=block, places=places)


def _concat(c: Context, node: ir.Node) -> Tensor:
    parts, axis = [c.tensor(value) for value in node.inputs], attribute(node, "axis")
    places = laid_out(_result_shape(node), parts[0].order)
    block, targets = (
        Block(places.size),
        np.split(places, np.cumsum([x.shape[axis] for x in parts[:-1]], dtype=int), axis),
    )

    def copies(sources: list[Tensor]) -> list[Layer]:
        return [copy_layer(x.block, x.places, block, target) for x, target in zip(sources, targets, strict=True)]

    if all(x.table is not None and np.array_equal(x.table, np.asarray(parts[0].table)) for x in parts):
        c.add(*copies(parts))
        return replace(parts[0], block=block, places=places)
    if any(x.table is not None and x.table.dtype.kind != "f" for x in parts):
        raise CannotEmit("it joins plain integers of several kinds")

    def finish(qparams: QuantParams, to: Range) -> list[Layer]:
        if to[1:] != (-128, 127):
            raise CannotEmit("its result is clamped before it is quantized")
        return copies([c.quantized(x, qparams) for x in parts])

    return c.waiting(block, places, finish)


LOWERINGS = {
    **dict.fromkeys(("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    "Concat": _concat,
    "Pad": _pad,
    "Resize": _resize,
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
}
