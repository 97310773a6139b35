"""Small two-dimensional windows: a strip of rows slides along the columns, with its weights in registers.

Each source vector is loaded once for all the windows of the strip that hold it.
"""

import itertools
from collections.abc import Iterable, Iterator

from tvm import tirx

from studio.core.backends.library.cpu.graph.operations import Operation, Window
from studio.core.backends.library.cpu.kernels.arithmetic import full_like
from studio.core.backends.library.cpu.kernels.builder import (
    CACHE_LINE,
    Builder,
    Index,
    Value,
    bitcast,
    min_index,
    type_of,
)
from studio.core.backends.library.cpu.kernels.epilogue import Epilogue
from studio.core.backends.library.cpu.kernels.taps import Tap, Taps

MAX_SIDE = 3  # a larger window's weights do not fit the registers
MAX_HEIGHT = 4
MIN_COLUMNS = 4
MAX_RUN = 56
MAX_NARROW_RUN = 14  # where a vector is a part of a cache line, which must last until the next channels are taken

Block = list[list[Value]]  # lines of vectors: a column's sources, a column's sums, or the weights of a line of taps


def can_slide(builder: Builder, core: Window) -> bool:
    """Narrow vectors of floats are loaded faster than their sums are moved, so those keep to tiles."""
    if len(core.taps) != 2 or len(core.source.shape) < 2 or core.source.shape[-1] < MIN_COLUMNS:
        return False
    if "float" in core.source.dtype and builder.isa.vector_bytes < CACHE_LINE:
        return False
    is_small = all(1 < size <= MAX_SIDE and stride for size, stride in core.taps)
    return is_small and core.source.strides[-1] in (core.taps[1][1], 2 * core.taps[1][1])


