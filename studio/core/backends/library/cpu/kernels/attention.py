"""Attention, a block of queries at a time. The queries lie in the lanes, so the softmax needs no sum across lanes.

Scratch memory holds words of 32 bits: a float, or two integers of 16 bits that one step multiplies.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import reduce

from tvm import tirx

from studio.core.backends.library.cpu.graph.operations import Attention, Operation
from studio.core.backends.library.cpu.graph.storage import View
from studio.core.backends.library.cpu.kernels.arithmetic import (
    LOG2_E,
    ROUNDING_BIAS,
    VectorMath,
    convert,
    full_like,
    multiply_add,
)
from studio.core.backends.library.cpu.kernels.builder import (
    Builder,
    Index,
    Value,
    Variable,
    as_index,
    bitcast,
    broadcast,
    const,
    min_index,
)
from studio.core.backends.library.cpu.kernels.epilogue import Epilogue
from studio.core.backends.library.cpu.kernels.integers import accumulate

BLOCK_VECTORS = 3
MAX_TILE_ROWS = 12
MAX_TILE_SUMS = 24
LARGEST = 32767


def write_attention(builder: Builder, core: Attention, operation: Operation) -> None:
    _Writer(builder, core, operation).write()


class _Writer:
    def __init__(self, builder: Builder, core: Attention, operation: Operation) -> None:
        self.builder, self.core, self.lanes = builder, core, builder.lanes
        self.math, self.epilogue = VectorMath(builder), Epilogue(builder, operation)
        self.depth, self.is_float = core.arithmetic.depth, core.arithmetic.is_float
        self.query_count, (self.key_count, features) = core.queries.shape[-2], core.keys.shape[-2:]
        self.block = BLOCK_VECTORS * self.lanes
        self.key_words, self.key_steps = features // self.depth, -(-self.key_count // self.depth)
        self.key_stride, self.value_stride = (-(-n // self.lanes) * self.lanes for n in (self.key_words, core.columns))
        sizes = [
            self.key_count * self.key_stride,  # keys[key, word]
            self.key_steps * self.value_stride,  # values[step, column]
            self.key_stride * self.block,  # queries[word, query]
            (self.key_count + 1) * self.block,  # scores[key, query], and then probabilities[step, query]
            self.block,  # the factor of each query's results
        ]
        self.keys, self.values, self.queries, self.scores, self.factors, end = 0, *itertools.accumulate(sizes)
        builder.scratch.size = end
        # What an integer's 1 stands for, in this head's queries, keys and values.
        self.units = [builder.variable(const(1, "float32")) for _ in range(3)]

    def write(self) -> None:
        builder, core = self.builder, self.core
        whole, rest = divmod(self.query_count, self.block)
        packed = builder.variable(as_index(-1))
        with builder.tasks(math.prod(core.queries.shape[:-2]), whole + bool(rest)) as (head, block):
            with builder.if_then(tirx.NE(packed.get(), as_index(head))):
                packed.set(as_index(head))
                self._pack_head(head)
            if whole:
                with builder.if_then(block < whole if rest else True):
                    self._attend(head, block * self.block, self.block)
            if rest:
                with builder.if_then(block >= whole):
                    self._attend(head, whole * self.block, rest)

    def _start(self, view: View, head: Index) -> Index:
        return self.builder.address(view.with_axes(view.axes[:-2]), head)

    def _pack_head(self, head: Index) -> None:
        builder, core, lanes = self.builder, self.core, self.lanes
        if not self.is_float:  # no sum of products can overflow
            limit = min(LARGEST, math.isqrt((2**31 - 1) // core.keys.shape[-1]) - 1)
            views = (core.queries, limit), (core.keys, limit), (core.values, LARGEST)
            for unit, (view, steps) in zip(self.units, views, strict=True):
                unit.set(tirx.Mul(self._largest(view, head), const(1 / steps, "float32")))
        keys, values = self._start(core.keys, head), self._start(core.values, head)
        key_scale, value_scale = (self._inverse(unit.get()) for unit in self.units[1:])
        with builder.loop(self.key_count) as key:
            for word in range(0, self.key_words, lanes):
                words = self._words(core.keys, keys + key * core.keys.strides[-2], word, key_scale)
                builder.store(builder.scratch, self.keys + key * self.key_stride + word, words, lanes)
        with builder.loop(self.key_steps) as step:
            rows = [min_index(step * self.depth + row, self.key_count - 1) for row in range(self.depth)]
            for ((column, count),) in builder.vectors(core.columns):
                offsets = [values + row * core.values.strides[-2] + column for row in rows]
                loaded = [builder.load_vector(core.values.buffer, at, count, lanes) for at in offsets]
                words = loaded[0] if self.is_float else _paired(loaded, broadcast(value_scale, lanes))
                builder.store(builder.scratch, self.values + step * self.value_stride + column, words, lanes)

    def _largest(self, view: View, head: Index) -> Value:
        """The largest magnitude, compared by its bits, among which a NaN's are the largest."""
        builder, start = self.builder, self._start(view, head)
        largest = builder.variable(bitcast(const(1e-20, "float32", self.lanes), "int32"))
        with builder.loop(view.shape[-2]) as row:
            for vectors in builder.vectors(view.shape[-1], 4):
                offsets = [(start + row * view.strides[-2] + column, count) for column, count in vectors]
                bits = [bitcast(builder.load_vector(view.buffer, *each, self.lanes), "int32") for each in offsets]
                sizes = [tirx.BitwiseAnd(each, full_like(each, 2**31 - 1)) for each in bits]
                largest.set(tirx.Max(largest.get(), reduce(tirx.Max, sizes)))
        return bitcast(self.math.reduce_lanes(tirx.Max, largest.get()), "float32")

    def _inverse(self, number: Value) -> Value:
        return self.builder.let(tirx.Div(const(1, "float32"), number))

    def _words(self, view: View, row: Index, word: int, scale: Value) -> Value:
        """One vector of a row's words."""
        count, width = min(self.lanes, self.key_words - word) * self.depth, self.lanes * self.depth
        loaded = self.builder.load_vector(view.buffer, row + word * self.depth, count, width)
        if self.is_float:
            return loaded
        rounded = self.math.round_to(tirx.Mul(loaded, broadcast(scale, width)), "int16")
        return self.builder.let(bitcast(rounded, "float32", self.lanes))

    def _attend(self, head: Index, first: Index, count: int) -> None:
        builder, core, lanes = self.builder, self.core, self.lanes
        columns = range(0, count, lanes)
        start, scale = self._start(core.queries, head), self._inverse(self.units[0].get())
        with builder.loop(len(columns)) as vector:
            rows = [min_index(first + vector * lanes + lane, self.query_count - 1) for lane in range(lanes)]
            rows = [builder.let(start + row * core.queries.strides[-2]) for row in rows]
            for word in range(0, self.key_words, lanes):
                turned = _transposed(builder, [self._words(core.queries, row, word, scale) for row in rows])
                for line, words in enumerate(turned[: self.key_words - word], word):
                    builder.store(builder.scratch, self.queries + line * self.block + vector * lanes, words, lanes)
        self._softmax(columns, self._score(head, first, count))
        self._weigh_values(head, first, count)

    def _tiles(
        self,
        rows: int,
        vectors: int,
        steps: int,
        left: Callable[[Index, Index], Index],
        right: Callable[[Index], Index],
    ) -> Iterator[tuple[Index, list[list[Value]]]]:
        """Emit a matrix product within scratch memory. Gives each tile's first row, and its sums[row][vector]."""
        builder, arithmetic, lanes = self.builder, self.core.arithmetic, self.lanes
        spare = vectors + (1 if arithmetic.accumulates else 2)
        tallest = min(rows, MAX_TILE_ROWS, MAX_TILE_SUMS // vectors, (builder.isa.registers - spare) // vectors)
        height = min(range(tallest, 0, -1), key=lambda size: -(-rows // size) * (size + 2))
        with builder.loop(-(-rows // height)) as tile:
            first = builder.let(min_index(tile * height, rows - height))  # the last tile overlaps the one before
            zero = const(0, arithmetic.sum_type, lanes)
            sums = [[builder.variable(zero) for _ in range(vectors)] for _ in range(height)]
            with builder.loop(steps) as step:
                loaded = [builder.load(builder.scratch, right(step) + at * lanes, lanes) for at in range(vectors)]
                weights = [builder.let(bitcast(each, arithmetic.weight_type, lanes * self.depth)) for each in loaded]
                for row, totals in enumerate(sums):
                    source = builder.let(broadcast(builder.load(builder.scratch, left(first + row, step)), lanes))
                    for total, vector in zip(totals, weights, strict=True):
                        total.set(accumulate(builder, arithmetic, total.get(), source, vector))
            yield first, [[convert(total.get(), "float32") for total in totals] for totals in sums]

    def _score(self, head: Index, first: Index, count: int) -> list[Variable]:
        """Write the scores of a block, and give each query's highest."""
        builder, mask, lanes = self.builder, self.core.mask, self.lanes
        columns = range(0, count, lanes)
        highest = [builder.variable(const(-math.inf, "float32", lanes)) for _ in columns]
        scale = tirx.Mul(tirx.Mul(self.units[0].get(), self.units[1].get()), const(self.core.scale, "float32"))
        factor = builder.variable(scale)
        start = mask and self._start(mask, head) + first * mask.strides[-1]
        tiles = self._tiles(
            self.key_count,
            len(columns),
            self.key_words,
            lambda key, word: self.keys + key * self.key_stride + word,
            lambda word: self.queries + word * self.block,
        )
        for first_key, sums in tiles:
            for row, totals in enumerate(sums):
                for column, total, top in zip(columns, totals, highest, strict=True):
                    key, score = first_key + row, tirx.Mul(total, broadcast(factor.get(), lanes))
                    if mask:
                        offset = start + key * mask.strides[-2] + column * mask.strides[-1]
                        added = builder.load_vector(
                            mask.buffer, offset, min(lanes, count - column), lanes, mask.strides[-1]
                        )
                        score = tirx.Add(score, added)
                    score = builder.let(score)
                    builder.store(builder.scratch, self.scores + key * self.block + column, score, lanes)
                    top.set(self.math.maximum(score, top.get()))
        return highest

    def _softmax(self, columns: range, highest: list[Variable]) -> None:
        """Floats stay undivided, and their results are divided instead. Integers sum to `LARGEST`."""
        builder, scratch, lanes = self.builder, self.builder.scratch, self.lanes
        totals = [builder.variable(const(0, "float32", lanes)) for _ in columns]
        with builder.loop(self.key_count) as key:
            for column, top, total in zip(columns, highest, totals, strict=True):
                offset = self.scores + key * self.block + column
                shifted = builder.let(tirx.Sub(builder.load(scratch, offset, lanes), top.get()))
                if self.is_float:
                    power = builder.let(self.math.exp_of_negative(shifted))
                else:
                    power = builder.let(self.math.rough_power_of_two(tirx.Mul(shifted, full_like(shifted, LOG2_E))))
                builder.store(scratch, offset, power, lanes)
                total.set(tirx.Add(total.get(), power))
        inverses = [builder.let(tirx.Div(const(1, "float32", lanes), total.get())) for total in totals]
        unit = broadcast(tirx.Mul(self.units[2].get(), const(1 / LARGEST, "float32")), lanes)
        for column, inverse in zip(columns, inverses, strict=True):
            factor = inverse if self.is_float else tirx.Add(unit, tirx.Sub(inverse, inverse))  # which keeps a NaN
            builder.store(scratch, self.factors + column, factor, lanes)
            builder.store(scratch, self.scores + self.key_count * self.block + column, full_like(inverse, 0), lanes)
        if self.is_float:
            return
        scales = [builder.let(tirx.Mul(inverse, full_like(inverse, LARGEST))) for inverse in inverses]
        with builder.loop(self.key_steps) as step:
            for column, scale in zip(columns, scales, strict=True):
                offsets = [self.scores + (2 * step + row) * self.block + column for row in (0, 1)]
                words = _paired([builder.load(scratch, offset, lanes) for offset in offsets], scale)
                builder.store(scratch, self.scores + step * self.block + column, words, lanes)

    def _weigh_values(self, head: Index, first: Index, count: int) -> None:
        builder, core, lanes = self.builder, self.core, self.lanes
        batch, head = builder.unravel(head, (math.prod(core.queries.shape[:-2]) // core.heads, core.heads))
        for vectors in builder.vectors(core.columns, builder.isa.registers // 8):
            tiles = self._tiles(
                count,
                len(vectors),
                self.key_steps,
                lambda query, step: self.scores + step * self.block + query,
                lambda step, column=vectors[0][0]: self.values + step * self.value_stride + column,  # type: ignore[misc]
            )
            for query, sums in tiles:
                results = []
                for row, totals in enumerate(sums):
                    factor = builder.let(broadcast(builder.load(builder.scratch, self.factors + query + row), lanes))
                    line = [tirx.Mul(total, factor) for total in totals]
                    if core.zeroes_nan:
                        line = [tirx.Select(tirx.EQ(factor, factor), each, full_like(each, 0)) for each in line]
                    results.append(line)
                start = builder.let((batch * self.query_count + first + query) * core.heads + head)
                rows = [self.epilogue.rows(start + row * core.heads)[0] for row in range(len(sums))]
                self.epilogue.write_rows(rows, vectors, results)


def _paired(rows: list[Value], scale: Value) -> Value:
    """Words of the two rows' elements, scaled and rounded."""
    low, high = (bitcast(multiply_add(row, scale, full_like(row, ROUNDING_BIAS)), "int32") for row in rows)
    words = tirx.BitwiseOr(tirx.BitwiseAnd(low, full_like(low, 0xFFFF)), tirx.LShift(high, full_like(high, 16)))
    return bitcast(words, "float32")


def _transposed(builder: Builder, rows: list[Value]) -> list[Value]:
    """A square of vectors, by as many perfect shuffles as its side has bits."""
    side, half = len(rows), len(rows) // 2
    orders = [[lane + source for lane in range(at, at + half) for source in (0, side)] for at in (0, half)]
    for _ in range(half.bit_length()):
        rows = [builder.let(tirx.Shuffle([rows[at], rows[at + half]], order)) for at in range(half) for order in orders]
    return rows
