"""The graph canvas: a surface that answers to the mouse and the keys."""

from collections.abc import Iterable

import onnx_ir as ir
from PySide6.QtCore import QEvent, QPointF, Qt, Signal
from PySide6.QtGui import (
    QContextMenuEvent,
    QDragEnterEvent,
    QDragLeaveEvent,
    QDragMoveEvent,
    QDropEvent,
    QHelpEvent,
    QKeyEvent,
    QMouseEvent,
    QNativeGestureEvent,
    QPainter,
    QWheelEvent,
)
from PySide6.QtWidgets import QMenu, QToolTip, QWidget

from studio.core.layout.cards import FUNCTION_BODY
from studio.core.layout.flow import Terminal
from studio.core.layout.groups import Group
from studio.core.model.subgraphs import bodies
from studio.gui.canvas.gestures import CONTROL, LEFT, SHIFT, DropTarget, Gesture, PanOrClick, RubberBand
from studio.gui.canvas.hit_testing import Hit
from studio.gui.canvas.keys import handle_key
from studio.gui.canvas.menu import add_view_actions
from studio.gui.canvas.selection import Selection, Use
from studio.gui.canvas.surface import Surface
from studio.gui.canvas.tooltips import tooltip_for


class Canvas(Surface):
    selection_changed = Signal()  # also after each `set_model`, whose nodes are new objects
    place_changed = Signal()
    context_menu_requested = Signal(QMenu, object)  # add to the menu; the Hit tells what is under the pointer

    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self._gestures: list[Gesture] = [RubberBand(), PanOrClick()]
        self._gesture: Gesture | None = None
        self._drop_targets: list[DropTarget] = []
        self._drop_target: DropTarget | None = None
        self.view.selection_changed.connect(self.selection_changed)
        self.view.place_changed.connect(self.place_changed)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setMouseTracking(True)
        self.setAccessibleName("Model graph")

    @property
    def model(self) -> ir.Model | None:
        return self.view.snapshot.model if self.view.snapshot else None

    @property
    def graph(self) -> ir.Graph | None:
        """The graph in view: the main one, a body or a function."""
        return self.view.trail[-1].graph if self.view.trail else None

    def set_model(self, model: ir.Model) -> None:
        """Shows a model, which must not change afterwards. The view and the selection keep their place."""
        if model is not self.model:
            self.cancel_gesture()
            self.analysis.invalidate()
            self.view.set_model(model)

    def add_gesture(self, gesture: Gesture) -> None:
        self._gestures.insert(0, gesture)

    def add_drop_target(self, target: DropTarget) -> None:
        self._drop_targets.append(target)
        self.setAcceptDrops(True)

    # Selection

    def selected_nodes(self) -> list[ir.Node]:
        return list(self.view.selection.nodes)

    def selected_value(self) -> ir.Value | None:
        return self.view.selection.value

    def selected_use(self) -> Use | None:
        return self.view.selection.use

    def selected_group(self) -> Group | None:
        key = self.view.selection.group
        return next((g for g in self.scene.root.descendants() if g.key == key), None) if key and self.scene else None

    def select(self, items: Iterable[ir.Node | ir.Value], reveal: bool = True) -> None:
        """Selects nodes of one graph, or one value. `reveal` opens the groups around them and brings them into view."""
        items = list(items)
        nodes = tuple(item for item in items if isinstance(item, ir.Node))
        value = None if nodes else next((item for item in items if isinstance(item, ir.Value)), None)
        self.view.select(Selection(nodes, value), reveal)

    def select_tensor(self, name: str) -> bool:
        """Selects the node that gives a tensor, or else the input or weight of that name."""
        for place in self.view.snapshot.each_place() if self.view.snapshot else ():
            graph = place.graph
            givers = (node for node in graph if any(value.name == name for value in node.outputs))
            others = (value for value in (*graph.inputs, *graph.initializers.values()) if value.name == name)
            if (found := next(givers, None) or next(others, None)) is not None:
                self.select([found])
                return True
        return False

    def select_group(self, group: Group, reveal: bool = True) -> None:
        if (scene := self.scene) is not None:
            self.view.select(Selection(tuple(scene.flow.nodes(group.start, group.stop)), group=group.key), reveal)

    def select_box(self, box: int, reveal: bool = True) -> None:
        assert self.scene
        subject = self.scene.boxes[box].subject
        if isinstance(subject, Group):
            self.select_group(subject, reveal)
        else:
            self.select([subject.value if isinstance(subject, Terminal) else subject], reveal)

    def click(self, hit: Hit) -> None:
        if hit.kind == "body" and hit.node is not None:
            self.open_body(hit.node, hit.body)
        elif hit.group is not None and hit.on_toggle:
            self.toggle(hit.group)
        else:
            self.select_hit(hit)

    def select_hit(self, hit: Hit) -> None:
        if hit.group is not None:
            self.select_group(hit.group, reveal=False)
        elif hit.value is not None:
            self.view.select(Selection(value=hit.value, use=hit.use), reveal=False)
        else:
            self.select([] if hit.node is None else [hit.node], reveal=False)

    # Groups and bodies

    def toggle(self, group: Group) -> None:
        self.view.set_open([group], not self.view.folding.is_open.get(group.key, False))

    def bodies_of(self, node: ir.Node) -> dict[str, ir.Graph]:
        function = self.model.functions.get(node.op_identifier()) if self.model else None
        return dict(bodies(node)) | ({} if function is None else {FUNCTION_BODY: function.graph})

    def open_body(self, node: ir.Node, label: str = "") -> None:
        """Goes into a body of an If, Loop, Scan or function call: the first, unless `label` names one."""
        graphs = self.bodies_of(node)
        graph = graphs.get(label, next(iter(graphs.values()), None))
        if graph is not None and self.view.snapshot and (place := self.view.snapshot.place_of(graph)):
            self.view.go_to(place)

    def go_up(self) -> None:
        if len(self.view.trail) > 1:
            self.view.go_to(self.view.trail[-2])

    # Mouse

    def cancel_gesture(self) -> bool:
        gesture, self._gesture = self._gesture, None
        if gesture:
            gesture.cancel(self)
            self.unsetCursor()
            self.update()
        return gesture is not None

    def paint_overlay(self, painter: QPainter) -> None:
        if self._gesture:
            self._gesture.paint(self, painter)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.cancel_gesture()
        hit = self.hit(event.position())
        self._gesture = next((gesture for gesture in self._gestures if gesture.press(self, event, hit)), None)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._gesture:
            self._gesture.move(self, event)
            self.update()
        if not isinstance(self._gesture, PanOrClick | RubberBand):
            self._hover_at(self.hit(event.position()))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        gesture, self._gesture = self._gesture, None
        if gesture:
            self.unsetCursor()
            gesture.release(self, event)
            self.update()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        hit = self.hit(event.position())
        if event.button() != LEFT or hit.on_toggle or event.modifiers() & (SHIFT | CONTROL):
            self.mousePressEvent(event)
        elif hit.group is not None:
            self.toggle(hit.group)
        elif hit.kind == "node" and hit.node is not None:
            self.open_body(hit.node)

    def leaveEvent(self, event: QEvent) -> None:
        self._hover_at(Hit())

    def _hover_at(self, hit: Hit) -> None:
        if hit != self.hover:
            self.hover = hit
            if self._gesture is None:
                is_button = hit.on_toggle or hit.kind in ("body", "weight")
                self.setCursor(Qt.CursorShape.PointingHandCursor) if is_button else self.unsetCursor()
            self.update()

    def wheelEvent(self, event: QWheelEvent) -> None:
        if event.modifiers() & CONTROL:
            self.zoom_by(1.0015 ** event.angleDelta().y(), event.position())
        else:
            step = QPointF(event.angleDelta() if event.pixelDelta().isNull() else event.pixelDelta())
            self.pan(QPointF(step.y(), 0) if event.modifiers() & SHIFT and not step.x() else step)
        self._hover_at(Hit())

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        by_mouse = event.reason() == QContextMenuEvent.Reason.Mouse
        hit = self.hit(QPointF(event.pos())) if by_mouse else Hit()
        if hit.kind != "nothing" and not (hit.kind == "node" and hit.node in self.view.selection.nodes):
            self.select_hit(hit)
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.context_menu_requested.emit(menu, hit)
        add_view_actions(menu, self)
        menu.popup(event.globalPos())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if not handle_key(self, event):
            super().keyPressEvent(event)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QNativeGestureEvent) and event.gestureType() == Qt.NativeGestureType.ZoomNativeGesture:
            self.zoom_by(1 + event.value(), event.position())
            return True
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            QToolTip.showText(event.globalPos(), tooltip_for(self.hit(QPointF(event.pos())), self.analysis), self)
            return True
        return super().event(event)

    # Drops

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        self._drop_target = next((t for t in self._drop_targets if t.accepts(self, event.mimeData())), None)
        event.setAccepted(self._drop_target is not None)

    def dragMoveEvent(self, event: QDragMoveEvent) -> None:
        if self._drop_target:
            self._hover_at(self.hit(event.position()))
            self._drop_target.hover(self, event.mimeData(), self.hover)
        event.setAccepted(self._drop_target is not None)

    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        target, self._drop_target = self._drop_target, None
        if target:
            target.leave(self)
        self._hover_at(Hit())

    def dropEvent(self, event: QDropEvent) -> None:
        self._drop_target = None
        if target := next((t for t in self._drop_targets if t.accepts(self, event.mimeData())), None):
            event.acceptProposedAction()
            target.drop(self, event.mimeData(), self.hit(event.position()))
