"""Adds editing to the window and to each of its tabs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt

from studio.gui.app.tab import Tab
from studio.gui.app.window import MainWindow
from studio.gui.editing.autosave import Autosaver, autosaver_of, may_save
from studio.gui.editing.context import EditContext
from studio.gui.editing.context_actions import fill_context_menu
from studio.gui.editing.drops import ArrayFileDrop, OperatorDrop
from studio.gui.editing.inspector_editors import InspectorEditors
from studio.gui.editing.reopening import reopen_tabs
from studio.gui.editing.wire import WireGesture

# Their keys mean something else in a table or a field, so they work only in the canvas and the outline.
_CANVAS_ACTIONS = ("cut", "copy", "paste", "delete", "delete-branch")


def install(window: MainWindow) -> None:
    for name in _CANVAS_ACTIONS:
        window.action(name).setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
        window.panel("outline").rows.addAction(window.action(name))
    for tab in window.tabs:
        _install_in_tab(window, tab)
    window.tab_added.connect(partial(_install_in_tab, window))
    window.tab_removed.connect(_release)
    window.inspector.editors = InspectorEditors(window)
    window.save_guards.append(partial(may_save, window))
    window.file_handlers.append(partial(_take_recipe, window))
    window.keep_for_next_start = lambda tab: autosaver_of(tab).write_now()
    reopen_tabs(window)


def _install_in_tab(window: MainWindow, tab: Tab) -> None:
    canvas = tab.canvas
    canvas.add_gesture(WireGesture(window))
    canvas.add_drop_target(OperatorDrop(window))
    canvas.add_drop_target(ArrayFileDrop(window))
    canvas.addActions([window.action(name) for name in _CANVAS_ACTIONS])
    canvas.context_menu_requested.connect(lambda menu, hit: fill_context_menu(EditContext(window), menu, hit))
    Autosaver(window, tab)


def _release(tab: Tab) -> None:
    for keeper in tab.findChildren(Autosaver):
        keeper.close()


def _take_recipe(window: MainWindow, paths: Sequence[Path]) -> bool:
    if not any(path.suffix.lower() == ".json" for path in paths):
        return False
    from studio.gui.editing.recipe_dialogs import open_if_recipe  # it imports every format's options

    return open_if_recipe(window, paths)
