import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import pytest
from PIL import Image
from pydantic import Field
from PySide6.QtCore import QPoint, QUrl

from studio.core import save_model
from studio.core.jobs import Worker, report
from studio.core.jobs.options import Advanced, Numbers, Options
from studio.core.jobs.wire import resolve
from studio.core.steps import step_named
from studio.gui.app.actions import ACTIONS
from studio.gui.app.manual import Manual
from studio.gui.canvas import Canvas
from studio.gui.editing.context import EditContext
from studio.gui.forms import OptionsForm
from studio.gui.widgets import messages, pickers
from tests.gui.support import LEFT, TIMEOUT_MS, click, drop, open_model_in, top_dialog, wait_for_jobs
from tests.support import small_cnn


class Example(Options):
    out: Path | None = None
    kind: Literal["a", "b"] = "a"
    mean: Numbers = ()
    names: list[str] = []
    quiet: Annotated[bool, Advanced()] = Field(False, title="Quiet")


def test_a_form_gives_what_was_typed_and_nothing_else(qtbot):
    form = OptionsForm(Example, {"mean": (1 / 3,)})
    qtbot.addWidget(form)
    assert form.options() == Example(mean=(1 / 3,))
    qtbot.keyClicks(form.editor("kind").combo, "b")
    qtbot.keyClicks(form.editor("names").rows[0].line, " one ")
    qtbot.keyClicks(form.editor("names").add_row().line, "two")
    assert form.options().given() == {"mean": (1 / 3,), "kind": "b", "names": ["one", "two"]}


def test_every_action_has_a_handler_and_a_shortcut_of_its_own():
    for action in ACTIONS:
        on_canvas = action.handler.startswith("canvas.")
        assert callable(getattr(Canvas, action.handler.split(".")[1]) if on_canvas else resolve(action.handler))
    keys = Counter(key for action in ACTIONS for key in action.shortcut.split())
    assert [key for key, count in keys.items() if count > 1] == []


def test_a_card_asks_for_a_model_and_goes_on_to_its_task(qtbot, window, tmp_path, monkeypatch):
    monkeypatch.setattr(pickers, "pick_many", lambda *_: save_model(small_cnn(), tmp_path / "net.onnx"))
    qtbot.mouseClick(window.welcome.cards["quantize"], LEFT)
    wait_for_jobs(qtbot)
    assert top_dialog(window).windowTitle() == "Quantize"
    top_dialog(window).reject()


def test_a_file_that_is_no_model_is_named_for_what_it_is(qtbot, window, tmp_path):
    (tmp_path / "net.onnx").write_text("<!DOCTYPE html><html></html>")
    drop(window, tmp_path / "net.onnx")
    wait_for_jobs(qtbot)
    assert "web page" in str(window.errors[0]) and not window.tabs
    click(qtbot, top_dialog(window), "Close")


def test_a_slow_save_shows_progress_and_says_when_it_is_done(qtbot, window, tmp_path, monkeypatch):
    document = open_model_in(qtbot, window, small_cnn(), tmp_path / "net.onnx").document
    may_end, write = threading.Event(), document.write
    monkeypatch.setattr(document, "write", lambda path: (report("Saving", 0.5), may_end.wait(60), write(path))[2])
    window.action("save").trigger()
    qtbot.waitUntil(window.status.stop_button.isVisible, timeout=TIMEOUT_MS)
    may_end.set()
    wait_for_jobs(qtbot)
    assert window.status.notice.text() == "Saved net.onnx" and not window.status.stop_button.isVisible()


@pytest.mark.parametrize(("answer", "stays_open", "is_saved"), [(None, 1, 0), ("Save", 0, 1), ("Don't save", 0, 0)])
def test_closing_asks_about_unsaved_work(qtbot, window, tmp_path, monkeypatch, answer, stays_open, is_saved):
    open_model_in(qtbot, window, small_cnn(), tmp_path / "net.onnx")
    EditContext(window).apply(step_named("rename-value")(value="logits", to="scores"))
    wait_for_jobs(qtbot)
    monkeypatch.setattr(messages, "ask", lambda *_: answer)
    window.action("close").trigger()
    wait_for_jobs(qtbot)
    assert (len(window.tabs), b"scores" in (tmp_path / "net.onnx").read_bytes()) == (stays_open, is_saved)


def test_help_opens_every_page_of_the_manual(qtbot, window):
    window.action("manual").trigger()
    manual = window.findChild(Manual)
    for row in range(manual.contents.count()):
        manual.contents.setCurrentRow(row)
        assert len(manual.page.toPlainText()) > 200, manual.contents.item(row).text()
        assert not manual.page.horizontalScrollBar().maximum(), manual.contents.item(row).text()
    manual.close()


def test_a_link_in_the_manual_leads_to_its_heading_and_back(qtbot, window):
    window.action("manual").trigger()
    manual = window.findChild(Manual)
    manual.page.setSource(QUrl("reference.md#steps"))
    assert manual.page.cursorForPosition(QPoint(30, 10)).block().text() == "Steps"
    assert manual.contents.currentItem().text() == "Reference"
    manual.back.click()
    assert manual.contents.currentItem().text() == "Contents"
    manual.close()


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_the_real_window_paints_a_graph_on_an_x_server(tmp_path):
    source, picture = save_model(small_cnn(), tmp_path / "net.onnx")[0], tmp_path / "window.png"
    command = [sys.executable, "-m", "studio", source, "--screenshot", picture]
    on_x = {**os.environ, "QT_QPA_PLATFORM": "xcb"}
    subprocess.run(["xvfb-run", "-a", "-s", "-screen 0 1280x720x24", *command], env=on_x, check=True)
    with Image.open(picture) as shown:
        assert shown.size == (1280, 720) and len(shown.crop((300, 120, 900, 600)).getcolors(1 << 20)) > 50


def test_closing_the_window_during_a_job_asks_and_ends_its_worker(qtbot, window, monkeypatch):
    sleeper = Worker("Sleeper")
    job = window.run_job("Sleeping", lambda: sleeper.call("time:sleep", 500))
    monkeypatch.setattr(messages, "ask", lambda *_: None)
    assert not window.close() and sleeper.alive
    monkeypatch.setattr(messages, "ask", lambda parent, question, detail, answers: answers[0])
    assert window.close()
    wait_for_jobs(qtbot)
    assert job.state == "cancelled" and not window.errors
    sleeper.close()


@pytest.mark.parametrize("width", [800, 1280])
def test_the_whole_toolbar_shows_in_a_narrow_window(qtbot, window, width):
    window.resize(width, 600)
    qtbot.waitUntil(lambda: window.width() == width and window.search.isVisible())
    assert (window.menus.toolbar.toolButtonStyle().name == "ToolButtonIconOnly") == (width == 800)
