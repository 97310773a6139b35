"""Replaces an activation of an 8-bit tensor by a lookup table of its 256 possible results."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from studio.core.backends.library.cpu.graph.expressions import SLOW_FUNCTIONS, Apply, Expression, Table, scalar_value
from studio.core.backends.library.cpu.graph.operations import Operation, rewrite_stores
from studio.core.backends.library.cpu.graph.storage import constant
from studio.core.devices.processor import Processor

SLOW_COST = 12
COST_PER_BYTE = 4  # simple instructions that a lookup costs, for each byte of its result

FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")},
    **{name: getattr(np, name) for name in ("absolute", "exp", "log", "tanh", "less")},
    "erf": np.vectorize(math.erf),
    "quantize": lambda x, scale, zero, lowest, highest: np.clip(np.rint(x / scale) + zero, lowest, highest),
    "select": lambda if_true, if_false, condition: np.where(condition, if_true, if_false),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


@dataclass(frozen=True)
class _Tabulated:
    index: Expression | None  # the byte that it depends on; None for a constant
    values: np.ndarray
    work: frozenset[Apply] = frozenset()

    @property
    def cost(self) -> int:
        return sum(SLOW_COST if step.function in SLOW_FUNCTIONS else 1 for step in self.work)


def use_lookup_tables(operation: Operation, processor: Processor) -> None:
    known: dict[Expression, _Tabulated] = {}

    def replace(expression: Expression) -> Expression:
        found = _evaluate(expression, known)
        size = np.dtype(expression.dtype).itemsize
        if found and found.index and size <= processor.isa.table_bytes and found.cost > COST_PER_BYTE * size:
            planes = found.values.view("uint8").reshape(256, size).T
            expression = Apply("look_up", (found.index, Table(constant(planes))), expression.dtype)
        if found:
            known[expression] = found
        return expression

    operation.stores = rewrite_stores(operation.stores, replace)


def _evaluate(expression: Expression, known: dict[Expression, _Tabulated]) -> _Tabulated | None:
    if (scalar := scalar_value(expression)) is not None:
        return _Tabulated(None, np.array(scalar, "float32")) if expression.dtype == "float32" else None
    if isinstance(expression, Apply) and all(argument in known for argument in expression.arguments):
        arguments = [known[argument] for argument in expression.arguments]
        indices = {argument.index for argument in arguments} - {None}
        if len(indices) == 1 and (function := _numpy_function(expression)):
            with np.errstate(all="ignore"):
                values = function(*(argument.values for argument in arguments)).astype(expression.dtype)
            return _Tabulated(indices.pop(), values, frozenset({expression}).union(*(each.work for each in arguments)))
    if expression.dtype in ("int8", "uint8"):
        return _Tabulated(expression, np.arange(256, dtype="uint8").view(expression.dtype))
    return None


def _numpy_function(expression: Apply) -> Callable[..., np.ndarray] | None:
    if expression.arguments[0].dtype == "float32":
        return FLOAT_FUNCTIONS.get(expression.function)
    return np.asarray if expression.function == "cast" and expression.dtype == "float32" else None
