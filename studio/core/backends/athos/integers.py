"""Exact integer arithmetic that wraps on overflow, and tracks the true magnitude of its results."""

import math
from collections.abc import Callable

import numpy as np

from studio.core.jobs import StudioError

_EXACT_IN_FLOATS = 2.0**53
_EXACT_IN_INTEGERS = 2.0**63

Bilinear = Callable[[np.ndarray, np.ndarray], np.ndarray]


def peak_of(array: np.ndarray) -> float:
    return max(float(array.max()), -float(array.min())) if array.size else 0.0


def require_finite(name: str, peak: float) -> float:
    if not math.isfinite(peak):
        raise StudioError(
            f"“{name}” holds {'NaN (not a number)' if math.isnan(peak) else 'an infinite value'}, which no integer can "
            "stand for.",
            "Repair that tensor, or use a checkpoint from before the training went wrong.",
        )
    return peak


def bits_for(peak: float) -> int:
    """The bits that a signed integer of that magnitude needs."""
    return int(min(peak, 1e300)).bit_length() + 1


def truncated(array: np.ndarray, scale: int) -> np.ndarray:
    """Scale and truncate, as floats. It is exact, since multiplying by a power of two changes only the exponent."""
    with np.errstate(over="ignore"):
        return np.trunc(array * np.float32(2.0**scale))


def as_integers(array: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return array.astype(np.int64, copy=False)


def wrapped(array: np.ndarray, bits: int) -> np.ndarray:
    return as_integers(array).astype(f"int{bits}").astype(np.int64)


def with_peak(operation: Callable[..., np.ndarray], bound: float, *operands: np.ndarray) -> tuple[np.ndarray, float]:
    """The result modulo 2^64, and the true size of its largest value, which is known to be at most `bound`."""
    result = operation(*map(as_integers, operands))
    may_have_wrapped = bound >= _EXACT_IN_INTEGERS
    return result, peak_of(operation(*(x.astype(np.float64) for x in operands)) if may_have_wrapped else result)


def product(operation: Bilinear, data: np.ndarray, weights: np.ndarray, terms: int) -> tuple[np.ndarray, float]:
    """As `with_peak`, for sums of `terms` products.

    Floats multiply matrices many times faster than integers do, and are exact while every sum stays under 2^53.
    Operands that could pass that are cut into their high and low digits.
    """
    exact, estimate = _in_parts(operation, data, weights, terms)
    return exact, peak_of(estimate)


def _in_parts(operation: Bilinear, a: np.ndarray, b: np.ndarray, terms: int) -> tuple[np.ndarray, np.ndarray]:
    peak_a, peak_b = peak_of(a), peak_of(b)
    if peak_a * peak_b * terms < _EXACT_IN_FLOATS:
        result = operation(a.astype(np.float64), b.astype(np.float64))
        return result.astype(np.int64), result
    larger = as_integers(a if peak_a >= peak_b else b)
    shift = bits_for(peak_of(larger)) // 2
    high, low = (
        _in_parts(operation, part, b, terms) if peak_a >= peak_b else _in_parts(operation, a, part, terms)
        for part in (larger >> shift, larger & ((1 << shift) - 1))
    )
    return (high[0] << shift) + low[0], high[1] * 2.0**shift + low[1]
