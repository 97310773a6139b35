"""The wizard's page for TensorFlow and TFLite."""

import onnx
import pytest

from studio.core.data import SampleOptions
from studio.gui.wizards.extras import ExtraInstaller
from tests.core.formats.tensorflow.files import make
from tests.core.formats.tflite.nets import with_custom_ending
from tests.core.jobs.wheels import make_tensorflow_lack_a_part
from tests.gui.support import click, top_dialog, wait_for_jobs
from tests.gui.wizards.filling import finish, retype


def test_a_custom_operator_is_listed_and_one_click_stops_before_it(qtbot, wizard_for, tmp_path):
    wizard = wizard_for(with_custom_ending().save(tmp_path / "net.tflite"))
    assert "MaxUnpooling2D" in wizard.page.obstacles.text()
    click(qtbot, wizard, "Convert the part before them")
    qtbot.waitUntil(lambda: wizard.page.ready and not wizard.page.obstacles.isVisible(), timeout=30_000)
    finish(qtbot, wizard)
    assert wizard.verdict.kind == "good" and (tmp_path / "net.onnx").is_file()


def test_tensorflow_is_installed_in_one_click_and_the_graph_is_then_cut(qtbot, wizard_for, tmp_path, monkeypatch):
    make("training_run", tmp_path)
    monkeypatch.setenv("PIP_FIND_LINKS", make_tensorflow_lack_a_part(tmp_path / "wheels", monkeypatch).as_uri())
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    wizard = wizard_for(tmp_path / "frozen.pb")
    assert "1 MB to download" in wizard.findChild(ExtraInstaller).banner.text() and not wizard.run_button.isEnabled()
    click(qtbot, wizard, "Install TensorFlow")
    qtbot.waitUntil(lambda: wizard.page.ready, timeout=180_000)
    assert "keep_prob:0 is fixed at 1.0" in wizard.page.warnings.text()

    inputs = wizard.page.form.editor("input_shapes")
    retype(qtbot, inputs.rows[0].name.line, "relu1:0")
    qtbot.waitUntil(lambda: wizard.page.ready, timeout=60_000)
    wait_for_jobs(qtbot)
    assert inputs.rows[0].shape.line.text() == "batch x 8 x 8 x 4"
    finish(qtbot, wizard)
    assert wizard.verdict.kind == "good" and onnx.load(tmp_path / "frozen.onnx").graph.input[0].name == "relu1:0"


@pytest.mark.parametrize("action", ["build", "evaluate"])
def test_a_graph_that_needs_a_cut_goes_through_the_wizard_and_comes_back(qtbot, window, tmp_path, action):
    make("odd_graphs", tmp_path)
    window.action(action).trigger()
    wait_for_jobs(qtbot)
    if action == "build":
        top_dialog(window).take_files([tmp_path / "odd_ending.pb"], False)
        top_dialog(window).form.fields.set_values({"name": "mine"})
    else:
        top_dialog(window).model.choose(tmp_path / "odd_ending.pb")
        top_dialog(window).data.set_options(SampleOptions(inputs=tmp_path))
    wait_for_jobs(qtbot)
    click(qtbot, top_dialog(window), action.title())
    wait_for_jobs(qtbot)
    assert "Cholesky" in top_dialog(window).problem.text() and "--" not in top_dialog(window).problem.text()
    for text in ("Convert", "Convert the part before them", "Finish", "Done"):
        click(qtbot, top_dialog(window), text)
        wait_for_jobs(qtbot)
        qtbot.waitUntil(lambda: top_dialog(window).run_button.isEnabled(), timeout=30_000)
    dialog = top_dialog(window)
    if action == "build":
        assert dialog.form.models.choice.tab is window.tab and dialog.form.request().name == "mine"
    else:
        assert dialog.model.tab() is window.tab and dialog.data.options().inputs == str(tmp_path)
    dialog.dismiss()
