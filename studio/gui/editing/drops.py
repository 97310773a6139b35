"""What can be dropped on the canvas: an operator from the palette, or a file of numbers on a weight."""

from pathlib import Path

import onnx_ir as ir
from PySide6.QtCore import QMimeData, QTimer

from studio.core.model.formatting import constant_tensor
from studio.core.model.subgraphs import node_label
from studio.core.steps import edit
from studio.gui.app.window import MainWindow
from studio.gui.canvas import CanvasBase, DropTarget, Hit
from studio.gui.editing.context import EditContext
from studio.gui.editing.dialogs import FormDialog, edit_weight
from studio.gui.editing.insertion_point import insertion_point_at
from studio.gui.editing.operator_dialog import place_operator
from studio.gui.editing.operator_list import OPERATOR_MIME


def _operator(mime: QMimeData) -> str:
    return bytes(mime.data(OPERATOR_MIME).data()).decode()


class OperatorDrop(DropTarget):
    def __init__(self, window: MainWindow) -> None:
        self._window = window

    def accepts(self, canvas: CanvasBase, mime: QMimeData) -> bool:
        return mime.hasFormat(OPERATOR_MIME)

    def hover(self, canvas: CanvasBase, mime: QMimeData, hit: Hit) -> None:
        point, operator = insertion_point_at(hit), _operator(mime)
        if point is None:
            self._window.notify(f"Drop {operator} on an edge to insert it, or here to add it unconnected")
        else:
            where = f"before {node_label(point.use.node)}" if point.use else f"after {point.value.name}"
            self._window.notify(f"Insert {operator} {where}")

    def leave(self, canvas: CanvasBase) -> None:
        self._window.notify("")

    def drop(self, canvas: CanvasBase, mime: QMimeData, hit: Hit) -> None:
        self.leave(canvas)
        context, operator = EditContext(self._window), _operator(mime)
        # The drag holds the mouse until this returns, which a dialog must not wait on.
        QTimer.singleShot(0, canvas, lambda: place_operator(context, operator, insertion_point_at(hit)))


class ArrayFileDrop(DropTarget):
    def __init__(self, window: MainWindow) -> None:
        self._window = window

    def accepts(self, canvas: CanvasBase, mime: QMimeData) -> bool:
        return len(mime.urls()) == 1 and mime.urls()[0].toLocalFile().lower().endswith((".npy", ".csv", ".tsv"))

    def drop(self, canvas: CanvasBase, mime: QMimeData, hit: Hit) -> None:
        context, path = EditContext(self._window), Path(mime.urls()[0].toLocalFile())
        QTimer.singleShot(0, canvas, lambda: self._use(context, path, hit.value))

    def _use(self, context: EditContext, path: Path, value: ir.Value | None) -> None:
        tags = () if value is None else context.canvas.view.tags.passed_by(value)
        value = tags[0].source if tags else value
        if tags and tags[0].holds_integers:
            self._window.notify(f"This weight is stored as {tags[0].label}. Click its mark to edit those integers.")
        elif value is not None and constant_tensor(value) is not None:
            edit_weight(context, value, edit.ReplaceInitializer, file=path)
        elif not any(handle([path]) for handle in self._window.file_handlers):
            FormDialog(
                context, edit.AddInitializer, {"graph": context.graph_ref()}, {"name": path.stem, "file": path}
            ).open()
