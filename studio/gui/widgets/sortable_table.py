"""A table of figures that sorts, and stays quick with any number of rows."""

from collections.abc import Callable, Sequence
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QAbstractItemView, QTableView

from studio.core.compare.report.columns import Column
from studio.gui.widgets.basic import plain_tip

Role = Qt.ItemDataRole
Index = QModelIndex | QPersistentModelIndex
_MAX_COLUMN_WIDTH = 210


class _Cells(QAbstractTableModel):
    def __init__(self, icon_of: Callable[[Any, Any], QIcon | None]) -> None:
        super().__init__()
        self.rows: list[Any] = []
        self.columns: Sequence[Column] = []
        self._icon_of = icon_of

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: Index | None = None) -> int:
        return len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal or section >= len(self.columns):
            return None
        column = self.columns[section]
        return {Role.DisplayRole: column.title, Role.ToolTipRole: column.tip}.get(Role(role), _alignment(column, role))

    def data(self, index: Index, role: int = Role.DisplayRole) -> Any:
        row, column = self.rows[index.row()], self.columns[index.column()]
        if role == Role.DisplayRole:
            return column.text(row)
        if role == Role.ToolTipRole:
            return plain_tip(column.text(row))
        return self._icon_of(row, column) if role == Role.DecorationRole else _alignment(column, role)


def _alignment(column: Column, role: int) -> Qt.AlignmentFlag | None:
    side = Qt.AlignmentFlag.AlignRight if column.form else Qt.AlignmentFlag.AlignLeft
    return side | Qt.AlignmentFlag.AlignVCenter if role == Role.TextAlignmentRole else None


class SortableTable(QTableView):
    chosen = Signal(object)  # the row

    def __init__(self, name: str, icon_of: Callable[[Any, Any], QIcon | None] = lambda row, column: None) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setAccessibleName(name)
        self._cells = _Cells(icon_of)
        self._given: list[Any] = []
        self.setModel(self._cells)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.setTabKeyNavigation(False)
        self.setStyleSheet("QTableView::item { padding: 0 3px; }")
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 7)
        header = self.horizontalHeader()
        header.setResizeContentsPrecision(25)
        header.setHighlightSections(False)
        header.setStretchLastSection(True)
        header.setSortIndicatorClearable(True)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        header.sortIndicatorChanged.connect(self._arrange)
        self.selectionModel().currentRowChanged.connect(
            lambda index: self.chosen.emit(self.current) if index.isValid() else None
        )

    @property
    def rows(self) -> list[Any]:
        """The rows in display order."""
        return self._cells.rows

    @property
    def columns(self) -> Sequence[Column]:
        return self._cells.columns

    @property
    def current(self) -> Any:
        index = self.currentIndex()
        return self.rows[index.row()] if index.isValid() else None

    def show_rows(self, columns: Sequence[Column], rows: Sequence[Any]) -> None:
        is_new_form = [column.title for column in columns] != [column.title for column in self.columns]
        current = self.current
        self._cells.beginResetModel()
        self._cells.columns, self._cells.rows, self._given = columns, [], list(rows)
        self._cells.endResetModel()
        if is_new_form:
            self.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        self._arrange()
        self.select_quietly(current)
        for number in range(len(columns)):
            wanted = max(self.sizeHintForColumn(number) + 6, self.horizontalHeader().sectionSizeHint(number))
            self.setColumnWidth(number, min(wanted, _MAX_COLUMN_WIDTH))

    def select(self, row: Any) -> bool:
        number = next((number for number, each in enumerate(self.rows) if each is row), None)
        if number is not None:
            self.setCurrentIndex(index := self._cells.index(number, 0))
            self.scrollTo(index, QAbstractItemView.ScrollHint.EnsureVisible)
        return number is not None

    def select_quietly(self, row: Any) -> None:
        self.blockSignals(True)
        self.select(row)
        self.blockSignals(False)

    def _arrange(self) -> None:
        header, current, rows = self.horizontalHeader(), self.current, self._given
        is_sorted = 0 <= header.sortIndicatorSection() < len(self.columns)
        header.setSortIndicatorShown(is_sorted)
        if is_sorted:
            value: Callable[[Any], Any] = self.columns[header.sortIndicatorSection()].value
            descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
            known = sorted((row for row in rows if value(row) is not None), key=value, reverse=descending)
            rows = known + [row for row in rows if value(row) is None]
        self._cells.beginResetModel()
        self._cells.rows = rows
        self._cells.endResetModel()
        self.select_quietly(current)
