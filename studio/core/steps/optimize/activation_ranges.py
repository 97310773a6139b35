"""How large a model's tensors become. Runs in a worker."""

import numpy as np
import onnx_ir as ir

from studio.core.compare import samples_for
from studio.core.data import SampleOptions
from studio.core.runtime.ort.local_engine import LocalEngine


def reaching(model: ir.Model, low: float, high: float) -> list[str]:
    """The tensors that, on made-up inputs, hold a number whose size is between `low` and `high`."""
    with LocalEngine(model, "the model") as engine:
        feeds = samples_for(engine, SampleOptions())[0].feeds
        return [
            name
            for name, values in engine.trace(feeds, [layer.name for layer in engine.layers()])
            if values.dtype == np.float32 and values.size and max(values.max(), -values.min()) > low
            if np.any((np.abs(values) > low) & (np.abs(values) < high))
        ]
