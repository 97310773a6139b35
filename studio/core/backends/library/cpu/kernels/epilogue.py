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
    walk,
)
from studio.core.backends.library.cpu.graph.operations import Operation, Store
from studio.core.backends.library.cpu.graph.requantize import as_quantized
from studio.core.backends.library.cpu.graph.storage import View
from studio.core.backends.library.cpu.kernels.arithmetic import VectorMath, convert
from studio.core.backends.library.cpu.kernels.builder import Builder, Index, Value, joined, number, part, type_of
from studio.core.backends.library.cpu.kernels.integers import narrowed
from studio.core.backends.library.cpu.kernels.lookup_tables import look_up

Row = dict[View, Index]

SIDE_BY_SIDE = 4
MOST_UNROLLED_EXPRESSIONS = 900


@dataclass(frozen=True)
class Piece:
    """One vector of the positions that an operation runs over."""

    locate: Callable[[View], tuple[Index, int]]
    """Where a view's part of it starts, and the stride between its lanes."""
    count: int
    result: Value = None


def interleaving(builder: Builder, stores: Sequence[Store]) -> int:
    """How many vectors to take side by side: a processor does not look far enough ahead to overlap long chains."""
    expressions = list(walk(store.value for store in stores))
    if len(expressions) > 24 or any(arguments_of(expression, *SLOW_FUNCTIONS, "look_up") for expression in expressions):
        return SIDE_BY_SIDE
    return SIDE_BY_SIDE if any(as_quantized(store.value) for store in stores) else 1


def write_stores(builder: Builder, stores: Sequence[Store], pieces: Sequence[Piece], lanes: int) -> None:
    """The pieces are joined into one wide vector, whose instructions LLVM then writes in turns."""
    math = VectorMath(builder)
    values: dict[Expression, Value] = {}
    width = lanes * len(pieces)

    def load(view: View, piece: Piece) -> Value:
        offset, stride = piece.locate(view)
        return builder.load_vector(view.buffer, offset, piece.count, lanes, stride)

    def evaluate(expression: Expression) -> Value:
        if expression not in values:
            values[expression] = builder.let(compute(expression))
        return values[expression]

    def compute(expression: Expression) -> Value:
        if isinstance(expression, Result):
            return joined([piece.result for piece in pieces])
        if isinstance(expression, Number):
            return number(expression.value, expression.dtype, width)
        if isinstance(expression, Read):
            if expression.view.is_scalar:
                return builder.load_vector(expression.view.buffer, expression.view.offset, 1, width)
            return joined([load(expression.view, piece) for piece in pieces])
        assert isinstance(expression, Apply)
        if expression.function == "add" and expression.dtype == "float32":
            for product, addend in (expression.arguments, expression.arguments[::-1]):
                if factors := arguments_of(product, "multiply"):
                    return math.apply("multiply_add", *map(evaluate, (*factors, addend)))
        if expression.function == "look_up":
            index, table = expression.arguments
            assert isinstance(table, Table)
            return look_up(builder, table.view, evaluate(index), expression.dtype)
        if expression.function != "cast":
            return math.apply(expression.function, *map(evaluate, expression.arguments))
        if np.dtype(expression.dtype).itemsize <= 2 and (quantized := as_quantized(expression)):
            return narrowed(builder, evaluate(quantized[0]), *quantized[1:], expression.dtype)
        return convert(evaluate(expression.arguments[0]), expression.dtype)

    for store in stores:
        value = evaluate(store.value)
        for index, piece in enumerate(pieces):
            offset, stride = piece.locate(store.view)
            builder.store(store.view.buffer, offset, part(value, index * lanes, lanes), piece.count, stride)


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

    def rows(self, first: Index, count: int = 1, run: int = 1) -> list[Row]:
        """Where `count` rows lie, which do not cross a multiple of `run`."""
        starts = {view: self.builder.addresses(rows, first, count, run) for view, (rows, _) in self._parts.items()}
        return [{view: addresses[row] for view, addresses in starts.items()} for row in range(count)]

    def _locate(self, row: Row, column: Index, view: View) -> tuple[Index, int]:
        within = self._parts[view][1]
        return row[view] + self.builder.offset(within, column), within[-1][1] if within else 0

    def write(self, row: Row, column: Index, count: int, result: Value) -> None:
        self.write_rows([row], [(column, count)], [[result]])

    def write_rows(self, rows: list[Row], vectors: list[tuple[Index, int]], results: list[list[Value]]) -> None:
        pieces = [
            Piece(partial(self._locate, row, column), count, value)
            for row, values in zip(rows, results, strict=True)
            for (column, count), value in zip(vectors, values, strict=True)
        ]
        group = interleaving(self.builder, self.stores)
        for start in range(0, len(pieces), group):
            write_stores(self.builder, self.stores, pieces[start : start + group], type_of(pieces[0].result)[1])

    def write_tile(self, first: Index, run: int, vectors: list[tuple[Index, int]], results: list[list[Value]]) -> None:
        """Store results[row][vector]. A very long epilogue loops over the rows, which keeps the code small."""
        if self.size * len(results) * len(vectors) <= MOST_UNROLLED_EXPRESSIONS:
            self.write_rows(self.rows(first, len(results), run), vectors, results)
            return
        held = self.builder.array(str(results[0][0].ty.dtype), len(results) * len(vectors))
        for position, value in enumerate(value for values in results for value in values):
            held.set(value, position)
        with self.builder.loop(len(results)) as counter:
            values = [held.get(counter * len(vectors) + position) for position in range(len(vectors))]
            self.write_rows(self.rows(first + counter), vectors, [values])
