"""Operators that only rearrange elements. Most make a new view; the rest are copies that fusion removes."""

import math

import numpy as np

from studio.core.backends.library.cpu.graph.storage import allocate
from studio.core.backends.library.cpu.lowering.context import Lower, Lowering, Node, Tensor
from studio.core.backends.library.cpu.lowering.gather import take
from studio.core.backends.unsupported import CannotEmit


def _identity(lowering: Lowering, node: Node) -> Tensor:
    if node.uses_output(1) or node.get("training_mode", input_index=2):
        raise CannotEmit("it is in training mode")
    return node[0]


def _reshape(lowering: Lowering, node: Node) -> Tensor:
    shape = list(node.get("shape", [], 1))
    if not node.get("allowzero"):
        shape = [size or node[0].shape[axis] for axis, size in enumerate(shape)]
    shape = [node[0].view.size // max(1, -math.prod(shape)) if size == -1 else size for size in shape]
    if math.prod(shape) != node[0].view.size:
        raise CannotEmit(f"its input of shape {list(node[0].shape)} does not fit the shape {shape}")
    return lowering.reshape(node[0], shape)


def _flatten(lowering: Lowering, node: Node) -> Tensor:
    shape, axis = node[0].shape, node.get("axis", 1)
    return lowering.reshape(node[0], (math.prod(shape[:axis]), math.prod(shape[axis:])))


def _squeeze(lowering: Lowering, node: Node) -> Tensor:
    shape = node[0].shape
    axes = [axis % len(shape) for axis in np.ravel(node.get("axes", [], 1))] or range(len(shape))
    return lowering.reshape(node[0], [size for axis, size in enumerate(shape) if size != 1 or axis not in axes])


def _unsqueeze(lowering: Lowering, node: Node) -> Tensor:
    axes, shape = np.ravel(node.get("axes", [], 1)).tolist(), list(node[0].shape)
    for axis in sorted(axis % (len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return lowering.reshape(node[0], shape)


def _transpose(lowering: Lowering, node: Node) -> Tensor:
    order = node.get("perm") or range(node[0].rank)[::-1]
    return node[0].map_views(lambda view: view.transposed(order))


def sliced(tensor: Tensor, axis: int, span: range) -> Tensor:
    return tensor.map_views(lambda view: view.sliced(axis, span.start if span else 0, len(span), span.step))


def _slice(lowering: Lowering, node: Node) -> Tensor:
    tensor, starts, ends = node[0], node.get("starts", [], 1), node.get("ends", [], 2)
    axes, steps = node.get("axes", range(len(starts)), 3), node.get("steps", [1] * len(starts), 4)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = tensor.shape[axis]
        tensor = sliced(tensor, axis, range(size)[max(start, -size) : end : step])
    return tensor


def _split(lowering: Lowering, node: Node) -> list[Tensor]:
    axis, count = node.get("axis", 0), len(node.source.outputs)
    whole = range(node[0].shape[axis])
    ends = np.cumsum(node.get("split", None, 1) or [-(-len(whole) // count)] * count).tolist()
    return [sliced(node[0], axis, whole[start:end]) for start, end in zip([0, *ends], ends, strict=False)]


def _expand(lowering: Lowering, node: Node) -> Tensor:
    shape = np.broadcast_shapes(node[0].shape, tuple(node.get("shape", [], 1)))
    return node[0].map_views(lambda view: view.broadcast(shape))


def _tile(lowering: Lowering, node: Node) -> Tensor:
    repeats = node.get("repeats", [], 1)
    repeated = node[0].map_views(
        lambda view: view.with_axes(
            x for count, axis in zip(repeats, view.axes, strict=True) for x in ((count, 0), axis)
        )
    )
    return lowering.reshape(repeated, [count * size for count, size in zip(repeats, node[0].shape, strict=True)])


def _concat(lowering: Lowering, node: Node) -> Tensor:
    parts = [tensor for tensor in node.inputs if tensor and tensor.view.size] or [node[0]]
    if len(parts) == 1:
        return parts[0]
    largest = max(parts, key=lambda tensor: (not tensor.is_constant, tensor.view.size))
    axis = node.get("axis") % largest.rank
    stay_integers = largest.quantization and len({(part.quantization, part.view.dtype) for part in parts}) == 1
    shape = [*largest.shape[:axis], sum(part.shape[axis] for part in parts), *largest.shape[axis + 1 :]]
    target = allocate(largest.view.dtype if stay_integers else largest.expression.dtype, shape, largest.view.order)
    start = 0
    for part in parts:
        source = Tensor(part.view, part.view.dtype) if stay_integers else part
        lowering.copy(source, target.sliced(axis, start, part.shape[axis]))
        start += part.shape[axis]
    return largest.with_view(target) if stay_integers else Tensor(target, largest.dtype)


def _pad(lowering: Lowering, node: Node) -> Tensor:
    tensor, amounts, mode = node[0], node.get("pads", [], 1), node.get("mode", "constant")
    pads = [(0, 0)] * tensor.rank
    for axis, before, after in zip(node.get("axes", range(tensor.rank), 3), amounts, amounts[len(amounts) // 2 :]):  # noqa: B905
        overshoot = max(0, -min(before, after) - tensor.shape[axis])
        tensor = sliced(tensor, axis, range(max(0, -before), tensor.shape[axis] - max(0, -after)))
        pads[axis] = (max(0, before - overshoot), max(0, after - overshoot))
    if not any(map(any, pads)):
        return tensor
    if mode != "constant":
        for axis, pad in enumerate(pads):
            if any(pad):
                tensor = take(lowering, tensor, axis, Tensor.of(np.pad(np.arange(tensor.shape[axis]), pad, mode)))
        return tensor
    value = np.ravel(node.get("value", 0, 2))[0].item()
    if tensor.quantization and value == 0:
        value = tensor.quantization[1]
    else:
        tensor = lowering.dequantized(tensor)
    return tensor.with_view(lowering.stage(tensor.view, tensor.view.order, tuple(pads), value))


def _space_depth(lowering: Lowering, node: Node) -> Tensor:
    """DepthToSpace and SpaceToDepth, as a copy whose channels end up last."""
    (batch, channels, height, width), block = node[0].shape, node.get("blocksize")
    if node.op_type == "SpaceToDepth":
        split, order = (batch, channels, height // block, block, width // block, block), (0, 2, 4, 3, 5, 1)
        if node.get("mode") == "CRD":
            order = (0, 2, 4, 1, 3, 5)
        shape = (batch, height // block, width // block, channels * block**2)
    else:
        depth = channels // block**2
        split, order = (batch, block, block, depth, height, width), (0, 4, 1, 5, 2, 3)
        if node.get("mode") == "CRD":
            split, order = (batch, depth, block, block, height, width), (0, 4, 2, 5, 3, 1)
        shape = (batch, height * block, width * block, depth)
    moved = lowering.reshape(node[0], split).map_views(lambda view: view.transposed(order))
    return lowering.reshape(moved, shape).map_views(lambda view: view.transposed((0, 3, 1, 2)))


OPERATORS: dict[str, Lower] = {
    "Concat": _concat,
    "DepthToSpace": _space_depth,
    "Dropout": _identity,
    "Expand": _expand,
    "Flatten": _flatten,
    "Identity": _identity,
    "Pad": _pad,
    "Reshape": _reshape,
    "Shape": lambda _, node: Tensor.of(np.array(node[0].shape[node.get("start", 0) : node.get("end")], np.int64)),
    "Size": lambda _, node: Tensor.of(np.array(node[0].view.size, np.int64)),
    "Slice": _slice,
    "SpaceToDepth": _space_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
