"""The searchable list of the operators in a model's opset."""

from functools import cache
from typing import Any

import onnx
from PySide6.QtCore import QAbstractListModel, QEvent, QMimeData, QModelIndex, QObject, QRect, QSize, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QPainter
from PySide6.QtWidgets import (
    QAbstractItemView,
    QApplication,
    QLineEdit,
    QListView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QWidget,
)

from studio.core.layout.operator_families import family_of
from studio.core.model.operators import operator_summary, schema_for
from studio.gui.canvas.style import style_for
from studio.gui.editing.layouts import vbox
from studio.gui.widgets.basic import plain_tip
from studio.gui.widgets.theme import colors

OPERATOR_MIME = "application/x-model-studio-operator"
_COMMON = (
    *("Reshape", "Transpose", "Concat", "Slice", "Cast", "Add", "Mul", "Sub", "Div", "Relu", "Sigmoid", "Softmax"),
    *("Squeeze", "Unsqueeze", "Flatten", "Gather", "Split", "MatMul", "Conv", "Resize", "ArgMax", "Identity"),
)


@cache
def operators_in(opset: int) -> list[str]:
    """The common ones first."""
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    usable = [name for name in sorted(names) if (schema := schema_for("", name, opset)) and not schema.deprecated]
    return list(dict.fromkeys([*(name for name in _COMMON if name in usable), *usable]))


def search(opset: int, text: str) -> list[str]:
    wanted = text.strip().lower()

    def rank(name: str) -> int:
        lowercase, about = name.lower(), f"{operator_summary('', name)} {family_of(name)}".lower()
        squeezed = wanted.replace(" ", "").replace("_", "")
        tests = (lowercase == squeezed, lowercase.startswith(squeezed), squeezed in lowercase)
        return [*tests, all(word in about for word in wanted.split()), True].index(True)

    ranks = {name: rank(name) for name in operators_in(opset)}
    return sorted((name for name in ranks if ranks[name] < 4), key=ranks.__getitem__)


class _Operators(QAbstractListModel):
    names: list[str] = []

    def rowCount(self, parent: Any = None) -> int:
        return len(self.names)

    def data(self, index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        name = self.names[index.row()]
        if role == Qt.ItemDataRole.ToolTipRole:
            return plain_tip(operator_summary("", name))
        return name if role == Qt.ItemDataRole.DisplayRole else None

    def flags(self, index: Any) -> Qt.ItemFlag:
        return super().flags(index) | Qt.ItemFlag.ItemIsDragEnabled

    def mimeTypes(self) -> list[str]:
        return [OPERATOR_MIME]

    def mimeData(self, indexes: Any) -> QMimeData:
        data = QMimeData()
        data.setData(OPERATOR_MIME, self.names[indexes[0].row()].encode())
        return data


class _TwoLines(QStyledItemDelegate):
    def sizeHint(self, option: QStyleOptionViewItem, index: Any) -> QSize:
        return QSize(120, 2 * option.fontMetrics.height() + 10)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Any) -> None:
        name, theme, box, line = index.data(), colors(), option.rect, option.fontMetrics.height()
        if option.state & (QStyle.StateFlag.State_Selected | QStyle.StateFlag.State_MouseOver):
            chosen = option.state & QStyle.StateFlag.State_Selected
            painter.fillRect(box, QColor(theme.selected if chosen else theme.hover))
        painter.fillRect(QRect(box.left() + 6, box.top() + 7, 3, 2 * line - 4), style_for(theme).hue[family_of(name)])
        for row, (text, ink) in enumerate(((name, theme.text), (operator_summary("", name), theme.muted))):
            area = QRect(box.left() + 16, box.top() + 5 + row * line, box.width() - 20, line)
            painter.setPen(QColor(ink))
            painter.drawText(area, option.fontMetrics.elidedText(text, Qt.TextElideMode.ElideRight, area.width()))


class OperatorList(QWidget):
    pointed = Signal(str)  # the highlighted operator is another one
    chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._opset = 0
        self.search = QLineEdit(placeholderText="Search operators", clearButtonEnabled=True)
        self.search.setAccessibleName("Search operators")
        self.view, self._rows = QListView(uniformItemSizes=True), _Operators(self)
        self.view.setMouseTracking(True)
        self.view.setModel(self._rows)
        self.view.setItemDelegate(_TwoLines(self))
        self.view.setAccessibleName("Operators")
        self.view.setDragDropMode(QAbstractItemView.DragDropMode.DragOnly)
        self.view.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.column = vbox(self.search, (self.view, 1), on=self)
        self.setFocusProxy(self.search)
        self.search.textChanged.connect(self._filter)
        self.search.installEventFilter(self)
        self.view.selectionModel().currentChanged.connect(self._point)
        self.view.activated.connect(lambda index: self.chosen.emit(index.data()))

    def set_opset(self, opset: int) -> None:
        if opset != self._opset:
            self._opset = opset
            self._filter()

    def highlight(self, name: str) -> None:
        if name in self._rows.names:
            self.view.setCurrentIndex(self._rows.index(self._rows.names.index(name)))

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not isinstance(event, QKeyEvent) or event.type() != QEvent.Type.KeyPress:
            return False
        if event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down):
            return QApplication.sendEvent(self.view, event)
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            if self.view.currentIndex().isValid():
                self.chosen.emit(self.view.currentIndex().data())
            return True
        return False

    def _filter(self) -> None:
        self._rows.beginResetModel()
        self._rows.names = search(self._opset, self.search.text())
        self._rows.endResetModel()
        if self.search.text().strip() and self._rows.names:
            self.highlight(self._rows.names[0])

    def _point(self, index: QModelIndex) -> None:
        if index.isValid():
            self.pointed.emit(index.data())
