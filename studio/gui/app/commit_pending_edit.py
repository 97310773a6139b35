"""Text that was typed into the inspector, and not yet confirmed, counts before any command."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QAbstractSpinBox, QLineEdit

if TYPE_CHECKING:
    from studio.gui.app.window import MainWindow


def confirm_typing(window: "MainWindow", again: Callable[[], object]) -> bool:
    """Whether the command may go on now. If the edit takes time, `again` is called once it has succeeded."""
    field, tab = window.focusWidget(), window.tab
    if not (tab and isinstance(field, QLineEdit | QAbstractSpinBox) and window.inspector.isAncestorOf(field)):
        return True
    earlier, failures = list(window.jobs), list[Exception]()
    window.failed.connect(note_failure := lambda error: failures.append(error))
    tab.setFocus()  # leaving a field is what confirms it
    window.failed.disconnect(note_failure)
    if edit := next((job for job in window.running_jobs if job not in earlier), None):
        edit.finished.connect(lambda: QTimer.singleShot(0, window, again) if edit.state == "done" else None)
    return not (edit or failures)
