"""TensorFlow files for tests. They are made in the TensorFlow worker, so that it is imported only once."""

from collections import Counter

import numpy as np
import pytest

from studio.core.compare import check
from studio.core.data import SampleOptions
from studio.core.formats import identify
from studio.core.formats.loading import load
from studio.core.formats.tensorflow.options import TensorFlowOptions
from studio.core.formats.tensorflow.worker_messages import WORKER
from studio.core.jobs import StudioError, call_in_worker
from studio.core.jobs.extras import TENSORFLOW

EVERY_FORMAT = (
    *("frozen.pb", "frozen.pbtxt", "checkpoint/model.meta", "saved_model", "old_saved_model"),
    *("keras3.keras", "keras3.h5", "keras2.keras", "keras2.h5", "apart.json"),
)


def make(function, *arguments, **keywords):
    if not TENSORFLOW.is_installed():
        pytest.skip("the TensorFlow extra is not installed")
    return call_in_worker(WORKER, f"tests.core.formats.tensorflow.makers:{function}", *arguments, **keywords)


def loaded(paths, **options):
    return load(paths, TensorFlowOptions(**options))


def proposed(paths, **options):
    source = identify(paths)
    return source.format.inspect(source, TensorFlowOptions(**options))


def refusal(paths, **options):
    with pytest.raises(StudioError) as raised:
        loaded(paths, **options)
    return str(raised.value)


def by_layer(source):
    return check(source.source_engine, source.model_engine, "preserves", SampleOptions(), every_layer=True)


def operator_counts(model):
    return Counter(node.op_type for node in model.graph)


def paired_convolutions(source, comparison):
    """How many of the result's convolutions gave the same values as a tensor of TensorFlow's, and their number."""
    results = {node.outputs[0].name for node in source.model.graph if node.op_type == "Conv"}
    return len(results & {row.b for row in comparison.layers if row.status == "same"}), len(results)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), strict=True)
