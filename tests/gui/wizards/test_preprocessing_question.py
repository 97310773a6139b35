import pytest

from studio.core.data import preprocessing_of
from studio.gui.forms.preprocessing_chooser import PreprocessingChooser
from studio.gui.widgets import pickers
from tests.core.tasks.models import saved
from tests.core.workflows.test_evaluate import SIGNED_BGR
from tests.core.workflows.test_known_preprocessing import unknown_model, unlabelled
from tests.gui.support import LEFT, card_of, click, open_model_in, top_dialog, wait_for_jobs


@pytest.fixture
def photos(tmp_path):
    return str(unlabelled(tmp_path / "photos"))


@pytest.fixture
def opened(qtbot, window, tmp_path):
    def open_dialog(action_id):
        open_model_in(qtbot, window, unknown_model(), tmp_path / "m.onnx")
        window.action(action_id).trigger()
        wait_for_jobs(qtbot)
        return top_dialog(window)

    return open_dialog


def press(qtbot, widget):
    qtbot.mouseClick(widget, LEFT)
    wait_for_jobs(qtbot)


def steps_of(window):
    return [step.id for step in window.tab.document.steps]


def test_quantize_shows_the_answers_and_goes_on_with_the_one_clicked(qtbot, window, opened, photos):
    dialog = opened("quantize")
    dialog.samples.source.editor("inputs").line.setText(photos)
    press(qtbot, dialog.run_button)
    click(qtbot, top_dialog(window), "Cancel")
    assert not steps_of(window) and "does not say how to prepare" in dialog.problem.text()
    click(qtbot, dialog, "Show the choices")
    right, swapped = card_of(window, "-1 to 1, BGR"), card_of(window, "-1 to 1, RGB")
    assert right.lines[0].text().endswith("red") and swapped.lines[0].text().endswith("blue")
    click(qtbot, top_dialog(window), "Another picture")
    assert right.lines[0].text().endswith("ash")
    press(qtbot, right)
    assert dialog.verdict.kind == "good" and steps_of(window) == ["set-preprocessing", "quantize"]
    assert preprocessing_of(window.tab.document.model) == SIGNED_BGR


def test_fixed_point_asks_before_it_looks_for_a_scale(qtbot, window, opened, photos):
    dialog = opened("export-fixed")
    dialog.samples.source.editor("inputs").line.setText(photos)
    press(qtbot, dialog.run_button)
    press(qtbot, card_of(window, "-1 to 1, BGR").use_button)
    assert dialog.export_button.isVisible() and steps_of(window) == ["set-preprocessing"]


def test_each_model_of_a_build_is_asked_about_in_turn(qtbot, window, opened, photos, tmp_path, monkeypatch):
    dialog = opened("build")
    monkeypatch.setattr(pickers, "pick_many", lambda *_: [saved(unknown_model(), tmp_path / "other.onnx")])
    press(qtbot, dialog.form.add_button)
    dialog.form.target.set_values({"accelerator": "slimai"})
    dialog.form.fields.set_values({"samples": photos})
    press(qtbot, dialog.run_button)
    for title in ("-1 to 1, BGR", "0 to 1, RGB"):
        assert isinstance(top_dialog(window), PreprocessingChooser)
        press(qtbot, card_of(window, title))
    assert [bool(card.result.files) for card in dialog.cards] == [True, True]
    assert preprocessing_of(window.tab.document.model) == SIGNED_BGR
    written = {name: next(tmp_path.rglob(f"{name}.cfg")).read_text() for name in ("m", "other")}
    assert "stddev = 127.5" in written["m"] and "stddev = 255" in written["other"]


def test_a_file_that_is_not_open_gets_the_choice_in_its_settings(qtbot, window, photos, tmp_path, monkeypatch):
    window.action("build").trigger()
    dialog = top_dialog(window)
    monkeypatch.setattr(pickers, "pick_many", lambda *_: [saved(unknown_model(), tmp_path / "m.onnx")])
    press(qtbot, dialog.form.choose_button)
    dialog.form.target.set_values({"accelerator": "slimai"})
    press(qtbot, dialog.run_button)
    press(qtbot, card_of(window, "-1 to 1, BGR"))
    assert dialog.cards[0].result.files and dialog.form.build_settings().scaling == "signed"


def test_optimize_asks_before_it_builds_the_preprocessing_in(qtbot, window, opened, photos):
    dialog = opened("optimize")
    dialog.rows["build-in-preprocessing"].check.setChecked(True)
    dialog.test_data.source.editor("inputs").line.setText(photos)
    press(qtbot, dialog.run_button)
    press(qtbot, card_of(window, "-1 to 1, BGR"))
    assert dialog.verdict.kind == "good" and steps_of(window)[0] == "set-preprocessing"
    assert preprocessing_of(window.tab.document.model) == SIGNED_BGR.replace(in_graph=True)
