"""Graphs, checkpoints and SavedModels of TensorFlow 1."""

import random
import shutil

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from studio.core.compare import check
from studio.core.data import SampleOptions
from studio.core.data.audio.inputs import sound_input
from studio.core.jobs import StudioError, WorkerFailure
from tests.core.formats.tensorflow.files import assert_close, by_layer, loaded, make, operator_counts, proposed, refusal
from tests.support import run_onnx, stored_reference


def ends_of(proposal):
    return [str(shape) for shape in proposal.values["input_shapes"]], proposal.values["output_names"]


@pytest.mark.parametrize(
    "name",
    ["frozen.pb", "frozen.pbtxt", "run", "run/model.ckpt-100.meta", "run/model.ckpt-100.index", "run/graph.pbtxt"],
)
def test_the_ends_are_found_and_training_is_left_out(trained, name):
    folder, tensors = trained
    source = loaded(folder / name)
    assert source.reading.options.fixed_inputs == ["keep_prob:0=1.0", "is_training:0=false"]
    got = run_onnx(source.model, {"x:0": tensors["x"]})
    assert list(got) == ["scores:0"]
    assert_close(got["scores:0"], tensors["scores"])
    assert not {"RandomUniformLike", "RandomUniform", "If", "BatchNormalization"} & set(operator_counts(source.model))


def test_the_layout_changes_only_at_the_input(trained):
    folder, tensors = trained
    assert operator_counts(loaded(folder / "frozen.pb").model)["Transpose"] == 1
    source = loaded(folder / "frozen.pb", nchw_input=True)
    assert operator_counts(source.model)["Transpose"] == 0
    assert_close(run_onnx(source.model, {"x:0": tensors["x"].transpose(0, 3, 1, 2)})["scores:0"], tensors["scores"])
    assert by_layer(source).verdict.kind == "same"


def test_every_tensor_is_paired_or_listed_as_fused(trained):
    comparison = by_layer(loaded(trained[0] / "frozen.pb"))
    paired = {row.a for row in comparison.layers if row.status == "same"}
    assert {"relu1:0", "BiasAdd:0", "logits:0", "scores:0"} <= paired
    assert {"conv1:0", "conv2:0"} <= set(comparison.unpaired_a)


def test_a_changed_weight_is_traced_to_its_tensorflow_layer(trained):
    source = loaded(trained[0] / "frozen.pb")
    weights = [node for node in source.model.graph if node.op_type == "Conv"][1].inputs[1]
    weights.const_value = ir.tensor(weights.const_value.numpy() * np.float32(1.2), name=weights.name)
    assert by_layer(source).first_difference.a == "BiasAdd:0"


def test_the_command_cuts_the_graph(trained, studio_command, tmp_path):
    folder, tensors = trained
    flags = "--input", "relu1=2x8x8x4", "--output", "features:0", "--opset", 11
    assert "same" in studio_command("convert", folder / "frozen.pb", "-o", tmp_path / "out.onnx", *flags).out
    assert onnx.load(tmp_path / "out.onnx").opset_import[0].version == 11
    assert_close(run_onnx(tmp_path / "out.onnx", {"relu1:0": tensors["relu1"]})["features:0"], tensors["features"])


def test_a_switch_that_is_named_stays_an_input(trained):
    folder, tensors = trained
    source = loaded(folder / "frozen.pb", input_shapes=["x:0=2x8x8x3", "keep_prob:0="])
    got = run_onnx(source.model, {"x:0": tensors["x"], "keep_prob:0": np.ones((), "f4")})
    assert_close(got["scores:0"], tensors["scores"])
    assert by_layer(source).verdict.kind == "same"


def test_signatures_give_the_names(trained):
    folder, tensors = trained
    proposal = proposed(folder / "old_saved_model" / "saved_model.pb")
    assert ends_of(proposal) == (["image=batchx8x8x3"], ["scores"])
    assert proposal.choices["signature"] == ["embed", "serving_default"]
    model = loaded(folder / "old_saved_model", signature="embed").model
    assert_close(run_onnx(model, {"image": tensors["x"]})["embedding"], tensors["features"])
    assert "It has: embed, serving_default" in refusal(folder / "old_saved_model", signature="other")


