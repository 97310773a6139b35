import numpy as np
import onnx_ir as ir
import pytest

from studio.core import Document, QuantizeOptions, open_model, optimize, quantize, rewrites_for, save_model, step_named
from studio.core.steps import Change, Step
from tests.core.steps.optimize.checks import operators
from tests.support import cluttered, random_array, relative_error, run_onnx, sample_folder, small_cnn

X = {"x": random_array(1, 3, 16, 16, seed=999)}


class Spoil(Step):
    id, title, effect = "spoil", "Spoil", "preserves"

    def apply(self, model):
        model.graph.initializers["w"].const_value = ir.tensor(random_array(4, 3, 3, 3, seed=5), name="w")
        return Change("Spoiled")


@pytest.fixture
def path(tmp_path):
    return save_model(cluttered(), tmp_path / "model.onnx")[0]


def test_rewrites_are_listed_with_their_places():
    found = {kind.id: places for kind, places in rewrites_for(cluttered()).items()}
    assert found["simplify"] and len(found["div-to-mul"]) == 1 and not found["flatten-attention"]


def test_a_rewrite_that_changes_the_results_is_rolled_back_and_the_others_stay(path):
    document = Document.open(path)
    result = optimize(document, [step_named("simplify")(parts=["no-ops"]), Spoil(), step_named("div-to-mul")()])
    assert result.comparison.verdict.kind == "same"
    assert len(result.dropped) == 1 and result.dropped[0].startswith("Spoil was rolled back")
    assert not document.can_undo
    result.commit(document)
    assert [step.id for step in document.steps] == ["simplify", "div-to-mul"]
    assert run_onnx(document.model, X)["y"] == pytest.approx(run_onnx(path, X)["y"], abs=1e-5)


def test_the_optimize_command_lists_applies_and_says_when_nothing_matches(path, studio_command):
    out = path.with_name("lean.onnx")
    assert "div-to-mul" in studio_command("optimize", path).out
    assert (
        "Nothing was written"
        in studio_command("optimize", path, "-o", out, "--step", "flatten-attention", status=2).err
    )
    assert not out.exists()
    assert "same:" in studio_command("optimize", path, "-o", out).out
    assert "Identity" not in operators(open_model(out))


def test_quantizing_is_judged_on_samples_that_were_held_out(tmp_path):
    source = save_model(small_cnn(), tmp_path / "net.onnx")[0]
    folder = sample_folder(tmp_path / "samples", (1, 3, 16, 16))
    result = quantize(QuantizeOptions(source=source, out=tmp_path / "q.onnx", samples=folder, quant_bit="8bit"))
    assert result.verdict.kind == "close" and "Judged on 4 samples held out from calibration." in result.notes
    assert result.figures[1].size == pytest.approx((tmp_path / "q.onnx").stat().st_size, rel=0.05)
    assert relative_error(run_onnx(source, X)["logits"], run_onnx(tmp_path / "q.onnx", X)["logits"]) < 0.03


def test_the_quantize_command_never_calibrates_on_made_up_values(tmp_path, studio_command):
    source, out = save_model(small_cnn(), tmp_path / "net.onnx")[0], tmp_path / "q.onnx"
    assert "--samples" in studio_command("quantize", source, "-o", out, "--quant_bit", "8bit", status=2).err
    assert not out.exists()
    assert "close:" in studio_command("quantize", source, "-o", out, "--quant-bit", "WEIGHTS").out
    assert np.int8 in [value.dtype.numpy() for value in open_model(out).graph.initializers.values()]


class OtherActivation(Step):
    id, title, effect = "swap", "Swap", "changes"

    def apply(self, model):
        next(node for node in model.graph if node.op_type == "Relu").op_type = "Elu"
        return Change("Swapped")


def test_an_edit_does_not_excuse_a_wrong_rewrite_beside_it(path):
    result = optimize(Document.open(path), [OtherActivation(), Spoil(), step_named("div-to-mul")()])
    assert [version.step.id for version in result.versions] == ["swap", "div-to-mul"]
    assert result.comparison.verdict.kind == "edited" and result.dropped[0].startswith("Spoil was rolled back")
