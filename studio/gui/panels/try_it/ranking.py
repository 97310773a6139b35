"""The best classes or the objects found, as bars."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from studio.gui.widgets.theme import colors


class Ranking(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Answer")
        self.entries: list[tuple[str, float]] = []
        self.show_entries([])

    def show_entries(self, entries: list[tuple[str, float]], legend: dict[str, str] | None = None) -> None:
        """`legend` has the colour in which a name is drawn on the picture."""
        self.entries, self._legend = entries, legend or {}
        self.setAccessibleDescription("; ".join(f"{name} {share:.0%}" for name, share in self.entries))
        self.setFixedHeight(len(self.entries) * (self.fontMetrics().height() + 8))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        theme, step = colors(), self.fontMetrics().height() + 8
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for number, (name, share) in enumerate(self.entries):
                row = QRectF(0, number * step + 1, self.width(), step - 3)
                painter.setPen(Qt.PenStyle.NoPen)
                for color, width in ((theme.hover, row.width()), (theme.selected, row.width() * min(share, 1))):
                    painter.setBrush(QColor(color).darker(112 if color == theme.selected and not theme.dark else 100))
                    painter.drawRoundedRect(QRectF(row.left(), row.top(), width, row.height()), 4, 4)
                if name in self._legend:
                    painter.setBrush(QColor(self._legend[name]))
                    painter.drawRoundedRect(QRectF(7, row.center().y() - 5, 10, 10), 2, 2)
                painter.setPen(QColor(theme.text))
                inner = row.adjusted(23 if self._legend else 7, 0, -7, 0)
                shown = self.fontMetrics().elidedText(name, Qt.TextElideMode.ElideRight, int(inner.width()) - 56)
                painter.drawText(inner, Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine, shown)
                painter.drawText(inner, Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignRight, f"{share:.1%}")
