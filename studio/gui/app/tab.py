"""One open model: its document, and the views that show it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QSizePolicy, QStackedWidget, QVBoxLayout, QWidget

from studio.core.data import SampleOptions
from studio.core.jobs.wire import resolve
from studio.core.project.document import Document
from studio.gui.app.views import GRAPH, VIEWS, ViewSwitch
from studio.gui.background.jobs import RunningJob, in_background
from studio.gui.canvas import Canvas


class Tab(QWidget):
    state_changed = Signal()  # the model, its selection, its name, or whether it is saved or checked
    view_changed = Signal()
    test_data_changed = Signal()

    def __init__(self, document: Document, run_job: Callable[..., RunningJob]) -> None:
        super().__init__()
        self._run_job, self.document, self.canvas = run_job, document, Canvas()
        self._test_data = SampleOptions()
        self._history_job: RunningJob | None = None
        self._destination = 0
        self.view_id, self._views = GRAPH, {GRAPH: QWidget()}
        self.switch, self._stack = ViewSwitch(), QStackedWidget()
        self._stack.addWidget(self._views[GRAPH])
        self._views[GRAPH].setFocusProxy(self.canvas)
        self.column, whole = QVBoxLayout(self._views[GRAPH]), QVBoxLayout(self)  # the graph's takes banners
        for layout in (self.column, whole):
            layout.setContentsMargins(0, 0, 0, 0)
            layout.setSpacing(0)
        self.column.addWidget(self.canvas, 1)
        whole.addWidget(self.switch)
        whole.addWidget(self._stack, 1)
        self.setFocusProxy(self.canvas)
        self.switch.chosen.connect(self.show_view)
        document.changed.connect(self._show_model)
        document.status_changed.connect(self._emit_state_changed)
        self.canvas.selection_changed.connect(self.state_changed)
        self.canvas.analysis.changed.connect(self._preload_neighbours)
        self.canvas.set_model(document.model)

    @property
    def test_data(self) -> SampleOptions:
        """The samples last used, as the default for the next dialog."""
        return self._test_data

    @test_data.setter
    def test_data(self, samples: SampleOptions) -> None:
        self._test_data = samples
        self.test_data_changed.emit()

    def view(self, view_id: str) -> Any:
        if view_id not in self._views:
            view = self._views[view_id] = resolve(VIEWS[view_id].widget)(self.window(), self)
            # Even out of sight, its least size would push the graph's panels out of the window.
            view.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
            self._stack.addWidget(view)
        return self._views[view_id]

    def show_view(self, view_id: str) -> Any:
        view = self.view(view_id)
        if view_id != self.view_id:
            self.view_id = view_id
            self._stack.setCurrentWidget(view)
            self.switch.buttons[view_id].setChecked(True)
            self.setFocusProxy(view)
            self.setFocus()
            self.view_changed.emit()
        return view

    def go_to(self, position: int, then: Callable[[], object]) -> None:
        """Goes to a position in the history. An evicted version is loaded in the background."""
        document = self.document
        if not 0 <= position < len(document.versions):
            return

        def arrive(_: object = None) -> None:
            document.go_to(position)
            then()

        self._abandon_history_job()
        if document.versions[position].is_in_memory:
            arrive()
        else:
            self._destination = position
            self._history_job = self._run_job("Going through the history", partial(document.preload, position), arrive)
            self._history_job.finished.connect(
                self.state_changed
            )  # if it is stopped, the history shows where it stayed
            self._history_job.finish_within()

    @property
    def destination(self) -> int:
        """The position in the history that it is at, or on its way to."""
        return (
            self._destination if self._history_job and self._history_job.state == "running" else self.document.position
        )

    def _abandon_history_job(self) -> None:
        if self._history_job:
            self._history_job.abandon()
        self._history_job = None

    def release(self) -> None:
        """A job may still hold the document, and must not reach the deleted widget through it."""
        self._abandon_history_job()
        self.document.changed.disconnect(self._show_model)
        self.document.status_changed.disconnect(self._emit_state_changed)
        self.deleteLater()

    def _show_model(self) -> None:
        self._abandon_history_job()
        self.canvas.set_model(self.document.model)
        self._emit_state_changed()

    def _preload_neighbours(self) -> None:
        if self.canvas.analysis.current and len(self.document.versions) > 1:
            in_background(self, self.document.preload_neighbours, lambda _: None)

    def _emit_state_changed(self) -> None:
        self.state_changed.emit()
