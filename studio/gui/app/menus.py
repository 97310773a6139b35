"""Makes the menu bar and the toolbar from the table of actions, and keeps them enabled as they apply."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QObject, QSize, Qt, Signal
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QMainWindow, QMenu, QToolBar

from studio.gui.app.actions import ACTIONS, MENUS, Action
from studio.gui.app.tab import Tab
from studio.gui.settings import is_on, recent_files, settings
from studio.gui.widgets import theme
from studio.gui.widgets.basic import plain_caption


class Menus(QObject):
    files_chosen = Signal(object)  # a list of paths

    def __init__(self, window: QMainWindow, perform: Callable[[Action], None]) -> None:
        super().__init__(window)
        self._perform = perform
        self.actions: dict[str, QAction] = {}
        self._menus = {name: window.menuBar().addMenu(f"&{name}") for name in MENUS}
        self.toolbar = QToolBar("Toolbar", movable=False, iconSize=QSize(19, 19))
        self.toolbar.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.toolbar.toggleViewAction().setVisible(False)
        window.addToolBar(self.toolbar)
        last_menu = ""
        for entry in ACTIONS:
            action = self.actions[entry.id] = self._make(entry)
            window.addAction(action)
            if entry.menu:
                menu = self._menu(entry.menu)
                if entry.starts_group:
                    menu.addSeparator()
                menu.addAction(action)
            if entry.toolbar:
                if last_menu not in ("", entry.menu):
                    self.toolbar.addSeparator()
                self.toolbar.addAction(action)
                last_menu = entry.menu
        for menu in self._menus.values():
            menu.setToolTipsVisible(True)
        themes = QActionGroup(window)
        for action in self._menus["View/Theme"].actions():
            themes.addAction(action).setCheckable(True)
            action.setChecked(action.objectName() == f"theme-{settings().value('theme', 'system')}")
        self._recent = QMenu("Open recent", window)
        self._recent.aboutToShow.connect(self._list_recent)
        self._menus["File"].insertMenu(self.actions["open-folder"], self._recent)

    def refresh(self, tab: Tab | None) -> None:
        met = {
            "nothing": True,
            "model": tab is not None,
            "selection": tab is not None and bool(tab.canvas.selected_nodes() or tab.canvas.selected_value()),
            "undo": tab is not None and tab.document.can_undo,
            "redo": tab is not None and tab.document.can_redo,
        }
        for entry in ACTIONS:
            self.actions[entry.id].setEnabled(met[entry.needs])

    def fit_toolbar(self, width: int) -> None:
        """Hide the buttons' text in a narrow window, so that every button fits."""
        self.toolbar.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        if self.toolbar.sizeHint().width() > width:
            self.toolbar.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonIconOnly)

    def _make(self, entry: Action) -> QAction:
        action = QAction(entry.text, self)
        action.setObjectName(entry.id)
        if entry.icon:
            action.setIcon(theme.icon(entry.icon))
        action.setIconText(entry.text.rstrip("…"))
        # Their icons are known to all, and the others' words need the room.
        if entry.menu == "Edit" or entry.id == "save":
            action.setPriority(QAction.Priority.LowPriority)
        action.setShortcuts([QKeySequence(keys) for keys in entry.shortcut.split()])
        keys = action.shortcut().toString(QKeySequence.SequenceFormat.NativeText)
        action.setToolTip((entry.tip or entry.text) + (f" ({keys})" if keys else ""))
        if entry.switch:
            action.setCheckable(True)
            action.setChecked(is_on(entry.switch))
        action.triggered.connect(lambda: self._perform(entry))
        return action

    def _menu(self, path: str) -> QMenu:
        if path not in self._menus:
            parent, _, title = path.rpartition("/")
            self._menus[path] = self._menu(parent).addMenu(title)
        return self._menus[path]

    def _list_recent(self) -> None:
        self._recent.clear()
        for path in recent_files():
            self._recent.addAction(plain_caption(str(path)), partial(self.files_chosen.emit, [path]))
        if self._recent.isEmpty():
            self._recent.addAction("Nothing yet").setEnabled(False)
