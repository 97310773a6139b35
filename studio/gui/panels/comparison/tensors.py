"""The selected row's tensors: histograms and feature maps of A, of B and of their difference."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
from PySide6.QtCore import QObject, Qt
from PySide6.QtWidgets import QGridLayout, QSpinBox, QWidget

from studio.core.compare import Comparison, Row, Sides
from studio.core.compare.inspection import tensors_of
from studio.core.jobs import StudioError
from studio.core.model.analysis.feature_maps import feature_maps, maps_of
from studio.core.model.analysis.statistics import Statistics, statistics_of
from studio.core.runtime import Engine
from studio.gui.background.engine_cache import EngineCache, release_all
from studio.gui.background.latest import LatestJob
from studio.gui.editing.layouts import vbox
from studio.gui.inspector.plots import Histogram
from studio.gui.widgets.basic import ElidedLabel
from studio.gui.widgets.image_views import MapView, color_limit

_TITLES = ("A", "B", "B − A")


@dataclass(frozen=True)
class _Fetched:
    arrays: list[np.ndarray]  # the difference is left out where the shapes differ
    stats: list[Statistics]


def _open_both(sides: Sides, stack: ExitStack) -> tuple[Engine, Engine]:
    return stack.enter_context(sides.open_a()), stack.enter_context(sides.open_b())


def _fetch(comparison: Comparison, row: Row, engines: tuple[Engine, Engine]) -> _Fetched:
    found = tensors_of(comparison, row, *engines)
    if any(array.dtype.kind in "OUSc" for array in found):
        raise StudioError("Only real numbers can be drawn.")
    a, b = (array.astype(np.float32, copy=False) for array in found)
    with np.errstate(all="ignore"):
        arrays = [a, b, np.asarray(b - a)] if a.shape == b.shape else [a, b]
    stats = [statistics_of(array) for array in arrays]
    if row.kind == "parameter":  # a weight has no batch: its first axis is as telling as the others
        arrays = [array.reshape(len(array), -1) if array.ndim > 2 else array for array in arrays]
    return _Fetched([array[:1].copy() if array.ndim == 4 else array for array in arrays], stats)


class _Page(QWidget):
    """Three views side by side, under a line that tells what they show."""

    def __init__(self, views: Sequence[QWidget]) -> None:
        super().__init__()
        self.status, self.grid = ElidedLabel(role="muted"), QGridLayout()
        self.views = views
        self.titles = [ElidedLabel(title) for title in _TITLES]
        for column, (title, view) in enumerate(zip(self.titles, self.views, strict=True)):
            title.setAlignment(Qt.AlignmentFlag.AlignCenter)
            self.grid.addWidget(title, 1, column)
            self.grid.addWidget(view, 2, column)
            self.grid.setColumnStretch(column, 1)
        self.grid.addWidget(self.status, 0, 0, 1, 2)
        self.grid.setRowStretch(2, 1)
        self.grid.setHorizontalSpacing(12)
        self.grid.setVerticalSpacing(2)
        vbox(self.grid, on=self, margins=(6, 4, 4, 2))

    def show_count(self, count: int, status: str) -> None:
        self.status.setText(status)
        for number, parts in enumerate(zip(self.titles, self.views, strict=True)):
            for part in parts:
                part.setVisible(number < count)


class TensorPages(QObject):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.histogram_views, self.map_views = [Histogram() for _ in _TITLES], [MapView(title) for title in _TITLES]
        self.histograms, self.maps = _Page(self.histogram_views), _Page(self.map_views)
        self.channel = QSpinBox(minimum=-1, value=-1, prefix="Channel ")
        self.channel.setSpecialValueText("All channels")
        self.channel.setAccessibleName("Channel")
        self.channel.valueChanged.connect(self._draw_maps)
        self.maps.grid.addWidget(self.channel, 0, 2)
        self._latest = LatestJob(self, interrupts=False)
        self._latest.failed.connect(lambda error: self._show_status(str(error)))
        self._comparison: Comparison | None = None
        self._row: Row | None = None
        self._arrays: list[np.ndarray] = []
        self._engines: list[EngineCache[tuple[Engine, Engine]]] = []
        self.destroyed.connect(partial(release_all, self._engines))

    def set_comparison(self, comparison: Comparison | None) -> None:
        release_all(self._engines)
        if comparison and comparison.sides:
            self._engines.append(EngineCache(partial(_open_both, comparison.sides)))
        self._comparison = comparison
        self.show_row(None)

    def show_row(self, row: Row | None) -> None:
        if row is not None and row is self._row:
            return
        self._row = row
        self._latest.drop()
        if row is None or self._comparison is None or not self._engines:
            self._show_status("Choose a row of the table.")
        else:
            self._show_status(f"Running both as far as {row.label}…")
            self._latest.run(partial(self._engines[0].use, partial(_fetch, self._comparison, row)), self._show)

    def _show_status(self, status: str) -> None:
        self._arrays = []
        self.channel.hide()
        for page in (self.histograms, self.maps):
            page.show_count(0, status)

    def _show(self, fetched: _Fetched) -> None:
        assert self._row
        self._arrays = fetched.arrays
        for page in (self.histograms, self.maps):
            page.show_count(len(fetched.arrays), self._row.a)
        for view, stats in zip(self.histogram_views, fetched.stats, strict=False):
            view.show_statistics(stats)
        counts = [0 if (maps := maps_of(array)) is None else len(maps) for array in fetched.arrays]
        self.channel.setMaximum(min(counts) - 1)
        self.channel.setVisible(min(counts) > 1)
        self._draw_maps()

    def _draw_maps(self) -> None:
        chosen = None if self.channel.value() < 0 else [self.channel.value()]
        planes = [feature_maps(array, chosen) for array in self._arrays]
        for number, plane in enumerate(planes):
            limit = color_limit(*planes[:2]) if number < 2 else color_limit(plane)
            self.map_views[number].show_plane(plane, limit)
            self.maps.titles[number].setText(f"{_TITLES[number]}  ±{limit:.2g}")
