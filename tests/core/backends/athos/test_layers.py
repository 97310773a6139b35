import json

import numpy as np
import pytest

from studio.core import RunOptions, run
from studio.core.backends.athos.manifest import read_program
from studio.core.backends.unsupported import UnsupportedModel
from studio.core.formats.tensorflow.worker_messages import WORKER
from studio.core.jobs import call_in_worker
from tests.core.backends.athos.cases import CASES
from tests.core.backends.athos.exports import NEEDS_TENSORFLOW, export
from tests.core.backends.library.cpu.nets import Net
from tests.support import parse_model, random_array, run_onnx

SCALE = 22
X = {"x": random_array(1, 6)}


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case.__name__)
def exported(request, tmp_path_factory):
    request.param(net := Net())
    folder = tmp_path_factory.mktemp("case")
    assert export(net.model(), net.feeds, folder, scale=SCALE).verdict.kind == "close"
    return folder, net.expected()


def test_the_files_run_in_integers_give_what_onnx_runtime_does(exported):
    folder, expected = exported
    manifest = folder / "athos" / "manifest.athos.json"
    run(RunOptions(source=manifest, inputs=folder / "feeds.npz", out=folder / "got.npz"))
    for name, wanted in expected.items():
        np.testing.assert_allclose(np.load(folder / "got.npz")[name], wanted, atol=2e-4, err_msg=name)


@NEEDS_TENSORFLOW
def test_tensorflow_reads_the_files_and_gives_the_same(exported):
    folder, expected = exported
    outputs = json.loads((folder / "athos" / "manifest.athos.json").read_text())["outputs"]
    function = "tests.core.backends.athos.exports:run_in_tensorflow"
    got = call_in_worker(WORKER, function, folder / "athos", SCALE, [entry["name"] for entry in outputs])
    for entry, value in zip(outputs, got, strict=True):
        np.testing.assert_allclose(value, expected[entry["model"]["name"]], atol=2e-4, err_msg=entry["name"])


def test_only_forms_that_athos_computes_correctly_are_written(exported):
    """Its Mean and Sum mix up the axes of a picture, its Tanh fails in 64 bits, and it reads no dilation."""
    nodes = read_program(exported[0] / "athos").nodes
    assert not {node.op for node in nodes} & {"Tanh", "Sub", "Relu6", "Softmax"}
    assert not any("dilations" in node.settings for node in nodes)
    for matrix, axes in (node.inputs for node in nodes if node.op in ("Mean", "Sum")):
        assert len(matrix.shape) == 2 and axes.array.tolist() == [1]


def test_every_layer_that_athos_lacks_is_listed_before_anything_is_written(tmp_path):
    graph = """g (float[1,6] x) => (float[1,6] y) {
        r = Relu(x)  [wave] s = Sin(r)  [attend] p = Softmax(s)  [ratio] y = Div(p, r) }"""
    with pytest.raises(UnsupportedModel, match=r"Sin \(wave\)\s+Softmax \(attend\): .+\s+Div \(ratio\): .+") as refusal:
        export(parse_model(graph), X, tmp_path)
    assert "--output r" in refusal.value.advice and not (tmp_path / "athos").exists()
    assert export(parse_model(graph), X, tmp_path, output_names=["r"]).files


@pytest.mark.parametrize("ending", ["y = Identity(p)", "y = ArgMax<axis=1>(p)"])
def test_it_stops_before_a_final_softmax_and_says_so(ending, tmp_path):
    result = "float[1,4]" if "Identity" in ending else "int64[1,1]"
    graph = f"g (float[1,6] x) => ({result} y) {{ z = MatMul(x, w)  p = Softmax(z)  {ending} }}"
    model = parse_model(graph, w=random_array(6, 4))
    assert "stops before the final Softmax" in " ".join(export(model, X, tmp_path, scale=SCALE).notes)
    assert "Softmax" not in (tmp_path / "athos" / "graphDef.mtdata").read_text()
    manifest = tmp_path / "athos" / "manifest.athos.json"
    run(RunOptions(source=manifest, inputs=tmp_path / "feeds.npz", out=tmp_path / "got.npz"))
    (got,) = np.load(tmp_path / "got.npz").values()
    wanted = X["x"] @ random_array(6, 4) if "Identity" in ending else run_onnx(model, X)["y"]
    assert got == pytest.approx(wanted, abs=1e-4)


def test_names_stay_harmless_and_distinct(tmp_path):
    model = parse_model("g (float[1,6] x) => (float[1,6] y) { a = Relu(x) b = Neg(a) c = Relu(b) y = Add(c, x) }")
    for node, name in zip(model.graph, ['*) "\nop: "Const', "../é x", "../è x", ""], strict=True):
        node.name = name
    assert export(model, X, tmp_path, scale=12).verdict.kind == "close"
    names = [line.split()[0] for line in (tmp_path / "athos" / "sizeInfo.mtdata").read_text().splitlines()]
    assert len(set(names)) == 5 and all(name[0].isalnum() and not set(name) & set('*)"\\é') for name in names)
