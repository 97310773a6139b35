"""Dragging from one port to another to connect them."""

from dataclasses import dataclass
from functools import partial

import onnx_ir as ir
from onnx.defs import OpSchema
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPainterPath, QPen
from PySide6.QtWidgets import QApplication, QMenu

from studio.core.jobs import StudioError
from studio.core.layout.flow import Terminal
from studio.core.model.operators import input_name
from studio.core.steps import edit
from studio.core.steps.edit.wiring import checked_ancestors
from studio.gui.app.window import MainWindow
from studio.gui.canvas import CanvasBase, Gesture, Hit
from studio.gui.canvas.hit_testing import ports_of
from studio.gui.canvas.selection import Use
from studio.gui.editing import tag_edits
from studio.gui.editing.context import EditContext
from studio.gui.editing.insertion_point import insertion_point_at
from studio.gui.editing.operator_dialog import OperatorDialog
from studio.gui.widgets.basic import plain_caption
from studio.gui.widgets.theme import colors

_BORDER = 24  # pixels from the canvas's edge within which a drag moves the view

Sink = Use | ir.Value  # an input of a node, or an output of the graph


@dataclass(frozen=True)
class _Link:
    """The connection that releasing the mouse here would make."""

    value: ir.Value | None = None
    sinks: tuple[Sink, ...] = ()  # several if the user still has to choose
    refusal: str = ""

    @property
    def is_complete(self) -> bool:
        return self.value is not None and bool(self.sinks)


class WireGesture(Gesture):
    def __init__(self, window: MainWindow) -> None:
        self._window = window
        self.link = _Link()

    def press(self, canvas: CanvasBase, event: QMouseEvent, hit: Hit) -> bool:
        if event.button() != Qt.MouseButton.LeftButton or event.modifiers() or not hit.kind.endswith("_port"):
            return False
        self._context, self._start, self._over, self.link = EditContext(self._window), hit, hit, _Link()
        self._anchor, self._pointer, self._dragging = canvas.camera.to_scene(event.position()), event.position(), False
        return True

    def move(self, canvas: CanvasBase, event: QMouseEvent) -> None:
        at = event.position()
        self._dragging |= (at - self._pointer).manhattanLength() >= QApplication.startDragDistance() / 2
        if not self._dragging:
            return
        self._pointer, inner = at, QRectF(canvas.rect()).adjusted(_BORDER, _BORDER, -_BORDER, -_BORDER)
        if not inner.contains(at):
            nearest = QPointF(
                min(max(at.x(), inner.left()), inner.right()), min(max(at.y(), inner.top()), inner.bottom())
            )
            canvas.pan((nearest - at) / 3)
        if (hit := canvas.target_at(at)) != self._over:
            self._over, self.link = hit, self._link_to(canvas, hit)
            canvas.setCursor(Qt.CursorShape.ForbiddenCursor if self.link.refusal else Qt.CursorShape.CrossCursor)

    def release(self, canvas: CanvasBase, event: QMouseEvent) -> None:
        self.move(canvas, event)
        canvas.unsetCursor()
        link, context = self.link, self._context
        if not self._dragging:
            canvas.click(self._start)
        elif link.refusal:
            self._window.notify(link.refusal)
        elif link.value is not None and len(link.sinks) == 1:
            _connect(context, link.value, link.sinks[0])
        elif link.value is not None and link.sinks:
            menu = QMenu(canvas)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            for sink in link.sinks:
                menu.addAction(plain_caption(_connect_text(sink)), partial(_connect, context, link.value, sink))
            menu.popup(event.globalPosition().toPoint())
        elif self._over.kind == "nothing" and self._start.kind == "output_port" and self._start.value is not None:
            OperatorDialog(context, sources=[self._start.value]).open()

    def _link_to(self, canvas: CanvasBase, hit: Hit) -> _Link:
        source, target = (self._start, hit) if self._start.kind == "output_port" else (hit, self._start)
        value, sinks = _value_at(canvas, source), self._sinks_at(canvas, target)
        if value is None or not sinks or (hit.kind == "node" and hit.node is self._start.node):
            return _Link()
        try:
            if isinstance(sinks[0], Use):
                checked_ancestors(self._context.query, value, sinks[0].node)
        except StudioError as error:
            return _Link(value, sinks, "That would make a cycle." if "cycle" in error.message else error.message)
        return _Link(value, sinks)

    def _sinks_at(self, canvas: CanvasBase, hit: Hit) -> tuple[Sink, ...]:
        subject = canvas.scene.boxes[hit.box].subject if canvas.scene and hit.box >= 0 else None
        if isinstance(subject, Terminal):
            return (subject.value,) if subject.role == "output" else ()
        if hit.node is None:
            return ()
        if hit.use:
            return (hit.use,)
        return tuple(Use(hit.node, index) for index in _likely_inputs(self._context, hit.node))

    def paint(self, canvas: CanvasBase, painter: QPainter) -> None:
        if not self._dragging:
            return
        theme, link, end = colors(), self.link, self._pointer
        ink = QColor(theme.bad if link.refusal else theme.accent)
        start = canvas.camera.to_view(self._anchor.x(), self._anchor.y())
        bend = QPointF(0, max(abs(end.y() - start.y()) / 2, 24) * (1 if self._start.kind == "output_port" else -1))
        path = QPainterPath(start)
        path.cubicTo(start + bend, end - bend, end)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        style = Qt.PenStyle.SolidLine if link.is_complete and not link.refusal else Qt.PenStyle.DashLine
        painter.strokePath(path, QPen(ink, 2, style))
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(ink)
        painter.drawEllipse(end, 4, 4)
        if not link.is_complete:
            return
        words = link.refusal or (_connect_text(link.sinks[0]) if len(link.sinks) == 1 else "Let go to choose an input")
        painter.setFont(canvas.font())
        words = canvas.fontMetrics().elidedText(words, Qt.TextElideMode.ElideMiddle, canvas.width() - 40)
        box = QRectF(0, 0, canvas.fontMetrics().horizontalAdvance(words) + 16, canvas.fontMetrics().height() + 8)
        box.moveTo(min(end.x() + 14, canvas.width() - box.width() - 4), end.y() + 14)
        painter.drawRoundedRect(box, 5, 5)
        painter.setPen(QColor(theme.on_accent))
        painter.drawText(box, Qt.AlignmentFlag.AlignCenter, words)


