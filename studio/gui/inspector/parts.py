"""The small widgets that the inspector's pages are made of. None of them makes the panel wider."""

from collections.abc import Callable

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QAbstractButton, QGridLayout, QLabel, QSizePolicy, QVBoxLayout, QWidget

from studio.gui.widgets.basic import ElidedLabel, label, plain_caption, plain_tip
from studio.gui.widgets.theme import colors

MAX_TEXT_LENGTH = 2000
_MIN_CAPTION_WIDTH, _MAX_CAPTION_WIDTH = 98, 140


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
    """Text that can be copied."""
    made = label(text if len(text) <= MAX_TEXT_LENGTH else f"{text[:MAX_TEXT_LENGTH]}…", role)
    made.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    made.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    if max(map(len, text.split()), default=0) > 20:
        made.setToolTip(plain_tip(text[:MAX_TEXT_LENGTH]))
    return made


class PropertyGrid(QGridLayout):
    """Names on the left, values on the right."""

    def __init__(self) -> None:
        super().__init__()
        self.setColumnMinimumWidth(0, _MIN_CAPTION_WIDTH)
        self.setColumnStretch(1, 1)
        self.setHorizontalSpacing(8)
        self.setVerticalSpacing(5)

    def add(self, name: str, *values: QWidget | str, tip: str = "") -> None:
        caption, row = ElidedLabel(name, "muted"), self.rowCount()
        width = min(caption.fontMetrics().horizontalAdvance(name) + 2, _MAX_CAPTION_WIDTH)
        caption.setMinimumWidth(width := max(width, self.columnMinimumWidth(0)))
        self.setColumnMinimumWidth(0, width)
        caption.setAlignment(Qt.AlignmentFlag.AlignTop)
        caption.setToolTip(plain_tip(f"{name}\n{tip}".strip()))
        stack = QVBoxLayout()
        stack.setSpacing(0)
        for value in values:
            stack.addWidget(paragraph(value) if isinstance(value, str) else value)
        is_text = isinstance(values[0], str | QLabel | Link)
        self.addWidget(caption, row, 0, Qt.AlignmentFlag.AlignTop if is_text else Qt.AlignmentFlag.AlignVCenter)
        self.addLayout(stack, row, 1)
