"""Ways to use a canvas as a person does."""

from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication

from tests.gui.canvas.places import rect_of
from tests.gui.support import LEFT, TIMEOUT_MS, open_model_in, wait_for_jobs

PLAIN = Qt.KeyboardModifier.NoModifier


def rest(qtbot, canvas):
    """Waits for the layout, the shapes and the inspector."""
    qtbot.waitUntil(
        lambda: canvas.scene and not canvas.view.layouts.busy and canvas.analysis.current, timeout=TIMEOUT_MS
    )
    for _ in range(3):
        wait_for_jobs(qtbot)


def view(qtbot, window, model, folder):
    canvas = open_model_in(qtbot, window, model, folder / "model.onnx").canvas
    rest(qtbot, canvas)
    return canvas


def node(canvas, name):
    return next(each for graph in canvas.model.graphs() for each in graph if each.name == name)


def selected(canvas):
    return [each.name for each in canvas.selected_nodes()]


def header_of(canvas, subject):
    rect = rect_of(canvas, subject)
    return QPointF(rect.center().x() + 20 * canvas.camera.zoom, rect.top() + 13 * canvas.camera.zoom)


def click_at(qtbot, canvas, point, modifier=PLAIN):
    qtbot.mouseClick(canvas, LEFT, modifier, point.toPoint())


def drag(qtbot, widget, start, end, modifier=PLAIN):
    qtbot.mousePress(widget, LEFT, modifier, start.toPoint())
    qtbot.mouseMove(widget, ((start + end) / 2).toPoint())
    qtbot.mouseMove(widget, end.toPoint())
    qtbot.mouseRelease(widget, LEFT, modifier, end.toPoint())


def turn_wheel(canvas, at, angle, modifier=PLAIN):
    rest = Qt.MouseButton.NoButton, modifier, Qt.ScrollPhase.NoScrollPhase, False
    QApplication.sendEvent(canvas, QWheelEvent(at, at, QPoint(), QPoint(0, angle), *rest))
