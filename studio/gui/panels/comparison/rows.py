"""A comparison's table with its filters, and the lists of what stayed unpaired."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import (
    QCheckBox,
    QGridLayout,
    QLineEdit,
    QListWidget,
    QStackedWidget,
    QWidget,
)

from studio.core.compare import Comparison, Row
from studio.core.compare.report.columns import COLUMNS, Column
from studio.gui.editing.layouts import hbox, vbox
from studio.gui.forms.editors import Combo
from studio.gui.widgets import theme
from studio.gui.widgets.basic import ElidedLabel, button
from studio.gui.widgets.sortable_table import SortableTable

_ICONS = {
    "same": ("mdi6.check", "good"),
    "close": ("mdi6.approximately-equal", "good"),
    "rearranged": ("mdi6.swap-horizontal", "muted"),
    "inherits": ("mdi6.arrow-down-right", "warning"),
    "differs": ("mdi6.close-circle", "bad"),
    "causes": ("mdi6.close-circle", "bad"),
}
_KINDS = ["layer", "parameter", "output", "unpaired"]


def _icon(row: Row, column: Column) -> QIcon | None:
    return theme.icon(*_ICONS[row.status]) if column.key == "status" else None


class RowBrowser(QWidget):
    paired = Signal(object)  # a name in A, and one in B

    def __init__(self) -> None:
        super().__init__()
        self._comparison: Comparison | None = None
        self.kind, self.only_differences = Combo(), QCheckBox("Only differences")
        self.kind.setAccessibleName("What to list")
        self.kind.setMinimumContentsLength(14)
        self.filter = QLineEdit(placeholderText="Filter by name or operator", clearButtonEnabled=True)
        self.filter.setAccessibleName("Filter")
        self.table = SortableTable("Compared tensors", _icon)
        self.unpaired = [QListWidget(), QListWidget()]
        self._titles = [ElidedLabel(role="muted"), ElidedLabel(role="muted")]
        self.pair_button = button("Pair these two", self._pair)
        self._stack = QStackedWidget()
        self._stack.addWidget(self.table)
        self._stack.addWidget(self._unpaired_page())
        top = hbox(self.kind, (self.filter, 1), self.only_differences)
        vbox(top, (self._stack, 1), on=self, margins=(0, 0, 4, 0))
        for signal in (self.kind.currentIndexChanged, self.filter.textChanged, self.only_differences.toggled):
            signal.connect(self._refresh)

    def show_comparison(self, comparison: Comparison) -> None:
        self._comparison = None
        counts = {
            "Layers": len(comparison.layers),
            "Parameters": len(comparison.parameters),
            "Outputs": len(comparison.outputs),
            "Unpaired": len(comparison.unpaired_a) + len(comparison.unpaired_b),
        }
        self.kind.clear()
        self.kind.addItems([f"{title} ({count:,})" for title, count in counts.items()])
        self.kind.setCurrentIndex(_KINDS.index("layer" if comparison.layers else "output"))
        for side, title, shown in zip("AB", comparison.titles, self._titles, strict=True):
            shown.setText(f"Only in {side}, {title}")
        self._comparison = comparison
        self._refresh()

    def reveal(self, row: Row) -> None:
        """Selects a row, clearing whatever hides it."""
        assert self._comparison
        listed = (*self._comparison.outputs, *self._comparison.rows)
        # A row that came from a worker twice, as the first difference does, is two objects.
        row = next((each for each in listed if (each.kind, each.a, each.b) == (row.kind, row.a, row.b)), row)
        self.kind.setCurrentIndex(_KINDS.index(row.kind))
        if not self.table.select(row):
            self.filter.clear()
            self.only_differences.setChecked(False)
            self.table.select(row)

    def _unpaired_page(self) -> QWidget:
        page = QWidget()
        grid = QGridLayout(page)
        grid.setContentsMargins(0, 0, 0, 0)
        for column, (title, names) in enumerate(zip(self._titles, self.unpaired, strict=True)):
            names.setUniformItemSizes(True)
            names.setAccessibleName(f"Unpaired in {'AB'[column]}")
            names.itemSelectionChanged.connect(self._allow_pairing)
            grid.addWidget(title, 0, column)
            grid.addWidget(names, 1, column)
        grid.addWidget(self.pair_button, 2, 0, 1, 2)
        return page

    def _refresh(self) -> None:
        if (comparison := self._comparison) is None:
            return
        kind, wanted = _KINDS[self.kind.currentIndex()], self.filter.text().strip().lower()
        self._stack.setCurrentIndex(int(kind == "unpaired"))
        self.only_differences.setEnabled(kind != "unpaired")
        if kind == "unpaired":
            for shown, names in zip(self.unpaired, (comparison.unpaired_a, comparison.unpaired_b), strict=True):
                shown.clear()
                shown.addItems([name for name in names if wanted in name.lower()])
            self._allow_pairing()
            return
        rows = [row for row in (*comparison.outputs, *comparison.rows) if row.kind == kind]
        columns = [column for column in COLUMNS if any(column.text(row) for row in rows)]
        if self.only_differences.isChecked():
            rows = [row for row in rows if row.status != "same"]
        if wanted:
            rows = [row for row in rows if wanted in "\n".join((row.a, row.b, row.node, row.operator)).lower()]
        self.table.show_rows(columns, rows)

    def _allow_pairing(self) -> None:
        can_run = bool(self._comparison and self._comparison.sides)
        self.pair_button.setEnabled(can_run and all(names.selectedItems() for names in self.unpaired))

    def _pair(self) -> None:
        self.paired.emit(tuple(names.selectedItems()[0].text() for names in self.unpaired))
