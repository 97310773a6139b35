"""One class per thing that the mouse can do on the canvas."""

from PySide6.QtCore import QMimeData, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPen
from PySide6.QtWidgets import QApplication

from studio.gui.canvas.base import CanvasBase
from studio.gui.canvas.hit_testing import Hit
from studio.gui.widgets.theme import colors

LEFT, MIDDLE = Qt.MouseButton.LeftButton, Qt.MouseButton.MiddleButton
SHIFT, CONTROL = Qt.KeyboardModifier.ShiftModifier, Qt.KeyboardModifier.ControlModifier


class Gesture:
    """A drag, from press to release. The first gesture whose `press` returns True gets the rest of it."""

    def press(self, canvas: CanvasBase, event: QMouseEvent, hit: Hit) -> bool:
        return False

    def move(self, canvas: CanvasBase, event: QMouseEvent) -> None:
        pass

    def release(self, canvas: CanvasBase, event: QMouseEvent) -> None:
        pass

    def paint(self, canvas: CanvasBase, painter: QPainter) -> None:
        """Draws over the graph, in the widget's coordinates, while the drag lasts."""


class DropTarget:
    """Something that can be dragged onto the canvas."""

    def accepts(self, canvas: CanvasBase, mime: QMimeData) -> bool:
        return False

    def hover(self, canvas: CanvasBase, mime: QMimeData, hit: Hit) -> None:
        pass

    def leave(self, canvas: CanvasBase) -> None:
        pass

    def drop(self, canvas: CanvasBase, mime: QMimeData, hit: Hit) -> None:
        pass


class PanOrClick(Gesture):
    """Dragging moves the view. Without a drag, it is a click on what was pressed."""

    def press(self, canvas: CanvasBase, event: QMouseEvent, hit: Hit) -> bool:
        self._last, self._hit, self._dragging = event.position(), hit, False
        return event.button() in (LEFT, MIDDLE)

    def move(self, canvas: CanvasBase, event: QMouseEvent) -> None:
        step = event.position() - self._last
        if self._dragging or step.manhattanLength() >= QApplication.startDragDistance() / 2:
            self._last, self._dragging = event.position(), True
            canvas.setCursor(Qt.CursorShape.ClosedHandCursor)
            canvas.pan(step)

    def release(self, canvas: CanvasBase, event: QMouseEvent) -> None:
        if not self._dragging and event.button() == LEFT:
            canvas.click(self._hit)


class RubberBand(Gesture):
    """With Shift or Ctrl, a drag adds the nodes that it touches to the selection, and a click adds or removes one."""

    def press(self, canvas: CanvasBase, event: QMouseEvent, hit: Hit) -> bool:
        self._corner, self._hit = canvas.camera.to_scene(event.position()), hit
        self._pointer = event.position()
        return event.button() == LEFT and bool(event.modifiers() & (SHIFT | CONTROL))

    def move(self, canvas: CanvasBase, event: QMouseEvent) -> None:
        self._pointer = event.position()

    def release(self, canvas: CanvasBase, event: QMouseEvent) -> None:
        self._pointer = event.position()
        if (scene := canvas.scene) is None:
            return
        chosen = dict.fromkeys(canvas.selected_nodes())
        if self._band(canvas).width() + self._band(canvas).height() < QApplication.startDragDistance():
            clicked = scene.nodes_of(self._hit.box) if self._hit.box >= 0 else []
            clicked = [self._hit.node] if self._hit.kind == "tag" and self._hit.node else clicked
            if all(node in chosen for node in clicked):
                chosen = dict.fromkeys(chosen.keys() - set(clicked))
            else:
                chosen |= dict.fromkeys(clicked)
        else:
            area = QRectF(self._corner, canvas.camera.to_scene(self._pointer)).normalized()
            boxes = scene.boxes_in((area.left(), area.top(), area.right(), area.bottom()))
            chosen |= dict.fromkeys(node for box in boxes[~scene.is_frame[boxes]] for node in scene.nodes_of(box))
        canvas.select(sorted(chosen, key=lambda node: scene.flow.index_of.get(node, -1)), reveal=False)

    def paint(self, canvas: CanvasBase, painter: QPainter) -> None:
        fill = QColor(colors().accent)
        painter.setPen(QPen(fill, 1))
        fill.setAlpha(30)
        painter.setBrush(fill)
        painter.drawRect(self._band(canvas))

    def _band(self, canvas: CanvasBase) -> QRectF:
        corner: QPointF = canvas.camera.to_view(self._corner.x(), self._corner.y())
        return QRectF(corner, self._pointer).normalized()
