"""The base of the main window: its tabs, panels, jobs and status bar."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from PySide6.QtCore import QEvent, Qt, QTimer, Signal
from PySide6.QtWidgets import (
    QAbstractSpinBox,
    QLineEdit,
    QMainWindow,
    QTabBar,
)

from studio.core.jobs import StudioError
from studio.core.project.document import Document
from studio.gui.app.status import StatusBar
from studio.gui.app.tab import Tab
from studio.gui.app.views import GRAPH
from studio.gui.app.workspace import Workspace
from studio.gui.background.jobs import RunningJob
from studio.gui.widgets import messages
from studio.gui.widgets.basic import plain_caption, plain_tip

_MAX_FINISHED_JOBS = 50
_MAX_TAB_WIDTH = 200


class DocumentWindow(QMainWindow):
    tab_changed = Signal()  # another tab, or none, is the current one
    tab_added = Signal(object)
    tab_removed = Signal(object)  # also for each tab when the window closes
    jobs_changed = Signal()
    work_recorded = Signal()  # in a project
    quitting = Signal()  # before the jobs are stopped and the tabs are removed
    failed = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.jobs: list[RunningJob] = []
        self.file_handlers: list[Callable[[Sequence[Path]], bool]] = []  # each may take files that are not models
        self.save_guards: list[Callable[[Tab], bool]] = []  # each may stop a save
        self.keep_for_next_start: Callable[[Tab], bool] = lambda tab: False  # says whether it could
        self.kept_tabs: list[Tab] = []  # while quitting: those that the next start opens again
        self.workspace, self.status = Workspace(self), StatusBar()
        self.setStatusBar(self.status)
        self.workspace.tabs.currentChanged.connect(self._follow_tab)
        self.jobs_changed.connect(lambda: self.status.show_jobs(self.running_jobs))

    @property
    def tab(self) -> Tab | None:
        return cast(Tab | None, self.workspace.tabs.currentWidget())

    @property
    def tabs(self) -> list[Tab]:
        return [cast(Tab, self.workspace.tabs.widget(index)) for index in range(self.workspace.tabs.count())]

    @property
    def inspector(self) -> Any:
        return self.panel("inspector")

    @property
    def running_jobs(self) -> list[RunningJob]:
        return [job for job in self.jobs if job.state == "running"]

    def panel(self, panel_id: str) -> Any:
        area, panel = self.workspace.find_panel(panel_id)
        return area.widget(panel)

    def show_graph(self) -> None:
        if self.tab:
            self.tab.show_view(GRAPH)

    def show_panel(self, panel_id: str) -> Any:
        self.show_graph()
        area, panel = self.workspace.find_panel(panel_id)
        return area.show_panel(panel)

    def notify(self, text: str) -> None:
        self.status.notify(text)

    def report_error(self, error: Exception) -> None:
        messages.show_error(self, error)
        self.failed.emit(error)

    def add_document(self, document: Document) -> Tab:
        self.release_file_of(document)
        tab = Tab(document, self.run_job)
        tab.state_changed.connect(self._refresh)
        tab.view_changed.connect(self._follow_view)
        self.workspace.tabs.addTab(tab, "")
        self._refresh()
        self.tab_added.emit(tab)
        self.show_tab(tab)
        return tab

    def release_file_of(self, document: Document) -> None:
        """Mark as unsaved any other tab whose file this document has overwritten."""
        for other in (tab.document for tab in self.tabs if tab.document is not document):
            if document.path and other.path == document.path and other.file_state != "unchanged":
                other.mark_saved(None, None)

    def show_tab(self, tab: Tab) -> None:
        self.workspace.tabs.setCurrentWidget(tab)
        tab.setFocus()

    def remove_tab(self, tab: Tab) -> None:
        self.workspace.remember()
        self.workspace.tabs.removeTab(self.workspace.tabs.indexOf(tab))
        self.tab_removed.emit(tab)
        tab.release()

    def run_job(
        self,
        title: str,
        function: Callable[[], Any],
        on_done: Callable[[Any], object] | None = None,
        on_error: Callable[[StudioError], object] | None = None,
    ) -> RunningJob:
        job = RunningJob(title, function, on_done, on_error or self.report_error)
        job.finished.connect(self.jobs_changed)
        self.jobs = [
            old for age, old in enumerate(self.jobs[::-1]) if age < _MAX_FINISHED_JOBS or old.state == "running"
        ][::-1]
        self.jobs.append(job)
        self.jobs_changed.emit()
        return job

    def commit_pending_edit(self, retry: Callable[[], object]) -> bool:
        """Apply unconfirmed text in the inspector before a command, and return whether the command may run now.

        If the edit takes time, `retry` is called once it has succeeded.
        """
        field, tab = self.focusWidget(), self.tab
        if not (tab and isinstance(field, QLineEdit | QAbstractSpinBox) and self.inspector.isAncestorOf(field)):
            return True
        earlier, failures = list(self.jobs), list[Exception]()
        self.failed.connect(note_failure := lambda error: failures.append(error))
        tab.setFocus()  # leaving a field is what confirms it
        self.failed.disconnect(note_failure)
        if edit := next((job for job in self.running_jobs if job not in earlier), None):
            edit.finished.connect(lambda: QTimer.singleShot(0, self, retry) if edit.state == "done" else None)
        return not (edit or failures)

    def _follow_view(self) -> None:
        self.workspace.show_panels(self.tab is None or self.tab.view_id == GRAPH)

    def _follow_tab(self) -> None:
        for area in self.workspace.areas.values():
            area.set_tab(self.tab)
            if self.tab:
                area.fill()
        self._follow_view()
        self._refresh()
        self.tab_changed.emit()

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.ActivationChange and self.isActiveWindow():  # files may have changed meanwhile
            self._refresh()
        super().changeEvent(event)

    def _refresh(self) -> None:
        for index, tab in enumerate(self.tabs):
            document = tab.document
            title = self.fontMetrics().elidedText(document.title, Qt.TextElideMode.ElideMiddle, _MAX_TAB_WIDTH)
            marks = " (earlier)" * document.is_outdated + " •" * document.modified
            self.workspace.tabs.setTabText(index, plain_caption(title) + marks)
            self.workspace.tabs.setTabToolTip(index, plain_tip(str(document.path or "Not saved yet")))
            for side in QTabBar.ButtonPosition:
                if closer := self.workspace.tabs.tabBar().tabButton(index, side):
                    closer.setAccessibleName(f"Close {document.title}")
        current = self.tab.document if self.tab else None
        self.setWindowTitle(f"{current.title} — Model Studio" if current else "Model Studio")
        self.status.show_document(current)
