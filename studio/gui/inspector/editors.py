"""Where editing plugs into the inspector."""

from collections.abc import Callable

import onnx_ir as ir
from onnx.defs import OpSchema
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QWidget

CellWriter = Callable[[tuple[int, ...], str], object]
Subject = ir.Model | list[ir.Node] | ir.Value


class Editors:
    """Each method gives the widget that edits something, or None to leave it read-only."""

    def attribute(
        self, node: ir.Node, name: str, attribute: ir.Attr | None, rule: OpSchema.Attribute | None
    ) -> QWidget | None:
        return None

    def node_name(self, node: ir.Node) -> QWidget | None:
        return None

    def value_name(self, value: ir.Value) -> QWidget | None:
        return None

    def cell_writer(self, value: ir.Value) -> CellWriter | None:
        """Is given the index of a cell in the whole tensor, and what was typed into it."""
        return None

    def actions(self, subject: Subject) -> list[QAction]:
        return []
