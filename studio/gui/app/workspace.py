"""The tabs of models, with the panels around them. It remembers its arrangement."""

from PySide6.QtCore import QByteArray, Qt
from PySide6.QtWidgets import QSplitter, QTabWidget, QWidget

from studio.gui.app.panel_area import PanelArea
from studio.gui.app.panels import PANELS, Panel
from studio.gui.settings import settings

_BOTTOM_SHARE = 0.52


class Workspace(QSplitter):
    def __init__(self, window: QWidget) -> None:
        super().__init__(childrenCollapsible=False, handleWidth=1)
        self.tabs = QTabWidget(tabsClosable=True, movable=True, elideMode=Qt.TextElideMode.ElideNone)
        self.tabs.tabBar().setAccessibleName("Open models")
        self.areas = {
            side: PanelArea(window, [panel for panel in PANELS if panel.area == side], foldable=side == "bottom")
            for side in ("left", "right", "bottom")
        }
        self._upper = QSplitter(childrenCollapsible=False, handleWidth=1)
        self._upper.addWidget(self.areas["left"])
        self._upper.addWidget(self.tabs)
        self._upper.setStretchFactor(1, 1)
        self._upper.setSizes([250, 700])
        self._main = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False, handleWidth=1)
        self._main.addWidget(self._upper)
        self._main.addWidget(self.areas["bottom"])
        self._main.setStretchFactor(0, 1)
        self.addWidget(self._main)
        self.addWidget(self.areas["right"])
        self.setStretchFactor(0, 1)
        self.setSizes([950, 330])
        self._put_away: list[PanelArea] = []
        self._splitters = {"layout/across": self, "layout/upper": self._upper}
        self.areas["bottom"].folded_changed.connect(self._share_height)
        self._restore()

    def find_panel(self, panel_id: str) -> tuple[PanelArea, Panel]:
        panel = next(panel for panel in PANELS if panel.id == panel_id)
        return self.areas[panel.area], panel

    def show_panels(self, are_shown: bool) -> None:
        """The panels belong to the graph, and make room for a tab's other views. Those that were closed stay so."""
        if are_shown:
            areas, self._put_away = self._put_away, []
        else:
            areas = [area for area in self.areas.values() if not area.isHidden()]
            if not self._put_away:
                self.remember()
            self._put_away += areas
        for area in areas:
            area.setVisible(are_shown)
            area.fill()

    def toggle(self, side: str) -> None:
        area = self.areas[side]
        if side == "bottom":
            area.fold(not area.folded)
        else:
            area.setHidden(not area.isHidden())
            area.fill()

    def remember(self) -> None:
        if self._put_away:
            return
        stored = settings()
        for key, splitter in self._splitters.items():
            if self.tabs.count():  # while hidden, its sizes mean nothing
                stored.setValue(key, splitter.saveState())
        for side in ("left", "right"):
            stored.setValue(f"layout/{side}-hidden", self.areas[side].isHidden())
        if not self.areas["bottom"].folded:
            stored.setValue("layout/bottom-share", self._main.sizes()[1] / max(1, sum(self._main.sizes())))

    def _restore(self) -> None:
        stored = settings()
        for key, splitter in self._splitters.items():
            if isinstance(state := stored.value(key), QByteArray):
                splitter.restoreState(state)
        for side in ("left", "right"):
            if stored.value(f"layout/{side}-hidden", False, bool):
                self.areas[side].hide()

    def _share_height(self) -> None:
        share = float(str(settings().value("layout/bottom-share", _BOTTOM_SHARE)))
        below = min(int(self._main.height() * min(max(share, 0.2), 0.8)), self.areas["bottom"].maximumHeight())
        self._main.setSizes([self._main.height() - below, below])
