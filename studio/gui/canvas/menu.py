"""The viewing commands in the canvas's context menu."""

from functools import partial

from PySide6.QtWidgets import QMenu

from studio.gui.canvas.base import CanvasBase
from studio.gui.canvas.emphasis import Trace
from studio.gui.widgets.basic import plain_caption

_TRACES: dict[str, Trace] = {"Highlight what feeds this": "feeds", "Highlight what follows this": "follows"}


def add_view_actions(menu: QMenu, canvas: CanvasBase) -> None:
    if (scene := canvas.scene) is None:
        return
    menu.addSeparator()
    nodes = canvas.selected_nodes()
    if (group := canvas.selected_group()) is not None:
        is_open = canvas.view.collapse_state.is_open.get(group.key)
        menu.addAction("Close the group" if is_open else "Open the group", partial(canvas.toggle, group))
        if group.children:
            menu.addAction("Open everything inside", partial(canvas.view.set_open, [group, *group.descendants()], True))
    elif len(nodes) == 1:
        for label in canvas.bodies_of(nodes[0]):
            menu.addAction(plain_caption(f"Open {label}"), partial(canvas.open_body, nodes[0], label))
        if around := [g for index in scene.flow.items_showing(nodes[0])[:1] for g in scene.root.around(index)]:
            menu.addAction(plain_caption(f"Close “{around[-1].title}”"), partial(canvas.toggle, around[-1]))
    if canvas.view.selection:
        for title, trace in _TRACES.items():
            action = menu.addAction(title, partial(canvas.set_trace, None if canvas.trace == trace else trace))
            action.setCheckable(True)
            action.setChecked(canvas.trace == trace)
        return
    menu.addAction("Fit the graph", canvas.fit)
    if scene.root.children:
        menu.addAction("Open all groups", canvas.expand_all)
        menu.addAction("Close all groups", canvas.collapse_all)
    if len(canvas.view.trail) > 1:
        menu.addAction("Go back out", canvas.go_up)
