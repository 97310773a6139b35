"""Error against depth."""

import math

import pyqtgraph as pg
from PySide6.QtCore import QEvent, Qt, Signal

from studio.core.compare import Row
from studio.core.compare.reports import PLOT_TICKS, plotted
from studio.gui.theme import colors

_FAULTY = ("causes", "differs")


class DepthPlot(pg.PlotWidget):
    picked = Signal(object)  # a row

    def __init__(self) -> None:
        super().__init__(enableMenu=False)
        self.setAccessibleName("Relative error against depth")
        self.setMinimumHeight(90)
        self.setMouseEnabled(x=True, y=False)
        self.getAxis("left").setTicks([[(plotted(error), caption) for error, caption in PLOT_TICKS]])
        self.setYRange(plotted(0), plotted(math.inf), padding=0.05)
        self.showGrid(y=True, alpha=0.2)
        self.rows: list[Row] = []
        self._marker = pg.InfiniteLine(angle=90)
        self.scene().sigMouseClicked.connect(self._pick)

    def show_rows(self, rows: list[Row]) -> None:
        self.rows = [row for row in rows if row.status != "rearranged"]
        self._marker.hide()
        self._draw()
        self.enableAutoRange(x=True)

    def mark(self, row: Row) -> None:
        self._marker.setValue(row.depth + 1)
        self._marker.setVisible(row.kind != "output")

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange and vars(self).get("rows"):
            self._draw()
        super().changeEvent(event)

    def _draw(self) -> None:
        theme, plot = colors(), self.getPlotItem()
        plot.clear()
        if self.backgroundBrush().color().name() != theme.surface:
            self.setBackground(theme.surface)
        for side in ("left", "bottom"):
            self.getAxis(side).setPen(theme.muted)
            self.getAxis(side).setTextPen(theme.muted)
        legend = plot.addLegend(offset=(6, 2), labelTextColor=theme.muted, verSpacing=-9)
        legend.setLabelTextColor(theme.muted)
        self._marker.setPen(pg.mkPen(theme.muted, style=Qt.PenStyle.DashLine))
        plot.addItem(self._marker, ignoreBounds=True)
        own = [(row, row.own.relative) for row in self.rows if row.own and row.status not in _FAULTY]
        faults = [(row, row.relative) for row in self.rows if row.status in _FAULTY]
        self._series("Relative error", [(row, row.relative) for row in self.rows], theme.accent, "o", 4, joined=True)
        self._series("The layer's own", own, theme.good, "s", 4)
        self._series("At fault", faults, theme.bad, "x", 12)

    def _series(
        self, name: str, points: list[tuple[Row, float]], color: str, symbol: str, size: int, joined: bool = False
    ) -> None:
        if points:
            depths, errors = [row.depth + 1 for row, _ in points], [plotted(error) for _, error in points]
            pen = pg.mkPen(color) if joined else None
            self.plot(
                depths, errors, name=name, pen=pen, symbol=symbol, symbolSize=size, symbolBrush=color, symbolPen=None
            )

    def _pick(self, click: "pg.GraphicsScene.mouseEvents.MouseClickEvent") -> None:
        if self.rows:
            depth = self.getViewBox().mapSceneToView(click.scenePos()).x() - 1
            self.picked.emit(min(self.rows, key=lambda row: abs(row.depth - depth)))
