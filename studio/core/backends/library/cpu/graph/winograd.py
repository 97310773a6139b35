"""The matrices of Winograd's convolution: results = output @ ((weights @ kernel) * (input @ tile))."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

# Points near 1 in size keep the rounding error within about three times that of the plain sum.
POINTS = {4: (0.0, 1.0, -1.0), 6: (0.0, 0.625, -0.625, 1.5, -1.5)}
"""Interpolation points, by the input tile's size: that of the output tile plus that of the kernel, less one."""
WHOLE_POINTS = {4: POINTS[4], 6: (0.0, 1.0, -1.0, 2.0, -2.0)}


@dataclass(frozen=True)
class Transforms:
    input: np.ndarray
    weights: np.ndarray
    output: np.ndarray
    odd_gain: int = 1  # in two dimensions, the results are too large by the product of these
    even_gain: int = 1


@cache
def transforms(tile: int, span: int, is_whole: bool = False) -> Transforms:
    """Toom-Cook: evaluate at the points and at infinity, multiply, and interpolate, all transposed.

    With `is_whole`, the matrices hold only integers. Sums may then wrap around, since they are exact modulo 2**32,
    where the odd gain has an inverse. Only the result, times the even gain, has to fit.
    """
    points = np.array((WHOLE_POINTS if is_whole else POINTS)[span])

    def evaluation(length: int) -> np.ndarray:
        return np.vstack([np.vander(points, length, increasing=True), np.eye(length)[-1]])

    others = [np.delete(points, index) for index in range(len(points))]
    rows = [np.append(np.poly(roots)[::-1], 0.0) for roots in others] + [np.poly(points)[::-1]]
    divisors = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)] + [1.0]
    weights, output = evaluation(span - tile + 1) / np.array(divisors)[:, None], evaluation(tile).T
    if not is_whole:
        return Transforms(np.round(rows, 12), weights, output)
    gain = math.lcm(*map(int, divisors))
    moved = np.append(np.ones(span - 1), gain // math.gcd(gain, 6))  # the weights at infinity would outgrow 16 bits
    even = gain & -gain
    return Transforms(
        np.round(rows), np.round(weights * gain / moved[:, None]), output * moved, (gain // even) ** 2, even**2
    )
