"""Keeps each tab on disk for the next start, and asks before an invalid model is saved."""

import os
from functools import partial

from PySide6.QtCore import QObject, QTimer
from PySide6.QtWidgets import QProgressDialog

from studio.core.jobs import StudioError
from studio.core.model.formatting import at_most, plural
from studio.core.project.recovery import Journal, RecoveryState
from studio.gui.app.tab import Tab
from studio.gui.app.window import MainWindow
from studio.gui.background.jobs import in_background
from studio.gui.background.latest import LatestJob
from studio.gui.canvas.analysis import Analysis
from studio.gui.widgets import messages

_DELAY_MS = 400  # lets the canvas paint first
_MAX_LISTED_ERRORS = 4


class Autosaver(QObject):
    """Writes one tab to its recovery folder."""

    def __init__(self, window: MainWindow, tab: Tab) -> None:
        super().__init__(tab)
        self._window, self._tab, self.journal = window, tab, Journal()
        self._has_reported_failure = False
        self._writes = LatestJob(self, interrupts=False)
        self._writes.failed.connect(self._report_failure)
        self._timer = QTimer(self, singleShot=True, interval=_DELAY_MS)
        self._timer.timeout.connect(
            lambda: self._writes.run(partial(self.journal.write, self._state()), lambda _: None)
        )
        tab.document.changed.connect(self.follow)
        tab.document.status_changed.connect(self._follow_saving)
        for signal in (tab.view_changed, tab.test_data_changed, window.tab_changed, window.work_recorded):
            signal.connect(self.follow)
        self.follow()

    def follow(self) -> None:
        if not self._timer.isActive() and self._tab in self._window.tabs:
            self._timer.start()

    def write_now(self) -> bool:
        self._timer.stop()
        self._writes.drop()
        try:
            self.journal.write(self._state())
        except (StudioError, OSError):
            return False
        return True

    def close(self) -> None:
        self._tab.document.changed.disconnect(self.follow)
        self._tab.document.status_changed.disconnect(self._follow_saving)
        self._timer.stop()
        self._writes.drop()
        if self._tab not in self._window.kept_tabs:
            in_background(self, self.journal.discard, lambda _: None)  # it waits for a write, and may delete gigabytes

    def _follow_saving(self) -> None:
        """A save may have replaced a file that other tabs' weights lay in."""
        for keeper in self._window.findChildren(Autosaver):
            keeper.follow()

    def _state(self) -> RecoveryState:
        tab, window = self._tab, self._window
        test_data = tab.test_data.model_dump(mode="json", exclude_unset=True)
        if tab.test_data.inputs and os.path.exists(tab.test_data.inputs):
            test_data["inputs"] = os.path.abspath(tab.test_data.inputs)
        shown = {"place": window.tabs.index(tab), "is_current": tab is window.tab, "view": tab.view_id}
        return RecoveryState.of(tab.document, {**shown, "test_data": test_data})

    def _report_failure(self, error: StudioError) -> None:
        if self._tab.document.modified and not self._has_reported_failure:
            self._has_reported_failure = True
            message = f"Your changes cannot be kept safe from a crash. {error.message}"
            self._window.report_error(StudioError(message, f"{error.advice} Save your work.".strip(), error.details))


def autosaver_of(tab: Tab) -> Autosaver:
    keeper = tab.findChild(Autosaver)
    assert keeper
    return keeper


def _wait_for(analysis: Analysis, window: MainWindow) -> bool:
    """Wait for the analysis, and return False if the user cancels."""
    if not analysis.current:
        dialog = QProgressDialog("Checking the model before it is saved…", "Cancel", 0, 0, window)
        dialog.setWindowTitle("Model Studio")
        analysis.changed.connect(dialog.accept)
        dialog.exec()
        dialog.deleteLater()
    return analysis.current


def may_save(window: MainWindow, tab: Tab) -> bool:
    analysis = tab.canvas.analysis
    if not _wait_for(analysis, window):
        return False
    errors = [str(problem) for problem in analysis.problems if problem.severity == "error"]
    if not errors:
        return True
    heading = f"It has {plural(len(errors), 'problem')}, and will not run:"
    detail = "\n".join([heading, "", *at_most(_MAX_LISTED_ERRORS, errors)])
    answer = messages.ask(window, "Save a model that is not valid?", detail, ["Show the problems", "Save anyway"])
    if answer == "Show the problems":
        window.show_panel("problems")
    return answer == "Save anyway"
