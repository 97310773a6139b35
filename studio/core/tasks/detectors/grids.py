"""The grids of cells that a detector lays over its input, one for each stride."""

import math
from collections.abc import Sequence

import numpy as np

from studio.core.tasks.detectors.base import Size

_STRIDES = (2, 4, 8, 16, 32, 64, 128)
_PYRAMIDS = [(8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (4, 8, 16), (8, 16), (8, 16, 32, 64, 128)]


def grid_size(size: Size, stride: int) -> Size:
    return math.ceil(size[0] / stride), math.ceil(size[1] / stride)


def cell_count(size: Size, strides: Sequence[int]) -> int:
    return sum(math.prod(grid_size(size, stride)) for stride in strides)


def stride_of(grid: Sequence[int | None], size: Size) -> int | None:
    return next((stride for stride in _STRIDES if grid_size(size, stride) == tuple(grid)), None)


def strides_for(rows: int | None, size: Size | None, per_cell: int = 1) -> tuple[int, ...] | None:
    """The strides whose grids have that many rows in all."""
    return next((each for each in _PYRAMIDS if size and cell_count(size, each) * per_cell == rows), None)


def cells(size: Size, strides: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Every cell's top left corner in pixels (N x 2: x, y) and its stride (N x 1), grid by grid and row by row."""
    grids = [np.indices(grid_size(size, stride))[::-1].reshape(2, -1).T for stride in strides]
    steps = np.repeat(np.array(strides, np.float32), [len(grid) for grid in grids])[:, None]
    return np.concatenate(grids).astype(np.float32) * steps, steps
