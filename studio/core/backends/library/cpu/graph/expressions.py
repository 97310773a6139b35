"""Elementwise expressions. Every view in one has the same size, and is walked in the same order."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from studio.core.backends.library.cpu.graph.storage import View

SLOW_FUNCTIONS = ("exp", "log", "sigmoid", "tanh", "erf")


class Expression:
    dtype: str

    def __add__(self, other: "Operand") -> "Expression":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Expression":
        return apply("subtract", self, other)

    def __mul__(self, other: "Operand") -> "Expression":
        return apply("multiply", self, other)

    def __truediv__(self, other: "Operand") -> "Expression":
        return apply("divide", self, other)


Operand = Expression | float


@dataclass(eq=False)
class Read(Expression):
    view: View

    def __post_init__(self) -> None:
        self.dtype = self.view.dtype


@dataclass(eq=False)
class Number(Expression):
    """An immediate value in the code. Kernels that differ in one cannot be shared."""

    value: float
    dtype: str


@dataclass(eq=False)
class Result(Expression):
    """The output of the operation's core, such as a convolution, at this position."""

    dtype: str = "float32"


@dataclass(eq=False)
class Table(Expression):
    """The table of a `look_up`, as view[byte of the result, index], or the coefficients of a `piecewise`."""

    view: View
    dtype: str = "uint8"


@dataclass(eq=False)
class Apply(Expression):
    function: str
    arguments: tuple[Expression, ...]
    dtype: str


def apply(function: str, *operands: Operand, dtype: str | None = None) -> Expression:
    """Plain numbers take the type of the first expression; so does the result, unless `dtype` is given."""
    first = next(operand.dtype for operand in operands if isinstance(operand, Expression))
    arguments = tuple(operand if isinstance(operand, Expression) else Number(operand, first) for operand in operands)
    return Apply(function, arguments, dtype or first)


def cast(value: Expression, dtype: str) -> Expression:
    return value if value.dtype == dtype else apply("cast", value, dtype=dtype)


def compare(function: str, left: Operand, right: Operand) -> Expression:
    return apply(function, left, right, dtype="uint8")


def where(condition: Expression, if_true: Operand, if_false: Operand) -> Expression:
    return apply("select", if_true, if_false, condition)


def clamp(value: Expression, low: Operand, high: Operand) -> Expression:
    return apply("minimum", apply("maximum", value, low), high)


def arguments_of(expression: Expression, *functions: str) -> tuple[Expression, ...]:
    """The arguments if the expression applies one of the functions, else nothing."""
    return expression.arguments if isinstance(expression, Apply) and expression.function in functions else ()


def scalar_value(expression: Expression) -> float | None:
    if isinstance(expression, Number):
        return expression.value
    if isinstance(expression, Read) and expression.view.is_constant and expression.view.is_scalar:
        return float(np.asarray(expression.view.array).flat[0])
    return None


def walk(roots: Iterable[Expression]) -> Iterator[Expression]:
    """Yield each expression once, in post-order."""
    seen: set[Expression] = set()

    def visit(expression: Expression) -> Iterator[Expression]:
        if expression not in seen:
            seen.add(expression)
            for argument in expression.arguments if isinstance(expression, Apply) else ():
                yield from visit(argument)
            yield expression

    for root in roots:
        yield from visit(root)


def rewrite(roots: list[Expression], rule: Callable[[Expression], Expression]) -> list[Expression]:
    """Apply a rule from the leaves up. Common subexpressions stay shared."""
    new: dict[Expression, Expression] = {}
    for old in walk(roots):
        current = old
        if isinstance(old, Apply) and any(new[argument] is not argument for argument in old.arguments):
            current = Apply(old.function, tuple(new[argument] for argument in old.arguments), old.dtype)
        new[old] = rule(current)
    return [new[root] for root in roots]
