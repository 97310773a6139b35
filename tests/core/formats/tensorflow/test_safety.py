"""Looking at a file, converting it and checking it run nothing that the file brings."""

import pytest

from tests.core.formats.tensorflow.files import by_layer, loaded, make, proposed, refusal


@pytest.mark.parametrize(("version", "suffix"), [(3, "keras"), (3, "h5"), (2, "keras"), (2, "h5")])
def test_a_lambda_layer(tmp_path, version, suffix):
    path, marker = tmp_path / f"model.{suffix}", tmp_path / "ran"
    make("with_a_lambda", path, version, marker)
    assert "would run code" in (message := refusal(path)) and "Lambda" in message
    assert not marker.exists()


@pytest.mark.parametrize(
    ("module", "name"), [("os", "mkdir"), ("builtins", "open"), ("keras.utils", "set_random_seed")]
)
def test_a_function_in_place_of_an_activation(tmp_path, module, name):
    make("with_an_activation", tmp_path / "model.keras", 2, module, name)
    assert "would run code" in (message := refusal(tmp_path / "model.keras")) and name in message


@pytest.mark.parametrize("kind", ["PyFunc", "ReadFile", "WriteFile"])
def test_python_and_file_operators(tmp_path, kind):
    path, marker = tmp_path / "graph.pb", tmp_path / "ran"
    make("reaching_out", path, kind, marker)
    proposal = proposed(path, output_names=["y"])
    assert kind in " ".join(proposal.obstacles + proposal.warnings)  # a warning where the graph can start after it
    assert f"are never run: {kind}" in refusal(path, output_names=["y"])
    assert not marker.exists()


def test_side_effects_that_the_outputs_do_not_need_are_left_out(tmp_path):
    marker = tmp_path / "ran"
    make("reaching_out", tmp_path / "graph.pb", "ordering", marker)
    make("saved_model_that_writes", tmp_path / "saved", marker)
    for path in (tmp_path / "graph.pb", tmp_path / "saved"):
        assert by_layer(loaded(path)).verdict.kind == "same"
    assert not marker.exists()
