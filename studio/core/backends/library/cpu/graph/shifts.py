"""Requantizes by a shift, which leaves the multipliers to the products, where each channel's factor is a power of two.

The factors must be a little above those powers: the model then rounds its ties up, as a shift does, and not to even.
"""

from dataclasses import replace

import numpy as np

from studio.core.backends.library.cpu.graph.expressions import Expression, Read, Result, apply, arguments_of
from studio.core.backends.library.cpu.graph.operations import UNLIMITED, Contraction, Operation, Store, Window
from studio.core.backends.library.cpu.graph.requantize import largest_result, match_quantize
from studio.core.backends.library.cpu.graph.storage import View, constant

MAX_EXCESS = 2.0**-20  # of a factor over its power of two
MAX_SHIFT = 30


def requantize_by_shift(operation: Operation, lanes: int) -> None:
    core, values = operation.core, {store.value for store in operation.stores}
    if not isinstance(core, Contraction | Window) or core.arithmetic.is_float or len(values) != 1:
        return
    if isinstance(core, Contraction) and (core.wraps or core.safe_steps < UNLIMITED):
        return
    value = values.pop()
    quantized = match_quantize(value) if value.dtype in ("int8", "uint8", "int16") else None
    constants = quantized and _factors_and_offsets(quantized[0], core.columns)
    if not quantized or not constants:
        return
    factors, offsets = constants
    fractions, exponents = np.frexp(factors)
    excess, shifts = 2 * fractions - 1, 1 - exponents
    if not ((excess > 0) & (excess <= MAX_EXCESS) & (shifts >= 0) & (shifts <= MAX_SHIFT)).all():
        return
    first_sums = np.rint(offsets / factors) + (1 << shifts) // 2
    if np.abs(first_sums).max() + largest_result(core) >= 2**31:
        return
    counts = constant(shifts, "int32").broadcast((core.source.size, core.columns))
    shifted = apply("shift_right", Result("int32"), Read(counts))
    value = apply("saturate", shifted, *quantized[1:], dtype=value.dtype)
    operation.stores = [Store(store.view, value) for store in operation.stores]
    operation.core = replace(core, first_sums=constant(np.pad(first_sums, (0, lanes)), "int32"))


def _factors_and_offsets(value: Expression, columns: int) -> list[np.ndarray]:
    """Of each column, if the value is result * factor + offset. Else nothing."""
    bounded = arguments_of(value, "bounded")
    arguments = arguments_of(bounded[0], "multiply_add") if bounded else ()
    if not arguments or not isinstance(arguments[0], Result):
        return []
    rows = [row for each in arguments[1:] if (row := _constant_row(each, columns))]
    return [np.resize(row.array, columns).astype(np.float64) for row in rows] if len(rows) == 2 else []


def _constant_row(value: Expression, columns: int) -> View | None:
    """If every row of the value holds the same constants."""
    parts = value.view.split(columns) if isinstance(value, Read) and value.view.is_constant else None
    return parts[0].with_axes(parts[1]) if parts and parts[0].is_scalar else None
