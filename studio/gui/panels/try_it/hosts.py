"""Where Try it is shown: beside the canvas for the open model, and in a window of its own for any other file."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from PySide6.QtCore import Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QApplication, QDialog, QVBoxLayout, QWidget

from studio.core.data import PreprocessingOptions, find_image_input
from studio.core.jobs import RESOURCES
from studio.core.model import TensorSpec, real_inputs
from studio.core.project.document import Document
from studio.core.workflows.run import TryOptions
from studio.core.workflows.runnables import Runnable, is_result, runnable, runnable_of_document
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.panels.comparison.side_chooser import SideChooser
from studio.gui.panels.try_it.view import TryView

if TYPE_CHECKING:
    from studio.gui.app.tab import Tab
    from studio.gui.app.window import MainWindow


class TryPanel(QWidget):
    def __init__(self, window: "MainWindow") -> None:
        super().__init__()
        self._tab: Tab | None = None
        self._is_stale = False
        self._chosen: WeakKeyDictionary[Document, TryOptions | None] = WeakKeyDictionary()
        self.view = TryView(window)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self.view)

    def set_tab(self, tab: "Tab | None") -> None:
        """The picture goes along to a model that has none yet. All other settings belong to one model."""
        last = self.view.options
        if self._tab:
            self._chosen[self._tab.document] = last
            self._tab.document.changed.disconnect(self._follow_model)
            self._tab.state_changed.disconnect(self._follow_selection)
        self._tab = tab
        if tab:
            had_picture = self.view.shown and self.view.shown.result.sample.picture
            takes_one = find_image_input([TensorSpec.of(value) for value in real_inputs(tab.document.model)])
            along = TryOptions(inputs=last.inputs) if last and had_picture and takes_one else None
            self.view.options = self._chosen.get(tab.document) or along
            tab.document.changed.connect(self._follow_model)
            tab.state_changed.connect(self._follow_selection)
        self._follow_model()

    def showEvent(self, event: QShowEvent) -> None:
        if self._is_stale:
            self._follow_model()

    def _follow_model(self) -> None:
        """Out of sight, it runs nothing."""
        self._is_stale = not self.isVisible()
        document = self._tab.document if self._tab and not self._is_stale else None
        is_sample = document and document.loaded.source.path.resolve().is_relative_to(RESOURCES / "sample")
        offered = RESOURCES / "sample" / "pictures" if is_sample else None
        self.view.set_subject(runnable_of_document(document) if document else None, offered)
        self._follow_selection()

    def _follow_selection(self) -> None:
        if self._tab and self.isVisible():
            nodes, value = self._tab.canvas.selected_nodes(), self._tab.canvas.selected_value()
            value = nodes[-1].outputs[0] if nodes and nodes[-1].outputs else value
            self.view.show_activation(value.name or "" if value and not value.is_initializer() else "")


def open_for_file(window: "MainWindow", path: Path | None) -> None:
    if path and is_result(path):
        _show_window(window, runnable(path))
    else:
        _FileDialog(window).open()


def _show_window(window: "MainWindow", subject: Runnable) -> None:
    """Above the dialog that it was asked from, which would otherwise hide it and keep the mouse from it."""
    dialog, view = QDialog(QApplication.activeModalWidget() or window), TryView(window, has_canvas=False)
    dialog.setWindowTitle(f"Try {subject.title}")
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.resize(560, 620)
    QVBoxLayout(dialog).addWidget(view)
    dialog.show()
    view.set_subject(subject)


class _FileDialog(TaskDialog):
    def __init__(self, window: "MainWindow") -> None:
        super().__init__(window, "Try a file", "Runs a model in its own format, or a library that was built.", "Try it")
        self.chooser = SideChooser(window, "Model")
        self.chooser.choose(None)
        self.body.addWidget(self.chooser)

    def work(self) -> Callable[[], Runnable] | None:
        chosen, options = self.chooser.chosen(), self.chooser.reading_options(PreprocessingOptions())
        if not self.chooser.is_allowed(PreprocessingOptions()):
            return None
        return lambda: chosen if isinstance(chosen, Runnable) else runnable(chosen, options)

    def show_result(self, result: Runnable) -> None:
        self.accept()
        _show_window(self.main_window, result)
