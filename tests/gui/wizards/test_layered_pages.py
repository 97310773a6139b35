"""The wizard's pages for Caffe and MXNet."""

import shutil

import numpy as np
import pytest
from PySide6.QtWidgets import QApplication, QListView

from studio.core.model import InputShape
from studio.gui.forms.editors import ShapeEditor
from studio.gui.widgets import pickers
from tests.core.formats.caffe.nets import SMALL_NET, blob, layer, small_weights, write_net, write_small_net
from tests.core.formats.mxnet.symbols import SMALL_ARRAYS, SMALL_NODES, variable, write_model
from tests.core.formats.pytorch.files import PICTURES
from tests.gui.support import LEFT, click, drop, open_model_in, top_dialog, wait_for_jobs
from tests.gui.wizards.filling import choose, finish, retype
from tests.support import random_array, small_cnn


def test_caffe_with_a_mean_becomes_mxnet_and_is_compared_on_a_photo_in_eight_clicks(
    qtbot, window, wizard_for, tmp_path, monkeypatch
):
    (tmp_path / "mean.binaryproto").write_bytes(blob(np.abs(random_array(1, 3, 12, 12)) * 80, "v1"))
    monkeypatch.setattr(pickers, "pick_open", lambda *_: PICTURES / "star" / "star1.png")
    wizard = wizard_for(write_small_net(tmp_path).with_suffix(".prototxt"))
    assert wizard.page.values()["mean"] == str(tmp_path / "mean.binaryproto")
    choose(qtbot, wizard.page.pictures.editor("colours").combo, "RGB")  # clicks 1 and 2
    choose(qtbot, wizard.delivery.editor("to").combo, "MXNet")  # 3 and 4
    qtbot.mouseClick(wizard.delivery.editor("inputs").browse, LEFT)  # 5, and 6 on the photo
    finish(qtbot, wizard)
    assert wizard.verdict.kind == "good" and "MXNet itself did not run" in wizard.verdict.text()
    assert (tmp_path / "net-symbol.json").is_file() and (tmp_path / "net-0000.params").is_file()
    assert [made.values for made in window.tab.document.recipe().deliver] == [{"to": "mxnet"}]
    assert not window.tab.document.modified
    click(qtbot, wizard, "Compare layers")
    wait_for_jobs(qtbot)
    view = window.panel("comparison").view
    comparison = view.subject.comparison
    assert view.isVisible() and str(comparison.sides.samples.inputs).endswith("star1.png")
    assert (len(comparison.layers), len(comparison.parameters)) == (8, 11)
    assert all(row.status == "same" for row in comparison.rows)


def test_unsupported_layers_are_listed_and_the_part_before_them_is_proposed(qtbot, window, wizard_for, tmp_path):
    wizard = wizard_for(write_net(tmp_path, SMALL_NET + layer("<b>rpn</b>", "Python", "prob"), small_weights()))
    assert "<b>rpn</b> (Python)" in wizard.page.proposal.obstacles
    finish(qtbot, wizard)
    assert wizard.verdict.kind == "good" and window.tab.document.model.graph.outputs[0].name == "prob"


def test_a_prototxt_alone_opens_for_viewing(qtbot, window, tmp_path):
    (tmp_path / "net.prototxt").write_text(SMALL_NET)
    drop(window, tmp_path / "net.prototxt")
    wait_for_jobs(qtbot)
    assert "(no weights)" in window.tab.document.model.graph.name and not window.errors


@pytest.mark.parametrize("dropped", ["net-symbol.json", "net-0000.params"])
def test_mxnet_proposes_a_size_and_says_that_it_is_not_checked(qtbot, wizard_for, tmp_path, dropped):
    write_model(tmp_path, [variable("data"), *SMALL_NODES[1:]], SMALL_ARRAYS)
    wizard = wizard_for(tmp_path / dropped)
    assert "do not give the size" in wizard.page.proposal.warnings[0]
    wizard.page.form.set_values({"input_shapes": ["data=1x3x6x6"]})
    finish(qtbot, wizard)
    assert "no MXNet" in wizard.verdict.text() and list(tmp_path.glob("*.onnx"))


def test_of_several_files_that_fit_the_user_picks_one(qtbot, window, wizard_for, tmp_path):
    weights = write_small_net(tmp_path, "deploy")
    for name in ("age", "gender"):
        shutil.copy(weights, tmp_path / f"{name}.caffemodel")
    weights.unlink()
    question = wizard_for(tmp_path / "deploy.prototxt")
    files = question.findChild(QListView)
    qtbot.mouseClick(files.viewport(), LEFT, pos=files.visualRect(files.model().index(1, 0)).center())
    click(qtbot, question, "Continue")
    wait_for_jobs(qtbot)
    assert top_dialog(window).source.title == "gender.caffemodel" and not window.errors


def test_a_task_chosen_on_the_welcome_page_follows_the_conversion_of_its_own_file(qtbot, window, tmp_path, monkeypatch):
    monkeypatch.setattr(pickers, "pick_many", lambda *_: [write_small_net(tmp_path)])
    for finishes in (False, True):
        qtbot.mouseClick(window.welcome.cards["quantize"], LEFT)
        wait_for_jobs(qtbot)
        wizard = top_dialog(window)
        if finishes:
            finish(qtbot, wizard)
            assert top_dialog(window) is wizard
            click(qtbot, wizard, "Done")
            wait_for_jobs(qtbot)
            assert top_dialog(window).windowTitle().startswith("Quantize")
        else:
            click(qtbot, wizard, "Cancel")
            tab = open_model_in(qtbot, window, small_cnn(), tmp_path / "other.onnx")
            assert QApplication.activeModalWidget() is None
            window.remove_tab(tab)


def test_a_complaint_about_the_form_goes_when_it_is_edited(qtbot, wizard_for, tmp_path):
    wizard = wizard_for(write_small_net(tmp_path))
    shape = wizard.page.form.editor("input_shapes").rows[0].shape
    retype(qtbot, shape.line, "1x-3")
    finish(qtbot, wizard)
    assert "write a shape as" in wizard.problem.text()
    retype(qtbot, shape.line, "1x3x12x12")
    assert wizard.problem.isHidden()


@pytest.mark.parametrize(("given", "shown"), [("batchx3x8", "batch x 3 x 8"), ("1x3", "1x3"), ("max,3", "max,3")])
def test_a_shape_with_words_is_shown_with_spaces(qtbot, given, shown):
    qtbot.addWidget(editor := ShapeEditor([]))
    editor.set_value(f"x={given}")
    assert editor.shape.value() == shown and InputShape.parse(editor.value()) == InputShape.parse(f"x={given}")


def test_converting_again_replaces_the_tab(hands, qtbot, window, wizard_for, tmp_path):
    wizard = wizard_for(write_small_net(tmp_path))
    finish(qtbot, wizard)
    first = window.tab.document
    click(qtbot, wizard, "Back")
    hands.answer("Replace")
    finish(qtbot, wizard)
    assert len(window.tabs) == 1 and window.tab.document is not first
