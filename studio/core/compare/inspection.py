"""Recomputes the tensors behind one row of a comparison, which keeps only statistics."""

import numpy as np

from studio.core.compare.inputs.adapter import EngineFailure, input_adapters
from studio.core.compare.inputs.batches import with_one_batch
from studio.core.compare.inputs.extra import ExtraInputs, feeds_of_sizes
from studio.core.compare.layerwise.parameters import gather_parameters, paired_parameters
from studio.core.compare.output_runs import samples_of
from studio.core.compare.outputs import dequantize_pair, results_of
from studio.core.compare.pairing.layers import LayerGraph
from studio.core.compare.pairing.layouts import to_layout
from studio.core.compare.result import Comparison, Row
from studio.core.data import SampleOptions
from studio.core.jobs import StudioError
from studio.core.runtime.engine import Arrays, Engine


def tensors_of(comparison: Comparison, row: Row, a: Engine, b: Engine) -> tuple[np.ndarray, np.ndarray]:
    """Both sides' tensors on the sample that the layers were compared on, with B's in A's layout if possible."""
    assert comparison.sides
    a, b = with_one_batch(a, b)
    sample_key, data = comparison.sample_key, comparison.sides.samples
    adapter = input_adapters(a, b, comparison.settings.swap_channels)[sample_key.form]
    if row.kind == "parameter":
        return _parameters(comparison, row, a, b, adapter.swaps_colours)
    options = data if isinstance(data, SampleOptions) else SampleOptions()
    if sample_key.index is None:
        feeds = feeds_of_sizes(adapter, options, sample_key.sizes)
    else:
        samples = samples_of(adapter, data, sample_key.sizes)
        feeds = samples.spread(comparison.settings.max_samples or len(samples))[sample_key.index].feeds
    if sample_key.variant:
        feeds = ExtraInputs(adapter, options, sample_key.sizes, feeds).described_as(sample_key.variant)
    mine, theirs = _value(a, feeds, row.a, row), _value(b, adapter.for_b(feeds), row.b, row)
    mine, theirs = dequantize_pair(adapter, row.a, row.b, mine, theirs)
    aligned = to_layout(theirs, row.axes, mine.shape)
    return mine, theirs if aligned is None else aligned


def _value(engine: Engine, feeds: Arrays, name: str, row: Row) -> np.ndarray:
    try:
        found = results_of(engine, feeds, [name]) if row.kind == "output" else dict(engine.trace(feeds, [name]))
    except EngineFailure as failure:
        raise failure.error from failure
    return np.asarray(found[name])


def _parameters(comparison: Comparison, row: Row, a: Engine, b: Engine, swaps: bool) -> tuple[np.ndarray, np.ndarray]:
    first, second = LayerGraph(a), LayerGraph(b)
    first.partner = {layer.a: layer.b for layer in comparison.layers}
    second.partner = {layer.b: layer.a for layer in comparison.layers}
    sides = gather_parameters(a, first, row.layer), gather_parameters(b, second, first.partner[row.layer])
    for mine, theirs, aligned in paired_parameters(*sides, swaps):
        if mine.role == row.operator:
            return mine.value, theirs.value if aligned is None else aligned
    raise StudioError(f"{row.a} can no longer be read.", "Compare the models again.")
