"""Clicks, drags and typing on the real window, in the words of the model that is open."""

from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QContextMenuEvent, QDragEnterEvent, QDragMoveEvent, QDropEvent
from PySide6.QtWidgets import QApplication, QLineEdit, QWidget

from studio.core.model import all_nodes
from studio.gui.widgets import messages
from tests.gui.canvas.places import edge_point, rect_of
from tests.gui.support import LEFT, TIMEOUT_MS, click, open_model_in, top_dialog, wait_for_jobs

NO_KEYS = Qt.KeyboardModifier.NoModifier


class Hands:
    def __init__(self, qtbot, window, folder, monkeypatch):
        self.qtbot, self.window, self.folder, self._monkeypatch = qtbot, window, folder, monkeypatch
        self.asked = []
        self.answer(None)

    def open(self, model, name="model.onnx"):
        open_model_in(self.qtbot, self.window, model, self.folder / name)
        self.activate()
        self.wait()
        return self.document

    def activate(self):
        """With no window manager, nothing else gives the focus back after a dialog."""
        self.window.activateWindow()
        self.qtbot.waitUntil(lambda: QApplication.activeWindow() is self.window)

    @property
    def canvas(self):
        return self.window.tab.canvas

    @property
    def document(self):
        return self.window.tab.document

    @property
    def model(self):
        return self.document.model

    @property
    def dialog(self):
        return top_dialog(self.window)

    def wait(self):
        self.qtbot.waitUntil(lambda: self.canvas.scene is not None and self.canvas.analysis.current, timeout=TIMEOUT_MS)
        wait_for_jobs(self.qtbot)
        self.canvas.fit()

    def answer(self, text):
        """Questions get the answer that starts with `text`."""

        def ask(parent, question, detail, answers):
            self.asked.append(f"{question} {detail}")
            return text and next(answer for answer in answers if answer.startswith(text))

        self._monkeypatch.setattr(messages, "ask", ask)

    def node(self, name):
        return next(node for node in all_nodes(self.model) if node.name == name)

    def value(self, name):
        values = [*self.canvas.graph.inputs, *(v for node in all_nodes(self.model) for v in node.outputs)]
        return next(value for value in values if value.name == name)

    def at_node(self, name):
        box = rect_of(self.canvas, self.node(name))
        return QPointF(box.center().x(), box.top() + 13 * self.canvas.camera.zoom)

    def at_edge(self, value, reader=None):
        return edge_point(self.canvas, self.value(value), reader and self.node(reader))

    def at_output(self, name):
        (box,) = [
            n
            for n, box in enumerate(self.canvas.scene.boxes)
            if getattr(box.subject, "role", "") == "output" and box.subject.value.name == name
        ]
        return self.canvas.camera.rect_in_view(tuple(self.canvas.scene.rects[box])).center()

    def click_at(self, point, keys=NO_KEYS):
        self.canvas.setFocus()
        self.qtbot.mouseClick(self.canvas, LEFT, keys, point.toPoint())
        QApplication.processEvents()

    def press(self, key, keys=NO_KEYS):
        self.activate()
        self.qtbot.keyClick(QApplication.focusWidget(), key, keys)
        wait_for_jobs(self.qtbot)

    def drag(self, start, end, let_go=True):
        self.qtbot.mousePress(self.canvas, LEFT, pos=start.toPoint())
        self.qtbot.mouseMove(self.canvas, ((start + end) / 2).toPoint())
        self.qtbot.mouseMove(self.canvas, end.toPoint())
        if let_go:
            self.qtbot.mouseRelease(self.canvas, LEFT, pos=end.toPoint())
            self.wait()

    def drop(self, data, point):
        rest = Qt.DropAction.CopyAction, data, LEFT, NO_KEYS
        QApplication.sendEvent(self.canvas, QDragEnterEvent(point, *rest))
        QApplication.sendEvent(self.canvas, QDragMoveEvent(point, *rest))
        QApplication.sendEvent(self.canvas, QDropEvent(point, *rest))
        wait_for_jobs(self.qtbot)

    def drag_operator(self, name, point):
        """Searches the palette, and drops what a drag of the first hit carries."""
        palette = self.window.show_panel("operators")
        self.type(palette.search, name)
        self.drop(palette.view.model().mimeData([palette.view.currentIndex()]), point)

    def type(self, line, text, confirm=False):
        line.setFocus()
        line.selectAll()
        self.qtbot.keyClicks(line, text)
        if confirm:
            self.qtbot.keyClick(line, Qt.Key.Key_Return)
            self.wait()

    def field(self, name):
        """The inspector's editor of that name."""
        QApplication.processEvents()
        return self.window.inspector.page.findChild(QWidget, name)

    def line(self, name):
        return self.field(name).findChild(QLineEdit)

    def choose(self, point, *texts):
        """Right-clicks, and clicks through the menu's entries that start with `texts`."""
        event = QContextMenuEvent(QContextMenuEvent.Reason.Mouse, point.toPoint(), self.canvas.mapToGlobal(QPoint()))
        QApplication.sendEvent(self.canvas, event)
        self.pick(*texts)

    def pick(self, *texts):
        menu = QApplication.activePopupWidget()
        for text in texts:
            action = next(action for action in menu.actions() if action.text().startswith(text))
            self.qtbot.mouseClick(menu, LEFT, pos=menu.actionGeometry(action).center())
            if menu := action.menu():
                self.qtbot.waitUntil(menu.isVisible)
        wait_for_jobs(self.qtbot)

    def finish(self, verb):
        dialog = self.dialog
        click(self.qtbot, dialog, verb)
        self.wait()
        assert not self.window.errors
        assert dialog not in [each for each in self.window.children() if getattr(each, "isVisible", bool)()], (
            dialog.problem.text()
        )
