import importlib.util
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from studio.core import ConvertOptions, StudioError, convert, load
from studio.core.data import class_names_of, load_samples, preprocessing_of
from studio.core.formats import identify
from studio.core.formats.pytorch.mismatch import WeightsMismatch
from studio.core.formats.pytorch.options import PyTorchOptions
from studio.core.jobs import call_in_worker
from studio.core.model import TensorSpec, opset_of
from studio.core.model.origins import origin_of
from studio.core.passes.opset import NEWEST_OPSET
from studio.core.runtime import OnnxEngine
from tests.core.formats.pytorch.files import NETS, PICTURES, SAMPLE, make
from tests.support import random_array, run_onnx


def converted(source, *inputs, **options):
    outcome = convert(ConvertOptions(source=source, input_shapes=list(inputs), **options))
    assert outcome.verdict.kind == "same", outcome.verdict
    return outcome.model


def own(tmp_path, name, inputs=None, **arguments):
    """The options for a network of nets.py, and PyTorch's answer."""
    answer = make("save", tmp_path / "model.pth", name, inputs, **arguments)
    return {"source": tmp_path / "model.pth", "arch": f"{NETS}:{name}"}, answer


def assert_same(got, expected):
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def specs(values):
    return [TensorSpec.of(value) for value in values]


def test_the_sample_converts_unasked_and_names_its_pictures():
    model = converted(SAMPLE)
    names = class_names_of(model)
    samples = load_samples(PICTURES, specs(model.graph.inputs), preprocessing_of(model))
    with OnnxEngine(model, "sample") as engine:
        assert [names[engine.run(sample.feeds)["output"].argmax()] for sample in samples] == [s.label for s in samples]
    assert SAMPLE.stat().st_size < 1_000_000


def test_the_command_writes_the_names_batch_and_opset_that_were_asked_for(tmp_path, studio_command):
    x, out = random_array(4, 1, 48, 48), tmp_path / "out.onnx"
    expected = make("save", tmp_path / "model.pth.tar", "timm:test_resnet", [x], num_classes=7, in_chans=1)
    flags = "--opset", 11, "--input", "actual_input_1=4x1x48x48", "--output", "output1"
    printed = studio_command("convert", tmp_path / "model.pth.tar", "-o", out, "--arch", "test_resnet", *flags).out
    assert "Same results as model.pth.tar, run as timm:test_resnet" in printed
    assert [entry.version for entry in onnx.load(out).opset_import] == [11]
    onnx.checker.check_model(out, full_check=True)
    assert_same(run_onnx(out, {"actual_input_1": x})["output1"], expected)


@pytest.mark.parametrize("name", ["timm:test_vit", "torchvision:squeezenet1_1"])
def test_a_published_architecture_brings_its_class_names(tmp_path, name):
    x = random_array(1, 3, *[160 if "vit" in name else 224] * 2)
    expected = make("save", tmp_path / "model.pth", name, [x])
    model = converted(tmp_path / "model.pth", opset=11)
    assert_same(run_onnx(model, {"input": x})["output"], expected)
    assert class_names_of(model)[281] == "tabby"


def test_the_preprocessing_is_that_of_timm(tmp_path):
    make("save", tmp_path / "model.pth", "timm:test_efficientnet", num_classes=2)
    model, picture = load(tmp_path / "model.pth").model, PICTURES / "star" / "star1.png"
    ours = load_samples(picture, specs(model.graph.inputs), preprocessing_of(model))[0].feeds["input"][0]
    assert np.abs(ours - make("timm_input", "test_efficientnet", picture)).mean() < 0.01


def test_a_transformer_trained_at_another_size_is_built_for_it(tmp_path):
    x = random_array(1, 3, 64, 64)
    expected = make("save", tmp_path / "model.pth", "timm:test_vit", [x], img_size=64, num_classes=3)
    with pytest.raises(WeightsMismatch, match=r"pos_embed.*another size"):
        converted(tmp_path / "model.pth", arch="test_vit")
    assert_same(
        run_onnx(converted(tmp_path / "model.pth", "x=1x3x64x64", arch="test_vit"), {"x": x})["output"], expected
    )


