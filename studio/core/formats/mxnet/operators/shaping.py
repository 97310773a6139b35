"""Operators that move values without changing them."""

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe_mxnet import patterns
from studio.core.formats.caffe_mxnet.network import Unsupported
from studio.core.formats.caffe_mxnet.patterns import END, axis_of, fixed_size, fixed_sizes, rank_of
from studio.core.formats.mxnet.operators.context import Converter, NodeContext
from studio.core.model.builder import InvalidNode, check_allocation_size, shape_of


def reshape(op: NodeContext) -> ir.Value:
    codes = op.node.integers("shape")
    if not codes:  # before 0.9; 0 then took the rest
        codes = [size or -1 for size in op.node.integers("target_shape")]
        codes[:1] = [0] if op.node.flag("keep_highest") else codes[:1]
    order = -1 if op.node.flag("reverse") else 1
    wanted = _decode_shape(op.x, codes[::order], list(range(rank_of(op.x)))[::order])[::order]
    return _reshape_to(op, op.x, wanted)


def _decode_shape(x: ir.Value, codes: list[int], axes: list[int]) -> list[int | tuple[int, ...]]:
    """Decode MXNet's reshape codes into a number for each new size, or the old axes whose product it is.

    0 keeps an axis, -1 takes the rest, -2 keeps all that remain, -3 joins two, and -4 splits one into the next two.
    """
    wanted: list[int | tuple[int, ...]] = []
    while codes:
        code = codes.pop(0)
        taken = tuple(axes[: {-2: len(axes), -3: 2}.get(code, 1)])
        del axes[: len(taken)]
        if code == -4:
            parts = [codes.pop(0), codes.pop(0)]
            is_dynamic = not isinstance(shape_of(x)[taken[0]], int)
            wanted += [part if part != -1 or is_dynamic else fixed_size(x, taken[0]) // max(parts) for part in parts]
        elif code == -2:
            wanted += [(axis,) for axis in taken]
        else:
            wanted.append(taken if code in (0, -3) else code)
    return wanted


def _reshape_to(op: NodeContext, x: ir.Value, wanted: list[int | tuple[int, ...]]) -> ir.Value:
    sizes = []
    for position, size in enumerate(wanted):
        if isinstance(size, int) or size == (position,):
            sizes.append(size if isinstance(size, int) else 0)
        elif -1 not in [*wanted, *sizes] and not all(isinstance(shape_of(x)[axis], int) for axis in size):
            sizes.append(-1)
        else:
            sizes.append(int(np.prod([fixed_size(x, axis) for axis in size])))
    return patterns.reshape(op.b, x, sizes)


def split(op: NodeContext) -> list[ir.Value]:
    axis, count = op.axis(1), op.node.integer("num_outputs")
    size, remainder = divmod(fixed_size(op.x, axis), count)
    if remainder:
        raise InvalidNode(f"It cannot cut {fixed_size(op.x, axis)} into {count} equal parts.")
    parts = op.b.ops("Split", count, op.x, axis=axis, split=[size] * count)
    return [op.op("Squeeze", part, axes=[axis]) for part in parts] if op.node.flag("squeeze_axis") else parts


def slice_ranges(op: NodeContext) -> ir.Value:
    begins, ends = op.node.optional_integers("begin"), op.node.optional_integers("end")
    steps = [step or 1 for step in op.node.optional_integers("step")] or [1] * len(begins)
    ranges = {
        axis: (
            (0 if step > 0 else -1) if begin is None else begin,
            (END if step > 0 else -END) if end is None else end,
            step,
        )
        for axis, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True))
        if (begin or None, end, step) != (None, None, 1)
    }
    if not ranges:
        return op.x
    starts, stops, strides = map(list, zip(*ranges.values(), strict=True))
    return op.op("Slice", op.x, starts, stops, list(ranges), strides)


def slice_axis(op: NodeContext) -> ir.Value:
    end = op.node.integer("end") if "end" in op.node else END
    return op.op("Slice", op.x, [op.node.integer("begin")], [end], [op.axis()])


