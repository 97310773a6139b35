"""Takes the graphs of outdated versions apart in the background, so that their memory comes back with no pause."""

import weakref
from functools import partial
from typing import TYPE_CHECKING

import onnx_ir as ir
from PySide6.QtCore import QObject, QTimer

from studio.core.model.dismantling import dismantle
from studio.gui.background.jobs import in_background

if TYPE_CHECKING:
    from studio.gui.app.tab import Tab
    from studio.gui.app.window import MainWindow


class Dismantler(QObject):
    def __init__(self, window: "MainWindow", interval_ms: int = 250) -> None:
        super().__init__(window)
        self._watched: weakref.WeakSet[ir.Model] = weakref.WeakSet()
        self._outdated: list[ir.Graph] = []
        self._window = window
        window.tab_added.connect(lambda tab: tab.document.changing.connect(self._watch_open_tabs))
        window.tab_removed.connect(self._watch_versions)
        timer = QTimer(self, interval=interval_ms)
        timer.timeout.connect(self._dismantle_outdated)
        timer.start()

    def _watch_open_tabs(self) -> None:
        for tab in self._window.tabs:
            self._watch_versions(tab)

    def _watch_versions(self, tab: "Tab") -> None:
        """A version's graph is taken apart once nothing holds its model. Whoever keeps a node must keep that too."""
        for version in tab.document.versions:
            if version.is_in_memory and (model := version.model) not in self._watched:
                self._watched.add(model)
                weakref.finalize(model, self._outdated.append, model.graph)

    def _dismantle_outdated(self) -> None:
        while self._outdated:
            in_background(self, partial(dismantle, self._outdated.pop()), lambda _: None)
