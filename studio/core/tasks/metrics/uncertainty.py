"""95% confidence intervals: how much a figure would move on another sample of the same kind of data."""

import math
from collections.abc import Callable

import numpy as np

Z = 1.96
JACKKNIFE_GROUPS = 10
_T_QUANTILES = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)  # Student's, from 1 to 9 degrees of freedom

Interval = tuple[float, float]


def wilson_interval(hits: float, total: int) -> Interval:
    """For a proportion. Unlike the normal approximation it does not shrink to nothing at 0 and at 1."""
    centre = (hits + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(hits * (total - hits) / total + Z**2 / 4) / (total + Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def jackknife_interval(
    statistic: Callable[[np.ndarray], float], value: float, count: int, bounds: Interval = (0.0, 1.0)
) -> Interval | None:
    """For any figure of `count` units, by leaving out each of up to ten groups of them in turn.

    `statistic` gives the figure for a mask of the units that are kept.
    """
    groups = min(count, JACKKNIFE_GROUPS)
    if groups < 2:
        return None
    partial = np.array([statistic(np.arange(count) % groups != group) for group in range(groups)])
    half = _T_QUANTILES[groups - 2] * math.sqrt((groups - 1) * partial.var())
    return (max(value - half, bounds[0]), min(value + half, bounds[1])) if math.isfinite(half) else None


def ratio_interval(numerators: np.ndarray, denominators: np.ndarray, bounds: Interval = (0.0, 1.0)) -> Interval | None:
    """For a ratio of two sums over the samples."""

    def ratio(kept: np.ndarray | slice) -> float:
        return float(numerators[kept].sum() / max(denominators[kept].sum(), 1))

    return jackknife_interval(ratio, ratio(slice(None)), len(numerators), bounds)
