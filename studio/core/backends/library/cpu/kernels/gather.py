"""Gather, and resizing along one axis."""

from tvm import tirx

from studio.core.backends.library.cpu.graph.operations import Gather, Operation
from studio.core.backends.library.cpu.kernels.arithmetic import convert, multiply_add
from studio.core.backends.library.cpu.kernels.builder import Builder, Index, as_index, const
from studio.core.backends.library.cpu.kernels.epilogue import Epilogue
from studio.core.backends.library.error_codes import INDEX_OUT_OF_RANGE


def write_gather(builder: Builder, core: Gather, operation: Operation) -> None:
    epilogue = Epilogue(builder, operation)
    positions, taps = core.indices.shape
    outer, middle = core.source.size // core.inner, core.inner // core.row_length
    lanes = builder.lanes if core.row_length > 1 else 1
    with builder.tasks(outer) if core.inner < lanes * 2 else builder.tasks(outer, positions) as task:  # noqa: SIM117
        with builder.loop(1 if task[1:] else positions) as counter:
            position = sum(task[1:], counter)
            entries = [position * taps + tap for tap in range(taps)]
            offsets = [builder.let(_index(builder, core, entry) * core.axis[1]) for entry in entries]
            weights = [builder.load_vector(core.weights.buffer, at, 1, lanes) for at in entries] if core.weights else []
            with builder.loop(middle) as line:
                start = builder.address(core.source, task[0] * core.inner + line * core.row_length)
                (row,) = epilogue.rows((task[0] * positions + position) * middle + line)
                for ((column, count),) in builder.vectors(core.row_length):
                    values = [
                        builder.load_vector(core.source.buffer, start + at + column, count, lanes) for at in offsets
                    ]
                    result = const(0, "float32", lanes) if weights else values[0]
                    for value, weight in zip(values, weights, strict=False):
                        result = multiply_add(convert(value, "float32"), weight, result)
                    epilogue.write(row, column, count, result)


def _index(builder: Builder, core: Gather, entry: Index) -> Index:
    index = builder.let(convert(builder.load(core.indices.buffer, entry + core.indices.offset), "int64"))
    if core.indices.is_constant:
        return index
    size = core.axis[0]
    with builder.if_then(tirx.Or(index < -size, index >= size)):
        builder.fail(INDEX_OUT_OF_RANGE)
    return tirx.Select(index < as_index(0), index + size, index)
