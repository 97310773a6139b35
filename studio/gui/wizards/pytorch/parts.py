"""Rows and tables that line up with the generated forms."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHBoxLayout, QTableWidget, QVBoxLayout, QWidget

from studio.core.formats.contents import Contents
from studio.core.model.specs import format_shape
from studio.gui.forms.form import TITLE_WIDTH
from studio.gui.widgets.basic import label, table

_MOST_LISTED = 5000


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
    made = QWidget()
    column = QVBoxLayout(made)
    column.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        column.addWidget(widget)
    return made


def short_table(name: str, headers: Sequence[str], rows: Sequence[Sequence[object]], most: int) -> QTableWidget:
    """As high as its rows, up to `most` of them."""
    made = table(headers, rows[:_MOST_LISTED])
    made.setAccessibleName(name)
    made.setTabKeyNavigation(False)
    rows_height = min(len(rows), most) * made.verticalHeader().defaultSectionSize()
    scroll_bar = made.horizontalScrollBar().sizeHint().height()
    made.setFixedHeight(made.horizontalHeader().sizeHint().height() + rows_height + scroll_bar + 4)
    return made


def contents_view(contents: Contents) -> QWidget:
    tensors = [(tensor.name, format_shape(tensor.shape), tensor.dtype) for tensor in contents.tensors]
    parts: list[QWidget] = [short_table("Tensors", ("Tensor", "Shape", "Type"), tensors, 7)]
    if len(tensors) > _MOST_LISTED:
        parts.append(label(f"These are the first {_MOST_LISTED:,} of {len(tensors):,}.", "hint"))
    if contents.facts:
        parts.append(short_table("Other entries", ("Entry", "Value"), list(contents.facts.items()), 4))
    return stacked(*parts)
