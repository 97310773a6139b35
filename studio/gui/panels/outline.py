"""The graph as a tree of groups and nodes. Its rows are the canvas's boxes, so the two cannot disagree."""

from functools import partial

from PySide6.QtCore import QEvent, QModelIndex, QObject, Qt
from PySide6.QtGui import QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QCheckBox

from studio.core.layout.flow import Terminal
from studio.core.layout.groups import Group
from studio.core.layout.scene import Scene
from studio.core.model.subgraphs import node_label
from studio.gui.canvas import Canvas
from studio.gui.canvas.follower import CanvasFollower, Connections
from studio.gui.canvas.style import style_for
from studio.gui.editing.layouts import vbox
from studio.gui.widgets import theme
from studio.gui.widgets.virtual_list import INDENT, MARK_WIDTH, Row, RowList


class OutlinePanel(CanvasFollower):
    def __init__(self) -> None:
        super().__init__()
        self._scene: Scene | None = None
        self._following = False
        self._arrows = {False: theme.icon("mdi6.chevron-right"), True: theme.icon("mdi6.chevron-down")}
        self._ends = {"input": theme.icon("mdi6.import", "muted"), "output": theme.icon("mdi6.export", "muted")}
        self.rows = RowList("Outline")
        self.rows.setStyleSheet("QTableView { border: none; }")
        self.rows.selectionModel().currentChanged.connect(self._select)
        self.rows.installEventFilter(self)
        self.rows.viewport().installEventFilter(self)
        self.grouping = QCheckBox("Group related nodes")
        self.grouping.clicked.connect(lambda checked: self.canvas.view.set_grouping(checked) if self.canvas else None)
        vbox(self.rows, vbox(self.grouping, margins=(9, 6, 6, 6)), on=self, spacing=0)

    def connections(self, canvas: Canvas) -> Connections:
        return [(canvas.view.scene_changed, self.refresh), (canvas.selection_changed, self._follow_selection)]

    def refresh(self) -> None:
        scene = self._scene = self.canvas.scene if self.canvas else None
        self.rows.show_rows(len(scene.boxes) if scene else 0, partial(self._row, scene))
        self.grouping.setChecked(self.canvas is None or self.canvas.view.grouping)
        self._follow_selection()

    def _row(self, scene: Scene | None, number: int) -> Row:
        assert scene
        subject, card, is_frame, depth, _ = scene.boxes[number]
        dot = style_for(theme.colors()).hue[card.kind]
        if isinstance(subject, Group):
            return Row(self._arrows[is_frame], card.title, f"{len(subject):,}", depth, f"{card.title}\n{card.note}")
        if isinstance(subject, Terminal):
            return Row(self._ends.get(subject.role, dot), card.title, card.note, depth)
        return Row(dot, card.title, card.note, depth, node_label(subject))

    def _is_current(self) -> bool:
        return self.canvas is not None and self._scene is not None and self._scene is self.canvas.scene

    def _follow_selection(self) -> None:
        if self.canvas and self._is_current():
            boxes = self.canvas.view.selected_boxes()
            self._following = True
            self.rows.selectRow(boxes[0]) if boxes else self.rows.selectionModel().clear()
            self._following = False

    def _select(self, index: QModelIndex) -> None:
        is_chosen = index.isValid() and not self._following
        if is_chosen and self.canvas and self._is_current():
            self.canvas.select_box(index.row())

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.FocusIn and not self.rows.currentIndex().isValid():
            return True  # Qt would choose the first row, and the canvas would jump to it
        if not (self._scene and self._is_current()):
            return False
        if isinstance(event, QMouseEvent) and watched is not self.rows:
            number = self.rows.rowAt(int(event.position().y()))
            box = self._scene.boxes[number] if number >= 0 else None
            on_arrow = box and isinstance(box.subject, Group) and event.position().x() < box.depth * INDENT + MARK_WIDTH
            if box and (event.type() == QEvent.Type.MouseButtonDblClick or (on_arrow and event.isBeginEvent())):
                self._open(number)
                return True
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress and self.rows.currentIndex().isValid():
            return self._press(event.key(), self.rows.currentIndex().row())
        return False

    def _press(self, key: int, number: int) -> bool:
        assert self._scene
        box = self._scene.boxes[number]
        folds = key == (Qt.Key.Key_Left if box.is_frame else Qt.Key.Key_Right) and isinstance(box.subject, Group)
        if folds or key in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._open(number)
        elif key == Qt.Key.Key_Left and box.parent >= 0:
            self.rows.selectRow(box.parent)
        else:
            return False
        return True

    def _open(self, number: int) -> None:
        assert self._scene and self.canvas
        subject = self._scene.boxes[number].subject
        if isinstance(subject, Group):
            self.canvas.toggle(subject)
        elif not isinstance(subject, Terminal):
            self.canvas.open_body(subject)
