"""Computes an operation's stores, one vector at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from studio.core.build.compiler.graph.expressions import Apply, Expression, Number, Read, Result, arguments_of, walk
from studio.core.build.compiler.graph.operations import Operation, Store
from studio.core.build.compiler.graph.requantize import is_quantized
from studio.core.build.compiler.graph.storage import View
from studio.core.build.compiler.kernels.arithmetic import VectorMath, convert
from studio.core.build.compiler.kernels.builder import Builder, Index, Value, number, type_of

Locate = Callable[[View], tuple[Index, int]]
"""Where a view's part of the current vector starts, and the stride between its lanes."""
Row = dict[View, Index]

MOST_UNROLLED_EXPRESSIONS = 640


def write_stores(
    builder: Builder, stores: Sequence[Store], locate: Locate, count: int, lanes: int, result: Value = None
) -> None:
    math = VectorMath(builder)
    values: dict[Expression, Value] = {}

    def evaluate(expression: Expression) -> Value:
        if expression not in values:
            values[expression] = builder.let(compute(expression))
        return values[expression]

    def compute(expression: Expression) -> Value:
        if isinstance(expression, Result):
            return result
        if isinstance(expression, Number):
            return number(expression.value, expression.dtype, lanes)
        if isinstance(expression, Read):
            offset, stride = locate(expression.view)
            return builder.load_vector(expression.view.buffer, offset, count, lanes, stride)
        assert isinstance(expression, Apply)
        if expression.function == "add" and expression.dtype == "float32":
            for product, addend in (expression.arguments, expression.arguments[::-1]):
                if factors := arguments_of(product, "multiply"):
                    return math.apply("multiply_add", *map(evaluate, (*factors, addend)))
        if expression.function != "cast":
            return math.apply(expression.function, *map(evaluate, expression.arguments))
        if is_quantized(expression) and np.dtype(expression.dtype).itemsize <= 2:
            return math.round_to(evaluate(arguments_of(expression.arguments[0], "round")[0]), expression.dtype)
        return convert(evaluate(expression.arguments[0]), expression.dtype)

    for store in stores:
        offset, stride = locate(store.view)
        builder.store(store.view.buffer, offset, evaluate(store.value), count, stride)


class Epilogue:
    """The stores of an operation whose core gives rows of results."""

    def __init__(self, builder: Builder, operation: Operation) -> None:
        assert operation.core is not None
        self.builder = builder
        self.stores = operation.stores
        self.size = len(list(walk(store.value for store in self.stores)))
        views = [*operation.operands, *(store.view for store in self.stores)]
        self._parts = {view: parts for view in views if (parts := view.split(operation.core.columns))}

    def rows(self, first: Index, count: int = 1, run: int = 1) -> list[Row]:
        """Where `count` rows lie, which do not cross a multiple of `run`."""
        starts = {view: self.builder.addresses(rows, first, count, run) for view, (rows, _) in self._parts.items()}
        return [{view: addresses[row] for view, addresses in starts.items()} for row in range(count)]

    def write(self, row: Row, column: Index, count: int, result: Value) -> None:
        def locate(view: View) -> tuple[Index, int]:
            within = self._parts[view][1]
            return row[view] + self.builder.offset(within, column), within[-1][1] if within else 0

        write_stores(self.builder, self.stores, locate, count, type_of(result)[1], result)

    def write_tile(self, first: Index, run: int, vectors: list[tuple[Index, int]], results: list[list[Value]]) -> None:
        """Store results[row][vector]. A long epilogue loops over the rows, which keeps the code small."""
        if self.size * len(results) * len(vectors) <= MOST_UNROLLED_EXPRESSIONS:
            for row, values in zip(self.rows(first, len(results), run), results, strict=True):
                for (column, count), value in zip(vectors, values, strict=True):
                    self.write(row, column, count, value)
            return
        held = self.builder.array(str(results[0][0].ty.dtype), len(results) * len(vectors))
        for position, value in enumerate(value for values in results for value in values):
            held.set(value, position)
        with self.builder.loop(len(results)) as counter:
            (row,) = self.rows(first + counter)
            for position, (column, count) in enumerate(vectors):
                self.write(row, column, count, held.get(counter * len(vectors) + position))
