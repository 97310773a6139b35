"""A tensor's statistics, histogram, heat map and values."""

import re
from functools import partial
from typing import Any, cast

import numpy as np
import onnx_ir as ir
from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtWidgets import QHBoxLayout, QLineEdit, QTableView, QVBoxLayout, QWidget

from studio.core.jobs import StudioError
from studio.core.model.analysis.statistics import Statistics, has_statistics, statistics_of
from studio.core.model.analysis.tensor_grid import TensorGrid
from studio.core.model.formatting import element_text, plural, size_text, tensor_type
from studio.gui.app.window import MainWindow
from studio.gui.background.latest import LatestJob
from studio.gui.inspector.editors import CellWriter
from studio.gui.inspector.parts import PropertyGrid, paragraph
from studio.gui.inspector.plots import HeatMap, Histogram
from studio.gui.widgets import pickers
from studio.gui.widgets.basic import Banner, icon_button, plain_tip

Index = QModelIndex | QPersistentModelIndex
Role = Qt.ItemDataRole
MIN_PLOTTED_SIZE = 9
TABLE_ROWS = 9
_STAT_NAMES = ("Minimum", "Maximum", "Mean", "Deviation", "Sparsity", "NaN")


class TensorView(QWidget):
    """The tensor is read in the background. Until then the view has its final size, so that the page does not jump."""

    def __init__(self, tensor: ir.TensorProtocol, name: str, writer: CellWriter | None) -> None:
        super().__init__()
        self.name, self._writer = name, writer
        self.grid: TensorGrid | None = None
        self.statistics: Statistics | None = None
        self._array: np.ndarray | None = None
        self._wanted_cell = (0, 0, -1, -1)
        self._reading, self._counting, self._sampling = LatestJob(self), LatestJob(self), LatestJob(self)
        self.banner, self.histogram, self.heat_map, self.table = Banner(), Histogram(), HeatMap(), QTableView()
        self.stat_labels = {stat: paragraph("…") for stat in _STAT_NAMES}
        self.slicing = QLineEdit()
        self.slicing.setObjectName("slice")
        self.export_button = icon_button("mdi6.tray-arrow-down", "Save these values as .npy or CSV", self._export)
        self._build(tensor)
        for work in (self._reading, self._counting, self._sampling):
            work.failed.connect(self._show_error)
        self._reading.run(tensor.numpy, self._show_array)

    def _build(self, tensor: ir.TensorProtocol) -> None:
        column, properties, row = QVBoxLayout(self), PropertyGrid(), QHBoxLayout()
        column.setContentsMargins(0, 0, 0, 0)
        column.addLayout(properties)
        properties.add("Type", str(tensor_type(tensor)))
        properties.add("Size", f"{plural(tensor.size, 'value')}, {size_text(tensor.nbytes)}")
        is_numeric = tensor.dtype not in (ir.DataType.STRING, ir.DataType.COMPLEX64, ir.DataType.COMPLEX128)
        if is_numeric and tensor.size >= MIN_PLOTTED_SIZE:
            for stat, text in self.stat_labels.items():
                properties.add(stat, text)
            column.addWidget(self.histogram)
            column.addWidget(self.heat_map)
        example = ["0", *":" * (len(tensor.shape) - 2), "0:2"] if len(tensor.shape) > 1 else ["0:2"]
        self.slicing.setPlaceholderText(f"Slice, such as {', '.join(example)}")
        self.slicing.setAccessibleName("Slice")
        self.slicing.textChanged.connect(self._show_slice)
        row.addWidget(self.slicing)
        row.addWidget(self.export_button)
        column.addLayout(row)
        column.addWidget(self.banner)
        column.addWidget(self.table)

        height = self.fontMetrics().height() + 7
        rows = tensor.size // max(tensor.shape.numpy()[-1], 1) if len(tensor.shape) > 1 else tensor.size
        self.table.setObjectName("values")
        self.table.setAccessibleName("Values")
        self.table.setWordWrap(False)
        self.table.setTabKeyNavigation(False)
        self.table.verticalHeader().setDefaultSectionSize(height)
        self.table.horizontalHeader().setDefaultSectionSize(self.fontMetrics().horizontalAdvance("-0.0001234") + 10)
        self.table.setFixedHeight((min(rows, TABLE_ROWS) + 1) * height + 18)

    def view_state(self) -> tuple[str, tuple[int, int, int, int]]:
        """The slice, the scroll position and the current cell, to go back to after an edit."""
        cell, down, across = self.table.currentIndex(), self.table.verticalScrollBar(), self.table.horizontalScrollBar()
        seen = (down.value(), across.value(), cell.row(), cell.column()) if self.grid else self._wanted_cell
        return self.slicing.text(), seen

    def restore_view_state(self, position: tuple[str, tuple[int, int, int, int]]) -> None:
        self.slicing.setText(position[0])
        self._wanted_cell = position[1]

    def _show_array(self, array: np.ndarray) -> None:
        self._array = array
        self._show_slice()
        down, across, row, column = self._wanted_cell
        if self.grid:
            self.table.setCurrentIndex(self.table.model().index(row, column))
            self.table.updateGeometries()
            self.table.verticalScrollBar().setValue(down)
            self.table.horizontalScrollBar().setValue(across)
        if has_statistics(array):
            self._counting.run(partial(statistics_of, array), self._show_statistics)

    def _show_statistics(self, stats: Statistics) -> None:
        self.statistics = stats
        texts = [element_text(x) for x in (stats.minimum, stats.maximum, stats.mean, stats.deviation)]
        texts.append(f"{stats.sparsity:.2%} zeros")
        texts.append(f"{stats.nans:,}" + (f", and {stats.infinities:,} infinite" if stats.infinities else ""))
        for stat, text in zip(_STAT_NAMES, texts, strict=True):
            self.stat_labels[stat].setText(text)
        self.histogram.show_statistics(stats)

    def _show_slice(self) -> None:
        if self._array is None:
            return
        try:
            self.grid = TensorGrid(self._array, self.slicing.text())
        except StudioError as error:
            self.banner.show_message(str(error), "warning")
            return
        self.banner.show_message("")
        self._cells = _Cells(self.grid, self._writer)
        self.table.setModel(self._cells)
        self.table.horizontalHeader().setStretchLastSection(self.grid.columns == 1)
        if has_statistics(self.grid.values):
            self._sampling.run(self.grid.thumbnail, self.heat_map.show_samples)

    def _show_error(self, error: StudioError) -> None:
        self.banner.show_message(str(error), "bad")
        if self._array is None:
            for part in (self.histogram, self.heat_map, self.table, self.slicing, self.export_button):
                part.hide()

    def _export(self) -> None:
        suggestion = re.sub(r"[^\w-]+", "_", self.name).strip("_")[-80:] or "tensor"
        kinds = "NumPy array or CSV table (*.npy *.csv)"
        window, grid = cast(MainWindow, self.window()), self.grid
        if grid and (path := pickers.pick_save(window, "Save the values", kinds, f"{suggestion}.npy")):
            window.run_job(
                f"Saving {path.name}", lambda: grid.save(path), lambda _: window.notify(f"Saved {path.name}")
            )


