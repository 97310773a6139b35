"""The main window. It holds the tabs and the jobs, and is what panels, dialogs and actions talk to."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from PySide6.QtCore import QByteArray, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QAction, QCloseEvent, QDragEnterEvent, QDragLeaveEvent, QDropEvent, QResizeEvent
from PySide6.QtWidgets import QApplication, QDialog, QMainWindow, QSizePolicy, QStackedWidget, QTabBar, QWidget

from studio.core.jobs import StudioError
from studio.core.project.document import Document
from studio.gui.app import files
from studio.gui.app.commit_pending_edit import confirm_typing
from studio.gui.app.menus import Menus
from studio.gui.app.settings import settings
from studio.gui.app.status import StatusBar
from studio.gui.app.tab import Tab
from studio.gui.app.welcome import WelcomePage
from studio.gui.app.workspace import Workspace
from studio.gui.background.jobs import RunningJob, stop_all_jobs
from studio.gui.panels.search import SearchBox
from studio.gui.widgets import messages, pickers
from studio.gui.widgets.basic import plain_caption, plain_tip, scrolling

_JOBS_KEPT = 50
_WIDEST_TAB = 200


class MainWindow(QMainWindow):
    tab_changed = Signal()  # another tab, or none, is the current one
    tab_added = Signal(object)
    tab_removed = Signal(object)  # also for each tab when the window closes
    jobs_changed = Signal()
    failed = Signal(object)
    task_expected = Signal()  # the user points at a task, or has opened its dialog

    def __init__(self) -> None:
        super().__init__()
        self.setAcceptDrops(True)
        self.jobs: list[RunningJob] = []
        self.file_handlers: list[Callable[[Sequence[Path]], bool]] = []  # each may take files that are not models
        self.save_guards: list[Callable[[Tab], bool]] = []  # each may stop a save
        self._after_opening: dict[Path, str] = {}  # the action that each file was chosen for
        self.menus = Menus(self)
        self.workspace, self.welcome, self.status = Workspace(self), WelcomePage(self), StatusBar(self)
        self.search = SearchBox()
        self.search.setFixedWidth(240)
        self.menus.toolbar.addWidget(
            QWidget(sizePolicy=QSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred))
        )
        self.menus.toolbar.addWidget(self.search)
        self._pages = QStackedWidget()
        self._pages.addWidget(scrolling(self.welcome))
        self._pages.addWidget(self.workspace)
        self.setCentralWidget(self._pages)
        self.setStatusBar(self.status)
        self.workspace.tabs.currentChanged.connect(self._follow_tab)
        self.workspace.tabs.tabCloseRequested.connect(lambda index: files.close_tab(self, self.tabs[index]))
        self.resize(self.screen().availableSize().boundedTo(QSize(1440, 900)))
        if isinstance(geometry := settings().value("layout/window"), QByteArray):
            self.restoreGeometry(geometry)
        self._follow_tab()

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

    def action(self, action_id: str) -> QAction:
        return self.menus.actions[action_id]

    def panel(self, panel_id: str) -> Any:
        area, panel = self.workspace.place_of(panel_id)
        return area.widget(panel)

    def show_panel(self, panel_id: str) -> Any:
        area, panel = self.workspace.place_of(panel_id)
        return area.show_panel(panel)

    def notify(self, text: str) -> None:
        self.status.notify(text)

    def report_error(self, error: Exception) -> None:
        messages.show_error(self, error)
        self.failed.emit(error)

    def open_paths(self, paths: Sequence[Path]) -> None:
        files.open_paths(self, paths)

    def start_with_a_model(self, action_id: str) -> None:
        """Starts an action, first asking for a model if it needs one and none is open."""
        if self.action(action_id).isEnabled():
            self.action(action_id).trigger()
        elif paths := pickers.pick_many(self, "Choose a model", files.model_filter()):
            self._after_opening = dict.fromkeys(paths, action_id)
            self.open_paths(paths)

    def add_document(self, document: Document) -> Tab:
        self.release_file_of(document)
        tab = Tab(self, document)
        tab.state_changed.connect(self._refresh)
        self.workspace.tabs.addTab(tab, "")
        self._refresh()
        self.tab_added.emit(tab)
        self.show_tab(tab)
        self._go_on_with(document)
        return tab

    def release_file_of(self, document: Document) -> None:
        """Another tab whose file this document has replaced now holds work that is saved nowhere."""
        for other in (tab.document for tab in self.tabs if tab.document is not document):
            if document.path and other.path == document.path and other.file_state != "as it was":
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
        self.jobs = [old for age, old in enumerate(self.jobs[::-1]) if age < _JOBS_KEPT or old.state == "running"][::-1]
        self.jobs.append(job)
        self.jobs_changed.emit()
        return job

    def closeEvent(self, event: QCloseEvent) -> None:
        event.ignore()
        if not confirm_typing(self, self.close):
            return
        if self.running_jobs and not messages.ask(
            self, "Quit while a job is running?", f"{self.running_jobs[-1].title} will be stopped.", ["Stop and quit"]
        ):
            return
        for tab in self.tabs:
            if not files.may_close(self, tab, lambda: QTimer.singleShot(0, self, self.close)):
                return
        stop_all_jobs()
        settings().setValue("layout/window", self.saveGeometry())
        for tab in self.tabs:
            self.remove_tab(tab)
        event.accept()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.menus.fit_toolbar(self.width())

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()
            self.welcome.highlight(True)

    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        self.welcome.highlight(False)

    def dropEvent(self, event: QDropEvent) -> None:
        self.welcome.highlight(False)
        self.open_paths([Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()])

    def _go_on_with(self, document: Document) -> None:
        waiting, self._after_opening = self._after_opening, {}
        if action_id := next(filter(None, map(waiting.get, document.loaded.source.paths)), None):
            start = partial(QTimer.singleShot, 0, self, self.action(action_id).trigger)
            if isinstance(wizard := QApplication.activeModalWidget(), QDialog):  # its verdict is still to be read
                wizard.accepted.connect(start)
            else:
                start()

    def _follow_tab(self) -> None:
        tab = self.tab
        self._pages.setCurrentIndex(1 if tab else 0)
        self.search.set_canvas(tab.canvas if tab else None)
        self.search.setEnabled(tab is not None)
        for area in self.workspace.areas.values():
            area.follow_tab()
            if tab:
                area.fill()
        self._refresh()
        self.tab_changed.emit()

    def _refresh(self) -> None:
        for index, tab in enumerate(self.tabs):
            document = tab.document
            title = self.fontMetrics().elidedText(document.title, Qt.TextElideMode.ElideMiddle, _WIDEST_TAB)
            self.workspace.tabs.setTabText(index, plain_caption(title) + (" •" if document.modified else ""))
            self.workspace.tabs.setTabToolTip(index, plain_tip(str(document.path or "Not saved yet")))
            for side in QTabBar.ButtonPosition:
                if closer := self.workspace.tabs.tabBar().tabButton(index, side):
                    closer.setAccessibleName(f"Close {document.title}")
        current = self.tab.document if self.tab else None
        self.setWindowTitle(f"{current.title} — Model Studio" if current else "Model Studio")
        self.status.show_document(current)
        self.menus.refresh()
