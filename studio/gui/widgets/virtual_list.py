"""A list that paints only the rows in view, however many there are."""

from collections.abc import Callable
from typing import Any, NamedTuple

from PySide6.QtCore import QAbstractListModel, QModelIndex, QPersistentModelIndex, QRect, Qt
from PySide6.QtGui import QColor, QIcon, QPainter
from PySide6.QtWidgets import QHeaderView, QStyle, QStyledItemDelegate, QStyleOptionViewItem, QTableView, QWidget

from studio.gui.widgets.basic import plain_tip
from studio.gui.widgets.theme import colors

Index = QModelIndex | QPersistentModelIndex
INDENT, MARK_WIDTH = 12, 22


class Row(NamedTuple):
    mark: QIcon | QColor  # a colour is drawn as a dot
    title: str
    detail: str = ""
    depth: int = 0
    tip: str = ""


class RowList(QTableView):
    """A table, because Qt's lists and trees visit every row when they lay themselves out."""

    def __init__(self, name: str, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self._rows = _Rows(self)
        self.setModel(self._rows)
        self.setItemDelegate(_RowPainter(self._rows))
        self.setAccessibleName(name)
        self.setShowGrid(False)
        self.setTabKeyNavigation(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.horizontalHeader().hide()
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 9)

    @property
    def count(self) -> int:
        return self._rows.count

    def row_at(self, number: int) -> Row:
        return self._rows.row_at(number)

    def show_rows(self, count: int, row_at: Callable[[int], Row]) -> None:
        position = self.verticalScrollBar().value()
        self._rows.beginResetModel()
        self._rows.count, self._rows.row_at = count, row_at
        self._rows.endResetModel()
        self.updateGeometries()
        self.verticalScrollBar().setValue(position)


class _Rows(QAbstractListModel):
    count = 0
    row_at: Callable[[int], Row]

    def rowCount(self, parent: Index | None = None) -> int:
        return self.count

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.AccessibleTextRole):
            row = self.row_at(index.row())
            return f"{row.title} {row.detail}".strip()
        if role == Qt.ItemDataRole.ToolTipRole:
            return plain_tip(self.row_at(index.row()).tip or self.data(index))
        return None


class _RowPainter(QStyledItemDelegate):
    def __init__(self, rows: _Rows) -> None:
        super().__init__(rows)
        self._rows = rows

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        row, theme, area = self._rows.row_at(index.row()), colors(), option.rect
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(area, QColor(theme.selected))
        mark = QRect(area.left() + row.depth * INDENT + 4, area.center().y() - 7, 16, 16)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if isinstance(row.mark, QIcon):
            row.mark.paint(painter, mark)
        else:
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(row.mark)
            painter.drawRoundedRect(mark.adjusted(4, 4, -4, -4), 2.5, 2.5)
        room = area.adjusted(row.depth * INDENT + MARK_WIDTH + 1, 0, -6, 0)
        for text, color in ((row.title, theme.text), (row.detail, theme.muted)):
            shown = option.fontMetrics.elidedText(
                " ".join(text[:600].split()), Qt.TextElideMode.ElideMiddle, room.width()
            )
            if room.width() > 24:
                painter.setPen(QColor(color))
                painter.drawText(room, Qt.AlignmentFlag.AlignVCenter, shown)
            room.setLeft(room.left() + option.fontMetrics.horizontalAdvance(shown) + 8)
        painter.restore()
