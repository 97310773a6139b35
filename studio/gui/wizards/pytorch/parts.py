"""Rows and tables that line up with the generated forms."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHBoxLayout, QTableWidget, QVBoxLayout, QWidget

from studio.core.formats.contents import Contents
from studio.core.model.specs import format_shape
from studio.gui.forms.form import TITLE_WIDTH
from studio.gui.widgets.basic import label, table

_MAX_LISTED = 5000


def titled(title: str, *widgets: QWidget) -> QWidget:
    row, heading = QWidget(), label(title)
    heading.setFixedWidth(TITLE_WIDTH)
    heading.setContentsMargins(0, 5, 0, 0)
    line, column = QHBoxLayout(row), QVBoxLayout()
    line.setContentsMargins(0, 0, 0, 0)
    line.addWidget(heading, 0, Qt.AlignmentFlag.AlignTop)
    line.addLayout(column, 1)
    column.setSpacing(2)
    for widget in widgets:
        column.addWidget(widget)
    return row


def stacked(*widgets: QWidget) -> QWidget:
    container = QWidget()
    column = QVBoxLayout(container)
    column.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        column.addWidget(widget)
    return container


def short_table(name: str, headers: Sequence[str], rows: Sequence[Sequence[object]], max_rows: int) -> QTableWidget:
    """As high as its rows, up to `max_rows` of them."""
    widget = table(headers, rows[:_MAX_LISTED])
    widget.setAccessibleName(name)
    widget.setTabKeyNavigation(False)
    rows_height = min(len(rows), max_rows) * widget.verticalHeader().defaultSectionSize()
    scroll_bar = widget.horizontalScrollBar().sizeHint().height()
    widget.setFixedHeight(widget.horizontalHeader().sizeHint().height() + rows_height + scroll_bar + 4)
    return widget


def contents_view(contents: Contents) -> QWidget:
    tensors = [(tensor.name, format_shape(tensor.shape), tensor.dtype) for tensor in contents.tensors]
    parts: list[QWidget] = [short_table("Tensors", ("Tensor", "Shape", "Type"), tensors, 7)]
    if len(tensors) > _MAX_LISTED:
        parts.append(label(f"These are the first {_MAX_LISTED:,} of {len(tensors):,}.", "hint"))
    if contents.facts:
        parts.append(short_table("Other entries", ("Entry", "Value"), list(contents.facts.items()), 4))
    return stacked(*parts)
