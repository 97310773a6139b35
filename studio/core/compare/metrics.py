"""Statistics of the difference between two tensors, and the tolerances that they are held to."""

import math
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from studio.core.tasks.comparing import TaskAllowances

FAR_OFF = 0.25  # above this relative error a tensor no longer resembles the other; below it, nothing is shown
WORTH_ADVICE = 0.05
DRIFT = 1e-3  # what the rounding in each layer may add up to
NOISE_FACTOR = 4  # how many times its measured noise a tensor may differ
INPUT_NOISE = 1e-5  # stands for the rounding of all the layers together
MAX_NOISE = 1e-2  # outputs further apart are not the same, however much the model magnifies rounding
_ROUNDING = {"float16": 1e-2, "bfloat16": 5e-2}
_FLOAT_ROUNDING = 1e-4
SCORE_ROUNDING = 2e-6  # runtimes approximate a sigmoid to a few 1e-7, however small it is
_SIGMOID_ROUNDING = SCORE_ROUNDING / 4
_BLOCK = 1 << 15  # small enough to stay in the processor's cache over all the passes
_ONES = np.ones(_BLOCK, np.float32)
_MASKED = 1e30  # attention masks put such values in place of infinity


@dataclass(frozen=True)
class DiffStats:
    """Sums over the finite values of A and B. Those of several blocks or samples add up."""

    count: int = 0
    absolute: float = 0.0
    largest: float = 0.0
    energy: float = 0.0  # the sum of the squared differences
    energy_a: float = 0.0
    energy_b: float = 0.0
    peak: float = 0.0  # of A
    nans_a: int = 0
    nans_b: int = 0
    infinities_a: int = 0
    infinities_b: int = 0
    mismatches: int = 0  # places where just one side is NaN or infinite; for ids, where they are unequal
    dtype: str = "float32"  # the coarser of the two

    def __add__(self, other: "DiffStats") -> "DiffStats":
        joined = {name: mine + getattr(other, name) for name, mine in vars(self).items()}
        joined.update(largest=max(self.largest, other.largest), peak=max(self.peak, other.peak), dtype=self.dtype)
        return DiffStats(**joined)

    @property
    def discrete(self) -> bool:
        return is_discrete(self.dtype)

    @property
    def mean(self) -> float:
        return self.absolute / max(self.count, 1)

    @property
    def relative(self) -> float:
        """The L2 norm of the difference over that of A. For ids, the fraction that are unequal."""
        if self.discrete:
            return self.mismatches / max(self.count, 1)
        if self.mismatches:
            return math.inf
        return math.sqrt(self.energy / self.energy_a) if self.energy_a else float(self.energy > 0)

    @property
    def cosine(self) -> float:
        lengths = math.sqrt(self.energy_a) * math.sqrt(self.energy_b)
        if not self.energy or not lengths:
            return float(not self.energy)
        return max(-1.0, min(1.0, (self.energy_a + self.energy_b - self.energy) / (2 * lengths)))

    @property
    def snr(self) -> float:
        """The signal-to-noise ratio in decibels."""
        if not self.energy or not self.energy_a:
            return -math.inf if self.energy else math.inf
        return 10 * math.log10(self.energy_a / self.energy)

    @property
    def has_nan(self) -> bool:
        return bool(self.nans_a or self.nans_b)


def is_discrete(dtype: str) -> bool:
    """Narrow integers are quantized values or pixels; wide ones are ids, counts and sizes."""
    return dtype in ("bool", "int32", "int64", "uint32", "uint64", "object")


def diff_stats(a: np.ndarray, b: np.ndarray) -> DiffStats:
    """Measure the difference between two arrays of the same shape."""
    if a.dtype.kind in "OUS" or b.dtype.kind in "OUS":
        return DiffStats(a.size, mismatches=int(np.count_nonzero(a.astype(str) != b.astype(str))), dtype="object")
    names = (a.dtype.name, b.dtype.name)
    dtype = max(names, key=lambda name: (is_discrete(name), _ROUNDING.get(name, 0), "int" not in name))
    flat_a = a.reshape(-1)
    flat_b = flat_a if b is a else b.reshape(-1)
    with np.errstate(all="ignore"):
        if names == ("float32", "float32") and (stats := _float32_stats(flat_a, flat_b)):
            return stats
        step = _BLOCK * 8
        blocks = (
            _float64_stats(flat_a[at : at + step], flat_b[at : at + step], dtype) for at in range(0, a.size, step)
        )
        return reduce(DiffStats.__add__, blocks, DiffStats(dtype=dtype))


