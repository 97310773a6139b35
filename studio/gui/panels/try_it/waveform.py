"""A sound, drawn as its loudness over time."""

import numpy as np
from PySide6.QtCore import QLineF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QSizePolicy, QWidget

from studio.gui.widgets.theme import colors

WAVEFORM_RATE = 16_000
_TALLEST = 260


class Waveform(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("The sound's waveform")
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setMinimumSize(48, 64)
        self.sound: np.ndarray | None = None

    def show_sound(self, sound: np.ndarray | None) -> None:
        if sound is not self.sound:
            self.sound = sound
            self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.sound is None or not self.sound.size:
            return
        ratio, line = self.devicePixelRatio(), self.fontMetrics().height()
        starts = np.linspace(0, len(self.sound), round(self.width() * ratio), endpoint=False).astype(int)
        lows, highs = np.minimum.reduceat(self.sound, starts), np.maximum.reduceat(self.sound, starts)
        reach = min(self.height() - 2 * line, _TALLEST) / 2
        middle, scale = self.height() / 2, reach / (max(-lows.min(), highs.max()) or 1)
        columns = enumerate(zip((middle - lows * scale).tolist(), (middle - highs * scale).tolist(), strict=True))
        with QPainter(self) as painter:
            painter.setPen(QPen(QColor(colors().accent), 0))
            painter.drawLines([QLineF(x / ratio, low + 0.5, x / ratio, high - 0.5) for x, (low, high) in columns])
            painter.setPen(QColor(colors().muted))
            below = self.rect().adjusted(0, int(middle + reach), 0, 0)
            painter.drawText(below, Qt.AlignmentFlag.AlignLeft, "0 s")
            painter.drawText(below, Qt.AlignmentFlag.AlignRight, f"{len(self.sound) / WAVEFORM_RATE:.1f} s")
