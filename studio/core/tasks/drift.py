"""How far a model's own answers move, as a smooth estimate of what its metric would lose. It needs no labels.

Where a model's probabilities are right, small noise on its logits loses it half their KL divergence in accuracy.
"""

import numpy as np

_TINY = 1e-7


def class_drift(expected: np.ndarray, actual: np.ndarray, axis: int = -1) -> np.ndarray:
    """The expected loss of accuracy of each choice among classes, from both sides' probabilities along `axis`."""
    p, q = (np.maximum(each, _TINY) for each in (expected, actual))
    return np.asarray(np.nan_to_num((p * np.log(p / q) - p + q).sum(axis) / 2, nan=1).clip(0, 1))


def binary_drift(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """The same, for each probability by itself."""
    return class_drift(np.stack([expected, 1 - expected]), np.stack([actual, 1 - actual]), 0)