def test_a_graph_without_its_weights_names_the_missing_file(trained, tmp_path):
    folder = trained[0]
    assert "without its weights: unfrozen.ckpt.index and" in refusal(folder / "alone" / "unfrozen.pb")
    meta = shutil.copy(folder / "run" / "model.ckpt-100.meta", tmp_path)
    index = shutil.copy(folder / "run" / "model.ckpt-100.index", tmp_path)
    assert "model.ckpt-100.data-00000-of-00001 is missing" in refusal(meta)
    (tmp_path / "model.ckpt-100.data-00000-of-00001").write_bytes(b"cut short")
    assert "damaged or incomplete" in refusal(meta)
    shutil.copy(folder / "run" / "model.ckpt-100.data-00000-of-00001", tmp_path)
    assert loaded(meta).model.graph.outputs[0].name == "scores:0"
    (tmp_path / "model.ckpt-100.meta").unlink()
    assert "model.ckpt-100.meta, is missing" in refusal(index)


def test_weights_in_another_folder_can_be_named(trained):
    folder, tensors = trained
    model = loaded([folder / "alone" / "unfrozen.pb", folder / "run" / "model.ckpt-100.index"]).model
    assert_close(run_onnx(model, {"x:0": tensors["x"]})["scores:0"], tensors["scores"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"output_names": ["score"]}, "Names like it: scores:0"),
        ({"output_names": ["scores:3"]}, "scores:3"),
        ({"input_shapes": ["x=1x8x8"]}, "4 dimensions, not 3"),
        ({"input_shapes": ["x=1x8x8x5"]}, "does not fit together at conv1"),
        ({"fixed_inputs": ["keep_prob"]}, "Write a name and a value"),
    ],
)
def test_options_that_do_not_fit(trained, options, words):
    assert words in refusal(trained[0] / "frozen.pb", **options)


@pytest.mark.parametrize(
    ("rate", "squared", "settings", "start"),
    [
        (16000, True, {"dct_coefficient_count": 10}, "Mfcc:0=1x24x10"),
        (8000, False, {"lower_frequency_limit": 130, "upper_frequency_limit": 3500}, "flat:0=1x312"),
    ],
)
def test_a_sound_gets_the_mfcc_that_was_cut_off(tmp_path, rate, squared, settings, start):
    expected = make("keyword_spotter", tmp_path, rate, squared, settings)
    with loaded(tmp_path / "spotter.pb", input_shapes=[start]).model_engine() as engine:
        (got,) = sound_input(engine.inputs, engine.hints.sound).feeds(tmp_path / "word.wav").values()
    np.testing.assert_allclose(got.reshape(expected.shape), expected, atol=2e-3)


def test_an_audio_front_end_is_cut_off(odd):
    proposal = proposed(odd / "audio.pb")
    assert ends_of(proposal) == (["Mfcc:0=1x4x10"], ["words:0"]) and not proposal.obstacles
    message = refusal(odd / "audio.pb")
    assert all(words in message for words in ("DecodeWav", "AudioSpectrogram", "--input Mfcc:0=1x4x10"))
    assert by_layer(loaded(odd / "audio.pb", **proposal.values)).verdict.kind == "same"


def test_no_cut_is_advised_where_none_helps(odd):
    message = refusal(odd / "odd_throughout.pb")
    assert "Cholesky" in message and "cut" not in message.lower() and "without these operators" in message


def test_shapes_that_the_file_lacks(odd):
    assert ends_of(proposed(odd / "any_picture.pb"))[0] == ["x:0=batchxheightxwidthx1"]
    assert by_layer(loaded(odd / "any_picture.pb")).verdict.kind == "same"
    assert "does not give the shape of x:0" in proposed(odd / "shapeless.pb").warnings[0]
    assert "--input x:0=" in refusal(odd / "shapeless.pb")


def test_an_operator_without_a_translation_is_named_with_the_way_round(odd):
    assert proposed(odd / "odd_ending.pb").obstacles == ["Operators that cannot be converted: Cholesky."]
    assert "--output dense:0" in refusal(odd / "odd_ending.pb")


