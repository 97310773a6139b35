"""Handlers of the window's simple actions."""

from PySide6.QtWidgets import QMessageBox

from studio import __version__
from studio.core.jobs.logs import log_path
from studio.gui.app.views import VARIANTS
from studio.gui.app.window import MainWindow
from studio.gui.canvas import Canvas
from studio.gui.canvas.view import QUANTIZE_NODES
from studio.gui.settings import is_on, settings
from studio.gui.widgets import pickers, theme


def undo(window: MainWindow) -> None:
    if tab := window.tab:
        undone = tab.document.versions[tab.destination]
        tab.go_to(tab.destination - 1, lambda: window.notify(f"Undone: {undone.summary}"))


def redo(window: MainWindow) -> None:
    if tab := window.tab:
        tab.go_to(tab.destination + 1, lambda: window.notify(f"Redone: {tab.document.version.summary}"))


def show_graph(window: MainWindow) -> None:
    window.show_graph()


def show_variants(window: MainWindow) -> None:
    if window.tab:
        window.tab.show_view(VARIANTS)


def find(window: MainWindow) -> None:
    window.show_graph()
    window.search.setFocus()


def check(window: MainWindow) -> None:
    if tab := window.tab:
        document = tab.document
        window.run_job(f"Checking {document.title}", document.check, lambda _: document.status_changed.emit())


def toggle_left(window: MainWindow) -> None:
    _toggle(window, "left")


def toggle_right(window: MainWindow) -> None:
    _toggle(window, "right")


def toggle_bottom(window: MainWindow) -> None:
    _toggle(window, "bottom")


def _toggle(window: MainWindow, side: str) -> None:
    window.show_graph()
    window.workspace.toggle(side)


def toggle_quantize_nodes(window: MainWindow) -> None:
    as_nodes = not is_on(QUANTIZE_NODES)
    settings().setValue(QUANTIZE_NODES, as_nodes)
    window.action("quantize-nodes").setChecked(as_nodes)
    for canvas in window.findChildren(Canvas):
        canvas.view.set_tagging(not as_nodes)


def use_system_theme(window: MainWindow) -> None:
    _use_theme("system")


def use_light_theme(window: MainWindow) -> None:
    _use_theme("light")


def use_dark_theme(window: MainWindow) -> None:
    _use_theme("dark")


def _use_theme(choice: theme.Choice) -> None:
    settings().setValue("theme", choice)
    theme.apply_theme(choice)


def show_log(window: MainWindow) -> None:
    pickers.reveal(log_path())


def about(window: MainWindow) -> None:
    QMessageBox.about(
        window,
        "About Model Studio",
        f"Model Studio {__version__}\n\nConverts, shows, edits, checks, quantizes and builds trained models.\n"
        "Free software under the Apache License 2.0. It uses Qt under the LGPL 3.",
    )


def quit_program(window: MainWindow) -> None:
    window.close()
