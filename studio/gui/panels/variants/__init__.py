"""The Variants view, and keeping each tab's work in its project. The view is imported when it is first shown."""

from studio.gui.app.window import MainWindow
from studio.gui.panels.variants.keeper import keeper_of


def install(window: MainWindow) -> None:
    for tab in window.tabs:
        keeper_of(tab)
    window.tab_added.connect(keeper_of)
    window.tab_removed.connect(lambda tab: keeper_of(tab).close())
    window.quitting.connect(lambda: _finish(window))


def _finish(window: MainWindow) -> None:
    for tab in window.tabs:
        keeper_of(tab).finish()
