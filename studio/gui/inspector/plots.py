"""A tensor's histogram and heat map."""

import numpy as np
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from studio.core.model.analysis.statistics import Statistics
from studio.core.model.formatting import element_text
from studio.gui.canvas.style import canvas_font
from studio.gui.widgets.image_views import NEGATIVE, NOT_FINITE, POSITIVE, color_limit, heatmap_image
from studio.gui.widgets.theme import colors

CAPTION_HEIGHT = 16


class _Plot(QWidget):
    def __init__(self, name: str, height: int) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setFixedHeight(height)

    def plot_area(self) -> QRectF:
        return QRectF(0, 0, self.width(), self.height() - CAPTION_HEIGHT)

    def caption(self, painter: QPainter, text: str, side: Qt.AlignmentFlag, color: str) -> None:
        painter.setFont(canvas_font(11).font)
        painter.setPen(QColor(color))
        painter.drawText(self.rect(), side | Qt.AlignmentFlag.AlignBottom, text)


class Histogram(_Plot):
    def __init__(self) -> None:
        super().__init__("Histogram", 86)
        self._stats: Statistics | None = None

    def show_statistics(self, stats: Statistics) -> None:
        self._stats = stats
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        stats, area, theme = self._stats, self.plot_area(), colors()
        if stats is None or not stats.histogram:
            return
        step, tallest = area.width() / len(stats.histogram), max(stats.histogram)
        with QPainter(self) as painter:
            painter.fillRect(QRectF(0, area.bottom(), area.width(), 1), QColor(theme.border))
            for number, count in enumerate(stats.histogram):
                height = max(area.height() * count / tallest, 2) if count else 0  # a lone outlier still shows
                painter.fillRect(QRectF(number * step, area.bottom() - height, step - 1, height), QColor(theme.accent))
            self.caption(painter, element_text(stats.minimum, 4), Qt.AlignmentFlag.AlignLeft, theme.muted)
            self.caption(painter, element_text(stats.maximum, 4), Qt.AlignmentFlag.AlignRight, theme.muted)


class HeatMap(_Plot):
    def __init__(self) -> None:
        super().__init__("Heat map", 136)
        self.samples, self._limit = np.zeros((0, 0)), 0.0
        self.setToolTip("The first axis runs down and the others across. Values that are not finite are magenta.")

    def show_samples(self, samples: np.ndarray) -> None:
        self.samples, self._limit = samples, color_limit(samples)
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self.samples.size:
            return
        with QPainter(self) as painter:
            painter.drawImage(self.plot_area(), heatmap_image(self.samples, self._limit, nan=NOT_FINITE))
            painter.setPen(QColor(colors().border))
            painter.drawRect(self.plot_area().adjusted(0, 0, -1, -1))
            self.caption(painter, f"■ −{self._limit:.3g}", Qt.AlignmentFlag.AlignLeft, NEGATIVE)
            self.caption(painter, f"+{self._limit:.3g} ■", Qt.AlignmentFlag.AlignRight, POSITIVE)
