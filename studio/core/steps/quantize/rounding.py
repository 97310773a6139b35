"""Rounds weights against the layer's real inputs (GPTQ), so that the errors of correlated inputs cancel."""

import numpy as np

from studio.core.jobs import check_cancelled
from studio.core.steps.quantize.statistics import Covariance, in_blocks

_CHUNK = 32  # inputs between two matrix products
_DAMPING = 0.01


def round_against(steps: np.ndarray, scales: np.ndarray, limits: tuple[int, int], inputs: Covariance) -> np.ndarray:
    """Return the integers for `steps`, which are weights divided by `scales`. Both are groups x outputs x inputs.

    The inputs are rounded one by one, the strongest first. Each takes over as much of the earlier ones' errors as its
    correlation with them allows.
    """
    size = inputs.blocks.shape[-1]
    covariance = _regularized(inputs).reshape(-1, size, size)
    order = np.argsort(-np.einsum("bii->bi", covariance), axis=1)
    blocks = np.arange(len(order))[:, None]

    def arranged(array: np.ndarray) -> np.ndarray:  # blocks x inputs x outputs
        return np.asarray(in_blocks(array, size, 1).transpose(0, 2, 3, 1).reshape(len(order), size, -1)[blocks, order])

    backwards = order[:, ::-1]
    factor = np.linalg.cholesky(covariance[blocks[..., None], backwards[..., None], backwards[:, None]])[:, ::-1, ::-1]
    shares = np.ascontiguousarray((factor / np.einsum("bii->bi", factor)[:, None]).swapaxes(1, 2), np.float32)
    units = arranged(np.broadcast_to(scales, steps.shape))
    weights, errors = arranged(steps) * units, np.zeros_like(units)
    integers = np.zeros(units.shape, np.int8 if limits[1] < 128 else np.int16)
    for start in range(0, size, _CHUNK):
        check_cancelled()
        end = min(start + _CHUNK, size)
        wanted = weights[:, start:end] + shares[:, start:end, :start] @ errors[:, :start]
        for at in range(start, end):
            taken_over = (shares[:, at : at + 1, start:at] @ errors[:, start:at])[:, 0]
            rounded = np.rint((wanted[:, at - start] + taken_over) / units[:, at]).clip(*limits)
            integers[:, at], errors[:, at] = rounded, weights[:, at] - rounded * units[:, at]
    integers[blocks, order] = integers.copy()
    return integers.reshape(len(steps), -1, steps.shape[1]).swapaxes(1, 2)[..., : steps.shape[2]]


def _regularized(inputs: Covariance) -> np.ndarray:
    """Weaken the correlations, the more so the fewer rows they were measured on."""
    covariance, size = inputs.blocks.astype(np.float64), inputs.blocks.shape[-1]
    diagonal = np.einsum("gbii->gbi", covariance)
    diagonal += diagonal * (size / inputs.rows / 2) + _DAMPING * diagonal.mean(2, keepdims=True) + 1e-30
    return covariance