def slice_like(op: NodeContext) -> ir.Value:
    axes = [axis_of(op.x, axis) for axis in op.node.integers("axes")] or list(range(rank_of(op.x)))
    return patterns.crop_like(op.b, op.x, op.input(1), axes, [0] * len(axes))


def crop(op: NodeContext) -> ir.Value:
    offsets, like = op.node.integers("offset") or [0, 0], op.inputs[1:]
    if like and not op.node.flag("center_crop"):
        return patterns.crop_like(op.b, op.x, like[0], [2, 3], offsets)
    sizes = fixed_sizes(like[0], 2) if like else op.node.integers("h_w")
    if op.node.flag("center_crop"):
        offsets = [(whole - size) // 2 for whole, size in zip(fixed_sizes(op.x, 2), sizes, strict=True)]
    return patterns.crop(op.b, op.x, [2, 3], offsets, sizes)


def transpose(op: NodeContext) -> ir.Value:
    perm = [axis_of(op.x, axis) for axis in op.node.integers("axes")] or list(range(rank_of(op.x)))[::-1]
    return op.op("Transpose", op.x, perm=perm)


def swap_axes(op: NodeContext) -> ir.Value:
    perm, first, second = list(range(rank_of(op.x))), op.axis(0, "dim1"), op.axis(0, "dim2")
    perm[first], perm[second] = second, first
    return op.op("Transpose", op.x, perm=perm)


def squeeze(op: NodeContext) -> ir.Value:
    axes = op.node.integers("axis") or [axis for axis, size in enumerate(shape_of(op.x)) if size == 1]
    axes = axes[len(axes) == rank_of(op.x) :]  # MXNet has no arrays without axes
    return op.op("Squeeze", op.x, axes=axes) if axes else op.x


def stack(op: NodeContext) -> ir.Value:
    axis = op.node.integer("axis", 0)
    return op.op("Concat", *[op.op("Unsqueeze", x, axes=[axis]) for x in op.inputs], axis=axis)


def tile(op: NodeContext) -> ir.Value:
    repeats, x = op.node.integers("reps"), op.x
    if new_axes := list(range(len(repeats) - rank_of(x))):
        x = op.op("Unsqueeze", x, axes=new_axes)
    repeats = [1] * (rank_of(x) - len(repeats)) + repeats
    y = op.op("Tile", x, repeats)
    pairs = zip(shape_of(x), shape_of(y), repeats, strict=True)
    y.shape = ir.Shape([before if count == 1 else after for before, after, count in pairs])
    return y


def repeat(op: NodeContext) -> ir.Value:
    x, axis = (op.x, op.axis()) if "axis" in op.node else (op.op("Reshape", op.x, [-1]), 0)
    count = op.node.integer("repeats")
    if rank_of(x) == 4 and axis >= 2:  # how detectors enlarge their feature maps
        return patterns.resize_nearest(op.b, x, [count, 1][: 4 - axis])
    check_allocation_size(fixed_size(x, axis), count)
    return op.op("Gather", x, np.arange(fixed_size(x, axis), dtype=np.int64).repeat(count), axis=axis)


def pad(op: NodeContext) -> ir.Value:
    widths, mode = op.node.integers("pad_width"), op.node.choice("mode", "constant", "edge", "reflect")
    value = op.scalar(op.node.number("constant_value", 0)) if mode == "constant" else None
    return op.op("Pad", op.x, pads=widths[::2] + widths[1::2], mode=mode, constant_value=value)


def take(op: NodeContext) -> ir.Value:
    axis = op.axis(0)
    if op.node.choice("mode", "clip", "raise", "wrap") == "wrap":
        raise Unsupported("The mode wrap")
    if op.node.inputs[1] not in op.build.values and not op.build.missing_file:
        indices = np.asarray(op.stored(1)).astype(np.int64).clip(0, fixed_size(op.x, axis) - 1)
        return op.op("Gather", op.x, indices, axis=axis)
    return op.op("Gather", op.x, op.clip_indices(op.input(1), fixed_size(op.x, axis)), axis=axis)


def gather_nd(op: NodeContext) -> ir.Value:
    indices = op.op("Cast", op.input(1), to=ir.DataType.INT64)
    if rank_of(indices) < 2:
        raise Unsupported("A single position")
    return op.op("GatherND", op.x, op.op("Transpose", indices, perm=[*range(1, rank_of(indices)), 0]))


def top_k(op: NodeContext) -> list[ir.Value]:
    node, wanted = op.node, op.node.choice("ret_typ", "indices", "value", "both", "mask")
    if wanted == "mask" or node.settings.get("axis") == "None":
        raise Unsupported("Giving a mask, or searching all axes")
    axis, count = op.axis(-1), node.integer("k", 1)
    count = count if count > 0 else fixed_size(op.x, axis)
    values, indices = op.b.ops("TopK", 2, op.x, [count], axis=axis, largest=not node.flag("is_ascend"))
    indices = op.op("Cast", indices, to=ir.DataType.from_numpy(node.dtype()))
    return {"value": [values], "indices": [indices], "both": [values, indices]}[wanted]


def reverse(op: NodeContext) -> ir.Value:
    axes = op.node.integers("axis")
    return op.op("Slice", op.x, [-1] * len(axes), [-END] * len(axes), axes, [-1] * len(axes))


def broadcast_axes(op: NodeContext) -> ir.Value:
    sizes = dict(zip((axis_of(op.x, axis) for axis in op.node.integers("axis")), op.node.integers("size"), strict=True))
    return op.op("Expand", op.x, [sizes.get(axis, 1) for axis in range(rank_of(op.x))])


def broadcast_like(op: NodeContext) -> ir.Value:
    own = op.node.integers("lhs_axes") or list(range(rank_of(op.x)))
    others = dict(zip((axis_of(op.x, axis) for axis in own), op.node.integers("rhs_axes") or own, strict=True))
    grown = {axis: fixed_size(op.input(1), other) for axis, other in others.items() if shape_of(op.x)[axis] == 1}
    return op.op("Expand", op.x, [grown.get(axis, 1) for axis in range(rank_of(op.x))])


def reshape_like(op: NodeContext) -> ir.Value:
    if any(f"{side}_{end}" in op.node for side in ("lhs", "rhs") for end in ("begin", "end")):
        raise Unsupported("Reshaping only some axes")
    return patterns.reshape(op.b, op.x, [-1, *fixed_sizes(op.input(1), 1)])


OPERATORS: dict[str, Converter] = {
    **dict.fromkeys(("Concat", "concat"), lambda op: op.op("Concat", *op.inputs, axis=op.axis(1, "dim"))),
    **dict.fromkeys(("Flatten", "flatten"), lambda op: op.op("Flatten", op.x, axis=1)),
    **dict.fromkeys(("Pad", "pad"), pad),
    **dict.fromkeys(("Reshape", "reshape"), reshape),
    **dict.fromkeys(("SliceChannel", "split"), split),
    **dict.fromkeys(("SwapAxis", "swapaxes"), swap_axes),
    **dict.fromkeys(("broadcast_axes", "broadcast_axis"), broadcast_axes),
    **dict.fromkeys(("crop", "slice"), slice_ranges),
    **dict.fromkeys(("flip", "reverse"), reverse),
    "Crop": crop,
    "broadcast_like": broadcast_like,
    "broadcast_to": lambda op: op.op("Expand", op.x, [size or 1 for size in op.node.integers("shape")]),
    "depth_to_space": lambda op: op.op("DepthToSpace", op.x, blocksize=op.node.integer("block_size")),
    "expand_dims": lambda op: op.op("Unsqueeze", op.x, axes=[op.node.integer("axis")]),
    "gather_nd": gather_nd,
    "repeat": repeat,
    "reshape_like": reshape_like,
    "shape_array": lambda op: op.op("Shape", op.x),
    "slice_axis": slice_axis,
    "slice_like": slice_like,
    "space_to_depth": lambda op: op.op("SpaceToDepth", op.x, blocksize=op.node.integer("block_size")),
    "squeeze": squeeze,
    "stack": stack,
    "take": take,
    "tile": tile,
    "topk": top_k,
    "transpose": transpose,
}