@pytest.mark.parametrize("opset", [11, 20, 21, NEWEST_OPSET])
def test_every_opset_is_the_one_asked_for(saved, opset):
    assert opset_of(converted(saved[0] / "half.pth", "x=1x3x8x8", arch=f"{NETS}:Small", opset=opset)) == opset


def test_an_opset_that_cannot_work_names_one_that_does(tmp_path):
    options, _ = own(tmp_path, "Triangle")
    with pytest.raises(StudioError, match=r"at opset 11: it uses the operator aten::triu. Opset 14 would work"):
        converted(options.pop("source"), "x=2x8x8", opset=11, **options)
    with pytest.raises(StudioError, match=f"Opset {NEWEST_OPSET} would work"):
        converted(SAMPLE, opset=99)


def test_the_inverse_of_a_short_time_fourier_transform(tmp_path):
    x = random_array(1, 64)
    options, expected = own(tmp_path, "Resynthesis", [x])
    assert_same(run_onnx(converted(options.pop("source"), "x=1x64", opset=18, **options), {"x": x})["output"], expected)


def test_what_the_tracer_cannot_write_is_left_to_torch_export(tmp_path):
    x = random_array(2, 8)
    options, expected = own(tmp_path, "Triangle", [x])
    model = converted(options.pop("source"), "x=2x8", opset=18, **options)
    assert_same(run_onnx(model, {"x": x})["output"], expected)
    assert not any("nets.py" in text for node in model.graph for text in node.metadata_props.values())


def test_an_operator_with_no_onnx_form_is_named(tmp_path):
    options, _ = own(tmp_path, "NoOnnxForm")
    with pytest.raises(StudioError, match=r"cannot be written as ONNX.*linalg_eig"):
        converted(options.pop("source"), "x=8x8", **options)


def test_a_ceil_mode_pool_has_pytorchs_shape(tmp_path):
    x = random_array(1, 2, 2, 2)
    options, expected = own(tmp_path, "CeilPool", [x])
    model = converted(options.pop("source"), "x=1x2x2x2", **options)
    assert specs(model.graph.outputs)[0].shape == expected.shape
    assert_same(run_onnx(model, {"x": x})["output"], expected)


def test_several_typed_inputs_with_open_sizes(tmp_path):
    feeds = {"ids": np.arange(35).reshape(5, 7) % 30, "extra": random_array(5, 5), "spare": random_array(1)}
    options, expected = own(tmp_path, "TwoWays", list(feeds.values()))
    inputs = "ids=batch,length:int64", "extra=batchx5", "spare=1"
    model = converted(options.pop("source"), *inputs, output_names=["vectors"], **options)
    assert specs(model.graph.outputs) == [
        TensorSpec("vectors", ("batch", "length", 6)),
        TensorSpec("sum", ("batch", 6)),
    ]
    got = run_onnx(model, feeds)
    assert_same(got["vectors"], expected["words"])
    assert_same(got["sum"], expected["sum"])


def test_a_size_that_the_export_bakes_in_is_caught_at_the_second_size(tmp_path):
    options, _ = own(tmp_path, "BakesItsLength")
    with pytest.raises(StudioError, match=r"cannot keep those sizes open.*2×8.*3×8.*\n.*nets.py, line \d+: return sum"):
        converted(options.pop("source"), "x=rowsx8", **options)


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ([], [], "what shape its input has"),
        (["x=1x5x8x8"], [], r"does not run on inputs of 1×5×8×8 float32 \(nets.py, line \d+\)"),
        (["x=1x3x8x8"], ["x"], "used twice"),
        (["x=1x3x8x8"], ["a", "b"], "has only 1"),
    ],
)
def test_unusable_inputs_and_outputs_are_explained(saved, inputs, outputs, message):
    with pytest.raises(StudioError, match=message):
        converted(saved[0] / "plain.pt", *inputs, arch=f"{NETS}:Small", output_names=outputs)


