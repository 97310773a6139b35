"""Imports the dialogs and panels in the background, so that the first click on one does not wait.

They take 55 MB, so that begins only at the first sign that the user wants more than to look at a graph.
"""

import importlib

from PySide6.QtCore import Qt

from studio.core.formats import all_formats
from studio.core.jobs import check_cancelled
from studio.gui.app.actions import ACTIONS
from studio.gui.app.panels import PANELS
from studio.gui.app.views import VIEWS
from studio.gui.app.window import MainWindow
from studio.gui.background.jobs import in_background
from studio.gui.wizards import SOURCE_PAGES


def preload_on_demand(window: MainWindow) -> None:
    for action in (window.action(entry.id) for entry in ACTIONS if entry.menu == "Model"):
        action.hovered.connect(window.task_expected)
        action.triggered.connect(window.task_expected)
    window.task_expected.connect(
        lambda: in_background(window, _preload, lambda _: window.panel("comparison")),
        Qt.ConnectionType.SingleShotConnection,
    )


def _preload() -> None:
    list(all_formats())
    names = [*(action.handler for action in ACTIONS), *(panel.widget for panel in PANELS), *SOURCE_PAGES.values()]
    for name in [*names, *(view.widget for view in VIEWS.values())]:
        check_cancelled()
        if ":" in name:
            importlib.import_module(name.partition(":")[0])
