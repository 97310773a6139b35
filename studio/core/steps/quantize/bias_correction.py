"""Corrects biases layer after layer, so that each channel's mean is the float model's. Runs in a worker."""

import numpy as np
import onnx_ir as ir

from studio.core.jobs import report
from studio.core.runtime import Arrays
from studio.core.runtime.ort.interpreter import Interpreter, Kernels
from studio.core.runtime.ort.layers import OnnxGraph

_STANDARD_ERRORS = 2  # within which a mean error may be chance


def bias_shifts(quantized: ir.Model, means: dict[str, np.ndarray], feeds: list[Arrays]) -> dict[str, np.ndarray]:
    """By how much the mean of each tensor in `means` is too high, along its second axis, once those before are right.

    `means` has a row for each sample. The samples go through the model together, and wait at each of those tensors.
    """
    graph = OnnxGraph(quantized)
    interpreter, wanted = Interpreter(graph, Kernels()), [graph.values[name] for name in means]
    runs = [interpreter.compute(wanted, {graph.values[name]: array for name, array in each.items()}) for each in feeds]
    shifts: dict[str, np.ndarray] = {}
    for results in zip(*runs, strict=True):
        report("Correcting the biases", len(shifts) / len(means))
        name, arrays = results[0][0].name or "", [array for _, array in results if array.size]
        if len(arrays) != len(means[name]):
            continue
        others = (0, *range(2, arrays[0].ndim))
        shifts[name] = _shared_error(np.array([array.mean(others, np.float64) for array in arrays]) - means[name])
        for array in {id(array): array for array in arrays}.values():
            array -= np.expand_dims(shifts[name], others).astype(np.float32)
    return shifts


def _shared_error(errors: np.ndarray) -> np.ndarray:
    """The mean over the samples, as far as it is no chance. A needless shift harms, since it is the same everywhere."""
    with np.errstate(all="ignore"):
        mean, chance = errors.mean(0), _STANDARD_ERRORS**2 * errors.var(0) / max(len(errors) - 1, 1)
        return np.asarray(np.nan_to_num(mean * (1 - chance / mean**2).clip(0), posinf=0, neginf=0))