def test_only_advice_that_has_worked_is_given(tmp_path):
    make("graphs_with_open_sizes", tmp_path)
    assert refusal(tmp_path / "spectrum.pb").endswith("fixed sizes, such as x:0=1x128 (--input).")
    assert by_layer(loaded(tmp_path / "spectrum.pb", input_shapes=["x:0=1x128"])).verdict.kind == "same"
    assert "To convert the rest" not in refusal(tmp_path / "nothing_left.pb")


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("utf-8", "\n\n")])
def test_a_text_graph_as_an_editor_saves_it(trained, tmp_path, encoding, line_end):
    folder, tensors = trained
    text = "# 模型\n" + (folder / "frozen.pbtxt").read_text()
    (tmp_path / "GRAPH.TXT").write_bytes(text.replace("\n", line_end).encode(encoding))
    assert_close(run_onnx(loaded(tmp_path / "GRAPH.TXT").model, {"x:0": tensors["x"]})["scores:0"], tensors["scores"])


def test_a_loop_that_joins_its_results_and_may_never_end(tmp_path):
    feeds, expected = make("pyramid", tmp_path / "pyramid.pb")
    assert len(expected) > 9
    source = loaded(tmp_path / "pyramid.pb", output_names=["y"])
    assert_close(run_onnx(source.model, feeds)["y:0"], expected)
    assert "made-up values for factor:0" in by_layer(source).verdict.sentence
    np.savez(tmp_path / "feeds.npz", **feeds)
    samples = SampleOptions(inputs=tmp_path / "feeds.npz")
    assert check(source.source_engine, source.model_engine, "preserves", samples).verdict.kind == "same"


def test_a_signature_s_inputs_stay_inputs_though_the_graph_could_do_without(tmp_path):
    make("saved_model_with_inner_inputs", tmp_path / "saved")
    x = np.array([[1, -2, 0.5]], "f4")
    got = run_onnx(loaded(tmp_path / "saved").model, {"x": x, "gain": np.array([3], "f4")})
    assert_close(got["y"], np.tanh(x) * 3)


def test_a_damaged_graph_converts_or_is_refused_in_our_words(trained, tmp_path):
    whole, rng = (trained[0] / "frozen.pb").read_bytes(), random.Random(0)
    for attempt in range(40):
        data = bytearray(whole[: rng.randrange(1, len(whole))] if attempt % 8 == 0 else whole)
        data[rng.randrange(len(data))] = rng.randrange(128)
        (path := tmp_path / f"{attempt}.pb").write_bytes(data)
        try:
            loaded(path)
        except StudioError as error:
            assert error.advice and not isinstance(error, WorkerFailure), error.details


@pytest.mark.parametrize("name", ["fsrcnn_x2", "kws_ds_cnn", "lstm_while", "mtcnn_pipeline", "tiny_kws_savedmodel"])
def test_public_graphs(corpus, name):
    folder = corpus / "tensorflow" / name
    inputs, outputs = stored_reference(folder)
    shapes = [f"{name}={'x'.join(map(str, x.shape))}" for name, x in inputs.items()]
    got = run_onnx(loaded(next(folder.glob("*.pb")), input_shapes=shapes, output_names=list(outputs)).model, inputs)
    for name, expected in outputs.items():
        assert_close(got[name], expected)


@pytest.mark.parametrize(("name", "kind"), [("saved", "module"), ("net.keras", 3), ("net.h5", 2)])
def test_state_becomes_inputs_and_outputs(tmp_path, name, kind):
    x, runs = make("stateful", tmp_path / name, kind)
    source = loaded(tmp_path / name)
    states = {v.name: np.zeros(v.shape.numpy(), "f4") for v in source.model.graph.inputs if v.name != "x"}
    assert len(states) == 2 and "Feed each run's outputs to the next" in source.reading.notes[-1]
    for expected in runs:
        got = run_onnx(source.model, {"x": x, **states})
        assert_close(next(iter(got.values())), expected)
        states = {name: got[f"{name}_next"] for name in states}
    assert by_layer(source).verdict.kind == "same"


def test_state_that_cannot_become_an_input_is_refused(tmp_path):
    make("stateful_checkpoint", tmp_path)
    assert "keeps state between runs in memory" in refusal(tmp_path / "model.meta", output_names=["y:0"])
