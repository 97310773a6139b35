"""Scores as probabilities."""

import numpy as np

from studio.core.data.task_spec import Activation
from studio.core.tasks.facts import Output

_SLACK = 0.02  # quantization moves probabilities a little


def missing_activation(output: Output, usual: Activation, stated: Activation | None) -> Activation | None:
    """What turns the output into probabilities: nothing if the graph ends in it. Without a graph, what was `stated`."""
    if output.value is None:
        return stated
    return "none" if output.last_operator in ("Softmax", "Sigmoid", "HardSigmoid") else usual


def are_probabilities(scores: np.ndarray) -> bool:
    return bool(np.all((scores >= -_SLACK) & (scores <= 1 + _SLACK)))


def probabilities(scores: np.ndarray, activation: Activation | None, axis: int = -1) -> np.ndarray:
    """With no known activation, scores from 0 to 1 are taken as they are, and others as logits."""
    scores = scores.astype(np.float32)
    if activation == "none" or (activation is None and are_probabilities(scores)):
        return scores.clip(0, 1)
    with np.errstate(all="ignore"):
        if activation == "sigmoid" or scores.shape[axis] == 1:
            return np.asarray(1 / (1 + np.exp(-scores)))
        powers = np.exp(scores - scores.max(axis, keepdims=True))
        return np.asarray(powers / powers.sum(axis, keepdims=True))
