"""The canvas's colours and fonts in each theme."""

import re
import threading
from functools import cache, lru_cache

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QGuiApplication

from studio.core.layout.cards import TEXT_SIZE, TITLE_SIZE
from studio.core.layout.operator_families import Family
from studio.gui.widgets.theme import Colors

_HUES = {
    Family.LAYER: "#3566d6",
    Family.ACTIVATION: "#d4572a",
    Family.POOL: "#188a6e",
    Family.NORMALIZATION: "#8a4fd0",
    Family.ARITHMETIC: "#55627a",
    Family.SHAPE: "#8b95a7",
    Family.DATA: "#a87410",
    Family.QUANTIZATION: "#0e86a8",
    Family.CONTROL: "#c03a7e",
    Family.CUSTOM: "#6b7f22",
    Family.TERMINAL: "#8b95a7",
    Family.BROKEN: "#d23b40",
    Family.GROUP: "#7f93bd",
}
# Operators that do the work are solid. Those in between are pale, so that the eye passes over them.
_SOLID = (Family.LAYER, Family.NORMALIZATION, Family.POOL, Family.CONTROL, Family.CUSTOM, Family.BROKEN)
_HEAT = ("#f3e9c0", "#f7c548", "#ef7d30", "#c81e3a")
_UNPRINTABLE = re.compile("[\x00-\x1f\ufffe\uffff]")  # SVG cannot hold these

# By increasing priority: a closed group shows the highest mark inside it.
MARKS = ("match", "added", "changed", "warning", "removed", "doomed", "error")
MARK_SIGNS = {"match": "•", "added": "+", "changed": "≠", "warning": "!", "removed": "−", "doomed": "×", "error": "!"}


def blend(base: QColor | str, over: QColor | str, fraction: float) -> QColor:
    first, second = QColor(base), QColor(over)
    red, green, blue = (
        round(a + (b - a) * fraction)
        for a, b in ((first.red(), second.red()), (first.green(), second.green()), (first.blue(), second.blue()))
    )
    return QColor(red, green, blue)


def heat(fraction: float) -> QColor:
    position = min(max(fraction, 0.0), 1.0) * (len(_HEAT) - 1)
    step = min(int(position), len(_HEAT) - 2)
    return blend(_HEAT[step], _HEAT[step + 1], position - step)


class Style:
    def __init__(self, theme: Colors) -> None:
        self.canvas, self.surface = QColor(theme.canvas), QColor(theme.surface)
        self.text, self.muted, self.border = QColor(theme.text), QColor(theme.muted), QColor(theme.border)
        self.accent, self.on_accent = QColor(theme.accent), QColor(theme.on_accent)
        self.follows = QColor(theme.good)
        self.edge = blend(theme.canvas, theme.muted, 0.7)
        self.faint_edge = blend(theme.canvas, theme.muted, 0.2)
        self.frames = [blend(theme.canvas, _HUES[Family.GROUP], fraction) for fraction in (0.06, 0.12)]
        self.frame_line = blend(theme.canvas, _HUES[Family.GROUP], 0.38)
        self.hue = {kind: QColor(hue) for kind, hue in _HUES.items()}
        self.header, self.ink, self.line = {}, {}, {}
        for kind, hue in _HUES.items():
            solid = kind in _SOLID
            pale = blend(theme.surface, hue, 0.30 if theme.dark else 0.14)
            self.header[kind] = QColor(hue) if solid else pale
            self.ink[kind] = QColor("white") if solid else blend(hue, theme.text, 0.62 if theme.dark else 0.35)
            self.line[kind] = QColor(hue) if solid else blend(theme.surface, hue, 0.62)
        self.header[Family.TERMINAL], self.ink[Family.TERMINAL] = blend(theme.text, theme.canvas, 0.1), self.canvas
        self.line[Family.TERMINAL] = self.header[Family.TERMINAL]
        self.header[Family.GROUP], self.ink[Family.GROUP] = self.surface, self.text
        self.ink[Family.SHAPE] = self.muted
        mark_colors = (theme.warning, theme.good, theme.warning, theme.warning, theme.bad, theme.bad, theme.bad)
        self.mark = {mark: QColor(color) for mark, color in zip(MARKS, mark_colors, strict=True)}


@cache
def style_for(theme: Colors) -> Style:
    return Style(theme)


class CanvasFont:
    """A font that scales smoothly, and caches elided texts."""

    def __init__(self, size: int, bold: bool) -> None:
        self.font = QFont(QGuiApplication.font())
        self.font.setPixelSize(size)
        self.font.setWeight(QFont.Weight.DemiBold if bold else QFont.Weight.Normal)
        self.font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)
        self._metrics = QFontMetricsF(self.font)
        self.rise = self._metrics.capHeight() / 2  # from the middle of a line to its baseline
        self.fit = lru_cache(maxsize=8192)(self._fit)

    def _fit(self, text: str, available: float) -> tuple[str, float]:
        """The text, shortened if it must be, and its width."""
        line = _UNPRINTABLE.sub("\ufffd", " ".join(text[:400].split()))
        fitted = self._metrics.elidedText(line, Qt.TextElideMode.ElideMiddle, available)
        return fitted, self._metrics.horizontalAdvance(fitted)


_per_thread = threading.local()  # pictures are exported on other threads, and Qt's fonts may not be shared


def canvas_font(size: int = TEXT_SIZE, bold: bool = False) -> CanvasFont:
    fonts = vars(_per_thread)
    return fonts.get(f"{size} {bold}") or fonts.setdefault(f"{size} {bold}", CanvasFont(size, bold))


def title_font() -> CanvasFont:
    return canvas_font(TITLE_SIZE, True)