@pytest.mark.parametrize(
    ("argument", "row"),
    [
        (
            "num_classes=9",
            ("output.weight", "wrong shape", "4×8", "9×8", "another number of classes; try num_classes=4"),
        ),
        ("depth=3", ("blocks.2.conv1.weight", "missing", "", "8×8×3×3", "the file lacks")),
        ("depth=1", ("blocks.1.conv1.weight", "unexpected", "8×8×3×3", "", "the network lacks")),
    ],
)
def test_loading_is_strict_and_says_why(saved, argument, row):
    with pytest.raises(WeightsMismatch) as caught:
        converted(saved[0] / "stacked.th", "x=1x3x8x8", arch=f"{NETS}:Small", arch_arguments=[argument, "block=Block"])
    first = caught.value.rows[0]
    assert first[:4] == row[:4] and row[4] in first.cause and row[0] in str(caught.value)


@pytest.mark.parametrize("network", ["own", "timm"])
def test_each_recorded_origin_is_that_modules_real_result(saved, network):
    options = PyTorchOptions(arch=f"{NETS}:Small", input_shapes=["input=1x3x64x64"])
    loaded = load(saved[0] / "plain.pt", options) if network == "own" else load(SAMPLE)
    values = {origin_of(value).name: value for node in loaded.model.graph for value in node.outputs if origin_of(value)}
    wanted = {
        "own": {"blocks.1.bn2", "blocks.1.relu", "blocks.1.relu (call 2)", "output (module)"},
        "timm": {"bn1", "bn1.act"},
    }
    assert wanted[network] <= values.keys()
    feeds = {"input": random_array(1, 3, 64, 64)}
    with loaded.source_engine() as engine:
        traced = dict(engine.trace(feeds, [layer.name for layer in engine.layers()]))
        assert next(engine.trace(feeds, list(values)))[0] in values  # a run can be left half way
        norm = next(layer for layer in engine.layers() if "BatchNorm" in layer.operator)
        assert_same(engine.run_layer(norm.name, traced), traced[norm.name])
        roles = {parameter.role for parameter in engine.parameters() if parameter.layer == norm.name}
    assert roles == {"gamma", "beta", "mean", "variance"}
    loaded.model.graph.outputs.extend(value for value in values.values() if not value.is_graph_output())
    got = run_onnx(loaded.model, feeds)
    for name, value in values.items():
        assert_same(got[value.name], traced[name])


def test_a_picture_size_that_works_is_named(tmp_path):
    options, _ = own(tmp_path, "OneSize")
    with pytest.raises(StudioError, match=r"does take 24×24.*--input x=1x3x24x24"):
        convert(ConvertOptions(**options, input_shapes=["x=1x3x224x224"]))


def test_a_bad_export_points_to_its_first_wrong_module(tmp_path):
    options, _ = own(tmp_path, "BadExport")
    outcome = convert(ConvertOptions(**options, input_shapes=["x=1x3x8x8"], out=tmp_path / "out.onnx"))
    assert outcome.verdict.kind == "different" and "faulty" in outcome.verdict.sentence
    assert not (tmp_path / "out.onnx").exists()


def test_torchscript_and_torch_export_convert_and_are_asked_about(tmp_path):
    x = random_array(2, 3, 16, 16)
    expected = make("save_programs", tmp_path, x)
    for name, inputs in (("scripted.pt", ["x=batchx3x16x16"]), ("exported.pt2", ["x"])):
        source = identify(tmp_path / name)
        assert "runs it" in source.format.consent(source, PyTorchOptions())
        assert "stem.weight" in [tensor.name for tensor in source.format.contents(source).tensors]
        assert_same(run_onnx(converted(source.path, *inputs, opset=13), {"x": x})["output"], expected)
    assert not source.format.consent(identify(SAMPLE), PyTorchOptions())


