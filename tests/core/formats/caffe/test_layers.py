"""Each layer by itself, against OpenCV and against what BVLC Caffe 1.0 answered."""

import numpy as np
import pytest

from studio.core.formats import format_named
from studio.core.formats.caffe.running.opencv import Runner
from tests.core.formats.caffe.cases import BVLC_CASES, CASES
from tests.core.formats.caffe.nets import assert_same, read
from tests.core.formats.caffe.record_answers import ANSWERS
from tests.support import run_onnx


@pytest.fixture(scope="module")
def bvlc():
    return dict(np.load(ANSWERS))


@pytest.mark.parametrize("name", CASES)
def test_layer_gives_the_answers_of_opencv_and_of_caffe(name, bvlc, tmp_path):
    case, path = CASES[name], CASES[name].write(tmp_path)
    loaded = read(path)
    checker = dict(Runner(loaded.reading.reader.network.layers).trace(case.feeds, case.outputs))
    if name in BVLC_CASES:
        assert_same(checker, {top: bvlc[f"{name}:{top}"] for top in case.outputs})
    for model in (loaded.model, read(path, opset=11).model):
        feeds = {value.name: case.feeds[value.name] for value in model.graph.inputs}
        assert_same(run_onnx(model, feeds), checker)
    assert not [note for note in loaded.reading.notes if "ignored" in note]


def test_every_listed_layer_has_a_case():
    needs_other_layers = {"DummyData", "Parameter"}  # in test_networks.py
    assert set(format_named("caffe").operators()) - {case.kind for case in CASES.values()} == needs_other_layers


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("pool of 112 gives 57", (1, 1, 57, 2)),
        ("pool rounds up", (2, 4, 3, 3)),
        ("pool rounds down", (2, 4, 3, 2)),
        ("pool averages 2x2 at stride 3", (1, 2, 1, 1)),
    ],
)
def test_pool_declares_the_size_that_caffe_gives(name, shape, tmp_path):
    assert read(CASES[name].write(tmp_path)).model.graph.outputs[0].shape.numpy() == shape