def write_sliding(builder: Builder, core: Window, operation: Operation) -> None:
    taps, epilogue, height = Taps(builder, core), Epilogue(builder, operation), _height(builder, core)
    rows, width = core.source.shape[-2:]
    runs = -(-width // (MAX_NARROW_RUN if builder.isa.vector_bytes < CACHE_LINE else MAX_RUN))
    run = -(-width // runs)
    counts = core.source.size // (rows * width), -(-rows // height), runs
    is_large = core.source.buffer.nbytes > builder.isa.cache_bytes // 2  # only its end is still in the cache
    with builder.tasks(*counts, backwards=is_large) as (picture, band, part):
        row = picture * rows + min_index(band * height, rows - height)  # the last ones overlap those before
        first = builder.let(row * width + min_index(part * run, width - run))
        start = builder.address(core.source, first)
        for vectors in builder.vectors(core.channels, taps.together):
            strip = _Strip(taps, height, builder.let(start + vectors[0][0]), vectors)
            for position, sums in (strip.carrying_sums if taps.depth == 1 else strip.carrying_sources)(run):
                addresses = [epilogue.rows(first + line * width, [position], width)[0] for line in range(height)]
                epilogue.write_rows(addresses, vectors, [list(map(taps.result, line)) for line in sums])


def _height(builder: Builder, core: Window) -> int:
    rows = core.source.shape[-2]
    tallest = MAX_HEIGHT if builder.isa.registers >= 32 else 2
    if core.arithmetic.depth > 1:  # two rows share the interleaved lines, which have a place to spare
        tallest = 2 if core.source.strides[-2] == core.taps[0][1] else 1
    return min(range(min(rows, tallest), 0, -1), key=lambda size: -(-rows // size) * (size + 0.5))


class _Strip:
    """Both ways to slide emit a loop, and give its position and the sums[row][vector] that are finished there."""

    def __init__(self, taps: Taps, height: int, start: Index, vectors: list[tuple[Index, int]]) -> None:
        self.taps, self.builder, self.core = taps, taps.builder, taps.core
        self.height, self.start, self.vectors = height, start, vectors
        self.across, self.tap_stride = self.core.taps[1]
        self.step = self.core.source.strides[-1] // self.tap_stride
        self.shared = self.across - self.step  # columns of a window that the one before has too
        self.users, self.first_sums = self._users(), taps.first_sums(vectors)

    def carrying_sums(self, run: int) -> Iterator[tuple[Index, Block]]:
        """Floats have more lines than rows, so the sums of the windows that have begun take the fewest registers."""

        def take(windows: list[Block], position: Index, columns: range) -> list[Block]:
            for column in columns:
                by_tap = {column - ahead * self.step: sums for ahead, sums in enumerate(windows)}
                self._add(by_tap, self._load(position, column))
            return windows

        begun = take([self._new_sums() for _ in range(-(-self.shared // self.step))], 0, range(self.shared))
        for position, windows in self._loop(run, begun):
            windows.append(self._new_sums())
            take(windows, position, range(self.shared, self.across))
            yield position, windows.pop(0)

    def carrying_sources(self, run: int) -> Iterator[tuple[Index, Block]]:
        """A column of integers is interleaved into one line."""
        for position, columns in self._loop(run, [list(self._load(0, column)) for column in range(self.shared)]):
            columns += [list(self._load(position, column)) for column in range(self.shared, self.across)]
            sums = self._new_sums()
            for tap, column in enumerate(columns):
                self._add({tap: sums}, column)
            del columns[: self.step]
            yield position, sums

    def _loop(self, run: int, initial: list[Block]) -> Iterator[tuple[Index, list[Block]]]:
        """What the body leaves in the list that it is given is carried to the next position."""
        carried = [[list(map(self.builder.variable, line)) for line in block] for block in initial]
        with self.builder.loop(run) as position:
            blocks = [[[self.builder.let(each.get()) for each in line] for line in block] for block in carried]
            yield position, blocks
            for variables, values in zip(itertools.chain(*carried), itertools.chain(*blocks), strict=True):
                for variable, value in zip(variables, values, strict=True):
                    variable.set(value)

    def _new_sums(self) -> Block:
        return [list(self.first_sums) for _ in range(self.height)]

    def _load(self, position: Index, column: int) -> Iterator[list[Value]]:
        """Lazily, so that each line is loaded where it is used."""
        at = self.builder.let(self.start + (position * self.step + column) * self.tap_stride)
        return (self.taps.sources(at, offsets, self.vectors) for offsets in self.users)

    def _add(self, sums_by_tap: dict[int, Block], column: Iterable[list[Value]]) -> None:
        for sources, rows in zip(column, self.users.values(), strict=True):
            for (tap, sums), (row, weights) in itertools.product(sums_by_tap.items(), rows):
                if tap >= 0:
                    sums[row] = list(map(self.taps.combined, sums[row], sources, weights[tap]))

    def _users(self) -> dict[Tap, list[tuple[int, Block]]]:
        """For each load within a column, the rows that take it, with their weights[tap][vector]."""
        lines, line_stride = self.core.taps[0]

        def weights(line: int) -> Block:
            return [self.taps.weights(line * self.across + tap, self.vectors) for tap in range(self.across)]

        if self.taps.depth > 1:
            blocks = [weights(0)]
            blocks += [[list(map(self._a_line_lower, vectors)) for vectors in blocks[0]] for _ in range(1, self.height)]
            return {tuple(line * line_stride for line in range(lines + self.height - 1)): list(enumerate(blocks))}
        users: dict[Tap, list[tuple[int, Block]]] = {}
        for row, (line, block) in itertools.product(range(self.height), enumerate(map(weights, range(lines)))):
            users.setdefault((row * self.core.source.strides[-2] + line * line_stride,), []).append((row, block))
        return users

    def _a_line_lower(self, weights: Value) -> Value:
        """Each word holds a channel's weights of all the lines."""
        words = bitcast(weights, "uint32", self.builder.lanes)
        return self.builder.let(bitcast(tirx.LShift(words, full_like(words, 32 // self.taps.depth)), *type_of(weights)))
