"""Statistics of a tensor's values, computed in blocks so that any size fits in memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from studio.core.jobs import check_cancelled

BLOCK = 1 << 18
BINS = 48


@dataclass(frozen=True)
class Statistics:
    """The minimum, maximum, mean, deviation and histogram are of the finite values, and NaN or empty without any."""

    count: int
    zeros: int
    nans: int
    infinities: int
    minimum: float
    maximum: float
    mean: float
    deviation: float
    histogram: list[int]  # equal bins from the minimum to the maximum

    @property
    def sparsity(self) -> float:
        return self.zeros / max(self.count, 1)


def has_statistics(array: np.ndarray) -> bool:
    return array.size > 0 and array.dtype.kind not in "OSUc"


def statistics_of(array: np.ndarray) -> Statistics:
    finite_count = zeros = nans = 0
    low, high = math.inf, -math.inf
    for block in _blocks(array):
        finite = _finite(block)
        finite_count += len(finite)
        zeros += len(finite) - int(np.count_nonzero(finite))
        nans += int(np.count_nonzero(np.isnan(block))) if finite is not block else 0
        low, high = min(low, float(finite.min(initial=math.inf))), max(high, float(finite.max(initial=-math.inf)))
    counts = (array.size, zeros, nans, array.size - finite_count - nans)
    if not finite_count:
        return Statistics(*counts, math.nan, math.nan, math.nan, math.nan, [])

    # Working on values mapped to 0..1 keeps sums from overflowing, and a large mean from swamping the deviation.
    half_span = high / 2 - low / 2
    total = squares = 0.0
    histogram = np.zeros(BINS + 1, np.int64)
    for block in _blocks(array):
        normalized = (_finite(block) / 2 - low / 2) / (half_span or 1)
        total, squares = total + float(normalized.sum()), squares + float(np.square(normalized).sum())
        histogram += np.bincount((normalized * BINS).astype(np.intp), minlength=BINS + 1)
    histogram[BINS - 1] += histogram[BINS]
    unit_mean = total / finite_count
    deviation = math.sqrt(max(squares / finite_count - unit_mean**2, 0)) * 2 * half_span
    return Statistics(
        *counts, low, high, low * (1 - unit_mean) + high * unit_mean, deviation, histogram[:BINS].tolist()
    )


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    flat = array.reshape(-1)
    for start in range(0, len(flat), BLOCK):
        check_cancelled()
        yield flat[start : start + BLOCK].astype(np.float64)


def _finite(block: np.ndarray) -> np.ndarray:
    is_finite = np.isfinite(block)
    return block if is_finite.all() else block[is_finite]
