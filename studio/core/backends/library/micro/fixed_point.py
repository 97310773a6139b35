"""The constants of TensorFlow Lite's integer arithmetic, computed as its reference kernels compute them."""

import math
from typing import NamedTuple

import numpy as np

_ONE = 1 << 31
_DISTANCE_BITS = 26  # after the point, in softmax's inputs


class Factor(NamedTuple):
    """multiplier * 2**(shift - 31)"""

    multiplier: int
    shift: int

    @classmethod
    def of(cls, real: float) -> "Factor":
        fraction, shift = math.frexp(real)
        multiplier = math.floor(fraction * _ONE + 0.5)
        if multiplier == _ONE:
            multiplier, shift = multiplier // 2, shift + 1
        return cls(0, 0) if shift < -31 else cls(multiplier, shift)

    def over(self, count: int) -> "Factor":
        """The factor by which a mean of `count` values is taken from their sum."""
        shift = min(count.bit_length() - 1, 32, 31 + self.shift)
        return Factor((self.multiplier << shift) // count, self.shift - shift)

    def times(self, x: np.ndarray) -> np.ndarray:
        grown = x.astype(np.int64) << max(self.shift, 0)
        return _rounding_shift(_high_product(grown, self.multiplier), max(-self.shift, 0))


def rounded(x: np.ndarray | float) -> np.ndarray:
    """With halves away from zero."""
    return np.asarray(np.copysign(np.floor(np.abs(np.float64(x)) + 0.5), x))


def _high_product(x: np.ndarray, y: np.ndarray | int) -> np.ndarray:
    return (x * y + _ONE // 2) >> 31


def _rounding_shift(x: np.ndarray, shift: int) -> np.ndarray:
    return (x - (x < 0) + (1 << shift - 1)) >> shift if shift else x


def exponentials(step: float) -> np.ndarray:
    """Softmax's table: exp(-distance * step) for distances from 0 to 255, with 31 bits after the point."""
    factor, distances = Factor.of(min(step * 2**_DISTANCE_BITS, _ONE - 1)), np.arange(256)
    is_near = distances <= 31 * 2.0 ** (_DISTANCE_BITS - factor.shift)
    x = factor.times(-distances * is_near)
    # A Taylor series about -1/8 gives the last quarter, and each higher bit of x is one more factor.
    quarter = 1 << _DISTANCE_BITS - 2
    rest = (x & quarter - 1) - quarter
    near = (rest << 31 - _DISTANCE_BITS) + _ONE // 8
    square = _high_product(near, near)
    higher = _rounding_shift(_high_product(square, square), 2) + _high_product(square, near)
    series = near + _rounding_shift(_high_product(higher, round(_ONE / 3)) + square, 1)
    middle = round(_ONE * math.exp(-1 / 8))
    result = middle + _high_product(series, middle)
    for bit in range(7):
        result = np.where((rest - x) & quarter << bit, _high_product(result, round(_ONE * math.exp(-(2**bit) / 4))), result)
    return (np.where(x == 0, _ONE - 1, result) * is_near).astype(np.int32)
