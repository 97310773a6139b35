"""TopK: each element that beats the last one kept is sorted into place. Equal elements keep their order."""

from tvm import tirx

from studio.core.backends.library.cpu.graph.operations import Operation, Ranking
from studio.core.backends.library.cpu.kernels.builder import Builder, as_index, lesser


def write_ranking(builder: Builder, core: Ranking, operation: Operation) -> None:
    (length, stride), count = core.source.axes[-1], core.values.shape[-1]
    values, indices = core.values.buffer, core.indices.buffer
    beats = tirx.GT if core.largest else tirx.LT
    with builder.tasks(core.source.size // length) as (row,), builder.loop(length) as index:
        value = builder.let(
            builder.load(core.source.buffer, builder.address(core.source, row * length) + index * stride)
        )
        first = builder.let(row * count)
        place = builder.variable(as_index(lesser(index, count)))
        beats_previous = beats(value, builder.load(values, first + place.get() - 1))
        with builder.repeat(tirx.if_then_else(place.get() > 0, beats_previous, False)):
            with builder.when(place.get() < count):
                for buffer in (values, indices):
                    builder.store(buffer, first + place.get(), builder.load(buffer, first + place.get() - 1), 1)
            place.set(place.get() - 1)
        with builder.when(place.get() < count):
            builder.store(values, first + place.get(), value, 1)
            builder.store(indices, first + place.get(), as_index(index), 1)
