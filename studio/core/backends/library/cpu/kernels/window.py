"""Depthwise convolution, pooling and reduction, with the channels in the lanes."""

from studio.core.backends.library.cpu.graph.operations import Operation, Window
from studio.core.backends.library.cpu.graph.storage import Axis
from studio.core.backends.library.cpu.kernels.builder import Builder, Index, Variable, min_index
from studio.core.backends.library.cpu.kernels.epilogue import Epilogue
from studio.core.backends.library.cpu.kernels.sliding import can_slide, write_sliding
from studio.core.backends.library.cpu.kernels.taps import Tap, Taps

TILE_SUMS = 8  # enough independent accumulators to keep the multipliers busy
MAX_UNROLLED_TAPS = 9


def write_window(builder: Builder, core: Window, operation: Operation) -> None:
    (write_sliding if can_slide(builder, core) else _write_tiles)(builder, core, operation)


def _write_tiles(builder: Builder, core: Window, operation: Operation) -> None:
    epilogue, taps = Epilogue(builder, operation), Taps(builder, core)
    width, together = core.source.shape[-1], taps.together
    longest = TILE_SUMS - (together > 1 and core.taps[-1][0] > 3)
    tile = min(range(min(width, longest), 0, -1), key=lambda size: -(-width // size) * (size + 2))
    looped, lines = _unroll_taps(core)
    with builder.tasks(core.source.size // width, -(-width // tile)) as (row, tile_index):
        first = builder.let(row * width + min_index(tile_index * tile, width - tile))
        start = builder.address(core.source, first)
        for vectors in builder.vectors(core.channels, TILE_SUMS // tile * together):
            sums = [list(map(builder.variable, taps.first_sums(vectors))) for _ in range(tile)]
            with builder.loop_nest(looped) as (iteration, offset):
                for position in range(0, len(vectors), together):
                    taken = slice(position, position + together)
                    column = [totals[taken] for totals in sums]
                    for number, line in enumerate(lines):
                        first_tap = (iteration * len(lines) + number) * len(line)
                        _add_line(taps, column, start + offset, line, first_tap, vectors[taken])
            results = [[taps.result(total.get()) for total in totals] for totals in sums]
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


def _add_line(
    taps: Taps,
    sums: list[list[Variable]],
    start: Index,
    line: list[Tap],
    first_tap: Index,
    vectors: list[tuple[Index, int]],
) -> None:
    """Add one line of taps to a tile. Each source vector is loaded once, for all the windows that hold it."""
    uses: dict[Tap, list[tuple[list[Variable], int]]] = {}
    for position, totals in enumerate(sums):
        for tap, offsets in enumerate(line):
            moved = tuple(position * taps.core.source.strides[-1] + at for at in offsets)
            uses.setdefault(moved, []).append((totals, tap))
    weights = [taps.weights(first_tap + tap, vectors) for tap in range(len(line))]
    for offsets, users in sorted(uses.items()):
        sources = taps.sources(start + vectors[0][0], offsets, vectors)
        for totals, tap in users:
            for total, source, factors in zip(totals, sources, weights[tap], strict=True):
                total.set(taps.combined(total.get(), source, factors))
