"""Image resizing, and space-to-batch and its inverse."""

from typing import cast

import numpy as np
import onnx_ir as ir

from studio.core.formats.tflite.builder import Order, like
from studio.core.formats.tflite.conversion import Conversion, Converter, Unconvertible, channels_first, source_order
from studio.core.formats.tflite.network import Operator
from studio.core.model.builder import check_allocation_size, shape_of


def _resize(c: Conversion, op: Operator) -> None:
    x, size = op.inputs
    order, is_nearest = channels_first(4), op.kind == "RESIZE_NEAREST_NEIGHBOR"
    corners, half_pixel = op.option("alignCorners"), op.option("halfPixelCenters")
    value, before = c.real(x, order), c.shape(x)[1:3]
    pairs = list(zip(before, c.integers(size), strict=True)) if c.constant(size) else []
    fixed = [(old, new) for old, new in pairs if isinstance(old, int)]
    is_integral = len(fixed) == 2 and not any(new % old for old, new in fixed)
    if is_nearest and len(fixed) == 2 and (corners or not is_integral):
        for axis, (old, new) in enumerate(fixed, start=2):
            value = c.op("Gather", value, nearest_indices(old, new, corners, half_pixel), axis=axis)
        return c.put(op.output, value, order)
    if is_integral:
        target = {"scales": c.builder.constant([1.0, 1.0, *(new / old for old, new in fixed)])}
        half_pixel = half_pixel and not is_nearest  # enlarging by a whole factor repeats each pixel either way
    else:
        target = {"sizes": c.op("Concat", c.builder.sizes(value, 0, 2), c.index(size), axis=0)}
    result = c.op(
        "Resize",
        value,
        mode="nearest" if is_nearest else "linear",
        coordinate_transformation_mode="align_corners" if corners else "half_pixel" if half_pixel else "asymmetric",
        nearest_mode=("round_prefer_ceil" if corners or half_pixel else "floor") if is_nearest else None,
        **target,  # type: ignore[arg-type]
    )
    return c.put(op.output, result, order)


def nearest_indices(old: int, new: int, corners: bool, half_pixel: bool) -> np.ndarray:
    """Compute the indices in float32 as LiteRT does: runtimes round a position between two pixels differently."""
    check_allocation_size(new)
    ratio = np.float32(old - 1) / np.float32(new - 1) if corners and new > 1 else np.float32(old) / np.float32(new)
    position = (np.arange(new, dtype=np.float32) + np.float32(0.5 if half_pixel else 0)) * ratio
    return np.minimum(np.floor(position.astype(np.float64) + (0.5 if corners else 0)), old - 1).astype(np.int64)


def _blocks(c: Conversion, op: Operator) -> tuple[Order, dict[int, int], np.ndarray]:
    """Return the axis order to work in, the block size of each spatial axis, and the padding of every axis."""
    x, block, paddings = op.inputs
    order = c.order(x) if c.order(x)[0] == 0 else source_order(c.rank(x))
    if not all(isinstance(size, int) for size in c.shape(x)[1:]):
        raise Unconvertible("the size of its input is not fixed")
    blocks = {order.index(axis): size for axis, size in enumerate(c.integers(block), start=1)}
    pads = np.zeros((len(order), 2), np.int64)
    pads[list(blocks)] = c.array(paddings)
    return order, blocks, pads


def _non_batch_sizes(value: ir.Value) -> dict[int, int]:
    return dict(enumerate(cast(tuple[int, ...], shape_of(value)[1:]), start=1))


def _space_to_batch(c: Conversion, op: Operator) -> None:
    order, blocks, pads = _blocks(c, op)
    value = c.real(op.inputs[0], order)
    padded = c.op("Pad", value, pads.T.ravel(), like(value, 0)) if pads.any() else value
    split, inner, outer = [-1], {}, [0]
    for axis, size in _non_batch_sizes(padded).items():
        outer.append(len(split))
        split.append(size // blocks.get(axis, 1))
        if axis in blocks:
            inner[axis] = len(split)
            split.append(blocks[axis])
    moved = c.op("Transpose", c.op("Reshape", padded, split), perm=[inner[axis] for axis in blocks] + outer)
    c.put(op.output, c.op("Reshape", moved, [split[axis] for axis in outer]), order)


def _batch_to_space(c: Conversion, op: Operator) -> None:
    order, blocks, pads = _blocks(c, op)
    value = c.real(op.inputs[0], order)
    sizes, perm = _non_batch_sizes(value), [len(blocks)]
    for axis in sizes:
        perm += [len(blocks) + axis, *([list(blocks).index(axis)] if axis in blocks else [])]
    moved = c.op("Transpose", c.op("Reshape", value, [*blocks.values(), -1, *sizes.values()]), perm=perm)
    full = [size * blocks.get(axis, 1) for axis, size in sizes.items()]
    result = c.op("Reshape", moved, [-1, *full])
    if pads.any():
        result = c.op("Slice", result, pads[1:, 0], full - pads[1:, 1], list(sizes))
    c.put(op.output, result, order)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "SPACE_TO_BATCH_ND": _space_to_batch,
}
