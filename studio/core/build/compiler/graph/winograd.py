"""The matrices of Winograd's 3x3 convolution: results = output @ ((weights @ kernel) * (input @ tile))."""

from dataclasses import dataclass
from functools import cache

import numpy as np

# Points near 1 in size keep the rounding error within about three times that of the plain sum.
POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, 0.625, -0.625, 1.5, -1.5)}


@dataclass(frozen=True)
class Transforms:
    input: np.ndarray
    weights: np.ndarray
    output: np.ndarray


@cache
def transforms(tile: int) -> Transforms:
    """Toom-Cook: evaluate at the points and at infinity, multiply, and interpolate, all transposed."""
    points = np.array(POINTS[tile])

    def evaluation(length: int) -> np.ndarray:
        return np.vstack([np.vander(points, length, increasing=True), np.eye(length)[-1]])

    others = [np.delete(points, index) for index in range(len(points))]
    rows = [np.append(np.poly(roots)[::-1], 0.0) for roots in others] + [np.poly(points)[::-1]]
    divisors = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)] + [1.0]
    return Transforms(np.round(rows, 12), evaluation(3) / np.array(divisors)[:, None], evaluation(tile).T)
