"""The exports that go through a maker's own package, and TensorRT's ONNX."""

import shlex

import numpy as np
import onnx
import pytest

from studio.core import (
    BenchOptions,
    CompareOptions,
    ConvertOptions,
    RunOptions,
    StudioError,
    bench,
    compare_models,
    convert,
    run,
    save_model,
)
from studio.core.backends.unsupported import UnsupportedModel
from studio.core.data import Preprocessing, set_class_names, set_preprocessing
from studio.core.jobs import call_in_worker
from studio.core.jobs.extras import NCNN, OPENVINO, QUALCOMM, Extra, MissingExtra
from studio.core.workflows.runnables import runnable
from tests.support import parse_model, random_array, run_onnx, sample_folder, small_cnn, tinted_samples

RECORD = Preprocessing(mean=(127.5,), std=(127.5,))
NO_DETERMINANT = "g (float[1,3,4,4] x) => (float[1,3] y) { c = Conv(x, w)  [odd] y = Det(c) }"


def needs(extra):
    return pytest.mark.skipif(not extra.is_installed(), reason=f"{extra.title} is not installed")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("makers"), small_cnn()
    set_preprocessing(model, RECORD)
    set_class_names(model, list("abcdefghij"))
    save_model(model, folder / "m.onnx")
    save_model(parse_model(NO_DETERMINANT, w=random_array(3, 3, 1, 1)), folder / "odd.onnx")
    np.save(folder / "x.npy", random_array(1, 3, 16, 16))
    tinted_samples(folder / "samples")
    return folder


def converted(source, out, **options):
    samples = {"samples": source.parent / "samples"} if options.get("quant_bit") == "8bit" else {}
    return convert(ConvertOptions(source=source, out=out, **samples, **options))


@pytest.mark.parametrize(
    "name", [pytest.param("m.xml", marks=needs(OPENVINO)), pytest.param("m.param", marks=needs(NCNN))]
)
def test_the_written_file_is_an_engine_that_knows_its_model(folder, tmp_path, name):
    outcome = converted(folder / "m.onnx", tmp_path / name)
    assert outcome.verdict.kind == "same" and all(file.exists() for file in outcome.files)
    found = run(RunOptions(source=tmp_path / name, inputs=folder / "x.npy")).outputs["logits"]
    expected = run_onnx(folder / "m.onnx", {"x": np.load(folder / "x.npy")})["logits"]
    np.testing.assert_allclose(found, expected, atol=1e-4, strict=True)
    assert bench(BenchOptions(source=tmp_path / name, seconds=0.05)).timing.seconds > 0
    with runnable(tmp_path / name).open() as engine:
        assert (engine.preprocessing, engine.class_names[2]) == (RECORD, "c")
    half = converted(folder / "m.onnx", tmp_path / f"half-{name}", quant_bit="half")
    assert half.verdict.kind == "close" and half.files[1].stat().st_size < 0.6 * outcome.files[1].stat().st_size


@needs(OPENVINO)
def test_openvino_names_the_first_wrong_layer_and_sends_nothing(folder, tmp_path):
    model = small_cnn()
    model.graph.node("relu2").op_type = "Tanh"
    save_model(model, tmp_path / "other.onnx")
    converted(tmp_path / "other.onnx", tmp_path / "m.xml", no_check=True)
    assert compare_models(CompareOptions(models=[folder / "m.onnx", tmp_path / "m.xml"])).first_difference.a == "r2"
    assert call_in_worker(OPENVINO.title, "tests.core.backends.test_makers:reporting_modules") == []


def reporting_modules():
    import sys

    import studio.core.backends.openvino.worker  # noqa: F401

    return [name for name, module in sys.modules.items() if module and "openvino" in name and "telemetry" in name]


@needs(OPENVINO)
def test_openvino_in_8_bits_and_what_it_refuses(folder, tmp_path):
    outcome = converted(folder / "m.onnx", tmp_path / "m.xml", quant_bit="8bit")
    assert outcome.verdict.kind == "close" and "FakeQuantize" in outcome.files[0].read_text()
    with pytest.raises(UnsupportedModel, match=r"Det \(odd\)"):
        converted(folder / "odd.onnx", tmp_path / "odd.xml")


