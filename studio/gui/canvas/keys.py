"""The canvas's keyboard."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QKeyEvent, QKeySequence

from studio.core.layout.scene import Scene
from studio.gui.canvas.base import CanvasBase

Key, Modifier = Qt.Key, Qt.KeyboardModifier
PAN_STEP = 80
_ARROWS = {Key.Key_Left: (-1, 0), Key.Key_Right: (1, 0), Key.Key_Up: (0, -1), Key.Key_Down: (0, 1)}


def handle_key(canvas: CanvasBase, event: QKeyEvent, cancel_gesture: Callable[[], bool]) -> bool:
    scene, key, modifiers = canvas.scene, event.key(), event.modifiers()
    if scene is None:
        return False
    if event.matches(QKeySequence.StandardKey.SelectAll):
        canvas.select(scene.flow.nodes(), reveal=False)
        return True
    if key == Key.Key_Up and modifiers & Modifier.AltModifier:
        canvas.go_up()
        return True
    if modifiers & (Modifier.ControlModifier | Modifier.AltModifier | Modifier.MetaModifier):
        return False
    if key in _ARROWS:
        across, down = _ARROWS[Key(key)]
        if modifiers & Modifier.ShiftModifier:
            canvas.pan(QPointF(-across, -down) * PAN_STEP)
        else:
            _walk(canvas, across, down)
        return True

    page = QPointF(0, canvas.height() * 0.85)
    actions: dict[Qt.Key, Callable[[], object]] = {
        Key.Key_Plus: canvas.zoom_in,
        Key.Key_Equal: canvas.zoom_in,
        Key.Key_Minus: canvas.zoom_out,
        Key.Key_0: canvas.actual_size,
        Key.Key_F: canvas.fit,
        Key.Key_T: lambda: canvas.set_trace(None if canvas.trace else "both"),
        Key.Key_PageUp: lambda: canvas.pan(page),
        Key.Key_PageDown: lambda: canvas.pan(-page),
        Key.Key_Home: lambda: _select_end(canvas, first=True),
        Key.Key_End: lambda: _select_end(canvas, first=False),
        Key.Key_Return: lambda: _open(canvas),
        Key.Key_Enter: lambda: _open(canvas),
        Key.Key_Escape: lambda: None if cancel_gesture() else _back_out(canvas),
    }
    if key in actions:
        actions[Key(key)]()
    return key in actions


def _walk(canvas: CanvasBase, across: int, down: int) -> None:
    """With nothing selected, the walk starts from the middle of the view."""
    scene, camera = canvas.scene, canvas.camera
    assert scene
    if selected := canvas.view.selected_boxes():
        start = selected[-1 if down > 0 else 0]
        box = _along_edge(scene, start, down > 0) if down else _beside(scene, start, across > 0)
    else:
        cards = np.flatnonzero(~scene.is_frame)
        distances = np.hypot(scene.axis[cards] - camera.x, scene.rects[cards, 1] - camera.y)
        box = int(cards[distances.argmin()]) if len(cards) else None
    if box is not None:
        canvas.select_box(box)


def _select_end(canvas: CanvasBase, first: bool) -> None:
    scene = canvas.scene
    if scene and len(cards := np.flatnonzero(~scene.is_frame)):
        tops = scene.rects[cards, 1]
        canvas.select_box(int(cards[tops.argmin() if first else tops.argmax()]))


def _open(canvas: CanvasBase) -> None:
    if (group := canvas.selected_group()) is not None:
        canvas.toggle(group)
    elif len(nodes := canvas.selected_nodes()) == 1:
        canvas.open_body(nodes[0])


def _back_out(canvas: CanvasBase) -> None:
    if canvas.trace:
        canvas.set_trace(None)
    elif canvas.view.selection:
        canvas.select([])
    else:
        canvas.go_up()


def _along_edge(scene: Scene, box: int, downward: bool) -> int | None:
    """The nearest box that this one feeds, or is fed by."""
    here, there = scene.flow.ends.T if downward else scene.flow.ends.T[::-1]
    start, stop = scene.spans[box]
    crossing = (here >= start) & (here < stop) & ((there < start) | (there >= stop))
    linked = scene.box_of_item[there[crossing]]
    if not len(linked):
        return None
    distance = np.abs(scene.rects[linked, 1] - scene.rects[box, 1]) + 2 * np.abs(scene.axis[linked] - scene.axis[box])
    return int(linked[distance.argmin()])


def _beside(scene: Scene, box: int, rightward: bool) -> int | None:
    sideways = (scene.axis - scene.axis[box]) * (1 if rightward else -1)
    others = np.flatnonzero((sideways > 1) & ~scene.is_frame)
    if not len(others):
        return None
    middle = scene.rects[:, 1::2].mean(axis=1)
    rise = np.abs(middle[others] - middle[box])
    nearest = (sideways[others] + 4 * rise).argmin()
    return int(others[nearest]) if rise[nearest] < 250 else None
