"""Corrects biases layer after layer, so that each channel's mean is the float model's. Runs in a worker."""

import numpy as np
import onnx_ir as ir

from studio.core.jobs import report
from studio.core.runtime import Arrays
from studio.core.runtime.ort.interpreter import Interpreter, Kernels
from studio.core.runtime.ort.layers import OnnxGraph


def bias_shifts(quantized: ir.Model, means: dict[str, np.ndarray], feeds: list[Arrays]) -> dict[str, np.ndarray]:
    """By how much the mean of each tensor in `means` is too high, along its second axis, once those before are right.

    All samples go through the model together, and wait at each of those tensors for its correction.
    """
    graph = OnnxGraph(quantized)
    interpreter, wanted = Interpreter(graph, Kernels()), [graph.values[name] for name in means]
    runs = [interpreter.compute(wanted, {graph.values[name]: array for name, array in each.items()}) for each in feeds]
    shifts: dict[str, np.ndarray] = {}
    for results in zip(*runs, strict=True):
        report("Correcting the biases", len(shifts) / len(means))
        name, arrays = results[0][0].name or "", list({id(array): array for _, array in results}.values())
        others = (0, *range(2, arrays[0].ndim))
        count = sum(array.size for _, array in results) // len(means[name])
        shift = sum(array.sum(others, np.float64) for _, array in results) / max(count, 1) - means[name]
        shifts[name] = np.nan_to_num(shift, posinf=0, neginf=0) * bool(count)
        for array in arrays:
            array -= np.expand_dims(shifts[name], others).astype(np.float32)
    return shifts
