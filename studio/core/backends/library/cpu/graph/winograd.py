"""The matrices of Winograd's convolution: results = output @ ((weights @ kernel) * (input @ tile))."""

from dataclasses import dataclass
from functools import cache

import numpy as np

# Points near 1 in size keep the rounding error within about three times that of the plain sum.
POINTS = {4: (0.0, 1.0, -1.0), 6: (0.0, 0.625, -0.625, 1.5, -1.5)}
"""Interpolation points, by the input tile's size: that of the output tile plus that of the kernel, less one."""


@dataclass(frozen=True)
class Transforms:
    input: np.ndarray
    weights: np.ndarray
    output: np.ndarray


@cache
def transforms(tile: int, span: int) -> Transforms:
    """Toom-Cook: evaluate at the points and at infinity, multiply, and interpolate, all transposed."""
    points = np.array(POINTS[span])

    def evaluation(length: int) -> np.ndarray:
        return np.vstack([np.vander(points, length, increasing=True), np.eye(length)[-1]])

    others = [np.delete(points, index) for index in range(len(points))]
    rows = [np.append(np.poly(roots)[::-1], 0.0) for roots in others] + [np.poly(points)[::-1]]
    divisors = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)] + [1.0]
    weights = evaluation(span - tile + 1) / np.array(divisors)[:, None]
    return Transforms(np.round(rows, 12), weights, evaluation(tile).T)