needs_transformers = pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs that extra")


@needs_transformers
def test_a_folder_may_lack_only_weights_that_are_never_read(tmp_path):
    feeds, save = {"input_values": random_array(1, 16000)}, "tests.core.formats.pytorch.hub_makers:save_listener"
    expected = call_in_worker("Transformers", save, tmp_path / "a", feeds, "wav2vec2.masked_spec_embed")
    assert_same(run_onnx(converted(tmp_path / "a"), feeds)["logits"], expected)
    call_in_worker("Transformers", save, tmp_path / "b", feeds, "lm_head.bias")
    with pytest.raises(WeightsMismatch, match=r"lm_head\.bias +missing"):
        converted(tmp_path / "b")
    (tmp_path / "b" / "config.json").unlink()
    with pytest.raises(StudioError, match=r"needs its config\.json"):
        converted(tmp_path / "b" / "model.safetensors")


@needs_transformers
@pytest.mark.parametrize("named", ["BertModel", "BertForMaskedLM"])
def test_a_sentence_transformer_gives_the_normalized_mean_of_its_unmasked_tokens(tmp_path, named):
    call_in_worker("Transformers", "tests.core.formats.pytorch.hub_makers:save_encoder", tmp_path)
    (tmp_path / "config.json").write_text((tmp_path / "config.json").read_text().replace("BertModel", named))
    stages = [{"type": f"sentence_transformers.models.{name}", "path": name} for name in ("Pooling", "Normalize")]
    (tmp_path / "modules.json").write_text(json.dumps(stages))
    (tmp_path / "Pooling").mkdir()
    (tmp_path / "Pooling" / "config.json").write_text(
        '{"pooling_mode_cls_token": false, "pooling_mode_mean_tokens": 1}'
    )
    ids = np.array([[4, 9, 7, 0, 0]])
    got = run_onnx(converted(tmp_path), {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": ids * 0})
    mean = got["last_hidden_state"][:, :3].mean(1)
    assert_same(got["sentence_embedding"], mean / np.linalg.norm(mean))


@needs_transformers
def test_a_detector_keeps_its_class_names_though_it_also_scores_nothing(tmp_path):
    call_in_worker("Transformers", "tests.core.formats.pytorch.hub_makers:save_detector", tmp_path)
    assert class_names_of(converted(tmp_path)) == ["cat", "dog"]


@needs_transformers
def test_a_hugging_face_folder_converts_and_its_own_code_is_never_run(tmp_path):
    feeds = {"input_ids": np.arange(10).reshape(2, 5), "attention_mask": np.array([[1] * 5, [1, 1, 1, 0, 0]])}
    feeds["token_type_ids"] = np.zeros((2, 5), "i8")
    expected = call_in_worker("Transformers", "tests.core.formats.pytorch.hub_makers:save_bert", tmp_path, feeds)
    model = converted(tmp_path / "model.safetensors")
    assert_same(run_onnx(model, feeds)["logits"], expected)
    assert class_names_of(model) == ["sad", "glad"]
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w')")
    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"architectures": ["Own"], "model_type": "own", "auto_map": {"AutoModel": "own.Own"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(StudioError, match="never run unasked"):
        converted(tmp_path)
    assert not (tmp_path / "marker").exists()


def test_the_public_cifar_resnet_converts_through_a_python_file_and_knows_a_cat(corpus):
    source = corpus / "pytorch" / "resnet20_cifar10" / "resnet20-12fca82f.th"
    arch = f"{Path(__file__).with_name('cifar_resnet.py')}:resnet20"
    model = converted(source, "x=1x3x32x32", arch=arch, mean="123.675,116.28,103.53", std="58.395,57.12,57.375")
    sample = load_samples(corpus / "photos" / "cat" / "cat.jpg", specs(model.graph.inputs), preprocessing_of(model))[0]
    assert run_onnx(model, sample.feeds)["output"].argmax() == 3  # CIFAR-10's "cat"
