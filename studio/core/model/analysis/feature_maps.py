"""Any tensor as one plane to look at."""

import math
from collections.abc import Sequence

import numpy as np

SHOWN_MAPS = 64
_SMALLEST_TILE = 24


def feature_maps(array: np.ndarray, channels: Sequence[int] | None = None) -> np.ndarray:
    """A tensor as one plane: the maps of the first picture, a matrix, or a folded list.

    NaN marks the gaps between tiles; the tensor's own NaN become infinite.
    """
    values = np.nan_to_num(array[:1] if array.ndim == 4 else array, nan=np.inf, posinf=np.inf, neginf=-np.inf)
    values = values.astype(np.float32, copy=False)
    if not values.size:
        return np.zeros((0, 0), np.float32)
    planes = maps_of(values)
    if planes is None:
        matrix = (
            values.reshape(-1, values.shape[-1]) if values.ndim > 1 and values.shape[-1] > 1 else values.reshape(1, -1)
        )
        if len(matrix) > 1:
            return matrix[:: len(matrix) // 1024 + 1, :: matrix.shape[1] // 1024 + 1]
        side = math.ceil(math.sqrt(values.size))
        return np.pad(values.ravel(), (0, -values.size % side), constant_values=np.nan).reshape(-1, side)
    chosen = planes[:SHOWN_MAPS] if channels is None else planes[list(channels)]
    if len(chosen) > 1:
        repeats = max(_SMALLEST_TILE // max(chosen.shape[1:]), 1)
        chosen = chosen.repeat(repeats, 1).repeat(repeats, 2)
    across, gap = math.ceil(math.sqrt(len(chosen))), max(chosen.shape[2] // 24, 1)
    padded = np.pad(chosen, ((0, -len(chosen) % across), (0, gap), (0, gap)), constant_values=np.nan)
    _, height, width = padded.shape
    return padded.reshape(-1, across, height, width).transpose(0, 2, 1, 3).reshape(-1, across * width)[:-gap, :-gap]


def maps_of(array: np.ndarray) -> np.ndarray | None:
    """Channels x height x width, if the tensor has such maps."""
    if array.ndim != 4 or not array.size:
        return None
    planes = array[0]
    first, middle, last = planes.shape
    # Height and width are the two sizes that are most alike.
    if max(first, middle) / min(first, middle) < max(middle, last) / min(middle, last):
        planes = planes.transpose(2, 0, 1)
    return planes if min(planes.shape[1:]) > 1 else None
