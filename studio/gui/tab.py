"""One open model: its document and the canvas that shows it."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QVBoxLayout, QWidget

from studio.core.tasks.document import Document
from studio.gui.canvas import Canvas
from studio.gui.jobs import in_background


class Tab(QWidget):
    state_changed = Signal()  # the model, its selection, its name, or whether it is saved or checked

    def __init__(self, document: Document) -> None:
        super().__init__()
        self.document, self.canvas = document, Canvas()
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(0, 0, 0, 0)
        self.column.setSpacing(0)
        self.column.addWidget(self.canvas, 1)
        self.setFocusProxy(self.canvas)
        document.changed.connect(self._show_model)
        document.status_changed.connect(self._announce)
        self.canvas.selection_changed.connect(self.state_changed)
        self.canvas.analysis.changed.connect(self._prepare_neighbours)
        self.canvas.set_model(document.model)

    def release(self) -> None:
        """A job may still hold the document, and must not reach the deleted widget through it."""
        self.document.changed.disconnect(self._show_model)
        self.document.status_changed.disconnect(self._announce)
        self.deleteLater()

    def _show_model(self) -> None:
        self.canvas.set_model(self.document.model)
        self._announce()

    def _prepare_neighbours(self) -> None:
        if self.canvas.analysis.current and len(self.document.versions) > 1:
            in_background(self, self.document.prepare_neighbours, lambda _: None)

    def _announce(self) -> None:
        self.state_changed.emit()
