"""TopK. Equal elements keep their order."""

from tvm import tirx

from studio.core.backends.library.cpu.graph.operations import Operation, TopK
from studio.core.backends.library.cpu.kernels.builder import Builder, as_index, min_index
from studio.core.backends.library.cpu.kernels.ranking import Ranking

MAX_INSERTED = 32  # for more, inserting each into its place takes longer than sorting


def write_top_k(builder: Builder, core: TopK, operation: Operation) -> None:
    is_long = core.source.dtype == "float32" and core.values.shape[-1] > MAX_INSERTED
    (_write_ranking if is_long else _write_insertion_sort)(builder, core)


def _write_ranking(builder: Builder, core: TopK) -> None:
    (length, stride), count = core.source.axes[-1], core.values.shape[-1]
    ranking = Ranking(builder, length, count, core.largest)
    with builder.tasks(core.source.size // length) as (row,):
        first = builder.address(core.source, row * length)
        ranking.rank(core.source.buffer, first, stride)
        with builder.loop(count) as rank:
            position = ranking.position(rank)
            value = builder.load(core.source.buffer, first + position * stride)
            builder.store(core.values.buffer, row * count + rank, value, 1)
            builder.store(core.indices.buffer, row * count + rank, position, 1)


def _write_insertion_sort(builder: Builder, core: TopK) -> None:
    (length, stride), count = core.source.axes[-1], core.values.shape[-1]
    values, indices = core.values.buffer, core.indices.buffer
    beats = tirx.GT if core.largest else tirx.LT
    with builder.tasks(core.source.size // length) as (row,), builder.loop(length) as index:
        value = builder.let(
            builder.load(core.source.buffer, builder.address(core.source, row * length) + index * stride)
        )
        first = builder.let(row * count)
        slot = builder.variable(as_index(min_index(index, count)))
        beats_previous = beats(value, builder.load(values, first + slot.get() - 1))
        with builder.while_loop(tirx.if_then_else(slot.get() > 0, beats_previous, False)):
            with builder.if_then(slot.get() < count):
                for buffer in (values, indices):
                    builder.store(buffer, first + slot.get(), builder.load(buffer, first + slot.get() - 1), 1)
            slot.set(slot.get() - 1)
        with builder.if_then(slot.get() < count):
            builder.store(values, first + slot.get(), value, 1)
            builder.store(indices, first + slot.get(), as_index(index), 1)
