"""Depthwise convolution, pooling and reduction, with the channels in the lanes."""

import itertools
import math

from tvm import tirx

from studio.core.backends.library.cpu.graph.operations import Operation, Window
from studio.core.backends.library.cpu.graph.storage import Axis
from studio.core.backends.library.cpu.kernels.arithmetic import VectorMath, convert
from studio.core.backends.library.cpu.kernels.builder import (
    Builder,
    Index,
    Value,
    Variable,
    bitcast,
    concat,
    const,
    extract,
    min_index,
    type_of,
)
from studio.core.backends.library.cpu.kernels.epilogue import Epilogue
from studio.core.backends.library.cpu.kernels.integers import accumulate

IDENTITY = {"add": 0.0, "maximum": -math.inf, "minimum": math.inf}
TILE_SUMS = 8  # enough independent accumulators to keep the multipliers busy
MAX_UNROLLED_TAPS = 9

Tap = tuple[int, ...]  # the offsets of the elements that a lane takes at one step


def write_window(builder: Builder, core: Window, operation: Operation) -> None:
    epilogue = Epilogue(builder, operation)
    width = core.source.shape[-1]
    # Interleaving the bytes of two vectors of channels at once takes fewer loads and shuffles.
    together = 2 if core.arithmetic.depth > 1 and builder.isa.registers >= 32 else 1
    longest = TILE_SUMS - (together > 1 and core.taps[-1][0] > 3)
    tile = min(range(min(width, longest), 0, -1), key=lambda size: -(-width // size) * (size + 2))
    looped, lines = _unroll_taps(core)
    identity = const(IDENTITY[core.function], "float32" if core.arithmetic.depth == 1 else "int32", builder.lanes)
    with builder.tasks(core.source.size // width, -(-width // tile)) as (row, tile_index):
        first = builder.let(row * width + min_index(tile_index * tile, width - tile))
        start = builder.address(core.source, first)
        for vectors in builder.vectors(core.channels, TILE_SUMS // tile * together):
            sums = [[builder.variable(identity) for _ in vectors] for _ in range(tile)]
            with builder.loop_nest(looped) as (iteration, offset):
                for position in range(0, len(vectors), together):
                    taken = slice(position, position + together)
                    column, count = [totals[taken] for totals in sums], sum(count for _, count in vectors[taken])
                    for line, taps in enumerate(lines):
                        first_tap = (iteration * len(lines) + line) * len(taps)
                        _combine(builder, core, column, start + offset, taps, first_tap, vectors[position][0], count)
            results = [[convert(total.get(), "float32") for total in totals] for totals in sums]
            epilogue.write_tile(first, width, vectors, results)


def _unroll_taps(core: Window) -> tuple[tuple[Axis, ...], list[list[Tap]]]:
    """Return the axes to loop over, and the unrolled taps, line by line."""
    looped, starts, across = core.taps, [0], [0]
    if looped and looped[-1][0] <= MAX_UNROLLED_TAPS:
        (size, stride), looped = looped[-1], looped[:-1]
        across = [tap * stride for tap in range(size)]
        if looped and (looped[-1][0] * size <= MAX_UNROLLED_TAPS or core.arithmetic.depth > 1):
            (size, stride), looped = looped[-1], looped[:-1]
            starts = [line * stride for line in range(size)]
    stacks = [starts[first : first + core.arithmetic.depth] for first in range(0, len(starts), core.arithmetic.depth)]
    return looped, [[tuple(start + tap for start in stack) for tap in across] for stack in stacks]


def _combine(
    builder: Builder,
    core: Window,
    sums: list[list[Variable]],
    start: Index,
    taps: list[Tap],
    first_tap: Index,
    channel: Index,
    count: int,
) -> None:
    """Add one line of taps to a tile. Each source vector is loaded once, for all the windows that hold it."""
    uses: dict[Tap, list[tuple[list[Variable], int]]] = {}
    for position, totals in enumerate(sums):
        for tap, offsets in enumerate(taps):
            uses.setdefault(tuple(position * core.source.strides[-1] + at for at in offsets), []).append((totals, tap))
    weights, depth, size = [], core.arithmetic.depth, builder.lanes * core.arithmetic.depth
    parts = range(len(sums[0]))
    if core.weights:
        addresses = [(first_tap + tap) * core.weights.strides[0] + channel * depth for tap in range(len(taps))]
        weights = [
            [builder.load_vector(core.weights.buffer, at + part * size, size, size) for part in parts]
            for at in addresses
        ]
    vector_math = VectorMath(builder)
    combine = vector_math.combine if "float" in core.source.dtype else vector_math.apply
    for offsets, users in sorted(uses.items()):
        lanes = builder.lanes * len(parts)
        loaded = [builder.load_vector(core.source.buffer, start + channel + at, count, lanes) for at in offsets]
        value = builder.let(convert(loaded[0], "float32") if depth == 1 else _interleaved(builder, loaded, depth))
        for (totals, tap), part in itertools.product(users, parts):
            total = totals[part]
            if weights:
                source = extract(value, part * size, size)
                total.set(accumulate(builder, core.arithmetic, total.get(), source, weights[tap][part]))
            else:
                total.set(combine(core.function, value, total.get()))


def _interleaved(builder: Builder, lines: list[Value], depth: int) -> Value:
    """Interleave the lines, channel by channel. Lines repeated to fill the depth meet weights of zero."""
    (dtype, lanes), lines = type_of(lines[0]), (lines * depth)[:depth]
    if builder.isa.table_lookup == "tbl" and lanes > 4:  # Arm zips bytes and then pairs, where LLVM would use tables
        pairs = [builder.let(bitcast(_zipped(lines[at : at + 2]), "int16", lanes)) for at in (0, 2)]
        return bitcast(_zipped(pairs), dtype, lanes * depth)
    return _zipped(lines)


def _zipped(lines: list[Value]) -> Value:
    lanes = type_of(lines[0])[1]
    return tirx.Shuffle([concat(lines)], [line * lanes + lane for lane in range(lanes) for line in range(len(lines))])
