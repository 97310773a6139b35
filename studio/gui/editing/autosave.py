"""Keeps each tab's unsaved work on disk, offers what a crash left behind, and asks before an invalid model is saved."""

import time
from functools import partial

from PySide6.QtCore import QObject, QTimer
from PySide6.QtWidgets import QProgressDialog

from studio.core.jobs import StudioError
from studio.core.model.formatting import at_most, plural
from studio.core.project.document import Document
from studio.core.project.recovery import Journal, RecoveryState, UnsavedWork, find_unsaved
from studio.gui.app.tab import Tab
from studio.gui.app.window import MainWindow
from studio.gui.background.jobs import in_background
from studio.gui.background.latest import LatestJob
from studio.gui.canvas.analysis import Analysis
from studio.gui.widgets import messages

_DELAY_MS = 400  # lets the canvas paint first
_MAX_LISTED_ERRORS = 4


class Autosaver(QObject):
    """Writes one tab's unsaved work to its recovery folder."""

    def __init__(self, window: MainWindow, tab: Tab) -> None:
        super().__init__(tab)
        self._window, self._tab = window, tab
        self.journal: Journal | None = None
        self._has_reported_failure = False
        self._writes = LatestJob(self, interrupts=False)
        self._writes.failed.connect(self._report_failure)
        self._timer = QTimer(self, singleShot=True, interval=_DELAY_MS)
        self._timer.timeout.connect(self._write)
        tab.document.changed.connect(self.follow)
        tab.document.status_changed.connect(self._follow_saving)
        self.follow()

    def follow(self) -> None:
        if not self._tab.document.modified:
            self._timer.stop()
            self._discard()
        elif not self._timer.isActive():
            self._timer.start()

    def close(self) -> None:
        self._tab.document.changed.disconnect(self.follow)
        self._tab.document.status_changed.disconnect(self._follow_saving)
        self._timer.stop()
        self._discard()

    def _follow_saving(self) -> None:
        """A save may have replaced a file that other tabs' weights lay in."""
        for keeper in self._window.findChildren(Autosaver):
            if keeper._tab in self._window.tabs:
                keeper.follow()

    def _write(self) -> None:
        self.journal = self.journal or Journal()
        self._writes.run(partial(self.journal.write, RecoveryState.of(self._tab.document)), lambda _: None)

    def _discard(self) -> None:
        journal, self.journal = self.journal, None
        if journal is not None:
            self._writes.drop()
            in_background(self, journal.discard, lambda _: None)  # it waits for a write, and may delete gigabytes

    def _report_failure(self, error: StudioError) -> None:
        if not self._has_reported_failure:
            self._has_reported_failure = True
            message = f"Your changes cannot be kept safe from a crash. {error.message}"
            self._window.report_error(StudioError(message, f"{error.advice} Save your work.".strip(), error.details))


def offer_recovery(window: MainWindow) -> None:
    in_background(window, find_unsaved, lambda found: _ask_to_restore(window, found) if found else None)


def _ask_to_restore(window: MainWindow, found: list[UnsavedWork]) -> None:
    lines = [
        f"{u.title}: {plural(u.steps, 'change')}, {time.strftime('%x %H:%M', time.localtime(u.time))}" for u in found
    ]
    detail = "\n".join(["Model Studio stopped before this was saved:", "", *lines, "", "Cancel asks again next time."])
    answer = messages.ask(window, "Restore your unsaved work?", detail, ["Restore", "Discard"])
    for unsaved in found:
        if answer == "Discard":
            unsaved.discard()
        elif answer == "Restore":
            window.run_job(f"Restoring {unsaved.title}", partial(_restore, unsaved), partial(_show, window))


def _restore(unsaved: UnsavedWork) -> tuple[Document, Journal]:
    """Delete the old recovery folder only after writing a new one."""
    document, journal = unsaved.restore(), Journal()
    journal.write(RecoveryState.of(document))
    unsaved.discard()
    return document, journal


def _show(window: MainWindow, restored: tuple[Document, Journal]) -> None:
    keeper = window.add_document(restored[0]).findChild(Autosaver)
    assert keeper
    keeper.journal = restored[1]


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
