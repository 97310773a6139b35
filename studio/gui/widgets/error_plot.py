"""Relative errors on a logarithmic axis, in the window's colours."""

import math
from collections.abc import Sequence

import pyqtgraph as pg
from PySide6.QtCore import QEvent, Qt

from studio.core.compare.report.writers import PLOT_TICKS, plotted
from studio.gui.widgets.theme import colors

_MAX_JOINED_SYMBOLS = 500  # more would only thicken the line, and take long to draw
_SIGNS = {"o": "●", "s": "■", "x": "✖", "star": "★", "t1": "▲"}


class ErrorPlot(pg.PlotWidget):
    """A subclass supplies `add_all_series` and `clicked_at`."""

    _is_drawn = False  # `changeEvent` is called during the base class's constructor

    def __init__(self, name: str) -> None:
        super().__init__(enableMenu=False)
        self.setAccessibleName(name)
        self.getAxis("left").setTicks([[(plotted(error), caption) for error, caption in PLOT_TICKS]])
        self.setYRange(plotted(0), plotted(math.inf), padding=0.05)
        self.showGrid(y=True, alpha=0.2)
        self.marker = pg.InfiniteLine(angle=90)
        self._key: list[str] = []
        self.scene().sigMouseClicked.connect(self._report_click)

    def add_all_series(self) -> None:
        raise NotImplementedError

    def clicked_at(self, x: float) -> None:
        raise NotImplementedError

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange and self._is_drawn:
            self.draw()
        super().changeEvent(event)

    def draw(self) -> None:
        theme, plot = colors(), self.getPlotItem()
        plot.clear()
        if self.backgroundBrush().color().name() != theme.surface:
            self.setBackground(theme.surface)
        for side in ("left", "bottom"):
            self.getAxis(side).setPen(theme.muted)
            self.getAxis(side).setTextPen(theme.muted)
        self._key.clear()
        self.marker.setPen(pg.mkPen(theme.muted, style=Qt.PenStyle.DashLine))
        plot.addItem(self.marker, ignoreBounds=True)
        self.add_all_series()
        plot.setTitle("&emsp;".join(self._key), size="8pt", color=theme.muted)  # up there, the key covers no point
        plot.titleLabel.setMaximumHeight(16)
        plot.layout.setRowFixedHeight(0, 16)
        self._is_drawn = True

    def add_series(
        self, name: str, points: Sequence[tuple[int, float]], color: str, symbol: str, size: int, joined: bool = False
    ) -> None:
        if points:
            places, errors = [place for place, _ in points], [plotted(error) for _, error in points]
            pen = pg.mkPen(color) if joined else None
            shown = None if joined and len(points) > _MAX_JOINED_SYMBOLS else symbol
            self.plot(places, errors, pen=pen, symbol=shown, symbolSize=size, symbolBrush=color, symbolPen=None)
            self._key.append(f'<span style="color: {color}">{_SIGNS[symbol]}</span> {name}')

    def _report_click(self, click: "pg.GraphicsScene.mouseEvents.MouseClickEvent") -> None:
        self.clicked_at(self.getViewBox().mapSceneToView(click.scenePos()).x())
