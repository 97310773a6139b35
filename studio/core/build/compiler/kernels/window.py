"""Depthwise convolution, pooling and reduction, with the channels in the lanes."""

import math

from studio.core.build.compiler.graph.operations import Operation, Window
from studio.core.build.compiler.kernels.arithmetic import VectorMath, convert, multiply_add
from studio.core.build.compiler.kernels.builder import Builder, Index, Variable, lesser, number
from studio.core.build.compiler.kernels.epilogue import Epilogue

NEUTRAL = {"add": 0.0, "maximum": -math.inf, "minimum": math.inf}
TILE_SUMS = 8
"""Enough independent sums to keep the multipliers busy."""
UNROLLED_TAPS = 9


def write_window(builder: Builder, operation: Operation) -> None:
    core = operation.core
    assert isinstance(core, Window)
    epilogue = Epilogue(builder, operation)
    width = core.source.shape[-1]
    tile = min(range(min(width, TILE_SUMS), 0, -1), key=lambda size: -(-width // size) * (size + 2))
    looped, unrolled = _divide_taps(core)
    with builder.tasks(core.source.size // width, -(-width // tile)) as (line, place):
        first = builder.let(line * width + lesser(place * tile, width - tile))
        start = builder.address(core.source, first)
        for vectors in builder.vectors(core.channels, TILE_SUMS // tile):
            neutral = number(NEUTRAL[core.function], "float32", builder.lanes)
            sums = [[builder.variable(neutral) for _ in vectors] for _ in range(tile)]
            with builder.walk(looped) as (turn, offset):
                for position, (channel, count) in enumerate(vectors):
                    column = [line[position] for line in sums]
                    for number_in_turn, taps in enumerate(unrolled):
                        first_tap = (turn * len(unrolled) + number_in_turn) * len(taps)
                        _combine(builder, core, column, start + offset, taps, first_tap, channel, count)
            epilogue.write_tile(first, width, vectors, [[total.get() for total in line] for line in sums])


def _divide_taps(core: Window) -> tuple[tuple[tuple[int, int], ...], list[list[int]]]:
    """The axes to loop over, and the offsets of the taps that are written out, line by line."""
    looped, lines = core.taps, [[0]]
    if looped and looped[-1][0] <= UNROLLED_TAPS:
        (size, stride), looped = looped[-1], looped[:-1]
        lines = [[tap * stride for tap in range(size)]]
        if looped and looped[-1][0] * size <= UNROLLED_TAPS:
            (size, stride), looped = looped[-1], looped[:-1]
            lines = [[line * stride + tap for tap in lines[0]] for line in range(size)]
    return looped, lines


def _combine(
    builder: Builder,
    core: Window,
    sums: list[Variable],
    start: Index,
    taps: list[int],
    first_tap: Index,
    channel: Index,
    count: int,
) -> None:
    """Add one line of taps to a tile. Each source vector is loaded once, for all the windows that hold it."""
    lanes = builder.lanes
    uses: dict[int, list[tuple[Variable, int]]] = {}
    for position, total in enumerate(sums):
        for tap, offset in enumerate(taps):
            uses.setdefault(position * core.source.strides[-1] + offset, []).append((total, tap))
    weights = []
    if core.weights:
        places = [(first_tap + tap) * core.weights.strides[0] + channel for tap in range(len(taps))]
        weights = [builder.load_vector(core.weights.buffer, place, lanes, lanes) for place in places]
    for offset, users in sorted(uses.items()):
        loaded = builder.load_vector(core.source.buffer, start + channel + offset, count, lanes)
        value = builder.let(convert(loaded, "float32"))
        for total, tap in users:
            if weights:
                total.set(multiply_add(value, weights[tap], total.get()))
            else:
                total.set(VectorMath(builder).apply(core.function, value, total.get()))
