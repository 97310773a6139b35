"""ONNX for the operations that both formats have."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from studio.core.model.builder import GraphBuilder, InvalidNode, shape_of
from studio.core.model.specs import format_shape

END = np.iinfo(np.int64).max  # as the end of a slice


def rank_of(x: ir.Value) -> int:
    return len(shape_of(x))


def axis_of(x: ir.Value, axis: int) -> int:
    if not -rank_of(x) <= axis < rank_of(x):
        raise InvalidNode(f"Its input, of {format_shape(shape_of(x))}, has no axis {axis}.")
    return axis % rank_of(x)


def fixed_size(x: ir.Value, axis: int) -> int:
    size = shape_of(x)[axis_of(x, axis)]
    if not isinstance(size, int):
        raise InvalidNode(
            f"It needs an input of a fixed size, not {format_shape(shape_of(x))}.",
            "Give numbers in place of the words in the shape of the model's input.",
        )
    return size


def fixed_sizes(x: ir.Value, start: int = 0, stop: int | None = None) -> list[int]:
    return [fixed_size(x, axis) for axis in range(rank_of(x))[start:stop]]


def combine(b: GraphBuilder, op_type: str, values: Sequence[ir.Value]) -> ir.Value:
    """Apply a binary operator pairwise, which more runtimes support than a variadic Sum or Max."""
    return reduce(lambda left, right: b.op(op_type, left, right), values)


def affine(b: GraphBuilder, x: ir.Value, scale: float, shift: float = 0.0) -> ir.Value:
    x = x if scale == 1 else b.op("Mul", x, float(scale))
    return x if shift == 0 else b.op("Add", x, float(shift))


def dense(
    b: GraphBuilder, x: ir.Value, weight: ir.Value, bias: ir.Value | None, axis: int, transposed: bool = False
) -> ir.Value:
    """Flatten the axes from `axis` on, and multiply by a weight of outputs x inputs (or its transpose)."""
    rows = x if (axis, rank_of(x)) == (1, 2) else b.op("Flatten", x, axis=axis)
    y = b.op("Gemm", rows, weight, *([bias] if bias else []), transB=not transposed)
    if axis == 1:
        return y
    leading = [size if isinstance(size, int) and at else -1 for at, size in enumerate(shape_of(x)[:axis])]
    if leading.count(-1) > 1:
        leading[0] = fixed_size(x, 0)
    return b.op("Reshape", y, [*leading, fixed_size(y, 1)])


def count_from(x: ir.Value, axis: int) -> int | None:
    """Count the elements in the axes from `axis` on; None if one of them is dynamic."""
    sizes = shape_of(x)[axis:]
    return int(np.prod(fixed_sizes(x, axis))) if all(isinstance(size, int) for size in sizes) else None


def l2_normalize(b: GraphBuilder, x: ir.Value, axes: Sequence[int], epsilon: float) -> ir.Value:
    squares = b.op("ReduceSum", b.op("Mul", x, x), axes=list(axes))
    return b.op("Div", x, b.op("Sqrt", b.op("Add", squares, epsilon)))


def centred_with_variance(b: GraphBuilder, x: ir.Value, axes: Sequence[int]) -> tuple[ir.Value, ir.Value]:
    centred = b.op("Sub", x, b.op("ReduceMean", x, axes=list(axes)))
    return centred, b.op("ReduceMean", b.op("Mul", centred, centred), axes=list(axes))


def standardize(b: GraphBuilder, x: ir.Value, axes: Sequence[int], epsilon: float) -> ir.Value:
    centred, variance = centred_with_variance(b, x, axes)
    return b.op("Div", centred, b.op("Sqrt", b.op("Add", variance, epsilon)))


def crop_like(b: GraphBuilder, x: ir.Value, like: ir.Value, axes: Sequence[int], offsets: Sequence[int]) -> ir.Value:
    sizes = [shape_of(like)[axis_of(like, axis)] for axis in axes]
    if all(isinstance(size, int) for size in sizes):
        return crop(b, x, axes, offsets, [fixed_size(like, axis) for axis in axes])
    ends = b.op("Add", b.op("Gather", b.op("Shape", like), list(axes)), list(offsets))
    y = b.op("Slice", x, list(offsets), ends, list(axes))
    y.shape = ir.Shape([dict(zip(axes, sizes, strict=True)).get(at, size) for at, size in enumerate(shape_of(x))])
    return y


def crop(b: GraphBuilder, x: ir.Value, axes: Sequence[int], offsets: Sequence[int], sizes: Sequence[int]) -> ir.Value:
    ends = [offset + size for offset, size in zip(offsets, sizes, strict=True)]
    y = b.op("Slice", x, list(offsets), ends, list(axes))
    for axis, size in zip(axes, sizes, strict=True):
        if not isinstance(shape_of(x)[axis], int):
            y.shape = ir.Shape([size if at == axis else other for at, other in enumerate(shape_of(y))])
        elif shape_of(y)[axis] != size:
            raise InvalidNode(f"The part to cut out does not lie inside its input of {format_shape(shape_of(x))}.")
    return y


def resize_nearest(b: GraphBuilder, x: ir.Value, factors: Sequence[float]) -> ir.Value:
    """Upsample the last axes by repeating each element."""
    scales = [1.0] * (rank_of(x) - len(factors)) + [float(factor) for factor in factors]
    return b.op(
        "Resize",
        x,
        _omitted(b),
        scales,
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


def resize_bilinear(b: GraphBuilder, x: ir.Value, sizes: Sequence[int], align_corners: bool = True) -> ir.Value:
    leading = shape_of(x)[:2]
    if all(isinstance(size, int) for size in leading):
        target: ir.Value | list[int] = [*fixed_sizes(x, 0, 2), *sizes]
    else:
        target = b.op("Concat", b.op("Slice", b.op("Shape", x), [0], [2]), list(sizes), axis=0)
    mode = "align_corners" if align_corners else "pytorch_half_pixel"
    y = b.op("Resize", x, _omitted(b), _omitted(b), target, mode="linear", coordinate_transformation_mode=mode)
    y.shape = ir.Shape([*leading, *sizes])
    return y


def _omitted(b: GraphBuilder) -> np.ndarray | None:
    """Return an omitted Resize input, which before opset 13 must be an empty tensor."""
    return np.zeros(0, np.float32) if b.opset < 13 else None


def reshape(b: GraphBuilder, x: ir.Value, sizes: Sequence[int]) -> ir.Value:
    """Reshape (0 keeps a size, -1 infers one) and check the element count, which ONNX's inference does not."""
    y = b.op("Reshape", x, list(sizes))
    before, after = count_from(x, 0), count_from(y, 0)
    if None not in (before, after) and before != after:
        raise InvalidNode(f"It cannot reshape {format_shape(shape_of(x))} to {format_shape(shape_of(y))}.")
    return y
