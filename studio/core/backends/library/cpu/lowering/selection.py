"""NonZero and NonMaxSuppression, as `passes/bounded` leaves them: of their largest size, and filled up with -1."""

import math
from collections.abc import Sequence

import numpy as np

from studio.core.backends.library.cpu.graph.expressions import Expression, compare, where
from studio.core.backends.library.cpu.graph.operations import NonZero, Suppression
from studio.core.backends.library.cpu.graph.storage import allocate
from studio.core.backends.library.cpu.lowering.context import Lower, Lowering, Node, Tensor, scalar
from studio.core.backends.library.cpu.lowering.gather import take


def _positions(lowering: Lowering, is_set: Tensor) -> Tensor:
    positions = allocate("int64", [is_set.view.size])
    lowering.add(NonZero(lowering.dense(is_set.view), positions))
    return Tensor(positions, "int64")


def _coordinates(lowering: Lowering, positions: Tensor, shape: Sequence[int]) -> Tensor:
    """The index along each axis, in a row of its own, of positions in a dense tensor."""
    if len(shape) == 1:
        return lowering.reshape(positions, (1, positions.view.size))
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]

    def index(position: Expression, stride: Expression, size: Expression) -> Expression:
        steps = position / stride
        return where(compare("less", position, 0), position, steps - steps / size * size)

    return lowering.map(index, positions, *(Tensor.of(np.array(each, np.int64)[:, None]) for each in (strides, shape)))


def _non_zero(lowering: Lowering, node: Node) -> Tensor:
    is_set = lowering.map(lambda x: compare("equal", compare("equal", x, 0), 0), node[0], dtype="bool")
    return _coordinates(lowering, _positions(lowering, is_set), node[0].shape)


def _non_max_suppression(lowering: Lowering, node: Node) -> Tensor:
    boxes, scores = (lowering.dequantized(lowering.require_float(node[index])).view for index in (0, 1))
    (limit,), (batch, classes, length) = node.get("", None, 2), scores.shape
    iou_threshold, min_score = lowering.dequantized(node.optional(3) or scalar(0)), node.optional(4)
    kept = Tensor(allocate("int64", [batch * classes * limit]), "int64")
    floor = lowering.dequantized(min_score).view if min_score else None
    by_class = lowering.reshape(kept, (batch, classes, limit)).view
    lowering.add(Suppression(boxes, scores, iou_threshold.view, floor, bool(node.get("center_point_box")), by_class))
    if batch * classes > 1:  # each class has left a gap after its boxes
        slots = _positions(lowering, lowering.map(lambda box: compare("less", -1, box), kept, dtype="bool"))
        kept = lowering.map(
            lambda slot, box: where(compare("less", slot, 0), slot, slot / limit * length + box),
            slots,
            take(lowering, kept, 0, slots),
        )
    return _coordinates(lowering, kept, scores.shape).map_views(lambda view: view.transposed((1, 0)))


OPERATORS: dict[str, Lower] = {"NonMaxSuppression": _non_max_suppression, "NonZero": _non_zero}
