"""The table of classes, beside the confusion matrix or the precision-recall curves."""

from PySide6.QtCore import QEvent, QRectF, Qt, Signal
from PySide6.QtGui import QPainter, QPaintEvent, QResizeEvent
from PySide6.QtSvg import QSvgRenderer
from PySide6.QtWidgets import QHBoxLayout, QLineEdit, QSizePolicy, QTabBar, QVBoxLayout, QWidget

from studio.core.tasks.metrics.base import Score
from studio.core.workflows.evaluate import Evaluation, charts
from studio.core.workflows.evaluate.class_table import ClassRow, class_columns, class_rows
from studio.gui.widgets.basic import label
from studio.gui.widgets.sortable_table import SortableTable
from studio.gui.widgets.theme import colors

_FEWEST_CLASSES, _LARGEST_ZOOM = 8, 1.7


class ClassesPage(QWidget):
    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__()
        self._scores = [model.score for model in evaluation.models]
        self._rows, self._columns = class_rows(evaluation), class_columns(evaluation)
        self.search = QLineEdit(placeholderText="Find a class", clearButtonEnabled=True)
        self.search.setAccessibleName("Find a class")
        self.table, self.chart, self.side = SortableTable("Classes"), ChartView(), QTabBar()
        self._title, self._caption = label(role="heading"), label(role="hint")
        self.side.setAccessibleName("Whose chart")
        for letter in "AB":
            self.side.addTab(letter)

        left, right, top = QVBoxLayout(), QVBoxLayout(), QHBoxLayout()
        left.setSpacing(6)
        left.addWidget(self.search)
        left.addWidget(self.table)
        top.addWidget(self._title, 1)
        top.addWidget(self.side)
        right.setSpacing(2)
        right.addLayout(top)
        right.addWidget(self._caption)
        right.addWidget(self.chart, 1)
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 8, 0, 0)
        row.setSpacing(18)
        row.addLayout(left, 1)
        row.addLayout(right, 1)
        self.side.setVisible(len(self._scores) == 2)
        self.side.setCurrentIndex(len(self._scores) - 1)

        self.search.textChanged.connect(self._filter)
        self.table.chosen.connect(self._show_chart)
        self.side.currentChanged.connect(self._show_chart)
        self.chart.drawn.connect(self._describe)
        self._filter("")
        header = self.table.horizontalHeader()
        header.setStretchLastSection(False)
        for at, column in enumerate(self._columns):
            header.setSectionResizeMode(at, header.ResizeMode.Interactive if column.form else header.ResizeMode.Stretch)
        self._show_chart()

    def _filter(self, text: str) -> None:
        self.table.show_rows(self._columns, [row for row in self._rows if text.casefold() in row.name.casefold()])

    def _show_chart(self, *_: object) -> None:
        row: ClassRow | None = self.table.current
        self.chart.show_score(self._scores[self.side.currentIndex()], row.name if row else None)

    def _describe(self, chart: charts.Chart) -> None:
        self._title.setText(chart.title)
        self._caption.setText(chart.caption)


class ChartView(QWidget):
    """It shows as many classes as fit."""

    drawn = Signal(object)  # the chart

    def __init__(self) -> None:
        super().__init__()
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setMinimumSize(200, 140)
        self._score: Score | None = None
        self._chosen: str | None = None
        self._renderer = QSvgRenderer(self)
        self.shown: charts.Chart | None = None

    def show_score(self, score: Score, chosen: str | None) -> None:
        self._score, self._chosen = score, chosen
        self._draw()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._draw()

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange:
            self._draw()

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.shown:
            own = self._renderer.defaultSize().toSizeF()
            size = own.scaled(self.size().toSizeF().boundedTo(own * _LARGEST_ZOOM), Qt.AspectRatioMode.KeepAspectRatio)
            with QPainter(self) as painter:
                self._renderer.render(painter, QRectF((self.width() - size.width()) / 2, 0, *size.toTuple()))

    def _draw(self) -> None:
        theme = colors()
        palette = charts.Palette(theme.text, theme.muted, theme.border, theme.accent, theme.bad, self.font().family())
        most = max((min(self.width() - 60, self.height() + 40) - charts.MARGIN) // charts.CELL + 1, _FEWEST_CLASSES)
        chart = self._score and charts.chart_of(self._score, palette, most, self._chosen)
        if chart and chart != self.shown:
            self.shown = chart
            self._renderer.load(chart.svg.encode())
            self.setAccessibleName(chart.title)
            self.drawn.emit(chart)
            self.update()
