"""Icons drawn from QtAwesome's Material Design font.

Importing QtAwesome loads and checksums a dozen fonts, which would slow every start, so only its one font is used.
"""

import functools
import importlib.util
import json
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QPoint, QRect, QSize, Qt
from PySide6.QtGui import QColor, QFont, QFontDatabase, QIcon, QIconEngine, QPainter, QPixmap


@functools.cache
def _font() -> tuple[str, dict[str, str]]:
    package = importlib.util.find_spec("qtawesome")
    assert package and package.origin
    folder = Path(package.origin).with_name("fonts")
    loaded = QFontDatabase.addApplicationFont(str(next(folder.glob("materialdesignicons6-*.ttf"))))
    codes = json.loads(next(folder.glob("materialdesignicons6-*.json")).read_bytes())
    return QFontDatabase.applicationFontFamilies(loaded)[0], codes


class _Glyph(QIconEngine):
    def __init__(self, character: str, color: Callable[[], str]) -> None:
        super().__init__()
        self._character, self._color = character, color

    def paint(self, painter: QPainter, rect: QRect, mode: QIcon.Mode, state: QIcon.State) -> None:
        font = QFont(_font()[0])
        font.setPixelSize(max(1, min(rect.width(), rect.height())))
        font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)
        font.setStyleStrategy(QFont.StyleStrategy.NoSubpixelAntialias)
        color = QColor(self._color())
        color.setAlphaF(0.35 if mode == QIcon.Mode.Disabled else 1)
        painter.save()
        painter.setFont(font)
        painter.setPen(color)
        painter.drawText(rect, Qt.AlignmentFlag.AlignCenter, self._character)
        painter.restore()

    def pixmap(self, size: QSize, mode: QIcon.Mode, state: QIcon.State) -> QPixmap:
        pixmap = QPixmap(size)
        pixmap.fill(Qt.GlobalColor.transparent)
        with QPainter(pixmap) as painter:
            self.paint(painter, QRect(QPoint(), size), mode, state)
        return pixmap

    def clone(self) -> QIconEngine:
        return _Glyph(self._character, self._color)


def glyph_icon(name: str, color: Callable[[], str]) -> QIcon:
    """`color` is asked at each painting."""
    return QIcon(_Glyph(chr(int(_font()[1][name.removeprefix("mdi6.")], 16)), color))
