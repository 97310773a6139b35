"""What was seen of a tensor during calibration, and the range that is chosen for it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Method = Literal["least-error", "min-max", "percentile", "entropy"]

_BINS = 1 << 16
_BLOCK = 1 << 20  # elements counted at a time
_LEVELS = 255
_ENTROPY_BINS = 2048


@dataclass(frozen=True)
class Range:
    seen: tuple[float, float]  # the smallest and largest value
    chosen: tuple[float, float]  # what 8 bits are to cover
    means: np.ndarray | None  # per channel


class Histogram:
    """Counts values by the top 16 bits of their float32 form.

    That covers every number to within 0.4% without knowing the range beforehand, so one pass is enough, and its size
    does not depend on the number of samples.
    """

    def __init__(self, channel_axis: int | None) -> None:
        self._counts = np.zeros(_BINS, np.int64)
        self._axis = channel_axis
        self._low, self._high = 0.0, 0.0
        self._sums: np.ndarray | float = 0.0
        self._rows = 0

    def add(self, values: np.ndarray) -> None:
        flat = np.ascontiguousarray(values, np.float32).reshape(-1)
        for start in range(0, flat.size, _BLOCK):
            self._counts += np.bincount(flat[start : start + _BLOCK].view(np.uint32) >> 16, minlength=_BINS)
        low, high = float(flat.min(initial=0)), float(flat.max(initial=0))
        if not np.isfinite(low - high):
            finite = flat[np.isfinite(flat)]
            low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
        elif self._axis is not None and flat.size:
            others = tuple(axis for axis in range(values.ndim) if axis != self._axis % values.ndim)
            self._sums = self._sums + values.sum(others).astype(np.float64)
            self._rows += values.size // values.shape[self._axis]
        self._low, self._high = min(self._low, low), max(self._high, high)

    def range(self, method: Method, percentile: float) -> Range:
        seen = chosen = (self._low, self._high)
        bins = np.flatnonzero(self._counts).astype(np.uint32)
        values = (bins << 16 | 0x8000).view(np.float32)
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        values, counts = values[order].astype(np.float64).clip(*seen), self._counts[bins][order]
        if self._high > self._low and method == "percentile":
            share = np.cumsum(counts) / counts.sum()
            ends = np.searchsorted(share, [1 - percentile / 100, percentile / 100]).clip(0, len(values) - 1)
            chosen = (min(values[ends[0]], 0), max(values[ends[1]], 0))
        elif self._high > self._low and method != "min-max":
            chosen = (_least_error if method == "least-error" else _least_divergence)(values, counts, *seen)
        means = np.asarray(self._sums) / self._rows if self._rows else None
        return Range(seen, (float(chosen[0]), float(chosen[1])) if chosen[1] > chosen[0] else seen, means)


def _least_error(values: np.ndarray, counts: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """Clipping makes a large error in a few values; a wide range makes a small one in all. This finds the balance."""
    shares = np.geomspace(1, 0.05, 48)
    lows, highs = low * shares, high * shares
    clipped_low = np.minimum(values - lows[:, None], 0) ** 2 @ counts
    clipped_high = np.maximum(values - highs[:, None], 0) ** 2 @ counts
    inexact = counts[np.abs(values) > 1e-30].sum()  # zero is always exact
    rounding = inexact * ((highs - lows[:, None]) / _LEVELS) ** 2 / 12
    at_low, at_high = np.unravel_index(np.argmin(clipped_low[:, None] + clipped_high + rounding), rounding.shape)
    return lows[at_low], highs[at_high]


def _least_divergence(values: np.ndarray, counts: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """The limit at which the quantized distribution of sizes is nearest to the real one (Kullback-Leibler)."""
    inexact = np.abs(values) > 1e-30
    order = np.argsort(np.abs(values[inexact]))
    edges = np.linspace(0, max(-low, high), _ENTROPY_BINS + 1)
    below = np.interp(edges, np.abs(values[inexact])[order], np.cumsum(counts[inexact][order]), left=0)
    histogram, levels = np.diff(below), _LEVELS if low == 0 else _LEVELS // 2

    def divergence(kept: int) -> float:
        real = np.append(histogram[: kept - 1], histogram[kept - 1 :].sum()) + 1e-9
        level = np.arange(kept) * levels // kept
        quantized = (np.bincount(level, histogram[:kept]) / np.bincount(level))[level] + 1e-9
        real, quantized = real / real.sum(), quantized / quantized.sum()
        return float(real @ np.log(real / quantized))

    limit = edges[min(range(_ENTROPY_BINS, 2 * levels, -16), key=divergence)]
    return max(low, -limit), min(high, limit)
