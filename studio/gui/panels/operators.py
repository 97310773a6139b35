"""The palette of operators, to drag onto the graph."""

from studio.core.model import opset_of
from studio.gui.app.tab import Tab
from studio.gui.app.window import MainWindow
from studio.gui.editing.commands import add_at_selection
from studio.gui.editing.context import EditContext
from studio.gui.editing.operator_list import OperatorList
from studio.gui.widgets.basic import label


class OperatorsPanel(OperatorList):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window = window
        self._hint = label("", "hint")
        self.column.setContentsMargins(8, 8, 8, 8)
        self.column.addWidget(self._hint)
        self.chosen.connect(self._add)
        window.tab_added.connect(self._watch)
        for tab in window.tabs:
            self._watch(tab)

    def _watch(self, tab: Tab) -> None:
        tab.state_changed.connect(self._follow_opset)

    def set_tab(self, tab: Tab | None) -> None:
        self._follow_opset()

    def _follow_opset(self) -> None:
        if tab := self._window.tab:
            self.set_opset(opset := opset_of(tab.document.model))
            self._hint.setText(f"Opset {opset}. Drag one onto an edge, or double-click to add it at the selection.")

    def _add(self, operator: str) -> None:
        if self._window.tab:
            add_at_selection(EditContext(self._window), operator)
