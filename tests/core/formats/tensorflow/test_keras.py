import pytest

from studio.core.model import real_inputs
from tests.core.formats.tensorflow.files import (
    EVERY_FORMAT,
    assert_close,
    by_layer,
    loaded,
    make,
    operator_counts,
    paired_convolutions,
    refusal,
)
from tests.support import run_onnx


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")
    return folder, *make("every_format", folder)


@pytest.mark.parametrize("name", EVERY_FORMAT)
def test_every_format_gives_keras_s_answer_with_each_convolution_paired(saved, name):
    folder, given, expected = saved
    source = loaded(folder / name)
    (picture,) = real_inputs(source.model)
    assert picture.name.removesuffix(":0") == "picture"
    (got,) = run_onnx(source.model, {picture.name: given}).values()
    assert_close(got, expected)
    assert operator_counts(source.model)["Transpose"] == 1
    comparison = by_layer(source)
    assert comparison.verdict.kind == "same" and paired_convolutions(source, comparison) == (4, 4)


@pytest.mark.parametrize(
    ("network", "version", "suffix"),
    [
        ("transformer", 3, "keras"),
        ("recurrent", 3, "keras"),
        ("recurrent", 2, "h5"),
        ("arithmetic", 3, "h5"),
        ("arithmetic", 2, "h5"),
    ],
)
def test_other_kinds_of_network(tmp_path, network, version, suffix):
    given, expected = make("keras_net", tmp_path / f"model.{suffix}", version, network)
    (got,) = run_onnx(loaded(tmp_path / f"model.{suffix}").model, {"x": given}).values()
    assert_close(got, expected)


def test_a_custom_loss_is_no_obstacle(tmp_path):
    make("compiled_with_a_custom_loss", tmp_path / "model.keras")
    assert by_layer(loaded(tmp_path / "model.keras")).verdict.kind == "same"


@pytest.mark.parametrize(("version", "suffix"), [(3, "keras"), (3, "h5"), (2, "h5")])
def test_a_custom_layer_is_named(tmp_path, version, suffix):
    make("with_a_custom_layer", tmp_path / f"model.{suffix}", version)
    message = refusal(tmp_path / f"model.{suffix}")
    assert "custom layers, whose code is not in the file: Doubling" in message and "SavedModel" in message


def test_weights_alone_name_what_is_missing(saved, tmp_path):
    (tmp_path / "apart.h5").write_bytes((saved[0] / "apart.h5").read_bytes())
    assert "only weights" in refusal(tmp_path / "apart.h5")


@pytest.mark.parametrize("name", ["keras3.keras", "keras2.h5"])
def test_half_a_download(saved, tmp_path, name):
    whole = (saved[0] / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    cause = "is damaged" if name.endswith(".keras") else "is not a Keras model, or is cut short"
    assert f"{name} {cause}" in refusal(tmp_path / name)