@needs(NCNN)
@pytest.mark.parametrize("ending", ["y = Det(c)", "best = ArgMax<axis=1>(c)  y = Flatten(best)"])
def test_the_cut_that_ncnns_refusal_advises_works(tmp_path, ending):
    model = parse_model(f"g (float[1,3,4,4] x) => (y) {{ c = Conv(x, w)  {ending} }}", w=random_array(3, 3, 1, 1))
    source = save_model(model, tmp_path / "odd.onnx")[0]
    with pytest.raises(UnsupportedModel, match=r"(Det|ArgMax) .*\n.*\(--output c\)"):
        converted(source, tmp_path / "odd.param")
    assert converted(source, tmp_path / "odd.param", output_names=["c"]).verdict.kind == "same"


@needs(NCNN)
def test_what_ncnn_cannot_take(folder, tmp_path):
    model = parse_model("g (float[1,3,4,4] x) => (float[1,3] y) { y = Det(x) }")
    with pytest.raises(UnsupportedModel, match="Det") as refusal:
        converted(save_model(model, tmp_path / "odd.onnx")[0], tmp_path / "odd.param")
    assert "Cut" not in refusal.value.advice
    (tmp_path / "other.bin").write_text("the weights of another format")
    with pytest.raises(StudioError, match="belongs to another model"):
        converted(folder / "m.onnx", tmp_path / "other.param")
    (tmp_path / "other.param").write_text("7767517")
    with pytest.raises(StudioError, match="do not give the shapes"):
        runnable(tmp_path / "other.param").open()


@needs(QUALCOMM)
def test_qualcomms_npu_takes_it_whole_or_the_nodes_are_named(folder, tmp_path):
    outcome = converted(folder / "m.onnx", tmp_path / "m.onnx", to="qualcomm", quant_bit="8bit")
    assert outcome.verdict.kind == "close" and "simulator" in outcome.verdict.sentence, outcome.verdict
    assert [node.op_type for node in onnx.load(outcome.files[1]).graph.node] == ["EPContext"]
    assert outcome.files[2].stat().st_size > 1000
    save_model(parse_model(NO_DETERMINANT, w=random_array(3, 3, 1, 1)), tmp_path / "odd.onnx")
    sample_folder(tmp_path / "samples", (1, 3, 4, 4))
    with pytest.raises(UnsupportedModel, match=r"Det \(odd\)"):
        converted(tmp_path / "odd.onnx", tmp_path / "npu.onnx", to="qualcomm", quant_bit="8bit")


def test_a_missing_package_is_offered(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Extra, "is_installed", lambda extra: False)
    with pytest.raises(MissingExtra, match="model-studio install openvino"):
        converted(folder / "m.onnx", tmp_path / "m.xml")


def test_tensorrt_gets_symmetric_int8_and_is_said_not_to_have_run(folder, tmp_path):
    outcome = converted(folder / "m.onnx", tmp_path / "m.onnx", to="tensorrt", quant_bit="8bit")
    assert outcome.verdict.kind == "close" and "TensorRT itself did not" in outcome.verdict.sentence
    graph = onnx.load(outcome.files[0]).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [stored[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert zeros and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    with pytest.raises(UnsupportedModel, match=r"Det \(odd\)"):
        converted(folder / "odd.onnx", tmp_path / "odd.onnx", to="tensorrt")


def test_tensorrt_gets_an_opset_that_it_knows_and_a_command_with_shapes(tmp_path):
    model = parse_model(
        "g (float[N,8] x) => (float[N,8] y) {y = RMSNormalization(x, scale)}", 23, scale=random_array(8)
    )
    save_model(model, tmp_path / "m.onnx")
    outcome = converted(tmp_path / "m.onnx", tmp_path / "a b; c.onnx", to="tensorrt")
    assert outcome.verdict.kind == "same" and onnx.load(outcome.files[0]).opset_import[0].version == 20
    words = shlex.split(outcome.notes[-1].partition("device:")[2])
    assert {"trtexec", "--onnx=a b; c.onnx", "--optShapes=x:1x8"} <= set(words)


@pytest.mark.parametrize(("to", "precision"), [("onnx", "8bit"), ("ncnn", "8bit"), ("qualcomm", "float")])
def test_a_precision_that_a_format_lacks_is_refused(to, precision):
    with pytest.raises(StudioError, match="does not have the precision"):
        ConvertOptions(source="m.onnx", out="out", to=to, quant_bit=precision)
