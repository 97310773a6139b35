"""What the inspector's pages have in common."""

from collections.abc import Callable, Iterable
from functools import partial

import onnx_ir as ir
from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import (
    QHBoxLayout,
    QLabel,
    QMenu,
    QPlainTextEdit,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from studio.core.layout.tag_text import tag_facts
from studio.core.layout.tags import Tag
from studio.core.model.formatting import constant_tensor, small_tensor_text
from studio.core.model.subgraphs import node_label
from studio.gui.canvas import Canvas
from studio.gui.inspector.editors import Editors, Inspected
from studio.gui.inspector.parts import Link, PropertyGrid, paragraph
from studio.gui.inspector.tensor_view import TensorView
from studio.gui.widgets.basic import Banner, ElidedLabel, button, clear_layout, label

MAX_LISTED = 40
MAX_BUTTONS = 2
MAX_UNBROKEN_LENGTH = 30


class Page(QWidget):
    def __init__(self, canvas: Canvas, editors: Editors, title: str, subtitle: str = "") -> None:
        super().__init__()
        self.canvas, self.editors = canvas, editors
        self.tensor_view: TensorView | None = None
        self._updates: list[Callable[[], object]] = []
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(14, 12, 12, 14)
        self.column.setSpacing(7)
        self.column.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.title = ElidedLabel(title, "title")
        self.column.addWidget(self.title)
        if subtitle:
            self.column.addWidget(paragraph(subtitle, "muted"))

    def follow_analysis(self) -> None:
        """Updates what depends on inferred shapes in place, so that typing in the page is not disturbed."""
        for update in self._updates:
            update()

    def after_each_analysis(self, update: Callable[[], object]) -> None:
        self._updates.append(update)
        update()

    def heading(self, text: str) -> None:
        self.column.addSpacing(7)
        self.column.addWidget(label(text, "heading"))

    def add_properties(self, heading: str = "") -> PropertyGrid:
        if heading:
            self.heading(heading)
        properties = PropertyGrid()
        self.column.addLayout(properties)
        return properties

    def add_actions(self, subject: Inspected) -> None:
        self.add_buttons(self.editors.actions(subject))

    def add_buttons(self, actions: list[QAction]) -> None:
        if not actions:
            return
        row = QHBoxLayout()
        shown = actions if len(actions) <= MAX_BUTTONS else actions[:1]
        for action in actions:
            if action.parent() is None:
                action.setParent(self)
        for action in shown:
            row.addWidget(_button_for(action))
        if len(shown) < len(actions):
            more = button("More")
            more.setMenu(QMenu(more))
            more.menu().addActions(actions[len(shown) :])
            row.addWidget(more)
        row.addStretch()
        self.column.addLayout(row)

    def add_problems(self, subject: ir.Node | ir.Value) -> None:
        banners = QVBoxLayout()
        self.column.addLayout(banners)

        def update() -> None:
            clear_layout(banners)
            for problem in [problem for problem in self.canvas.analysis.problems if problem.subject is subject][:5]:
                banner = Banner(problem.message, "bad" if problem.severity == "error" else "warning")
                banner.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
                banners.addWidget(banner)

        self.after_each_analysis(update)

    def add_tag(self, tag: Tag) -> None:
        """Say how a mark quantizes, and link to its nodes, which have no cards to click."""
        properties = self.add_properties(f"Quantized to {tag.label}")
        for name, text in tag_facts(tag).items():
            properties.add(name, text)
        for number, node in enumerate(tag.nodes[:MAX_LISTED]):
            properties.add("" if number else "Nodes", self.link_to(node), paragraph(node.op_type, "hint"))

    def add_metadata(self, entries: dict[str, str]) -> None:
        if entries:
            properties = self.add_properties("Metadata")
            for name, text in list(entries.items())[:MAX_LISTED]:
                properties.add(
                    name, text if len(text) <= 200 and max(map(len, text.split()), default=0) < 26 else _long_text(text)
                )

    def type_label(self, value: ir.Value, role: str = "hint") -> QLabel:
        widget = paragraph("", role)
        listed = None if (tensor := constant_tensor(value)) is None else small_tensor_text(tensor)
        suffix = "" if listed is None else f" = {listed}"

        def update() -> None:
            text = str(self.canvas.analysis.type_of(value))
            widget.setText((text.replace("×", " × ") if len(text) > MAX_UNBROKEN_LENGTH else text) + suffix)

        self.after_each_analysis(update)
        return widget

    def link_to(self, subject: ir.Node | ir.Value) -> Link:
        text = node_label(subject) if isinstance(subject, ir.Node) else subject.name or "(no name)"
        return Link(text, partial(self.canvas.select, [subject]))

    def add_values(self, heading: str, values: Iterable[tuple[str, ir.Value | None]]) -> None:
        properties, entries = self.add_properties(heading), list(values)
        for name, value in entries[:MAX_LISTED]:
            if value is None or not value.name:
                properties.add(name, paragraph("not connected", "muted"))
            else:
                properties.add(name, self.link_to(value), self.type_label(value))
        self._add_remainder(len(entries))

    def list_values(self, heading: str, values: list[ir.Value]) -> None:
        """List values without the captions that `add_values` gives them."""
        if values:
            self.heading(heading)
        for value in values[:MAX_LISTED]:
            pair = QVBoxLayout()
            pair.setSpacing(0)
            pair.addWidget(self.link_to(value))
            pair.addWidget(self.type_label(value))
            self.column.addLayout(pair)
        self._add_remainder(len(values))

    def _add_remainder(self, count: int) -> None:
        if count > MAX_LISTED:
            self.column.addWidget(paragraph(f"and {count - MAX_LISTED:,} more", "muted"))


def _button_for(action: QAction) -> QWidget:
    widget = button(action.text(), action.trigger)
    widget.setIcon(action.icon())
    widget.setToolTip(action.toolTip())
    widget.setEnabled(action.isEnabled())
    widget.setMinimumWidth(40)
    return widget


def _long_text(text: str) -> QWidget:
    box = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
    box.setPlainText(text[:100_000])
    box.setFixedHeight(72 if len(text) > 50 else 48)
    return box
