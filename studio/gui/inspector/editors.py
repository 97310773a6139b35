"""Where editing plugs into the inspector."""

from collections.abc import Callable

import onnx_ir as ir
from onnx.defs import OpSchema
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QWidget

CellWriter = Callable[[tuple[int, ...], str], object]
Inspected = ir.Model | list[ir.Node] | ir.Value


class Editors:
    """Each method gives the widget that edits something, or None to leave it read-only."""

    def attribute(
        self, node: ir.Node, name: str, attribute: ir.Attr | None, spec: OpSchema.Attribute | None
    ) -> QWidget | None:
        return None

    def node_name(self, node: ir.Node) -> QWidget | None:
        return None

    def value_name(self, value: ir.Value) -> QWidget | None:
        return None

    def cell_writer(self, value: ir.Value) -> CellWriter | None:
        """The writer is called with a cell's index in the whole tensor and the typed text."""
        return None

    def task_actions(self, model: ir.Model) -> list[QAction]:
        """Those that correct the task and the preprocessing."""
        return []

    def actions(self, subject: Inspected) -> list[QAction]:
        return []
