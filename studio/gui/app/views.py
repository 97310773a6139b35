"""The table of a tab's views, and the switch between them. Each view is imported and created when first shown."""

from dataclasses import dataclass

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QButtonGroup, QFrame, QHBoxLayout

from studio.gui.widgets.basic import button


@dataclass(frozen=True)
class View:
    """Its widget is made as `Class(window, tab)`, and takes the room of the graph's panels too."""

    id: str
    title: str
    icon: str
    widget: str = ""


GRAPH, VARIANTS = "graph", "variants"
VIEWS = {
    view.id: view
    for view in (
        View(GRAPH, "Graph", "mdi6.graph-outline"),
        View("try-it", "Try it", "mdi6.play-outline", "studio.gui.panels.try_it.hosts:TabTryView"),
        View(VARIANTS, "Variants", "mdi6.source-branch", "studio.gui.panels.variants.view:VariantsView"),
    )
}


class ViewSwitch(QFrame):
    chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.setProperty("role", "switch")
        self.buttons = {view.id: button(view.title, icon=view.icon) for view in VIEWS.values()}
        group, row = QButtonGroup(self), QHBoxLayout(self)
        row.setContentsMargins(0, 3, 0, 3)
        row.setSpacing(4)
        row.addStretch()
        for number, push_button in enumerate(self.buttons.values()):
            push_button.setCheckable(True)
            group.addButton(push_button, number)
            row.addWidget(push_button)
        row.addStretch()
        self.buttons[GRAPH].setChecked(True)
        group.idClicked.connect(self._emit_chosen)

    def _emit_chosen(self, number: int) -> None:
        self.chosen.emit(list(self.buttons)[number])
