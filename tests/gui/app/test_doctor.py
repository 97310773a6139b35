import pytest
from PySide6.QtCore import QUrl
from PySide6.QtGui import QFileOpenEvent
from PySide6.QtWidgets import QApplication

from studio.core.model import save_model
from studio.core.workflows import doctor as task
from studio.gui.application import MacFileOpenFilter
from tests.gui.support import click, top_dialog, wait_for_jobs
from tests.support import small_cnn


@pytest.mark.parametrize(("divisor", "kind", "line"), [(1, "good", "ok       Sums"), (0, "bad", "FAILED   Sums")])
def test_the_report_is_shown_and_copied(qtbot, window, monkeypatch, divisor, kind, line):
    monkeypatch.setattr(task, "_checks", lambda folder: [task.Check("Sums", (), lambda: str(1 / divisor))])
    window.action("doctor").trigger()
    wait_for_jobs(qtbot)
    dialog = top_dialog(window)
    assert dialog.verdict.kind == kind
    click(qtbot, dialog, "Copy the report")
    assert line in QApplication.clipboard().text() and "Qt draws on" in QApplication.clipboard().text()
    click(qtbot, dialog, "Done")


def test_a_file_from_finder_opens(qtbot, qapp, window, tmp_path):
    save_model(small_cnn(), tmp_path / "net.onnx")
    MacFileOpenFilter(window)
    qapp.sendEvent(qapp, QFileOpenEvent(QUrl.fromLocalFile(str(tmp_path / "net.onnx"))))
    wait_for_jobs(qtbot)
    assert len(window.tabs) == 1
