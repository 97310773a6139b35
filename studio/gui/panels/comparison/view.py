"""One comparison: its sentence, its table, its plots, and its colours on the canvas."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import shiboken6
from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QPushButton, QSplitter, QTabWidget, QWidget

from studio.core.compare import Comparison, Row, compare_sides
from studio.core.compare.report.graph_overlay import error_tints, tensor_names
from studio.core.compare.report.writers import summary_lines, write_report
from studio.gui.app.window import MainWindow
from studio.gui.canvas import Canvas
from studio.gui.editing.layouts import vbox
from studio.gui.panels.comparison.compared_models import ComparedModels
from studio.gui.panels.comparison.graphs import open_graphs
from studio.gui.panels.comparison.rows import RowBrowser
from studio.gui.panels.comparison.tensors import TensorPages
from studio.gui.panels.tinting import Tinter
from studio.gui.widgets import pickers
from studio.gui.widgets.basic import Banner, button, label, scrolling

if TYPE_CHECKING:
    from studio.gui.panels.comparison.plots import DepthPlot

_REPORTS = "Web page (*.html);;Table (*.csv);;JSON (*.json)"


class ComparisonView(QWidget):
    replaced = Signal(object, object)  # a subject, and the one that running it again gave

    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window, self._tinter = window, Tinter()
        self.subject: ComparedModels | None = None
        self._canvas: Canvas | None = None
        self._tensor_names: dict[str, str] = {}
        self._following = False
        self.banner = Banner()
        self.every_layer = self._add_button("Compare every layer", self.compare_every_layer)
        self.graphs = self._add_button(
            "Graphs…", self._show_graphs, "Both graphs side by side, with the changes marked"
        )
        self.report = self._add_button("Report…", self._save_report, "Save as a web page, CSV or JSON")
        self._add_button("Compare…", window.action("compare").trigger, "Choose two models and the test data")

        self.rows, self.tensors, self.summary = RowBrowser(), TensorPages(self), label()
        self.summary.setMargin(8)
        self.plot: DepthPlot | None = None
        self._plot_page = QWidget()
        self.pages = QTabWidget()
        self.pages.addTab(self._plot_page, "Error")
        self.pages.addTab(self.tensors.histograms, "Histograms")
        self.pages.addTab(self.tensors.maps, "Maps")
        self.pages.addTab(scrolling(self.summary), "Summary")
        self._body = QSplitter(childrenCollapsible=False)
        self._body.addWidget(self.rows)
        self._body.addWidget(self.pages)
        self._body.setSizes([560, 380])
        vbox(self.banner, (self._body, 100), on=self).addStretch(1)
        self.rows.table.chosen.connect(self._choose)
        self.rows.paired.connect(self.compare_every_layer)
        self.pages.currentChanged.connect(self._show_tensors)
        # With thousands of layers, the colours, the table and the plot take a while each. The window answers between.
        self._table_timer, self._plot_timer = (QTimer(self, singleShot=True, interval=0) for _ in range(2))
        self._table_timer.timeout.connect(self._fill_table)
        self._plot_timer.timeout.connect(self._fill_plot)

    def show_subject(self, subject: ComparedModels | None, canvas: Canvas | None) -> None:
        if self._canvas and shiboken6.isValid(self._canvas):
            self._canvas.selection_changed.disconnect(self._follow_canvas)
        is_new, self.subject, self._canvas = subject is not self.subject, subject, canvas
        if canvas:
            canvas.selection_changed.connect(self._follow_canvas)
        comparison = subject.comparison if subject else None
        self._show_sentence()
        self._body.setVisible(bool(comparison and (comparison.rows or comparison.outputs)))
        self.every_layer.setVisible(bool(comparison and comparison.sides and not comparison.settings.every_layer))
        self.graphs.setVisible(bool(subject and subject.model_a and subject.model_b and subject.comparison.rows))
        self.report.setVisible(bool(comparison and (comparison.rows or comparison.outputs)))
        shows_a_side = canvas and canvas.model and subject and subject.side_on(canvas)
        self._tensor_names = tensor_names(canvas.model) if canvas and canvas.model and shows_a_side else {}
        self._tint()
        if is_new:
            self.tensors.set_comparison(comparison)
            self._table_timer.start()

    def showEvent(self, event: QShowEvent) -> None:
        self._tint()

    def hideEvent(self, event: QHideEvent) -> None:
        self._tinter.clear()

    def _add_button(self, text: str, slot: Callable[[], object], tip: str = "") -> QPushButton:
        push_button = button(text, slot)
        push_button.setToolTip(tip)
        self.banner.row.addWidget(push_button)
        return push_button

    def _show_sentence(self) -> None:
        subject = self.subject
        if subject is None:
            self.banner.show_message("Compare this model with its source, or with any other, layer by layer.")
        elif self._canvas and not subject.side_on(self._canvas):
            self.banner.show_message(f"Before the model was changed: {subject.comparison.verdict}")
        else:
            self.banner.show_verdict(subject.comparison.verdict)

    def _fill_table(self) -> None:
        if comparison := self.subject and self.subject.comparison:
            sides = [f"{side}: {title}" for side, title in zip("AB", comparison.titles, strict=True)]
            self.summary.setText("\n".join([*sides, "", *summary_lines(comparison)]))
            self.rows.show_comparison(comparison)
            self.pages.setTabVisible(0, bool(comparison.layers))
            self.pages.setCurrentIndex(0 if comparison.layers else self.pages.count() - 1)
            if comparison.first_difference:
                self.rows.reveal(comparison.first_difference)
            self._plot_timer.start()

    def _fill_plot(self) -> None:
        layers = self.subject.comparison.layers if self.subject else []
        if layers and self.plot is None:
            from studio.gui.panels.comparison.plots import DepthPlot  # pyqtgraph is slow to import

            self.plot = DepthPlot()
            self.plot.picked.connect(self.rows.reveal)
            vbox(self.plot, on=self._plot_page)
            self.plot.show()
        if self.plot:
            self.plot.show_rows(layers)
            if row := self.rows.table.current:
                self.plot.mark(row)

    def _tint(self) -> None:
        self._tinter.clear()
        side = self.subject and self.subject.side_on(self._canvas)
        if self.subject and self._canvas and side and self.isVisible() and self.subject.comparison.layers:
            tints, legend = error_tints(self.subject.comparison, side, self._tensor_names)
            self._tinter.tint(self._canvas, tints, legend)

    def _tensor_of(self, row: Row) -> str:
        """The row's tensor name on the canvas, or empty if the row belongs to another graph."""
        assert self.subject
        layer = next((each for each in self.subject.comparison.layers if each.a == row.layer), row)
        side = self.subject.side_on(self._canvas)
        return self._tensor_names.get(getattr(layer, side), "") if side else ""

    def _choose(self, row: Row) -> None:
        if self.plot:
            self.plot.mark(row)
        self._show_tensors()
        if self._canvas and not self._following and (tensor := self._tensor_of(row)):
            self._canvas.select_tensor(tensor)

    def _follow_canvas(self) -> None:
        nodes = self._canvas.selected_nodes() if self._canvas and self.isVisible() else []
        side = self.subject and self.subject.side_on(self._canvas)
        if self.subject is None or not side or len(nodes) != 1:
            return
        names, current = {value.name for value in nodes[0].outputs}, self.rows.table.current
        if current is None or self._tensor_of(current) not in names:
            layers = self.subject.comparison.layers
            self._following = True
            self.rows.table.select(
                next((row for row in layers if self._tensor_names.get(getattr(row, side)) in names), None)
            )
            self._following = False

    def _show_tensors(self) -> None:
        if self.pages.currentWidget() in (self.tensors.histograms, self.tensors.maps):
            self.tensors.show_row(self.rows.table.current)

    def compare_every_layer(self, *pairs: tuple[str, str]) -> None:
        """`pairs` are further layers to pair, by their names in A and in B."""
        subject = self.subject
        assert subject and subject.comparison.sides
        before, sides = subject.comparison.settings, subject.comparison.sides
        settings = dataclasses.replace(before, every_layer=True, pairs=(*before.pairs, *pairs))
        sides = dataclasses.replace(sides, effect=None) if sides.effect == "changes" else sides

        def show(found: Comparison) -> None:
            if shiboken6.isValid(self):
                self.replaced.emit(subject, dataclasses.replace(subject, comparison=found))

        self.every_layer.setEnabled(False)
        job = self._window.run_job("Comparing every layer", lambda: compare_sides(sides, settings), show)
        job.finished.connect(self._allow_running)

    def _allow_running(self) -> None:
        self.every_layer.setEnabled(True)

    def _save_report(self) -> None:
        assert self.subject
        comparison = self.subject.comparison
        suggestion = f"{Path(comparison.titles[1]).stem}-comparison.html"
        if path := pickers.pick_save(self, "Save the report", _REPORTS, suggestion):
            window = self._window
            window.run_job(
                f"Writing {path.name}",
                lambda: write_report(comparison, path),
                lambda _: window.notify(f"Saved {path.name}"),
            )

    def _show_graphs(self) -> None:
        assert self.subject
        open_graphs(self._window, self.subject)
