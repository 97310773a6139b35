"""What is wrong with the model. Each row leads to its node."""

from PySide6.QtCore import QModelIndex
from PySide6.QtGui import QIcon

from studio.core.model.analysis.validate import Problem
from studio.core.model.formatting import plural
from studio.gui.app.tab import Tab
from studio.gui.app.window import MainWindow
from studio.gui.canvas import Canvas
from studio.gui.canvas.follower import CanvasFollower, Connections
from studio.gui.editing.layouts import STYLE_MARGINS, vbox
from studio.gui.widgets.basic import kind_icon, label
from studio.gui.widgets.virtual_list import Row, RowList


def show_count_on_tab(window: MainWindow) -> None:
    """The panel is usually folded away, so its tab tells whether there is anything to see."""
    area, panel = window.workspace.find_panel("problems")
    index = area.panels.index(panel)

    def update() -> None:
        if window.tab and not window.tab.canvas.analysis.current and counted == [window.tab]:
            return
        counted[:] = [window.tab]
        problems = window.tab.canvas.analysis.problems if window.tab else []
        worst = problems and kind_icon("bad" if problems[0].severity == "error" else "warning")
        area.tabs.setTabText(index, f"{panel.title} ({len(problems):,})" if problems else panel.title)
        area.tabs.setTabIcon(index, worst or QIcon())

    def watch(tab: Tab) -> None:
        tab.canvas.analysis.changed.connect(update)

    counted: list[Tab | None] = []
    for tab in window.tabs:
        watch(tab)
    window.tab_added.connect(watch)
    window.tab_changed.connect(update)
    update()


def count_problems(problems: list[Problem]) -> str:
    errors = sum(problem.severity == "error" for problem in problems)
    counts = ((errors, "error"), (len(problems) - errors, "warning"))
    return ", ".join(plural(count, noun) for count, noun in counts if count)


class ProblemsPanel(CanvasFollower):
    def __init__(self) -> None:
        super().__init__()
        self.problems: list[Problem] = []
        self._icons = {"error": kind_icon("bad"), "warning": kind_icon("warning")}
        self.summary, self.rows = label(role="muted"), RowList("Problems")
        self.rows.selectionModel().currentChanged.connect(self._go_to)
        self.rows.clicked.connect(self._go_to)
        vbox(self.summary, (self.rows, 1), on=self, margins=STYLE_MARGINS)

    def connections(self, canvas: Canvas) -> Connections:
        return [(canvas.analysis.changed, self.refresh)]

    def refresh(self) -> None:
        analysis = self.canvas.analysis if self.canvas else None
        problems = self.problems = analysis.problems if analysis else []
        self.rows.show_rows(len(problems), lambda number: self._row(problems[number]))
        if analysis and not analysis.current:
            self.summary.setText("Checking the model…")
        else:
            found = f"{count_problems(problems)}. Click one to go to its node."
            self.summary.setText(found if problems else "No problems found." if analysis else "")

    def _row(self, problem: Problem) -> Row:
        return Row(self._icons[problem.severity], problem.message, problem.where, tip=str(problem))

    def _go_to(self, index: QModelIndex) -> None:
        if index.isValid() and self.canvas and self.canvas.analysis.current:
            problem = self.problems[index.row()]
            self.canvas.select([] if problem.subject is None else [problem.subject])
