"""Replaces a smooth activation, such as SiLU or GELU, by 32 parabolas, where its result is to be rounded anyway.

Each coefficient is one shuffle of two registers, so the whole takes half the instructions, and no division.
"""

import functools

import numpy as np

from studio.core.backends.library.cpu.graph.expressions import (
    SLOW_FUNCTIONS,
    Apply,
    Expression,
    Number,
    Table,
    arguments_of,
    scalar_value,
    walk,
)
from studio.core.backends.library.cpu.graph.lookup_tables import FLOAT_FUNCTIONS
from studio.core.backends.library.cpu.graph.operations import Operation, rewrite_stores
from studio.core.backends.library.cpu.graph.storage import constant

PIECES, MIDDLE = 32, 16  # piece i is centred on (i - MIDDLE) * width; the first and the last are lines without end
MAX_ERROR = 5e-4  # times 1 + |y|
MAX_SLOPE = 4.0
_WIDTHS = (0.25, 0.3125, 0.4375, 0.5625, 0.6875)
_POINTS = np.cos(np.pi * (np.arange(8) + 0.5) / 8) / 2  # within a piece, closer together at its ends
_FAR = np.array([40.0, 60.0])

Formula = tuple[tuple[str, tuple[int | float, ...]], ...]
"""Steps whose arguments are numbers (floats) or earlier results (ints), of which 0 is the activation's argument."""


def approximate_activations(operation: Operation) -> None:
    operation.stores = rewrite_stores(operation.stores, _approximated)


def _approximated(expression: Expression) -> Expression:
    """Only the form x * gate(x) is taken. A gate alone may be a probability, whose small values matter."""
    factors = arguments_of(expression, "multiply")
    if expression.dtype != "float32" or not factors or any(scalar_value(each) is not None for each in factors):
        return expression
    if (argument := next(iter(_bottlenecks(expression)[1:]), None)) is None:
        return expression
    if any(arguments_of(each, "quantize", "look_up") for each in walk([argument])):  # its source has exact answers
        return expression
    formula = _formula(expression, argument)
    if not any(function in SLOW_FUNCTIONS for function, _ in formula) or (fitted := _fit(formula)) is None:
        return expression
    return Apply("piecewise", (argument, Number(1 / fitted[0], "float32"), Table(constant(fitted[1]))), "float32")


def _bottlenecks(root: Expression) -> list[Expression]:
    """The expressions of which it is a function alone, the nearest first, beginning with itself."""
    found: dict[Expression, list[Expression]] = {}
    for each in walk([root]):
        arguments = arguments_of(each, *FLOAT_FUNCTIONS) if each.dtype == "float32" else ()
        first, *others = [found[argument] for argument in arguments if scalar_value(argument) is None] or [[]]
        found[each] = [each, *(item for item in first if all(item in other for other in others))]
    return found[root]


def _formula(root: Expression, argument: Expression) -> Formula:
    below, numbers, steps = set(walk([argument])), {argument: 0}, []
    for each in walk([root]):
        if each not in below and isinstance(each, Apply):
            operands = tuple(numbers[x] if x in numbers else float(scalar_value(x) or 0) for x in each.arguments)
            steps.append((each.function, operands))
            numbers[each] = len(steps)
    return tuple(steps)


def _evaluate(formula: Formula, x: np.ndarray) -> np.ndarray:
    values = [x]
    with np.errstate(all="ignore"):
        for function, operands in formula:
            values.append(FLOAT_FUNCTIONS[function](*(values[at] if isinstance(at, int) else at for at in operands)))
    return values[-1]


@functools.cache
def _fit(formula: Formula) -> tuple[float, np.ndarray] | None:
    """The best width of a piece, and coefficients[power, piece]. None if they would err too much."""
    x = np.concatenate([np.linspace(-16, 16, 2049), *(side * np.geomspace(16, 1e6, 12) for side in (-1, 1))])
    wanted, fits = _evaluate(formula, x), []
    if not (np.abs(wanted) <= MAX_SLOPE * (1 + np.abs(x))).all():
        return None
    for width in _WIDTHS:
        table = np.zeros((3, PIECES), np.float32)
        for piece in range(1, PIECES - 1):
            y = _evaluate(formula, points := (piece - MIDDLE + _POINTS) * width)
            table[:, piece] = np.polynomial.polynomial.polyfit(points, y, 2, w=1 / (np.abs(y) + 0.02))
        for piece, points in ((0, -_FAR), (-1, _FAR)):
            table[:2, piece] = np.polynomial.polynomial.polyfit(points, _evaluate(formula, points), 1).round(6)
        constants, slopes, curvatures = table[:, np.rint(x / width + MIDDLE).clip(0, PIECES - 1).astype(int)]
        errors = np.abs((curvatures * x + slopes) * x + constants - wanted) / (1 + np.abs(wanted))
        fits.append((errors.max(), width, table))
    error, width, table = min(fits, key=lambda fit: fit[0])
    return (width, table) if error <= MAX_ERROR else None
