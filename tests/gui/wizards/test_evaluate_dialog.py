import shutil
from pathlib import Path

import pytest
from PySide6.QtCore import Qt

from studio.core.data import preprocessing_of
from studio.gui.widgets import pickers
from studio.gui.wizards.evaluate.view import EvaluationView
from tests.core.tasks.models import COLOURS, GREYS, class_folders, nearest_colour, picture, saved
from tests.core.workflows.test_evaluate import SHADES, SIGNED_BGR
from tests.gui.support import LEFT, card_of, click, drop, on_toolbar, open_model_in, top_dialog, wait_for_jobs


@pytest.fixture
def evaluate_on(qtbot, window):
    def run(data, fill=lambda dialog: None):
        on_toolbar(qtbot, window, "evaluate")
        dialog = top_dialog(window)
        dialog.data.source.editor("inputs").line.setText(str(data))
        fill(dialog)
        qtbot.mouseClick(dialog.run_button, LEFT)
        wait_for_jobs(qtbot)
        return window.findChild(EvaluationView) or dialog

    return run


def test_the_open_model_shows_its_classes_matrix_and_worst_samples(qtbot, window, tmp_path, monkeypatch, evaluate_on):
    open_model_in(qtbot, window, nearest_colour(), tmp_path / "m.onnx")
    picture(tmp_path / "data" / "red" / "odd.png", COLOURS["blue"])
    view = evaluate_on(class_folders(tmp_path / "data"))
    assert "13 samples" in view.sentence.text()
    assert view.classes.table.rows[0] == ("red", 5, [0.8], "blue")
    assert "red, answered as blue: 1" in view.classes.chart.shown.svg
    qtbot.keyClicks(view.classes.search, "gr")
    assert [row.name for row in view.classes.table.rows] == ["green"]

    monkeypatch.setattr(pickers, "pick_save", lambda *_: tmp_path / "report.html")
    click(qtbot, view, "Save a report")
    wait_for_jobs(qtbot)
    assert "92.3%" in (tmp_path / "report.html").read_text("utf-8")

    view.pages.setCurrentWidget(view.gallery)
    qtbot.keyClick(view.gallery.cards[0], Qt.Key.Key_Return)
    assert top_dialog(window).windowTitle() == "red/odd.png"


def test_a_dropped_export_is_evaluated_and_one_that_is_not_read_is_named(qtbot, window, tmp_path):
    open_model_in(qtbot, window, nearest_colour(), tmp_path / "m.onnx")
    picture(tmp_path / "task" / "images" / "1.png", COLOURS["red"])
    (tmp_path / "task" / "annotations.xml").write_text("<annotations><version>1.1</version></annotations>")
    drop(window, Path(shutil.make_archive(tmp_path / "task", "zip", tmp_path / "task")))
    dialog = top_dialog(window)
    qtbot.mouseClick(dialog.run_button, LEFT)
    wait_for_jobs(qtbot)
    assert "In CVAT, export it as COCO 1.0" in dialog.problem.text()


def test_two_files_are_scored_side_by_side(qtbot, window, tmp_path, evaluate_on):
    def fill(dialog):
        dialog.has_second.setChecked(True)
        dialog.model.choose(saved(nearest_colour(), tmp_path / "a.onnx"))
        dialog.second.choose(saved(nearest_colour(record=SIGNED_BGR), tmp_path / "b.onnx"))

    view = evaluate_on(class_folders(tmp_path / "data"), fill)
    assert view.sentence.text() == "B is worse than A. The answer changed for 8 of 12 samples."
    assert view.pages.tabText(1) == "Changed answers"


def test_a_found_preprocessing_is_kept_with_one_click(qtbot, window, tmp_path, evaluate_on):
    tab = open_model_in(qtbot, window, nearest_colour(SHADES, None, trained_with=SIGNED_BGR), tmp_path / "m.onnx")
    click(qtbot, evaluate_on(class_folders(tmp_path / "data", SHADES, 10)), "Keep this preprocessing in the model")
    wait_for_jobs(qtbot)
    assert preprocessing_of(tab.document.model).sentence() == SIGNED_BGR.sentence()


def test_without_a_clear_winner_the_user_chooses(qtbot, window, tmp_path, evaluate_on):
    tab = open_model_in(qtbot, window, nearest_colour(GREYS, None), tmp_path / "m.onnx")
    dialog = evaluate_on(class_folders(tmp_path / "data", GREYS))
    assert "no candidate is clearly the best" in dialog.problem.text()
    card = card_of(window, "0 to 1, RGB")
    assert card.choice.score == "top-1 100.0% on 12 pictures"
    qtbot.mouseClick(card, LEFT)
    wait_for_jobs(qtbot)
    assert window.findChild(EvaluationView).evaluation.score.value == 1
    assert not preprocessing_of(tab.document.model).is_guess
