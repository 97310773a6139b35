"""One side of the window, with a tab for each of its panels."""

from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QHBoxLayout, QStackedWidget, QTabBar, QVBoxLayout, QWidget

from studio.core.jobs.wire import resolve
from studio.gui.app.panels import Panel
from studio.gui.app.tab import Tab
from studio.gui.widgets import theme
from studio.gui.widgets.basic import icon_button, restyle

_UNLIMITED = 16_777_215


class PanelArea(QWidget):
    """A foldable area shrinks to its row of tabs."""

    folded_changed = Signal()

    def __init__(self, window: QWidget, panels: list[Panel], foldable: bool = False) -> None:
        """`window` is passed on to the panels' constructors."""
        super().__init__()
        self._tab: Tab | None = None
        self._window, self.panels = window, panels
        self._widgets: dict[Panel, Any] = {}
        self.folded = False
        self.tabs, self._stack = QTabBar(expanding=False), QStackedWidget()
        self.tabs.setAccessibleName("Panels")
        for panel in panels:
            self.tabs.addTab(panel.title)
        self.tabs.tabBarClicked.connect(lambda index: index >= 0 and self.show_panel(panels[index]))
        self.tabs.currentChanged.connect(lambda index: self.show_panel(panels[index]))
        self._fold = icon_button("mdi6.chevron-down", "Show or hide these panels", lambda: self.fold(not self.folded))
        row = QHBoxLayout()
        row.addWidget(self.tabs, 1)
        row.addWidget(self._fold)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        column.addLayout(row)
        column.addWidget(self._stack, 1)
        self._fold.setVisible(foldable)
        self.tabs.setVisible(len(panels) > 1 or foldable)
        if foldable:
            self.fold(True)

    def widget(self, panel: Panel) -> Any:
        if panel not in self._widgets:
            widget = self._widgets[panel] = resolve(panel.widget)(*([] if panel.canvas_only else [self._window]))
            self._stack.addWidget(widget)
            self._pass_tab_to(panel)
        return self._widgets[panel]

    def show_panel(self, panel: Panel) -> Any:
        widget = self.widget(panel)
        self._stack.setCurrentWidget(widget)
        self.tabs.setCurrentIndex(self.panels.index(panel))
        self.show()
        if self.folded:
            self.fold(False)
        return widget

    def set_tab(self, tab: Tab | None) -> None:
        self._tab = tab
        for panel in list(self._widgets):
            self._pass_tab_to(panel)

    def fill(self) -> None:
        """Create and show the selected panel, if the area is visible."""
        if self.panels and not self.folded and not self.isHidden():
            self.show_panel(self.panels[self.tabs.currentIndex()])

    def fold(self, folded: bool) -> None:
        self.folded = folded
        self._stack.setVisible(not folded)
        self.setMaximumHeight(self.tabs.sizeHint().height() + 2 if folded else _UNLIMITED)
        self._fold.setIcon(theme.icon("mdi6.chevron-up" if folded else "mdi6.chevron-down", "muted"))
        restyle(self.tabs, "folded", folded)
        if not folded:
            self.fill()
        self.folded_changed.emit()

    def _pass_tab_to(self, panel: Panel) -> None:
        if panel.canvas_only:
            self._widgets[panel].set_canvas(self._tab.canvas if self._tab else None)
        else:
            self._widgets[panel].set_tab(self._tab)