class _Cells(QAbstractTableModel):
    def __init__(self, grid: TensorGrid, writer: CellWriter | None) -> None:
        super().__init__()
        self._grid, self._writer = grid, writer

    def rowCount(self, parent: Index | None = None) -> int:
        return self._grid.rows

    def columnCount(self, parent: Index | None = None) -> int:
        return self._grid.columns

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> str | None:
        if role != Role.DisplayRole:
            return None
        is_row = orientation == Qt.Orientation.Vertical
        return self._grid.row_label(section) if is_row else self._grid.column_label(section)

    def data(self, index: Index, role: int = Role.DisplayRole) -> Any:
        if role == Role.TextAlignmentRole:
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        if role not in (Role.DisplayRole, Role.EditRole, Role.ToolTipRole):
            return None
        if (position := self._grid.index_at(index.row(), index.column())) is None:
            return None
        value = self._grid.value_at(index.row(), index.column())
        if role == Role.DisplayRole:
            return element_text(value, digits=4)
        exact = element_text(value) if isinstance(value, bytes) else str(value)
        return exact if role == Role.EditRole else plain_tip(f"{list(position)} = {exact}")

    def flags(self, index: Index) -> Qt.ItemFlag:
        flags = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable
        return flags | Qt.ItemFlag.ItemIsEditable if self._writer else flags

    def setData(self, index: Index, value: Any, role: int = Role.EditRole) -> bool:
        position = self._grid.index_at(index.row(), index.column())
        if self._writer and position is not None and value != self.data(index, Role.EditRole):
            self._writer(position, str(value))
        return False  # the edit arrives as a new model
