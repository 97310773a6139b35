"""Measures the ranges of a model's activations. Runs in a worker."""

import numpy as np
import onnx_ir as ir

from studio.core.compare import samples_for
from studio.core.data import SampleOptions
from studio.core.runtime.ort.local_engine import LocalEngine


def tensors_in_range(model: ir.Model, low: float, high: float) -> list[str]:
    """Name the tensors that, on synthetic inputs, hold a value whose magnitude is between `low` and `high`."""
    with LocalEngine(model, "the model") as engine:
        feeds = samples_for(engine, SampleOptions())[0].feeds
        return [
            name
            for name, values in engine.trace(feeds, [layer.name for layer in engine.layers()])
            if values.dtype == np.float32 and values.size and max(values.max(), -values.min()) > low
            if np.any((np.abs(values) > low) & (np.abs(values) < high))
        ]
