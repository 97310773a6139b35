"""Help, Check this installation."""

from collections.abc import Callable

import pyqtgraph
from PySide6.QtGui import QFontDatabase, QIcon
from PySide6.QtWidgets import QApplication, QPlainTextEdit

from studio.core.jobs import RESOURCES, StudioError
from studio.core.workflows.doctor import Diagnosis, doctor, window_check
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.app.window import MainWindow
from studio.gui.widgets.basic import Banner, label


def open_doctor(window: MainWindow) -> None:
    dialog = DoctorDialog(window)
    dialog.open()
    dialog.start()


class DoctorDialog(TaskDialog):
    def __init__(self, window: MainWindow) -> None:
        super().__init__(window, "Check this installation", verb="Check")
        what = (
            "This converts, compares and builds the sample, and tries every other engine. Your files are not touched."
        )
        self.body.addWidget(label(what, "muted"))
        self.progress_body.insertWidget(0, label(what, "muted"))
        self.resize(900, 300)

    def work(self) -> Callable[[], Diagnosis]:
        screen = _describe_screen()
        return lambda: doctor([window_check(lambda: screen)])

    def show_result(self, result: Diagnosis) -> None:
        self.back_button.hide()
        self.verdict = Banner()
        self.report = QPlainTextEdit(str(result), readOnly=True)
        self.report.setMinimumHeight(420)
        self.report.setAccessibleName("Report")
        self.report.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.result_body.addWidget(self.verdict)
        self.result_body.addWidget(self.report)
        advice = "" if result.is_healthy else " Installing again may help; if not, put this report in a bug report."
        self.verdict.show_message(result.sentence + advice, "good" if result.is_healthy else "bad")
        copy = self.add_result_button("Copy the report", self._copy)
        copy.setToolTip("Put it on the clipboard, to paste into a bug report")

    def _copy(self) -> None:
        QApplication.clipboard().setText(self.report.toPlainText())
        self.main_window.notify("Copied the report")


def start_and_draw() -> str:
    """For a process that has no window yet."""
    application = QApplication(["model-studio"])
    plot = pyqtgraph.PlotWidget()
    plot.plot([0, 1])
    if plot.grab().isNull() or QIcon(str(RESOURCES / "icons" / "model-studio.svg")).pixmap(32).isNull():
        raise StudioError(f"Qt started on {application.platformName()}, but cannot draw.")
    return _describe_screen()


def _describe_screen() -> str:
    screen = QApplication.primaryScreen()
    size, scale = screen.size(), screen.devicePixelRatio()
    return f"Qt draws on {QApplication.platformName()}, {size.width()}x{size.height()} at {scale:.0%}."