def _value_at(canvas: CanvasBase, hit: Hit) -> ir.Value | None:
    if hit.kind in ("node", "terminal") and canvas.scene:  # it stands for its first port, with any tag on that
        hit = next((port for _, port in ports_of(canvas.scene, hit.box) if port.kind == "output_port"), hit)
    if hit.tag is not None and hit.value is hit.tag.source:  # a wire from a tagged edge gets the tag too
        return hit.tag.results[0]
    point = insertion_point_at(hit)
    return point.value if point and hit.kind != "input_port" else None


def _likely_inputs(context: EditContext, node: ir.Node) -> list[int]:
    """Which input is meant by a drop on the node itself: one that is still needed, or else any that makes sense."""
    schema, option = context.schema(node.domain, node.op_type), OpSchema.FormalParameterOption
    if schema is None:
        return list(range(len(node.inputs) + 1))
    given, tags = dict(enumerate(node.inputs)), context.canvas.view.tags
    needed = [index for index, parameter in enumerate(schema.inputs) if parameter.option == option.Single]
    if missing := [index for index in needed if given.get(index) is None]:
        return missing[:1]
    if schema.inputs and schema.inputs[-1].option == option.Variadic and node.op_type not in ("Loop", "Scan"):
        return [next((index for index, value in given.items() if value is None), len(given))]
    computed = [index for index, value in given.items() if value is not None and not tags.is_weight(value)]
    return computed if len(schema.inputs) == len(computed) == 1 else list(range(max(len(schema.inputs), len(given))))


def _connect_text(sink: Sink) -> str:
    if not isinstance(sink, Use):
        return f"Connect to the output {sink.name}"
    present = sink.node.inputs[sink.idx] if sink.idx < len(sink.node.inputs) else None
    return f"Connect to {input_name(sink.node, sink.idx)}" + (f", in place of {present.name}" if present else "")


def _connect(context: EditContext, value: ir.Value, sink: Sink) -> None:
    if not isinstance(sink, Use):
        if sink is not value:
            context.apply(edit.ConnectOutput(output=context.value_ref(sink), value=context.value_ref(value)))
    elif sink not in value.uses():
        context.apply(tag_edits.connect_step(context, sink, context.value_ref(value), value))
