"""The jobs of this run of the program, with their logs."""

from PySide6.QtWidgets import QPlainTextEdit, QTreeWidget, QTreeWidgetItem, QWidget

from studio.gui.app.window import MainWindow
from studio.gui.background.jobs import RunningJob
from studio.gui.editing.layouts import STYLE_MARGINS, hbox, vbox
from studio.gui.widgets import theme
from studio.gui.widgets.basic import button, kind_icon

_STATES = {"running": "Running", "done": "Done in {:.1f} s", "failed": "Failed", "cancelled": "Stopped"}


class JobsPanel(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window = window
        self.list = QTreeWidget()
        self.list.setRootIsDecorated(False)
        self.list.setHeaderLabels(["Job", "State"])
        self.list.setColumnWidth(0, 220)
        self.list.setAccessibleName("Jobs")
        self.log = QPlainTextEdit(readOnly=True, placeholderText="Choose a job to see its log.")
        self.log.setAccessibleName("Log")
        self.stop_button = button("Stop this job", self._stop)
        hbox((self.list, 1), (vbox(self.log, self.stop_button), 1), on=self, margins=STYLE_MARGINS)
        self._shown: list[RunningJob] = []
        self.list.currentItemChanged.connect(self._show_chosen)
        window.jobs_changed.connect(self._refill)
        self._refill()

    def set_tab(self, tab: object) -> None:
        """Jobs belong to the window, not to a tab."""

    def _chosen(self) -> RunningJob | None:
        row = self.list.currentIndex().row()
        return self._shown[row] if 0 <= row < len(self._shown) else None

    def _refill(self) -> None:
        chosen, known = self._chosen(), set(self._shown)
        self._shown = self._window.jobs[::-1]
        self.list.clear()
        for job in self._shown:
            state = _STATES[job.state].format(job.seconds)
            item = QTreeWidgetItem(self.list, [job.title, state])
            kind = {"done": kind_icon("good"), "failed": kind_icon("bad"), "cancelled": kind_icon("warning")}
            item.setIcon(0, kind.get(job.state) or theme.icon("mdi6.progress-clock", "accent"))
            if job not in known:
                job.logged.connect(self._show_chosen)
            if job is (chosen if chosen in self._shown else self._shown[0]):
                self.list.setCurrentItem(item)
        self._show_chosen()

    def _show_chosen(self) -> None:
        job = self._chosen()
        self.stop_button.setEnabled(job is not None and job.state == "running")
        self.log.setPlainText("\n".join(job.log) if job else "")
        self.log.verticalScrollBar().setValue(self.log.verticalScrollBar().maximum())

    def _stop(self) -> None:
        if job := self._chosen():
            job.cancel()
