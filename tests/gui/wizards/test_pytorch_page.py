import shutil

import onnx
from PySide6.QtWidgets import QTableWidget

from studio.gui.widgets import messages, pickers
from tests.core.formats.pytorch.files import NETS, PICTURES, SAMPLE, make, train
from tests.gui.support import LEFT, click, wait_for_jobs
from tests.gui.wizards.filling import finish, retype
from tests.support import random_array


def cells(wizard, name):
    (table,) = [one for one in wizard.findChildren(QTableWidget) if one.accessibleName() == name and one.isVisible()]
    return [
        [table.item(row, column).text() for column in range(table.columnCount())] for row in range(table.rowCount())
    ]


def test_names_batch_and_opset_are_remembered_for_the_next_checkpoint(qtbot, wizard_for, tmp_path):
    wizard = wizard_for(shutil.copy(SAMPLE, tmp_path))
    form = wizard.page.form
    retype(qtbot, form.editor("input_shapes").rows[0].name.line, "actual_input_1")
    retype(qtbot, form.editor("input_shapes").rows[0].shape.line, "2x3x64x64")
    retype(qtbot, form.editor("output_names").rows[0].line, "output1")
    retype(qtbot, form.editor("opset").line, "11")
    finish(qtbot, wizard)
    assert wizard.verdict.kind == "good" and "cannot show strides" in wizard.verdict.text()
    written = onnx.load(tmp_path / "model_best.onnx")
    assert (written.graph.output[0].name, written.opset_import[0].version) == ("output1", 11)
    click(qtbot, wizard, "Done")

    make("save", tmp_path / "next.pth", "timm:test_resnet", num_classes=2)
    page = wizard_for(tmp_path / "next.pth").page
    options = page.form.options()
    assert (str(options.input_shapes[0]), options.opset) == ("actual_input_1=2x3x160x160", 11)
    qtbot.mouseClick(page.presets.forget, LEFT)
    assert str(page.form.options().input_shapes[0]) == "input=1x3x160x160" and not page.form.options().output_names


def test_twins_are_listed_tried_and_named_in_the_verdict(qtbot, wizard_for, tmp_path, monkeypatch):
    make("save", tmp_path / "model.pth", "timm:test_efficientnet_ln", num_classes=5)
    wizard = wizard_for(tmp_path / "model.pth")
    monkeypatch.setattr(pickers, "pick_folder", lambda *_: PICTURES)
    click(qtbot, wizard, "Rank on a folder")
    wait_for_jobs(qtbot)
    rows = cells(wizard, "Architectures that fit")
    assert [row[0] for row in rows] == ["timm:test_efficientnet_gn", "timm:test_efficientnet_ln"]
    assert "LayerNorm" in rows[1][1] and all("of 20 right" in row[2] for row in rows)
    table = wizard.page.candidates.table
    qtbot.mouseClick(table.viewport(), LEFT, pos=table.visualItemRect(table.item(1, 0)).center())
    finish(qtbot, wizard)
    assert "timm:test_efficientnet_ln" in wizard.verdict.text()


def test_an_unknown_checkpoint_shows_its_contents_and_converts_through_a_file(qtbot, wizard_for, tmp_path, monkeypatch):
    make("save", tmp_path / "model.pth", "small_with_ten")
    wizard = wizard_for(tmp_path / "model.pth")
    assert cells(wizard, "Tensors")[0] == ["module.stem.weight", "8×3×3×3", "float32"]
    finish(qtbot, wizard)
    assert "architecture is needed" in wizard.problem.text()
    monkeypatch.setattr(pickers, "pick_open", lambda *_: NETS)
    click(qtbot, wizard, "Python file")
    box = wizard.page.architecture
    box.factory.setCurrentText("Small")
    assert box.fields["pretrained"].value() == "False"
    finish(qtbot, wizard)
    assert "num_classes=10" in cells(wizard, "Weights that do not fit")[0][4]
    retype(qtbot, box.fields["num_classes"].line, "10")
    finish(qtbot, wizard)
    assert wizard.verdict.kind == "good"


def test_averaged_weights_are_offered(qtbot, wizard_for, tmp_path):
    make("resave", SAMPLE, tmp_path / "model.pth", "state_dict_ema")
    page = wizard_for(tmp_path / "model.pth").page
    retype(qtbot, page.form.editor("output_names").rows[0].line, "scores")
    assert page.values()["weights_key"] == "state_dict" and "EMA" in page.weights.combo.itemText(1)
    page.weights.combo.setCurrentIndex(1)
    wait_for_jobs(qtbot)
    assert (page.values()["weights_key"], page.values()["output_names"]) == ("state_dict_ema", ["scores"])


def test_a_program_is_not_run_without_consent(qtbot, window, wizard_for, tmp_path, monkeypatch):
    make("save_programs", tmp_path, random_array(2, 3, 16, 16))
    asked = []
    monkeypatch.setattr(messages, "ask", lambda parent, question, *rest: asked.append(question))
    wizard = wizard_for(tmp_path / "exported.pt2")
    assert str(wizard.page.form.options().input_shapes[0]) == "x=2x3x16x16"
    finish(qtbot, wizard)
    assert "runs it" in asked[0] and wizard.job is None and not window.tabs


def test_a_doubtful_architecture_is_asked_about(qtbot, wizard_for, tmp_path, monkeypatch):
    wizard = wizard_for(train(tmp_path / "model.pth", act_layer="silu"))
    finish(qtbot, wizard)
    assert "another activation" in wizard.page.question.text() and not (tmp_path / "model.onnx").exists()
    picked = []
    monkeypatch.setattr(pickers, "pick_open", lambda *arguments: picked.append(arguments))
    click(qtbot, wizard, "Choose its code")
    assert picked
    click(qtbot, wizard, "It is right")
    wait_for_jobs(qtbot)
    assert wizard.verdict.kind == "good" and (tmp_path / "model.onnx").exists()
