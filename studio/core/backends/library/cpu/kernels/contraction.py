"""Convolution and matrix product: a tile of accumulators stays in registers while a panel of weights streams past."""

import math

import numpy as np
from tvm import tirx

from studio.core.backends.library.cpu.graph.operations import Contraction, Operation
from studio.core.backends.library.cpu.kernels.arithmetic import convert
from studio.core.backends.library.cpu.kernels.builder import (
    CACHE_LINE,
    Builder,
    Index,
    Value,
    Variable,
    bitcast,
    broadcast,
    concat,
    const,
    extract,
    min_index,
    type_of,
)
from studio.core.backends.library.cpu.kernels.epilogue import Epilogue
from studio.core.backends.library.cpu.kernels.integers import accumulate
from studio.core.backends.library.cpu.kernels.tiling import loads_by_lane, split_taps

MAX_UNROLLED_PRODUCTS = 48
MIN_LOOKAHEAD_PACE = 8  # bytes a step; a layer that takes longer hardly notices the wait for weights


def write_contraction(builder: Builder, core: Contraction, operation: Operation) -> None:
    _Writer(builder, core, operation).write()


class _Writer:
    def __init__(self, builder: Builder, core: Contraction, operation: Operation) -> None:
        assert core.tiling is not None
        self.builder = builder
        self.core = core
        self.tiling = core.tiling
        self.epilogue = Epilogue(builder, operation)
        self.lanes = core.arithmetic.lanes(builder.isa)
        self.depth = self.core.arithmetic.depth
        self.packed = self.core.weights.is_constant
        self.run_tiles = -(-self.tiling.run // self.tiling.rows)
        self.tiles = self.core.rows // self.tiling.run * self.run_tiles
        self.segments, self.taps = split_taps(self.core.taps, self.tiling.segment)
        self.segment_steps = math.prod(size for size, _ in self.taps)
        self.panels = -(-core.group_columns // (self.tiling.vectors * self.lanes))
        pace = min(CACHE_LINE, self.tiling.lookahead // (self.tiles * core.groups * self.panels * core.steps))
        self.lookahead_pace = pace // np.dtype(core.weights.dtype).itemsize if pace >= MIN_LOOKAHEAD_PACE else 0

    def write(self) -> None:
        builder, core = self.builder, self.core
        width = self.tiling.vectors * self.lanes
        whole, rest = divmod(core.group_columns, width)
        blocks = -(-self.tiles // self.tiling.block)
        with builder.tasks(core.batches, blocks, core.groups, self.panels) as (batch, block, group, panel):
            if whole:
                with builder.if_then(panel < whole if rest else True):
                    self._panel(batch, block, group, panel, width)
            if rest:
                with builder.if_then(panel >= whole):
                    self._panel(batch, block, group, panel, rest)

    def _panel(self, batch: Index, block: Index, group: Index, panel: Index, width: int) -> None:
        builder, core, tiling = self.builder, self.core, self.tiling
        before = panel * tiling.vectors * self.lanes
        weights = builder.address(core.weights.with_axes(core.weights.axes[:-2]), batch * core.groups + group)
        weights = builder.let(weights + before * (core.steps * self.depth if self.packed else 1))
        column = builder.let(group * core.group_columns + before)
        counts = [min(self.lanes, width - start) for start in range(0, width, self.lanes)]
        step_size = len(counts) * self.lanes * self.depth if self.packed else core.weights.strides[-2]
        first_tile = block * tiling.block
        tiles = tiling.block if self.tiles % tiling.block == 0 else min_index(tiling.block, self.tiles - first_tile)
        with builder.loop_nest(self.segments) as (segment, segment_offset), builder.loop(tiles) as tile:
            run, position = builder.unravel(first_tile + tile, (core.rows // tiling.run, self.run_tiles))
            row = position * tiling.rows
            if tiling.run % tiling.rows:  # the last tile overlaps the one before
                row = min_index(row, tiling.run - tiling.rows)
            row = builder.let(batch * core.rows + run * tiling.run + row)
            shift = builder.let(group * core.group_stride + segment_offset)
            sources = [start + shift for start in builder.addresses(core.source, row, range(tiling.rows), tiling.run)]
            sources += sources[-1:] * (len(sources) % 2 * core.arithmetic.takes_two_rows)
            starts = [column + at for at in range(0, width, self.lanes)]
            sums = [[builder.variable(self._first_sums(line, at)) for at in starts] for line in range(len(sources))]
            unroll = self._unroll(len(sources) * len(counts))
            size, stride = self.taps[-1]
            with builder.loop_nest((*self.taps[:-1], (size // unroll, stride * unroll))) as (iteration, offset):
                start = builder.let(weights + (segment * self.segment_steps + iteration * unroll) * step_size)
                elapsed = (segment * tiles + tile) * self.segment_steps + iteration * unroll
                if tiling.prefetch:
                    pace = -(-step_size // tiling.block)
                    self._prefetch(weights + core.steps * step_size + elapsed * pace, pace * unroll)
                elif pace := self.lookahead_pace:
                    elapsed += ((block * core.groups + group) * self.panels + panel) * core.steps
                    self._prefetch(core.weights.buffer.size + elapsed * pace, pace * unroll)
                scalars = [self._source_steps(source + offset, unroll) for source in sources]
                for step in range(unroll):
                    self._step(sums, [steps[step] for steps in scalars], start + step * step_size, counts)
            vectors = [(column + at, min(builder.lanes, width - at)) for at in range(0, width, builder.lanes)]
            self._finish(sums, row, vectors, segment, tile)

    def _first_sums(self, row: int, column: Index) -> Value:
        arithmetic, lanes = self.core.arithmetic, self.lanes
        zeros = const(0, arithmetic.sum_type, lanes * arithmetic.shares)
        if self.core.first_sums is None:
            return zeros
        sums = self.builder.load_vector(self.core.first_sums.buffer, column, lanes, lanes)
        if arithmetic.takes_two_rows:
            return concat([extract(sums, row % 2 * 2, 2)] * 2)
        if arithmetic.shares > 1:  # the first lane of each pair takes them
            return tirx.Shuffle([sums, zeros], [at for lane in range(lanes) for at in (lane, lanes)])
        return sums

    def _unroll(self, products: int) -> int:
        size, isa = self.taps[-1][0], self.builder.isa
        if loads_by_lane(self.core, isa) and size % 4 == 0:
            return 4
        if self.core.arithmetic.takes_two_rows:
            return 2 - size % 2
        if products > 6 and not isa.unrolls_large_tiles:
            return 1
        limit = 3 if size == 3 else max(1, MAX_UNROLLED_PRODUCTS // products)
        return max(count for count in range(1, min(limit, 8) + 1) if size % count == 0)

    def _prefetch(self, start: Index, count: int) -> None:
        """A few of the next panel's or layer's weights at each step, which come while the multipliers work."""
        buffer = self.core.weights.buffer
        for line in range(0, count, CACHE_LINE // np.dtype(buffer.dtype).itemsize):
            self.builder.prefetch(buffer, start + line)

    def _source_steps(self, offset: Index, count: int) -> list[Value]:
        """For each step, the source elements that it multiplies, as one scalar."""
        builder, buffer = self.builder, self.core.source.buffer
        if count == 4 and loads_by_lane(self.core, builder.isa):
            loaded = builder.load(buffer, offset, 4 * self.depth)
            loaded = builder.let(loaded if self.depth == 1 else bitcast(loaded, "int32", 4))
            return [tirx.Shuffle([loaded], [lane]) for lane in range(4)]
        loads = [builder.load(buffer, offset + step * self.taps[-1][1], self.depth) for step in range(count)]
        word = f"int{8 * self.depth * np.dtype(buffer.dtype).itemsize}"
        return loads if self.depth == 1 else [bitcast(load, word, 1) for load in loads]

    def _step(self, sums: list[list[Variable]], scalars: list[Value], weights: Index, counts: list[int]) -> None:
        size = self.lanes * self.depth
        vectors = [
            self.builder.load_vector(
                self.core.weights.buffer, weights + position * size, size if self.packed else count, size
            )
            for position, count in enumerate(counts)
        ]
        if self.core.arithmetic.takes_two_rows:
            self._step_by_squares(sums, scalars, vectors)
            return
        for row, scalar in zip(sums, scalars, strict=True):
            source = self.builder.let(broadcast(scalar, self.lanes))
            for total, vector in zip(row, vectors, strict=True):
                total.set(accumulate(self.builder, self.core.arithmetic, total.get(), source, vector))

    def _step_by_squares(self, sums: list[list[Variable]], scalars: list[Value], vectors: list[Value]) -> None:
        """An even row's sums hold a vector's first two columns for both rows, and the odd row's hold the rest."""
        for row in range(0, len(sums), 2):
            source = self.builder.let(bitcast(concat(scalars[row : row + 2]), "int8", 16))
            for side, totals in enumerate(sums[row : row + 2]):
                for total, vector in zip(totals, vectors, strict=True):
                    weights = extract(vector, 16 * side, 16)
                    total.set(accumulate(self.builder, self.core.arithmetic, total.get(), source, weights))

    def _rows_of(self, sums: list[list[Variable]]) -> list[list[Value]]:
        values = [[total.get() for total in line] for line in sums]
        if self.core.arithmetic.shares > 1:
            return [[_sums_of_pairs(line[at : at + 2]) for at in range(0, len(line), 2)] for line in values]
        if not self.core.arithmetic.takes_two_rows:
            return values
        orders = ([0, 1, 4, 5], [2, 3, 6, 7])
        return [
            [tirx.Shuffle(list(pair), orders[row % 2]) for pair in zip(values[row & ~1], values[row | 1], strict=True)]
            for row in range(self.tiling.rows)
        ]

    def _finish(
        self, sums: list[list[Variable]], row: Index, vectors: list[tuple[Index, int]], segment: Index, tile: Index
    ) -> None:
        """Run the epilogue. Between segments, partial sums are kept in scratch memory as floats."""
        builder, tiling = self.builder, self.tiling
        lanes, starts = builder.lanes, range(0, self.lanes, builder.lanes)
        parts = [[extract(total, start, lanes) for total in line for start in starts] for line in self._rows_of(sums)]
        dtype = "int32" if self.core.gives_integers else "float32"
        results = [[convert(part, dtype) for part in line[: len(vectors)]] for line in parts]
        if not self.segments:
            self.epilogue.write_tile(row, tiling.run, vectors, results)
            return
        tile_size = tiling.rows * -(-tiling.vectors * self.lanes // lanes) * lanes
        builder.scratch.size = tiling.block * tile_size
        totals = [[builder.variable(value) for value in line] for line in results]
        flat = [total for line in totals for total in line]
        offsets = [tile * tile_size + position * lanes for position in range(len(flat))]
        last = self.core.steps // self.segment_steps - 1
        with builder.if_then(segment > 0):
            for total, offset in zip(flat, offsets, strict=True):
                total.set(tirx.Add(total.get(), builder.load(builder.scratch, offset, lanes)))
        with builder.if_then(segment < last):
            for total, offset in zip(flat, offsets, strict=True):
                builder.store(builder.scratch, offset, total.get(), lanes)
        with builder.if_then(segment >= last):
            self.epilogue.write_tile(row, tiling.run, vectors, [[total.get() for total in line] for line in totals])


def _sums_of_pairs(vectors: list[Value]) -> Value:
    """One vector of the sums of the neighbouring lanes of two, or of one that is repeated."""
    both, lanes = (vectors * 2)[:2], type_of(vectors[0])[1]
    return tirx.Add(*(tirx.Shuffle(both, list(range(first, 2 * lanes, 2))) for first in (0, 1)))
