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
        result = np.where(
            (rest - x) & quarter << bit, _high_product(result, round(_ONE * math.exp(-(2**bit) / 4))), result
        )
    return (np.where(x == 0, _ONE - 1, result) * is_near).astype(np.int32)


def leaky_relu(x: np.ndarray, step: float, new_step: float, alpha: float) -> np.ndarray:
    """From steps of the input to steps of the output, both without their zero point."""
    step32, new_step32 = np.float32(step), np.float32(new_step)
    above, below = (Factor.of(float(step32 * np.float32(slope) / new_step32)) for slope in (1, alpha))
    return np.where(x >= 0, above.times(x), below.times(x))


def hard_swish(x: np.ndarray, step: float, new_step: float) -> np.ndarray:
    """As `leaky_relu`. It is computed in 16 bits: the input on the output's scale, times a gate from 0 to 1."""
    fine, fine_step = x.astype(np.int64) * 128, np.float32(step) / np.float32(128)
    to_output, to_gate = (Factor.of(float(fine_step / np.float32(other))) for other in (new_step, 3 / 32768))

    def scaled(values: np.ndarray, factor: Factor) -> np.ndarray:
        return (values * min(factor.multiplier + (1 << 15) >> 16, 32767) + (1 << 14)) >> 15

    if to_gate.shift > 0:
        gate = 2 * scaled(np.clip(fine << to_gate.shift - 1, -32768, 32767), to_gate)
    else:
        gate = _rounding_shift(scaled(fine, to_gate), -to_gate.shift)
    product = np.trunc((np.clip(gate, -32768, 32767) + 32768 >> 1) * scaled(fine, to_output) / 32768).astype(np.int64)
    return _rounding_shift(product, max(-to_output.shift, 0)) << max(to_output.shift, 0)
