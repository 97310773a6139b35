"""A model's task and class names go with it through every edit, export and build."""

import json

import numpy as np
import pytest

from studio.core import (
    BuildOptions,
    ConvertOptions,
    Document,
    ExportFixedOptions,
    QuantizeOptions,
    RunOptions,
    build_libraries,
    convert,
    export_fixed,
    quantize,
    run,
    step_named,
)
from studio.core.data import class_names_of, set_class_names
from studio.core.data.task_spec import TaskSpec, set_task
from studio.core.devices.target import this_computer
from studio.core.model import save_model
from studio.core.tasks import task_of
from tests.support import parse_model, random_array, run_onnx, sample_folder, small_cnn

NAMES = [f"tag {number}" for number in range(10)]


@pytest.fixture
def tagger(tmp_path):
    """Nothing in its graph shows that it gives several labels at once."""
    set_class_names(model := small_cnn(), NAMES)
    set_task(model, TaskSpec(kind="classification", multi_label=True, evidence="the test"))
    return save_model(model, tmp_path / "tagger.onnx")[0]


def built(source, folder, **settings):
    here = this_computer()
    result = build_libraries(BuildOptions(files=[source], save=folder, host=here.host, os=here.os, **settings))
    return next(file for file in result.files if file.name.endswith(".deploy.json"))


MAKERS = {
    "mxnet": lambda source, out: convert(ConvertOptions(source=source, to="mxnet", out=out / "net")).files,
    "athos": lambda source, out: [
        file
        for file in export_fixed(ExportFixedOptions(source=source, out=out, scale=16)).files
        if file.name.endswith(".athos.json")
    ],
    "quantized": lambda source, out: (
        quantize(QuantizeOptions(source=source, out=out / "q.onnx", quant_bit="weights", keep=True)).files
    ),
    "library": built,
}


@pytest.mark.parametrize("kind", MAKERS)
def test_an_artifact_answers_as_its_model_does(kind, tagger, tmp_path):
    samples = sample_folder(tmp_path / "samples", (1, 3, 16, 16), 1)
    logits = run_onnx(tagger, {"x": np.load(samples / "0.npy")})["logits"][0]
    result = run(RunOptions(source=MAKERS[kind](tagger, tmp_path / "out"), inputs=samples)).first
    np.testing.assert_allclose(result.answer.probabilities, 1 / (1 + np.exp(-logits)), atol=0.02)
    assert result.lines[0].endswith(NAMES[logits.argmax()])


def test_a_rename_keeps_the_task_and_a_cut_at_the_features_ends_it(tagger):
    document = Document.open(tagger)
    document.apply(step_named("rename-value")(value="logits", to="tags"))
    assert task_of(document.finished_model()).multi_label
    document.apply(step_named("extract")(outputs=["flat"]))
    cut = document.finished_model()
    assert task_of(cut).kind != "classification" and not class_names_of(cut)


def test_the_domain_of_a_build_tells_an_unknown_task(tmp_path):
    model = parse_model("g (float[1,8] x) => (float[1,4] y) { y = MatMul(x, w) }", w=random_array(8, 4))
    deploy = built(save_model(model, tmp_path / "m.onnx")[0], tmp_path, domain="Classification")
    assert json.loads(json.loads(deploy.read_text())["model"]["records"]["model_studio.task"])["class_count"] == 4


def test_an_artifact_of_an_unknown_model_gives_plain_numbers(tmp_path):
    nodes = "p = GlobalAveragePool(x)  f = Flatten(p)  h = MatMul(f, w)  y = Mul(h, h)"
    model = parse_model(f"g (float[1,3,16,16] x) => (float[1,6] y) {{ {nodes} }}", w=random_array(3, 6))
    files = MAKERS["athos"](save_model(model, tmp_path / "m.onnx")[0], tmp_path / "out")
    assert run(RunOptions(source=files)).first.lines[0].startswith("y: 1×6")
