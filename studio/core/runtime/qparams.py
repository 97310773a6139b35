"""Inputs and outputs that one side holds as integers, and the other as real numbers or on another scale."""

from typing import NamedTuple

import numpy as np

from studio.core.data import Preprocessing


class QuantParams(NamedTuple):
    """real = (stored - zero) * step"""

    step: float
    zero: int

    def real(self, stored: np.ndarray) -> np.ndarray:
        return np.asarray((stored.astype(np.float32) - np.float32(self.zero)) * np.float32(self.step))

    def stored(self, real: np.ndarray, dtype: np.dtype) -> np.ndarray:
        limits = np.iinfo(dtype)
        return np.asarray(np.clip(np.round(real / self.step) + self.zero, limits.min, limits.max), dtype)

    def as_preprocessing(self, dtype: str) -> Preprocessing:
        """The preprocessing that gives a float model the values that raw pixels dequantize to."""
        return Preprocessing(mean=(self.zero - np.iinfo(dtype).min,), std=(1 / self.step,))


def dequantized(array: np.ndarray, scale: QuantParams | None) -> np.ndarray:
    return scale.real(array) if scale and array.dtype.kind in "iu" else array


def needs_requantization(
    mine: QuantParams | None, my_type: np.dtype, theirs: QuantParams | None, their_type: np.dtype
) -> bool:
    """Whether a value must be requantized between two tensors whose scales are both known."""
    known = (mine or my_type.kind == "f") and (theirs or their_type.kind == "f")
    return bool(known) and mine != theirs