def _float32_stats(a: np.ndarray, b: np.ndarray) -> DiffStats | None:
    """The fast path. None if the values are too large or too small for float32 sums, or not all finite."""
    absolute = largest = energy = energy_a = energy_b = peak = 0.0
    scratch = np.empty(min(a.size, _BLOCK), np.float32)
    for start in range(0, a.size, _BLOCK):
        block_a = a[start : start + _BLOCK]
        energy_a += float(block_a.dot(block_a))
        peak = max(peak, float(block_a.max()), -float(block_a.min()))
        if b is not a:
            block_b = b[start : start + _BLOCK]
            difference = np.subtract(block_a, block_b, out=scratch[: block_a.size])
            np.abs(difference, out=difference)
            energy_b += float(block_b.dot(block_b))
            energy += float(difference.dot(difference))
            absolute += float(difference.dot(_ONES[: block_a.size]))
            largest = max(largest, float(difference.max()))
    if not math.isfinite(energy + energy_a + energy_b) or 0 < peak < 1e-12:
        return None
    return DiffStats(a.size, absolute, largest, energy, energy_a, energy_a if b is a else energy_b, peak)


def _float64_stats(a: np.ndarray, b: np.ndarray, dtype: str) -> DiffStats:
    wide = np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64
    x, y = a.astype(wide), b.astype(wide)
    masked = (np.abs(x) > _MASKED) & (np.abs(x - y) < 1e-3 * np.abs(x))  # they would drown every other difference
    finite = np.isfinite(x) & np.isfinite(y)
    unequal = (a != b) if is_discrete(dtype) else ~finite & (x != y) & ~(np.isnan(x) & np.isnan(y))
    counts = [int(np.count_nonzero(test(side))) for test in (np.isnan, np.isinf) for side in (x, y)]
    x, y = x[finite & ~masked], y[finite & ~masked]
    difference, size_a, size_b = np.abs(x - y), np.abs(x), np.abs(y)
    return DiffStats(
        count=a.size,
        absolute=float(difference.sum()),
        largest=float(difference.max(initial=0)),
        energy=float(np.square(difference).sum()),
        energy_a=float(np.square(size_a).sum()),
        energy_b=float(np.square(size_b).sum()),
        peak=float(size_a.max(initial=0)),
        nans_a=counts[0],
        nans_b=counts[1],
        infinities_a=counts[2],
        infinities_b=counts[3],
        mismatches=int(np.count_nonzero(unequal)),
        dtype=dtype,
    )


@dataclass(frozen=True)
class Tolerance:
    """Absolute if the user set either limit; otherwise rounding error, for each tensor's scale and dtype."""

    mean: float | None = None
    largest: float | None = None
    narrowest_float: str = "float32"

    @property
    def absolute(self) -> bool:
        return self.mean is not None or self.largest is not None

    def rounding(self, dtype: str) -> float:
        """The relative error that rounding explains."""
        return max(_ROUNDING.get(name, _FLOAT_ROUNDING) for name in (dtype, self.narrowest_float))

    def allows(self, stats: DiffStats | None) -> bool:
        if stats is None or (stats.mismatches and not (self.absolute and stats.discrete and stats.largest)):
            return False
        if self.absolute:
            return stats.mean <= _or_any(self.mean) and stats.largest <= _or_any(self.largest)
        if "int" in stats.dtype:  # now and then a value falls on the other side of a half
            return stats.largest <= 1 and stats.mean <= 1e-3
        share = self.rounding(stats.dtype)
        return stats.largest < 1e-35 or (stats.relative <= share and stats.largest <= 10 * share * stats.peak)


@dataclass(frozen=True)
class Criteria:
    """The tolerance of a comparison, with the facts about the two sides that decide how it applies."""

    tolerance: Tolerance
    lossy: bool = False  # precision was given up on purpose
    quantized: bool = False  # both work in integers, which they may round differently
    one_runtime: bool = False
    a_is_source: bool = False  # B was made from it, as opposed to two things that a user compares
    swaps_colours: bool = False
    allowances: TaskAllowances = field(default_factory=TaskAllowances)

    @property
    def approximate(self) -> bool:
        return (self.lossy or self.quantized) and not self.tolerance.absolute


def small_value_stats(a: np.ndarray, b: np.ndarray) -> DiffStats | None:
    """Statistics of the small values alone, if they disagree. Pixel boxes in one tensor would swamp the scores."""
    with np.errstate(all="ignore"):
        mismatched = (np.abs(a - b) > 0.02 * a + SCORE_ROUNDING) & (a > 0) & (b >= 0)
    return diff_stats(a[mismatched], b[mismatched]) if np.count_nonzero(mismatched) >= max(3, a.size / 200) else None


def is_sigmoid_rounding(stats: DiffStats | None) -> bool:
    """Whether two results of a sigmoid are as near as runtimes compute it, which is not in proportion to its value."""
    return stats is not None and not (stats.mismatches or stats.has_nan) and stats.largest <= _SIGMOID_ROUNDING


def within_a_step(stats: DiffStats, step: float) -> bool:
    """Integer kernels round twice where floats round once. A wrong zero point would move every value."""
    seldom = stats.count < 64 or stats.mean <= 0.6 * step
    return step > 0 and not stats.mismatches and stats.largest <= 2.05 * step and seldom


def _or_any(limit: float | None) -> float:
    return math.inf if limit is None else limit
