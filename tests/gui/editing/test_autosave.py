"""Saving, recipes and recovery in the window."""

import json
import os
import subprocess
import sys
import threading

import pytest
from PySide6.QtCore import Qt

from studio.core.model import open_model, save_model
from studio.core.project.recovery import find_unsaved
from studio.core.steps import edit, step_named
from studio.gui.background import jobs
from studio.gui.editing.autosave import autosaver_of
from studio.gui.editing.reopening import reopen_tabs
from studio.gui.settings import settings
from studio.gui.widgets import pickers
from tests.core.steps.edit.models import W, X, assert_gives, chain, fork, leaky
from tests.gui.support import click, drop, wait_for_jobs


@pytest.mark.parametrize("answer", ["Show", "Save anyway", None])
def test_saving_an_invalid_model_asks_first(hands, answer):
    document = hands.open(chain())
    document.apply(edit.Connect(node="neg", value=None))
    hands.answer(answer)
    hands.window.action("save").trigger()
    wait_for_jobs(hands.qtbot)
    assert "neg: Its input “X” is not connected" in hands.asked[0]
    assert document.modified == (answer != "Save anyway")


def test_the_history_is_saved_as_a_recipe_and_replayed_on_a_file_and_a_folder(hands):
    hands.open(chain()).apply(edit.RemoveNode(node="neg"))
    click(hands.qtbot, hands.window.show_panel("history"), "Save as a recipe")
    hands.finish("Save")
    recipe, folder = hands.folder / "model.recipe.json", hands.folder / "week"
    save_model(fork(), folder / "a.onnx")
    save_model(chain(), folder / "b.onnx")

    drop(hands.window, recipe, folder)
    click(hands.qtbot, hands.dialog, "Replay")
    wait_for_jobs(hands.qtbot)
    assert hands.dialog.verdict.text() == "1 of 2 models went through."
    assert "Step 1 (remove-node)" in hands.dialog.results.item(0, 2).text()
    assert os.listdir(hands.folder / "week-replayed") == ["b.onnx"]
    click(hands.qtbot, hands.dialog, "Done")

    hands.window.action("replay-recipe").trigger()
    assert hands.dialog.recipe.value() == str(recipe)
    click(hands.qtbot, hands.dialog, "Replay")
    wait_for_jobs(hands.qtbot)
    hands.finish("Open the result")
    assert hands.document.path.name == "model-replayed.onnx" and hands.document.can_undo
    assert_gives(open_model(hands.document.path), y=leaky(X @ W))


def test_a_recipe_that_names_code_asks_first(hands):
    hands.open(chain())
    recipe = hands.folder / "r.json"
    recipe.write_text(json.dumps({"version": 1, "source": {"arch": "net.py:build"}, "steps": []}))
    drop(hands.window, recipe)
    click(hands.qtbot, hands.dialog, "Replay")
    assert "net.py:build" in hands.asked[0] and hands.dialog.job is None


def test_work_is_kept_until_its_tab_is_closed(hands):
    document = hands.open(chain())
    folder = autosaver_of(hands.window.tab).journal.folder
    document.apply(edit.RemoveNode(node="neg"))
    hands.qtbot.waitUntil((folder / "work.json").exists)
    assert not find_unsaved()
    document.save()
    hands.window.action("close").trigger()
    wait_for_jobs(hands.qtbot)
    assert not folder.exists()


KILLED = """
import os, sys
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication
from studio.core.steps import edit
from studio.core.project.document import Document
from studio.gui.application import extend
from studio.gui.editing.autosave import Autosaver
from studio.gui.app.window import MainWindow

program, window = QApplication([]), MainWindow()
extend(window)
tab = window.add_document(Document.open(sys.argv[1]))
tab.document.apply(edit.RemoveNode(node="neg"))
tab.document.apply(edit.AddInitializer(name="large", values=1.0, shape=(600, 600)))
keeper, timer = tab.findChild(Autosaver), QTimer(interval=50)
timer.timeout.connect(lambda: (keeper.journal.folder / "work.json").exists() and os._exit(9))
timer.start()
program.exec()
"""


