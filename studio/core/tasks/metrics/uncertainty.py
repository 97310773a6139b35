"""95% confidence intervals: how much a figure would move on another sample of the same kind of data."""

import math
from collections.abc import Callable, Sequence

import numpy as np

Z = 1.96
JACKKNIFE_GROUPS = 10
_T_QUANTILES = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)  # Student's, from 1 to 9 degrees of freedom
_CLEAR_ERRORS = 2.6  # standard errors; more than usual, since the better one is picked from several
_SMALLEST_GAIN = 0.005
_FEWEST_SAMPLES = 5

Interval = tuple[float, float]


def wilson_interval(hits: float, total: int) -> Interval:
    """For a proportion. Unlike the normal approximation it does not shrink to nothing at 0 and at 1."""
    centre = (hits + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(hits * (total - hits) / total + Z**2 / 4) / (total + Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def paired_interval(before: np.ndarray, after: np.ndarray) -> Interval:
    """For the change of a proportion on the same samples, by Bonett and Price's adjustment of Wald's interval."""
    total = len(before) + 2
    gained, lost = ((np.count_nonzero(each) + 1) / total for each in (after & ~before, before & ~after))
    half = Z * math.sqrt((gained + lost - (gained - lost) ** 2) / total)
    return max(gained - lost - half, -1.0), min(gained - lost + half, 1.0)


def is_clearly_better(qualities: np.ndarray, others: np.ndarray) -> bool:
    """Whether answers to the same samples, each rated from 0 to 1, are better by more than chance: a paired t-test."""
    gains = qualities - others
    if len(gains) < _FEWEST_SAMPLES:
        return False
    return bool(gains.mean() > max(_CLEAR_ERRORS * gains.std(ddof=1) / math.sqrt(len(gains)), _SMALLEST_GAIN))


def jackknife(statistic: Callable[[np.ndarray], float], count: int) -> tuple[float, ...]:
    """A figure of `count` units, with each of up to ten groups of them left out in turn.

    `statistic` gives the figure for a mask of the units that are kept.
    """
    groups = min(count, JACKKNIFE_GROUPS)
    return tuple(float(statistic(np.arange(count) % groups != group)) for group in range(groups)) if groups > 1 else ()


def ratio_jackknife(numerators: np.ndarray, denominators: np.ndarray) -> tuple[float, ...]:
    """For a ratio of two sums over the samples."""
    return jackknife(lambda kept: numerators[kept].sum() / max(denominators[kept].sum(), 1), len(numerators))


def interval_around(value: float, partials: Sequence[float], bounds: Interval) -> Interval | None:
    """From the figures that `jackknife` gave. None if they are too few."""
    if len(partials) < 2:
        return None
    half = _T_QUANTILES[len(partials) - 2] * math.sqrt((len(partials) - 1) * np.var(partials))
    return (max(value - half, bounds[0]), min(value + half, bounds[1])) if math.isfinite(half) else None
