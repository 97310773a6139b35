"""The parts of an output. One tensor may hold pixel boxes beside scores, whose errors the boxes would swamp."""

import math
from collections.abc import Iterator

import numpy as np

from studio.core.compare.metrics import DiffStats, diff_stats

_MAX_CHANNELS, _MIN_CHANNEL_SIZE = 512, 8
_SCALE_GAP = 20  # channels belong to different parts where their sizes are this many times apart, with none between
_NOISE_FLOOR = 4e-6  # of the tensor's peak: what cancellation can leave in any of its values


def _parts(sizes: np.ndarray) -> list[np.ndarray]:
    """Group channels by their order of magnitude. Those of size 0 join the smallest."""
    order = np.argsort(sizes)
    ordered = sizes[order]
    return np.split(order, np.flatnonzero((ordered[1:] > _SCALE_GAP * ordered[:-1]) & (ordered[:-1] > 0)) + 1)


def _channel_axes(shape: tuple[int, ...]) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Each axis that may hold channels of different meaning, with all the other axes."""
    for axis, size in enumerate(shape):
        if 1 < size <= _MAX_CHANNELS:
            yield axis, tuple(other for other in range(len(shape)) if other != axis)


def mismatched_part(a: np.ndarray, b: np.ndarray, share: float) -> DiffStats | None:
    """The statistics of a channel in which a value is off by more than `share` of that channel's own peak."""
    with np.errstate(all="ignore"):
        size, difference = np.abs(a, dtype=np.float32), np.abs(np.subtract(a, b, dtype=np.float32))
        floor = _NOISE_FLOOR * float(size.max(initial=0))
        if not difference.max(initial=0) > floor:
            return None
        for axis, others in _channel_axes(a.shape):
            is_over = difference.max(others) > share * size.max(others) + floor
            if a.size >= _MIN_CHANNEL_SIZE * a.shape[axis] and is_over.any():
                return diff_stats(a.compress(is_over, axis), b.compress(is_over, axis))
    return None


class Variation:
    """One output's error beside how much it varies from sample to sample, which leaves out its offset."""

    def __init__(self) -> None:
        self._first: np.ndarray | None = None  # subtracted from every sample, so that an offset costs no precision
        self._sums = self._squares = self._errors = np.zeros(())
        self._count = self._error_count = 0
        self._resized: list[tuple[float, float]] = []  # the error and spread of samples of another shape

    def add(self, a: np.ndarray, b: np.ndarray | None = None) -> None:
        """Count one of A's outputs, with B's of the same shape if B ran too."""
        a = _finite(a)
        errors = None if b is None else np.square(a - _finite(b))
        self._first = a if self._first is None else self._first
        if a.shape != self._first.shape:
            self._resized += [(float(errors.mean()), float(a.var()))] if errors is not None and a.size else []
            return
        moved = a - self._first
        self._sums, self._squares, self._count = self._sums + moved, self._squares + np.square(moved), self._count + 1
        if errors is not None:
            self._errors, self._error_count = self._errors + errors, self._error_count + 1

    def error(self) -> float:
        """The RMS error over the standard deviation, in the worst part."""
        if self._count < 2 or len(self._resized) > self._count:
            first = [] if self._first is None or not self._first.size else [(self._errors.mean(), self._first.var())]
            return _ratio(*np.sum([(0, 0), *first, *self._resized], axis=0))
        return self._worst_part(self._mean_errors)

    def is_within(self, noise: "Variation", factor: float) -> bool:
        """Whether the error is at most `factor` times that of `noise`, in the worst part and as a whole."""
        if self._resized or noise._resized or self._count < 2 or noise._sums.shape != self._sums.shape:
            return False
        is_small = self._mean_errors.sum() <= factor**2 * noise._mean_errors.sum()
        return bool(is_small) and self.error() <= factor * self._worst_part(noise._mean_errors) < math.inf

    @property
    def _mean_errors(self) -> np.ndarray:
        return self._errors / max(self._error_count, 1)

    def error_of(self, a: np.ndarray, b: np.ndarray) -> float:
        """The same figure for one pair of outputs that is not counted."""
        a = _finite(a)
        errors = np.square(a - _finite(b))
        if self._count < 2 or a.shape != self._sums.shape:
            return _ratio(errors.mean(), a.var()) if a.size else 0.0
        return self._worst_part(errors)

    def _worst_part(self, squared_errors: np.ndarray) -> float:
        variances = (self._squares - np.square(self._sums) / self._count).clip(0) / (self._count - 1)
        errors = np.broadcast_to(squared_errors, variances.shape)
        found = [_ratio(errors.sum(), variances.sum())]
        for _, others in _channel_axes(variances.shape):
            wrong, spread = errors.sum(others), variances.sum(others)
            found += [_ratio(wrong[part].sum(), spread[part].sum()) for part in _parts(np.sqrt(spread))]
        return max(found)


def _finite(array: np.ndarray) -> np.ndarray:
    return np.nan_to_num(array.astype(np.float64), nan=0, posinf=0, neginf=0)


def _ratio(squared_error: float, variance: float) -> float:
    return math.sqrt(squared_error / variance) if variance else math.inf if squared_error else 0.0
