"""The building blocks of the inspector's pages."""

from collections.abc import Callable, Iterable
from functools import partial

import onnx_ir as ir
from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QAction, QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QAbstractButton,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QMenu,
    QPlainTextEdit,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from studio.core.model.places import node_label
from studio.core.model.wording import constant_tensor, small_tensor_text
from studio.gui.canvas import Canvas
from studio.gui.inspector.editors import Editors
from studio.gui.theme import colors
from studio.gui.widgets import Banner, ElidedLabel, button, clear_layout, label, plain_caption, plain_tip

MOST_LISTED = 40
MOST_BUTTONS = 2
LONGEST_TEXT = 2000
LONGEST_UNBROKEN = 30


class Link(QAbstractButton):
    def __init__(self, text: str, follow: Callable[[], object]) -> None:
        super().__init__()
        self._words = " ".join(text[:500].split())
        self.setText(plain_caption(text))
        self.setToolTip(plain_tip(text))
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.setAttribute(Qt.WidgetAttribute.WA_Hover)
        self.clicked.connect(lambda: follow())

    def sizeHint(self) -> QSize:
        return QSize(60, self.fontMetrics().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        font = self.font()
        font.setUnderline(self.underMouse() or self.hasFocus())
        with QPainter(self) as painter:
            painter.setFont(font)
            painter.setPen(QColor(colors().accent))
            shown = self.fontMetrics().elidedText(self._words, Qt.TextElideMode.ElideMiddle, self.width())
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, shown)


def paragraph(text: str, role: str = "") -> QLabel:
    """Text that can be copied, and that never makes the panel wider."""
    made = label(text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…", role)
    made.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    made.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    made.setWordWrap(True)
    if max(map(len, text.split()), default=0) > 20:
        made.setToolTip(plain_tip(text[:LONGEST_TEXT]))
    return made


class Facts(QGridLayout):
    """Names on the left, values on the right."""

    def __init__(self) -> None:
        super().__init__()
        self.setColumnMinimumWidth(0, 98)
        self.setColumnStretch(1, 1)
        self.setHorizontalSpacing(8)
        self.setVerticalSpacing(5)

    def add(self, name: str, *values: QWidget | str, tip: str = "") -> None:
        caption, row = ElidedLabel(name, "muted"), self.rowCount()
        caption.setMinimumWidth(98)
        caption.setAlignment(Qt.AlignmentFlag.AlignTop)
        caption.setToolTip(plain_tip(f"{name}\n{tip}".strip()))
        stack = QVBoxLayout()
        stack.setSpacing(0)
        for value in values:
            stack.addWidget(paragraph(value) if isinstance(value, str) else value)
        is_text = isinstance(values[0], str | QLabel | Link)
        self.addWidget(caption, row, 0, Qt.AlignmentFlag.AlignTop if is_text else Qt.AlignmentFlag.AlignVCenter)
        self.addLayout(stack, row, 1)


class Page(QWidget):
    def __init__(self, canvas: Canvas, editors: Editors, title: str, subtitle: str = "") -> None:
        super().__init__()
        self.canvas, self.editors = canvas, editors
        self._updates: list[Callable[[], object]] = []
        held = vars(self)
        self.destroyed.connect(lambda: held.clear())  # its callbacks refer back to it, and would keep the model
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

    def facts(self, heading: str = "") -> Facts:
        if heading:
            self.heading(heading)
        facts = Facts()
        self.column.addLayout(facts)
        return facts

    def add_actions(self, subject: ir.Model | ir.Node | ir.Value) -> None:
        actions = self.editors.actions(subject)
        if not actions:
            return
        row = QHBoxLayout()
        shown = actions if len(actions) <= MOST_BUTTONS else actions[:1]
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

    def add_metadata(self, entries: dict[str, str]) -> None:
        if entries:
            facts = self.facts("Metadata")
            for name, text in list(entries.items())[:MOST_LISTED]:
                facts.add(
                    name, text if len(text) <= 200 and max(map(len, text.split()), default=0) < 26 else _long_text(text)
                )

    def type_label(self, value: ir.Value, role: str = "hint") -> QLabel:
        made = paragraph("", role)
        listed = None if (tensor := constant_tensor(value)) is None else small_tensor_text(tensor)
        suffix = "" if listed is None else f" = {listed}"

        def update() -> None:
            text = str(self.canvas.analysis.type_of(value))
            made.setText((text.replace("×", " × ") if len(text) > LONGEST_UNBROKEN else text) + suffix)

        self.after_each_analysis(update)
        return made

    def link_to(self, subject: ir.Node | ir.Value) -> Link:
        text = node_label(subject) if isinstance(subject, ir.Node) else subject.name or "(no name)"
        return Link(text, partial(self.canvas.select, [subject]))

    def add_values(self, heading: str, values: Iterable[tuple[str, ir.Value | None]]) -> None:
        facts, entries = self.facts(heading), list(values)
        for name, value in entries[:MOST_LISTED]:
            if value is None or not value.name:
                facts.add(name, paragraph("not connected", "muted"))
            else:
                facts.add(name, self.link_to(value), self.type_label(value))
        self.add_remainder(len(entries))

    def add_remainder(self, count: int) -> None:
        if count > MOST_LISTED:
            self.column.addWidget(paragraph(f"and {count - MOST_LISTED:,} more", "muted"))


def _button_for(action: QAction) -> QWidget:
    made = button(action.text(), action.trigger)
    made.setIcon(action.icon())
    made.setToolTip(action.toolTip())
    made.setEnabled(action.isEnabled())
    made.setMinimumWidth(40)
    return made


def _long_text(text: str) -> QWidget:
    box = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
    box.setPlainText(text[:100_000])
    box.setFixedHeight(72 if len(text) > 50 else 48)
    return box
