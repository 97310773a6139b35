"""What calibration gathers of a tensor, besides its histogram: per-channel moments, and a layer's input covariance."""

import math
from dataclasses import dataclass

import numpy as np

_MAX_BLOCK = 288  # inputs whose rounding errors may offset one another: 32 channels of a 3x3 kernel
_ROWS = 8192  # patches that estimate a covariance
_BUFFERED_ROWS = 512


@dataclass(frozen=True)
class Channels:
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    sample_means: np.ndarray  # samples x channels, without the samples in which it was empty


class ChannelMoments:
    def __init__(self, axis: int) -> None:
        self._axis, self._count, self._means = axis, 0, list[np.ndarray]()
        self._low: np.ndarray | float = 0.0
        self._high: np.ndarray | float = 0.0
        self._sums = np.zeros((2, 1))

    def add(self, values: np.ndarray) -> None:
        if not values.size:
            return
        rows = values.reshape(math.prod(values.shape[: self._axis]), values.shape[self._axis], -1)
        self._low = np.minimum(self._low, rows.min((0, 2), initial=0))
        self._high = np.maximum(self._high, rows.max((0, 2), initial=0))
        with np.errstate(all="ignore"):
            sums = np.stack([np.einsum("ncs->c", rows), np.einsum("ncs,ncs->c", rows, rows)])
            self._sums, self._means = self._sums + sums, [*self._means, sums[0] / (rows.shape[0] * rows.shape[2])]
        self._count += rows.shape[0] * rows.shape[2]

    def result(self) -> Channels | None:
        """None if the tensor was empty, or held NaN or infinity."""
        if not self._count or not np.isfinite(self._sums).all():
            return None
        mean, square = self._sums / self._count
        variance = np.maximum(square - mean**2, 1e-6 * square)
        return Channels(np.asarray(self._low), np.asarray(self._high), mean, variance, np.array(self._means))


@dataclass(frozen=True)
class Window:
    """How a layer reads its input. A dense layer has no kernel."""

    groups: int = 1
    kernel: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    is_padded: bool = False


@dataclass(frozen=True)
class Covariance:
    """Of the patches that a layer multiplies, in blocks of neighbouring inputs. The last block is padded with zeros."""

    blocks: np.ndarray  # groups x blocks x size x size: the mean of each product
    rows: int


class PatchCovariance:
    def __init__(self, window: Window, sample_count: int) -> None:
        self._window, self._rows_per_sample = window, -(-_ROWS // sample_count)
        self._random = np.random.default_rng(0)
        self._waiting: list[np.ndarray] = []
        self._sums: np.ndarray | float = 0.0
        self._rows = 0

    def add(self, values: np.ndarray) -> None:
        if values.size:
            self._waiting.append(self._patches(values))
        if sum(map(len, self._waiting)) >= _BUFFERED_ROWS:
            self._accumulate()

    def result(self) -> Covariance | None:
        self._accumulate()
        is_usable = self._rows and np.isfinite(self._sums).all()
        return Covariance(np.asarray(self._sums / np.float32(self._rows)), self._rows) if is_usable else None

    def _patches(self, values: np.ndarray) -> np.ndarray:
        """Rows x channels x taps, at random places."""
        window = self._window
        image = np.moveaxis(values, 1, -1) if window.kernel else values.reshape(-1, values.shape[-1])
        reach = [(size - 1) * step for size, step in zip(window.kernel, window.dilations, strict=True)]
        sizes = [max(n - (0 if window.is_padded else r), 1) for n, r in zip(image.shape[1:], reach, strict=False)]
        total = len(image) * math.prod(sizes)
        chosen = self._random.choice(total, min(total, self._rows_per_sample), replace=False)
        batch, *starts = (index[:, None] for index in np.unravel_index(chosen, (len(image), *sizes)))
        taps = np.indices(window.kernel).reshape(len(window.kernel), math.prod(window.kernel))
        places, is_inside = [], np.ones((len(chosen), taps.shape[1]), bool)
        for axis, start in enumerate(starts):
            place = start + taps[axis] * window.dilations[axis] - (reach[axis] // 2 if window.is_padded else 0)
            places.append(place.clip(0, image.shape[axis + 1] - 1))
            is_inside &= place == places[-1]
        return np.asarray(image[(batch, *places)] * is_inside[..., None]).swapaxes(1, 2)

    def _accumulate(self) -> None:
        if not self._waiting:
            return
        patches, self._waiting = np.concatenate(self._waiting), []
        rows = patches.reshape(len(patches), self._window.groups, -1)
        blocks = in_blocks(rows, block_size(rows.shape[2], patches.shape[2])).transpose(1, 2, 3, 0)
        blocks = np.ascontiguousarray(blocks) if blocks.shape[2] < _MAX_BLOCK // 4 else blocks
        with np.errstate(all="ignore"):
            self._sums = self._sums + blocks @ blocks.swapaxes(2, 3)
        self._rows += len(patches)


def block_size(inputs: int, taps: int) -> int:
    """Equal blocks of whole channels, unless one channel alone is too large."""
    unit = taps if taps <= _MAX_BLOCK else 1
    count = -(-inputs // (_MAX_BLOCK // unit * unit))
    return -(-inputs // (count * unit)) * unit


def in_blocks(array: np.ndarray, size: int, padding: float = 0) -> np.ndarray:
    """Split the last axis into blocks x size."""
    if missing := -array.shape[-1] % size:
        array = np.pad(array, [*[(0, 0)] * (array.ndim - 1), (0, missing)], constant_values=padding)
    return array.reshape(*array.shape[:-1], -1, size)
