"""Error against depth."""

from PySide6.QtCore import Signal

from studio.core.compare import Row
from studio.gui.widgets.error_plot import ErrorPlot
from studio.gui.widgets.theme import colors

_FAULTY = ("causes", "differs")


class DepthPlot(ErrorPlot):
    picked = Signal(object)  # a row

    def __init__(self) -> None:
        super().__init__("Relative error against depth")
        self.setMinimumHeight(90)
        self.setMouseEnabled(x=True, y=False)
        self.rows: list[Row] = []

    def show_rows(self, rows: list[Row]) -> None:
        self.rows = [row for row in rows if row.status != "rearranged"]
        self.marker.hide()
        self.draw()
        self.enableAutoRange(x=True)

    def mark(self, row: Row) -> None:
        self.marker.setValue(row.depth + 1)
        self.marker.setVisible(row.kind != "output")

    def add_all_series(self) -> None:
        theme, every = colors(), [(row.depth + 1, row.relative) for row in self.rows]
        own = [(row.depth + 1, row.own.relative) for row in self.rows if row.own and row.status not in _FAULTY]
        faults = [(row.depth + 1, row.relative) for row in self.rows if row.status in _FAULTY]
        self.add_series("Error", every, theme.accent, "o", 4, joined=True)
        self.add_series("The layer's own", own, theme.good, "s", 4)
        self.add_series("At fault", faults, theme.bad, "x", 12)

    def clicked_at(self, x: float) -> None:
        if self.rows:
            self.picked.emit(min(self.rows, key=lambda row: abs(row.depth + 1 - x)))
