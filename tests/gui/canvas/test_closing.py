"""Closing a model gives back what it held."""

import gc
import sys
import weakref

import psutil
from PySide6.QtCore import QCoreApplication, QEvent, QObject

from studio.core.model import save_model
from studio.core.steps import edit
from studio.gui.editing.context import EditContext
from tests.gui.canvas.viewing import node, rest
from tests.gui.support import drop, wait_for_jobs
from tests.support import small_cnn


def test_a_hundred_models_leave_no_memory_and_no_open_files(qtbot, window, tmp_path):
    process, models, figures = psutil.Process(), weakref.WeakSet(), []
    original = save_model(small_cnn(), tmp_path / "cnn.onnx")[0].read_bytes()
    for number in range(1, 101):
        (path := tmp_path / f"{number}.onnx").write_bytes(original)
        drop(window, path)
        wait_for_jobs(qtbot)
        canvas = window.tab.canvas
        models.add(canvas.scene.root)
        if number % 5 == 0:
            window.show_panel(("history", "operators", "outline", "problems")[number % 4])
            window.search.field.setText(f"conv{number % 2 + 1}")
            canvas.select([node(canvas, "conv2")])
            EditContext(window).apply(edit.ScaleInitializer(value="w2", factor=2))
            rest(qtbot, canvas)
            models.add(canvas.scene.root)
        del canvas
        window.remove_tab(window.tab)
        if number % 50 == 0:
            for _ in range(3):  # deleting one thing frees the next
                wait_for_jobs(qtbot)
                QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
                gc.collect()
            assert not models and not [file for file in process.open_files() if file.path.endswith(".onnx")]
            figures.append((sys.getallocatedblocks(), process.memory_info().rss, len(window.findChildren(QObject))))
    blocks, memory, objects = (after - before for before, after in zip(*figures, strict=True))
    # PySide keeps about 170 small strings for the widgets of each tab.
    assert blocks < 50 * 250 and memory < 10e6 and objects < 10
