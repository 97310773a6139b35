"""Computes an operation's stores, a few vectors at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from studio.core.backends.library.cpu.graph.expressions import (
    SLOW_FUNCTIONS,
    Apply,
    Expression,
    Number,
    Read,
    Result,
    Table,
    arguments_of,
    scalar_value,
    walk,
)
from studio.core.backends.library.cpu.graph.operations import Operation, Store
from studio.core.backends.library.cpu.graph.requantize import match_quantize
from studio.core.backends.library.cpu.graph.storage import View
from studio.core.backends.library.cpu.kernels import bfloat16
from studio.core.backends.library.cpu.kernels.arithmetic import VectorMath, convert
from studio.core.backends.library.cpu.kernels.builder import (
    Builder,
    Index,
    Value,
    bitcast,
    concat,
    const,
    extract,
    type_of,
)
from studio.core.backends.library.cpu.kernels.integers import saturate
from studio.core.backends.library.cpu.kernels.lookup_tables import look_up
from studio.core.backends.library.cpu.kernels.piecewise import piecewise

Row = dict[View, Index]

INTERLEAVE = 4
MAX_UNROLLED_EXPRESSIONS = 900


@dataclass(frozen=True)
class Chunk:
    """One vector of the positions that an operation runs over."""

    locate: Callable[[View], tuple[Index, int]]  # gives its offset in a view, and the stride between its lanes
    count: int
    result: Value = None
    follows: bool = False  # whether it lies right after the chunk before, in every view whose lanes are neighbours


def interleave_factor(builder: Builder, stores: Sequence[Store]) -> int:
    """How many vectors to interleave: out-of-order execution does not reach across long dependency chains."""
    expressions = list(walk(store.value for store in stores))
    if len(expressions) > 24 or any(
        arguments_of(expression, *SLOW_FUNCTIONS, "look_up", "piecewise") for expression in expressions
    ):
        return INTERLEAVE
    if any(match_quantize(store.value) or arguments_of(store.value, "saturate") for store in stores):
        return INTERLEAVE
    return 2 if any(store.view.dtype in ("float16", "bfloat16") for store in stores) else 1


def write_stores(builder: Builder, stores: Sequence[Store], chunks: Sequence[Chunk], lanes: int) -> None:
    """The chunks are joined into one wide vector, which LLVM splits into interleaved instructions."""
    math = VectorMath(builder)
    values: dict[Expression, Value] = {}
    width = lanes * len(chunks)

    def load(view: View, run: range) -> Value:
        offset, stride = chunks[run.start].locate(view)
        return builder.load_vector(view.buffer, offset, sum(chunks[at].count for at in run), lanes * len(run), stride)

    def runs(view: View) -> list[range]:
        """Narrow elements fill only a part of a register, so neighbours are moved together, by powers of two."""
        found = [range(at, at + 1) for at in range(len(chunks))]
        for _ in range((4 // np.dtype(view.dtype).itemsize or 1).bit_length() - 1):
            for at in reversed(range(1, len(found), 2)):
                left, right = found[at - 1], found[at]
                if len(left) == len(right) and chunks[right.start].follows:
                    found[at - 1 : at + 1] = [range(left.start, right.stop)]
        return found

    def evaluate(expression: Expression) -> Value:
        if expression not in values:
            values[expression] = builder.let(compute(expression))
        return values[expression]

    def compute(expression: Expression) -> Value:
        if isinstance(expression, Result):
            return concat([chunk.result for chunk in chunks])
        if isinstance(expression, Number):
            return const(expression.value, expression.dtype, width)
        if isinstance(expression, Read):
            if expression.view.is_scalar:
                return builder.load_vector(expression.view.buffer, expression.view.offset, 1, width)
            return concat([load(expression.view, run) for run in runs(expression.view)])
        assert isinstance(expression, Apply)
        if expression.function == "add" and expression.dtype == "float32":
            for product, addend in (expression.arguments, expression.arguments[::-1]):
                if factors := arguments_of(product, "multiply"):
                    return math.apply("multiply_add", *map(evaluate, (*factors, addend)))
        if expression.function == "look_up":
            index, table = expression.arguments
            assert isinstance(table, Table)
            return look_up(builder, table.view, evaluate(index), expression.dtype)
        if expression.function == "piecewise":
            argument, density, table = expression.arguments
            assert isinstance(table, Table)
            return piecewise(builder, table.view, evaluate(argument), evaluate(density))
        if expression.function == "bounded":
            return evaluate(expression.arguments[0])
        if expression.function == "saturate":
            low, high = (scalar_value(limit) or 0.0 for limit in expression.arguments[1:])
            return saturate(builder, evaluate(expression.arguments[0]), low, high, expression.dtype, True)
        if expression.function == "bit_cast":
            return bitcast(evaluate(expression.arguments[0]), expression.dtype)
        if expression.function != "cast":
            return math.apply(expression.function, *map(evaluate, expression.arguments))
        if expression.dtype == "bfloat16":
            return bfloat16.narrow(builder, evaluate(expression.arguments[0]))
        if expression.arguments[0].dtype == "bfloat16":
            return bfloat16.widen(evaluate(expression.arguments[0]))
        if np.dtype(expression.dtype).itemsize <= 2 and (quantized := match_quantize(expression)):
            is_bounded = bool(arguments_of(quantized[0], "bounded"))
            return saturate(builder, evaluate(quantized[0]), *quantized[1:], expression.dtype, is_bounded)
        return convert(evaluate(expression.arguments[0]), expression.dtype)

    for store in stores:
        value = evaluate(store.value)
        for run in runs(store.view):
            (offset, stride), count = chunks[run.start].locate(store.view), sum(chunks[at].count for at in run)
            builder.store(store.view.buffer, offset, extract(value, run.start * lanes, len(run) * lanes), count, stride)


class Epilogue:
    """The stores of an operation whose core gives rows of results."""

    def __init__(self, builder: Builder, operation: Operation) -> None:
        assert operation.core is not None
        self.builder = builder
        self.stores = operation.stores
        self.size = len(list(walk(store.value for store in self.stores)))
        self._parts = {
            view: parts for view in operation.epilogue_views if (parts := view.split(operation.core.columns))
        }

    def rows(self, first: Index, steps: Sequence[Index] = (0,), run: int = 1) -> list[Row]:
        """Return the addresses of the rows that lie `steps` after `first`, and do not cross a multiple of `run`."""
        starts = {view: self.builder.addresses(rows, first, steps, run) for view, (rows, _) in self._parts.items()}
        return [{view: addresses[row] for view, addresses in starts.items()} for row in range(len(steps))]

    def _locate(self, row: Row, column: Index, view: View) -> tuple[Index, int]:
        within = self._parts[view][1]
        return row[view] + self.builder.offset(within, column), within[-1][1] if within else 0

    def write(self, row: Row, column: Index, count: int, result: Value) -> None:
        self.write_rows([row], [(column, count)], [[result]])

    def write_rows(self, rows: list[Row], vectors: list[tuple[Index, int]], results: list[list[Value]]) -> None:
        """`vectors` are the starts and the lengths of a row's pieces, which lie one after another."""
        is_plain = all(len(within) <= 1 for _, within in self._parts.values())
        chunks = [
            Chunk(partial(self._locate, row, column), count, value, is_plain and at > 0 and count == type_of(value)[1])
            for row, values in zip(rows, results, strict=True)
            for at, ((column, count), value) in enumerate(zip(vectors, values, strict=True))
        ]
        group = interleave_factor(self.builder, self.stores)
        for start in range(0, len(chunks), group):
            write_stores(self.builder, self.stores, chunks[start : start + group], type_of(chunks[0].result)[1])

    def write_tile(self, first: Index, run: int, vectors: list[tuple[Index, int]], results: list[list[Value]]) -> None:
        """Store results[row][vector]. A very long epilogue loops over the rows, which keeps the code small."""
        if self.size * len(results) * len(vectors) <= MAX_UNROLLED_EXPRESSIONS:
            self.write_rows(self.rows(first, range(len(results)), run), vectors, results)
            return
        spilled = self.builder.array(str(results[0][0].ty.dtype), len(results) * len(vectors))
        for position, value in enumerate(value for values in results for value in values):
            spilled.set(value, position)
        with self.builder.loop(len(results)) as counter:
            values = [spilled.get(counter * len(vectors) + position) for position in range(len(vectors))]
            self.write_rows(self.rows(first + counter), vectors, [values])