def test_work_survives_a_kill_and_is_opened_at_the_next_start(hands):
    save_model(chain(), hands.folder / "m.onnx")
    environment = {**os.environ, "QT_QPA_PLATFORM": "offscreen"}
    killed = subprocess.run([sys.executable, "-c", KILLED, hands.folder / "m.onnx"], env=environment, timeout=120)
    assert killed.returncode == 9
    settings().setValue("reopening", True)  # as after a start that ended while it opened them
    reopen_tabs(hands.window)
    wait_for_jobs(hands.qtbot)
    assert "m.onnx" in hands.asked[0] and not hands.window.tabs

    settings().remove("reopening")
    reopen_tabs(hands.window)
    hands.qtbot.waitUntil(lambda: bool(hands.window.tabs), timeout=60_000)
    assert hands.document.modified and hands.document.path == hands.folder / "m.onnx"
    assert hands.model.graph.initializers["large"].const_value.numpy().sum() == 360_000
    assert_gives(hands.model, y=leaky(X @ W))
    hands.document.go_to(0)
    assert_gives(hands.model, y=leaky(-X @ W))
    assert not find_unsaved()


def test_an_edit_made_while_saving_to_close_is_not_lost(hands):
    document = hands.open(chain())
    document.apply(edit.RemoveNode(node="neg"))
    hands.wait()
    may_end, write = threading.Event(), document.write
    document.write = lambda path: (write(path), may_end.wait(60))[0]
    hands.answer("Save")
    hands.window.action("close").trigger()
    hands.qtbot.waitUntil(lambda: len(open_model(document.path).graph) == len(document.model.graph))
    document.apply(edit.RenameValue(value="y", to="later"))
    hands.answer(None)
    may_end.set()
    wait_for_jobs(hands.qtbot)
    assert len(hands.asked) == 2 and hands.document is document


def typed_a_name(hands, name):
    document = hands.open(chain())
    hands.canvas.select([hands.node("neg")])
    hands.type(hands.line("name"), name)
    return document


@pytest.mark.parametrize("is_slow", [False, True])
def test_saving_takes_what_was_just_typed(hands, monkeypatch, is_slow):
    document = typed_a_name(hands, "flip")
    if is_slow:
        monkeypatch.setattr(jobs.RunningJob, "finish_within", lambda _: None)
    hands.press(Qt.Key.Key_S, Qt.KeyboardModifier.ControlModifier)
    hands.qtbot.waitUntil(lambda: document.can_undo and not document.modified)
    assert "flip" in [node.name for node in open_model(document.path).graph]


def test_closing_counts_what_was_just_typed(hands):
    document = typed_a_name(hands, "flip")
    hands.window.action("close").trigger()
    hands.qtbot.waitUntil(lambda: bool(hands.asked))
    assert hands.document is document and "not saved" in hands.asked[0]


def test_the_undo_key_works_from_a_field_once_it_is_confirmed(hands):
    document = typed_a_name(hands, "flip")
    hands.press(Qt.Key.Key_Return)
    hands.wait()
    hands.line("name").setFocus()
    hands.press(Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
    assert document.can_redo and not document.can_undo


@pytest.mark.parametrize(("answer", "is_kept"), [(None, True), ("Save under", True), ("Replace", False)])
def test_saving_over_what_another_has_saved_asks(hands, monkeypatch, answer, is_kept):
    monkeypatch.setattr(pickers, "pick_save", lambda parent, title, kinds, suggestion: suggestion)
    path = hands.open(chain()).path
    save_model(fork(), path)
    theirs = path.read_bytes()
    hands.answer(answer)
    hands.window.action("save").trigger()
    wait_for_jobs(hands.qtbot)
    assert (path.read_bytes() == theirs) == is_kept and "Another program" in hands.asked[0]
    assert (hands.folder / "model-2.onnx").exists() == (answer == "Save under")


def test_closing_a_model_whose_file_was_deleted_offers_to_save_it(hands):
    path = hands.open(chain()).path
    path.unlink()
    hands.answer("Save")
    hands.window.action("close").trigger()
    wait_for_jobs(hands.qtbot)
    assert "deleted" in hands.asked[0] and not hands.window.tabs
    assert_gives(open_model(path), y=leaky(-X @ W))


def test_a_tab_whose_file_another_tab_replaces_becomes_unsaved(hands, monkeypatch):
    first = hands.open(chain())
    hands.open(fork(), "other.onnx")
    monkeypatch.setattr(pickers, "pick_save", lambda *_: hands.folder / "model.onnx")
    hands.window.action("save-as").trigger()
    wait_for_jobs(hands.qtbot)
    assert first.modified and first.path is None and not hands.document.modified
    assert_gives(first.model, y=leaky(-X @ W))


def test_saving_less_precision_over_the_original_asks_once(hands):
    document = hands.open(chain())
    document.apply(step_named("float16")())
    hands.answer("Replace")
    for _ in range(2):
        hands.window.action("save").trigger()
        wait_for_jobs(hands.qtbot)
    assert len(hands.asked) == 1 and "full precision" in hands.asked[0] and not document.modified
