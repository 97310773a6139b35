"""NonZero and NMS: kernels that list what they choose, and fill the rest of the list with -1."""

from tvm import tirx

from studio.core.backends.library.cpu.graph.operations import NonZero, Operation, Suppression
from studio.core.backends.library.cpu.graph.storage import View
from studio.core.backends.library.cpu.kernels.arithmetic import VectorMath, convert, full_like
from studio.core.backends.library.cpu.kernels.builder import Builder, Index, Value, as_index, broadcast, const
from studio.core.backends.library.cpu.kernels.ranking import Ranking


def write_non_zero(builder: Builder, core: NonZero, operation: Operation) -> None:
    with builder.tasks(1):
        count = builder.variable(as_index(0))
        with builder.loop(core.source.size) as index:
            builder.store(core.positions.buffer, count.get(), as_index(index), 1)
            is_set = builder.load(core.source.buffer, core.source.offset + index)
            count.set(count.get() + convert(tirx.NE(is_set, full_like(is_set, 0)), "int64"))
        _fill_up(builder, core.positions, count.get(), core.source.size)


def write_suppression(builder: Builder, core: Suppression, operation: Operation) -> None:
    """Each box, the best first, is held against vectors of those that were kept."""
    (batches, classes, length), limit, lanes = core.scores.shape, core.kept.shape[-1], builder.lanes
    column = limit + lanes  # the scratch memory starts with a column for each of the kept boxes' sides and their area
    ranking = Ranking(builder, length, length, start=5 * column)

    def scalar(view: View) -> Value:
        return builder.let(builder.load(view.buffer, view.offset))

    with builder.tasks(batches, classes) as (batch, label):
        row = builder.let(batch * classes + label)
        first, floor = builder.address(core.scores, row * length), core.min_score and scalar(core.min_score)
        candidates = ranking.rank(core.scores.buffer, first, core.scores.strides[-1], floor)
        rank, count = builder.variable(as_index(0)), builder.variable(as_index(0))
        threshold = builder.let(broadcast(scalar(core.iou_threshold), lanes))
        _store_boxes(builder, column, 0, [const(0, "float32", lanes)] * 5, lanes)
        with builder.while_loop(tirx.And(rank.get() < candidates, count.get() < limit)):
            position = ranking.position(rank.get())
            box = _box(builder, core, batch * length + position)
            vectors = [builder.let(broadcast(number, lanes)) for number in box]
            start, is_kept = builder.variable(as_index(0)), builder.variable(const(1, "int32"))
            with builder.while_loop(tirx.And(start.get() < count.get(), is_kept.get() > 0)):
                others = [builder.load(builder.scratch, side * column + start.get(), lanes) for side in range(5)]
                is_apart = _is_apart(builder, vectors, [builder.let(other) for other in others], threshold)
                is_kept.set(VectorMath(builder).reduce_lanes(tirx.Min, is_apart))
                start.set(start.get() + lanes)
            with builder.if_then(is_kept.get() > 0):
                builder.store(core.kept.buffer, row * limit + count.get(), position, 1)
                _store_boxes(builder, column, count.get(), box, 1)
                count.set(count.get() + 1)
                _store_boxes(builder, column, count.get(), [const(0, "float32", lanes)] * 5, lanes)  # overlap nothing
            rank.set(rank.get() + 1)
        _fill_up(builder, core.kept, row * limit + count.get(), (row + 1) * limit)


def _box(builder: Builder, core: Suppression, index: Index) -> list[Value]:
    """Its low corner, its high corner and its area."""
    start, stride = builder.address(core.boxes, index * 4), core.boxes.strides[-1]
    a, b, c, d = (builder.let(builder.load(core.boxes.buffer, start + number * stride)) for number in range(4))
    if core.is_centred:
        half = const(0.5, "float32")
        sides = [a - c * half, b - d * half, a + c * half, b + d * half]
    else:
        sides = [tirx.Min(a, c), tirx.Min(b, d), tirx.Max(a, c), tirx.Max(b, d)]
    sides = [builder.let(side) for side in sides]
    return [*sides, builder.let((sides[2] - sides[0]) * (sides[3] - sides[1]))]


def _is_apart(builder: Builder, box: list[Value], others: list[Value], threshold: Value) -> Value:
    """0 in the lanes where the IoU is over the threshold, and else 1. An IoU of 0 / 0 is over none."""
    zero = full_like(threshold, 0)
    width, height = (
        tirx.Max(tirx.Min(box[axis + 2], others[axis + 2]) - tirx.Max(box[axis], others[axis]), zero) for axis in (0, 1)
    )
    shared = builder.let(width * height)
    is_over = tirx.GT(tirx.Div(shared, box[4] + others[4] - shared), threshold)
    return tirx.Select(is_over, const(0, "int32", builder.lanes), const(1, "int32", builder.lanes))


def _store_boxes(builder: Builder, column: int, index: Index, numbers: list[Value], count: int) -> None:
    for side, number in enumerate(numbers):
        builder.store(builder.scratch, side * column + index, number, count)


def _fill_up(builder: Builder, view: View, start: Index, end: Index) -> None:
    start = builder.let(start)
    with builder.loop(end - start) as step:
        builder.store(view.buffer, start + step, as_index(-1), 1)
