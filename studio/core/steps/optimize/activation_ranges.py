"""Measures the ranges of a model's activations. Runs in a worker."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from studio.core.compare import samples_for
from studio.core.data import SampleOptions
from studio.core.jobs import report
from studio.core.runtime import Arrays, Engine
from studio.core.runtime.ort.local_engine import LocalEngine
from studio.core.steps.optimize.input_ranges import InputRanges

_MAX_SAMPLES, _MAX_SAMPLES_OF_KNOWN_RANGE = 100, 8
_LOUDER = 4  # the test data seldom holds the largest input that the model will meet
_HUGE = 1e4  # saturates the layers that bound an input of unknown range


def measure_peaks(model: ir.Model, data: SampleOptions, mask_threshold: float) -> dict[str, tuple[float, float]]:
    """Return each tensor's largest finite magnitude, and its largest under `mask_threshold`."""
    peaks: dict[str, tuple[float, float]] = {}
    with LocalEngine(model, "the model") as engine:
        names = [layer.name for layer in engine.layers()]
        for feeds in _probes(engine, data):
            for source in (feeds.items(), engine.trace(feeds, names)):
                for name, values in source:
                    if values.dtype.kind in "fiu" and values.size:
                        old, new = peaks.get(name, (0.0, 0.0)), _peaks_of(values, mask_threshold)
                        peaks[name] = max(old[0], new[0]), max(old[1], new[1])
    return peaks


def _peaks_of(values: np.ndarray, mask_threshold: float) -> tuple[float, float]:
    if (peak := max(float(values.max()), -float(values.min()))) < mask_threshold:
        return peak, peak
    sizes = np.abs(values, dtype=np.float64)
    return float(sizes[sizes < np.inf].max(initial=0)), float(sizes[sizes < mask_threshold].max(initial=0))


def _probes(engine: Engine, data: SampleOptions) -> Iterator[Arrays]:
    """The samples, the extremes of the known ranges, and the other inputs made larger."""
    ranges = InputRanges(engine, data)
    samples = samples_for(engine, data).spread(_MAX_SAMPLES if ranges.unknown else _MAX_SAMPLES_OF_KNOWN_RANGE)
    scaled = [spec.name for spec in engine.inputs if spec.name in ranges.unknown and "float" in spec.dtype]
    scaled = [name for name in scaled if name not in engine.loop_settings]
    loudest, top = samples[0].feeds, 0.0
    for number, sample in enumerate(samples):
        report("Measuring how large the values get", number / len(samples))
        yield sample.feeds
        if (peak := sum(float(np.abs(sample.feeds[name]).max(initial=0)) for name in scaled)) > top:
            loudest, top = sample.feeds, peak
    if len(ranges.unknown) < len(engine.inputs):
        yield from ranges.extremes(loudest)
    # A number by itself steers the model, and may be a size.
    if louder := [name for name in scaled if loudest[name].size > 4]:
        yield loudest | {name: loudest[name] * (_HUGE if samples.synthetic else _LOUDER) for name in louder}
