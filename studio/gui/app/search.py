"""The search box: finds nodes and tensors as you type, and outlines them on the canvas."""

import onnx_ir as ir
from PySide6.QtCore import QEvent, QObject, QPoint, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QHBoxLayout, QLineEdit, QVBoxLayout

from studio.core.layout.operator_families import Family, family_of
from studio.core.model.formatting import plural
from studio.core.model.search import SearchHit, SearchIndex
from studio.gui.background.latest import LatestJob
from studio.gui.canvas import Canvas
from studio.gui.canvas.controls import Overlay
from studio.gui.canvas.follower import CanvasFollower, Connections
from studio.gui.canvas.style import style_for
from studio.gui.widgets import theme
from studio.gui.widgets.basic import label
from studio.gui.widgets.virtual_list import Row, RowList

ROWS_SHOWN = 12
WIDTH = 440
MAX_RINGED = 10_000


class SearchBox(CanvasFollower):
    def __init__(self) -> None:
        super().__init__()
        self.matches: list[SearchHit] = []
        self._indexes: dict[ir.Model, SearchIndex] = {}
        self._searched: ir.Model | None = None
        self._latest = LatestJob(self)
        self.field = QLineEdit(placeholderText="Search the graph", clearButtonEnabled=True)
        self.field.setAccessibleName("Search by name, operator, tensor or attribute")
        self.field.addAction(theme.icon("mdi6.magnify", "muted"), QLineEdit.ActionPosition.LeadingPosition)
        self.field.textChanged.connect(self.refresh)
        self.field.installEventFilter(self)
        self.setFocusProxy(self.field)
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.addWidget(self.field)

        # A child of the window and not a popup, which would take the keyboard from the field.
        self._dropdown = Overlay(self)
        self.results, self.summary = RowList("Search results"), label(role="hint")
        self.results.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.results.setStyleSheet("QTableView { border: none; }")
        self.results.clicked.connect(lambda index: self._go_to(index.row(), finish=True))
        column = QVBoxLayout(self._dropdown)
        column.setContentsMargins(6, 6, 6, 6)
        column.addWidget(self.results)
        column.addWidget(self.summary)
        self._dropdown.hide()

    def connections(self, canvas: Canvas) -> Connections:
        return [(canvas.view.scene_changed, self._follow_edit)]

    def leave(self, canvas: Canvas) -> None:
        canvas.set_marks({}, layer="search")
        self._indexes = {}

    def _follow_edit(self) -> None:
        if self.canvas and self.canvas.model is not self._searched and self.field.text():
            self.refresh()

    def refresh(self) -> None:
        query = self.field.text()
        model = self._searched = self.canvas.model if self.canvas and query.strip() else None
        if model is None:
            self._latest.drop()
            self._show([])
            return

        def find() -> list[SearchHit]:
            index = self._indexes.get(model) or SearchIndex(model)
            self._indexes = {model: index}
            return index.find(query)

        self._latest.run(find, self._show)

    def _show(self, matches: list[SearchHit]) -> None:
        self.matches = matches
        self.results.show_rows(len(matches), lambda number: _row(matches[number]))
        self.results.scrollToTop()
        found = f"{plural(len(matches), 'result')}. Enter goes to the next."
        self.summary.setText(found if matches else "Nothing matches. Try a name, an operator, or strides=2.")
        if self.canvas:
            self.canvas.set_marks({match.tensor: "match" for match in matches[:MAX_RINGED]}, layer="search")
        self._place_dropdown(self.field.hasFocus())

    def _place_dropdown(self, wanted: bool) -> None:
        window, dropdown = self.window(), self._dropdown
        if not wanted or not self.field.text().strip():
            dropdown.hide()
            return
        dropdown.setParent(window)
        self.results.setVisible(bool(self.matches))
        self.results.setFixedHeight(min(len(self.matches), ROWS_SHOWN) * self.results.rowHeight(0) + 4)
        dropdown.setFixedWidth(min(WIDTH, window.width()))
        dropdown.adjustSize()
        corner = self.mapTo(window, QPoint(self.width(), self.height() + 3))
        dropdown.move(max(corner.x() - dropdown.width(), 0), corner.y())
        dropdown.show()
        dropdown.raise_()

    def _go_to(self, number: int, finish: bool = False) -> None:
        if self.canvas and self.matches and self.canvas.model is self._searched:
            number %= len(self.matches)
            self.results.selectRow(number)
            self.canvas.select([self.matches[number].subject])
            self.canvas.setFocus() if finish else self._place_dropdown(True)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.FocusIn, QEvent.Type.FocusOut):
            self._place_dropdown(event.type() == QEvent.Type.FocusIn)
        return isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress and self._press(event)

    def _press(self, event: QKeyEvent) -> bool:
        current, key = self.results.currentIndex().row(), event.key()
        is_enter = key in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        if key == Qt.Key.Key_Up or (is_enter and event.modifiers() & Qt.KeyboardModifier.ShiftModifier):
            self._go_to(max(current, 0) - 1)
        elif key == Qt.Key.Key_Down or is_enter:
            self._go_to(current + 1)
        elif key == Qt.Key.Key_Escape:
            self.field.clear()
            if self.canvas:
                self.canvas.setFocus()
        else:
            return False
        return True


def _row(match: SearchHit) -> Row:
    subject = match.subject
    kind = family_of(subject.op_type, subject.domain) if isinstance(subject, ir.Node) else Family.TERMINAL
    return Row(style_for(theme.colors()).hue[kind], match.kind, match.name)
