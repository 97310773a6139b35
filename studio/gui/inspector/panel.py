"""Chooses the inspector's page, and keeps the user's place in it across edits."""

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QApplication, QVBoxLayout, QWidget

from studio.gui.canvas import Canvas
from studio.gui.canvas.follower import CanvasFollower, Connections
from studio.gui.inspector.editors import Editors
from studio.gui.inspector.node_page import NodePage
from studio.gui.inspector.other_pages import ModelPage, NodesPage, ValuePage
from studio.gui.inspector.page import Page
from studio.gui.widgets.basic import clear_layout, scrolling

PAINT_TIMEOUT_MS = 400  # how long a new model's page waits for the canvas to paint


class Inspector(CanvasFollower):
    def __init__(self) -> None:
        super().__init__()
        self.page: Page | None = None
        self._editors = Editors()
        self._shown_model: object = None
        holder = QWidget()
        self._holder, self._scroller = QVBoxLayout(holder), scrolling(holder)
        self._holder.setContentsMargins(0, 0, 0, 0)
        self._scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self._scroller)
        self.setMinimumWidth(280)
        # The canvas paints first, and a widget of the page is never replaced while it is handling an event.
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self._rebuild)

    @property
    def editors(self) -> Editors:
        return self._editors

    @editors.setter
    def editors(self, editors: Editors) -> None:
        self._editors = editors
        self.refresh()

    def connections(self, canvas: Canvas) -> Connections:
        return [
            (canvas.selection_changed, self.refresh),
            (canvas.painted, self._follow_picture),
            (canvas.analysis.changed, self._follow_analysis),
        ]

    def leave(self, canvas: Canvas) -> None:
        self._shown_model = None
        self._show(None)

    def refresh(self) -> None:
        is_new_model = self.canvas is not None and self.canvas.model is not self._shown_model
        self._timer.start(PAINT_TIMEOUT_MS if is_new_model else 0)

    def _follow_picture(self) -> None:
        if self._timer.isActive() or (self.canvas and self.canvas.view.selection.group):
            self._timer.start(0)

    def _follow_analysis(self) -> None:
        if self.page and not self._timer.isActive():
            self.page.follow_analysis()

    def _rebuild(self) -> None:
        canvas, old = self.canvas, self.page
        if canvas is None or canvas.model is None:
            self._show(None)
            return
        nodes, value = canvas.selected_nodes(), canvas.selected_value()
        page: Page
        if value is not None:
            page = ValuePage(canvas, self._editors, value)
        elif len(nodes) == 1:
            page = NodePage(canvas, self._editors, nodes[0])
        else:
            page = NodesPage(canvas, self._editors, nodes) if nodes else ModelPage(canvas, self._editors, canvas.model)

        after_edit = old is not None and canvas.model is not self._shown_model and old.title.text() == page.title.text()
        focused = QApplication.focusWidget()
        had_focus = old is not None and focused is not None and old.isAncestorOf(focused)
        names = [widget.objectName() for widget in _ancestors(focused if had_focus else None) if widget.objectName()]
        position = self._scroller.verticalScrollBar().value() if after_edit else 0
        if old is not None and after_edit:
            _copy_view_state(old, page)
        self._shown_model = canvas.model
        self._show(page)
        self._scroller.verticalScrollBar().setValue(position)
        if had_focus:
            successors = (page.findChild(QWidget, name) for name in names if after_edit and not name.startswith("qt_"))
            (next(filter(None, successors), None) or canvas).setFocus()

    def _show(self, page: Page | None) -> None:
        clear_layout(self._holder)
        self.page = page
        if page is not None:
            self._holder.addWidget(page)
            page.show()


def _ancestors(widget: QWidget | None) -> list[QWidget]:
    return [] if widget is None or isinstance(widget, Page) else [widget, *_ancestors(widget.parentWidget())]


def _copy_view_state(old: Page, new: Page) -> None:
    if isinstance(old, NodePage) and isinstance(new, NodePage) and old.weight_choice and new.weight_choice:
        new.weight_choice.setCurrentIndex(max(new.weight_choice.findText(old.weight_choice.currentText()), 0))
    if old.tensor_view and new.tensor_view:
        new.tensor_view.restore_view_state(old.tensor_view.view_state())
