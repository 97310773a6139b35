"""Starts the program's window."""

import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from PySide6.QtCore import QEvent, QObject, QTimer
from PySide6.QtGui import QFileOpenEvent, QIcon
from PySide6.QtWidgets import QApplication

from studio.core.jobs import RESOURCES, StudioError, as_studio_error, atomic_write
from studio.core.jobs.logs import start_log
from studio.core.jobs.wire import resolve
from studio.core.model.operators import schema_for
from studio.gui.app.window import MainWindow
from studio.gui.background.garbage_collection import GarbageCollector
from studio.gui.background.jobs import in_background, running_jobs, stop_all_jobs
from studio.gui.preloading import preload_on_demand
from studio.gui.settings import settings
from studio.gui.widgets import theme

# Each is called with the window after the first paint, so that it does not delay the start.
EXTENSIONS: list[str] = [
    "studio.gui.editing.install:install",
    "studio.gui.devices.asking:install",
    "studio.gui.panels.variants:install",
    "studio.gui.wizards.library:take_dropped_settings",
    "studio.gui.panels.problems:show_count_on_tab",
    "studio.gui.panels.comparison:take_dropped_results",
    "studio.gui.panels.try_it:take_dropped_files",
    "studio.gui.wizards.evaluate:take_dropped_datasets",
]


class MacFileOpenFilter(QObject):
    """On macOS, "Open with" sends the application an event, and no argument."""

    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self._open = window.open_paths
        cast(QApplication, QApplication.instance()).installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QFileOpenEvent):
            self._open([Path(event.file())])
        return isinstance(event, QFileOpenEvent)


def set_up(application: QApplication) -> None:
    application.setApplicationName("Model Studio")
    application.setDesktopFileName("model-studio")
    application.setWindowIcon(QIcon(str(RESOURCES / "icons" / "model-studio.svg")))
    application.setStyle("Fusion")
    if sys.platform == "linux":
        font = application.font()
        font.setPointSizeF(min(max(font.pointSizeF(), 9.5), 10))
        application.setFont(font)
    _follow_theme()
    application.styleHints().colorSchemeChanged.connect(_follow_theme)


def extend(window: MainWindow) -> None:
    for extension in EXTENSIONS:
        resolve(extension)(window)
    # While the user looks for a file, load what its first paint needs.
    window.panel("outline")
    window.panel("inspector")
    schema_for("", "Conv")


def keep_responsive(window: MainWindow) -> None:
    # Qt calls into Python hundreds of times for one frame, and each call waits this long for the GIL.
    sys.setswitchinterval(0.0001)
    collector = GarbageCollector(window)
    window.tab_removed.connect(collector.request_full_collection)
    cast(QApplication, QApplication.instance()).applicationStateChanged.connect(collector.collect_if_inactive)
    preload_on_demand(window)


def run(paths: Sequence[Path], screenshot: Path | None = None) -> int:
    start_log()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    application = QApplication(["model-studio"])
    set_up(application)
    window = MainWindow()
    keep_responsive(window)
    if sys.platform == "darwin":
        MacFileOpenFilter(window)

    def show_uncaught(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        if isinstance(error, Exception):
            window.report_error(error)

    sys.excepthook = show_uncaught
    if screenshot:
        window.failed.connect(_quit_with_message)
    started = False

    def on_first_paint() -> None:
        nonlocal started
        if not started:
            started = True
            if screenshot:
                QTimer.singleShot(0, window, lambda: _save_and_quit(window, screenshot))
            else:
                in_background(
                    window, lambda: list(map(resolve, EXTENSIONS)), lambda _: extend(window), window.report_error
                )

    window.tab_added.connect(lambda tab: tab.canvas.painted.connect(on_first_paint))
    window.tab_added.connect(lambda tab: tab.view_changed.connect(on_first_paint))  # a project shows no graph
    window.failed.connect(on_first_paint)
    # As tall as the screen, the window would have its status bar pushed off it by the title bar.
    window.showMaximized() if window.height() >= window.screen().availableSize().height() else window.show()
    QTimer.singleShot(0, window, lambda: _open_at_start(window, paths, on_first_paint))
    status = application.exec()
    stop_all_jobs()
    return status


def _open_at_start(window: MainWindow, paths: Sequence[Path], nothing_to_paint: Callable[[], None]) -> None:
    window.open_paths(paths)
    if not window.running_jobs:
        nothing_to_paint()
    for job in window.running_jobs:
        job.finished.connect(lambda: None if window.tabs else nothing_to_paint())


def _follow_theme() -> None:
    theme.apply_theme(cast(theme.Choice, settings().value("theme", "system")))


def _save_and_quit(window: MainWindow, path: Path) -> None:
    if not window.tabs and running_jobs():  # a wizard is still looking at its file
        QTimer.singleShot(50, window, lambda: _save_and_quit(window, path))
        return
    with atomic_write(path) as partial:
        if not (QApplication.activeModalWidget() or window).grab().save(str(partial)):
            raise StudioError(f"{path.name} could not be saved as a picture.", "Give a name that ends in .png.")
    QApplication.exit(0)


def _quit_with_message(error: Exception) -> None:
    print(as_studio_error(error), file=sys.stderr)
    QApplication.exit(2)
