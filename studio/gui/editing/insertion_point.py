"""Where a new operator goes."""

from dataclasses import dataclass

import onnx_ir as ir

from studio.gui.canvas import CanvasBase, Hit
from studio.gui.canvas.selection import Use


@dataclass(frozen=True)
class InsertionPoint:
    """An edge: a value, and the one consumer that was pointed at, if any was."""

    value: ir.Value
    use: Use | None = None

    @property
    def consumer_count(self) -> int:
        return len(self.value.uses()) + self.value.is_graph_output()


def insertion_point_at(hit: Hit) -> InsertionPoint | None:
    if hit.value is not None:
        return InsertionPoint(hit.value, hit.use)
    return InsertionPoint(hit.node.outputs[0]) if hit.kind == "node" and hit.node and hit.node.outputs else None


def selected_insertion_point(canvas: CanvasBase) -> InsertionPoint | None:
    if (value := canvas.selected_value()) is not None:
        return InsertionPoint(value, canvas.selected_use())
    nodes = canvas.selected_nodes()
    return insertion_point_after(canvas, nodes[0]) if len(nodes) == 1 and nodes[0].outputs else None


def insertion_point_after(canvas: CanvasBase, node: ir.Node) -> InsertionPoint:
    """Nothing is put inside a tag. One that dequantizes for each reader by itself has a single edge only before it."""
    if (tag := canvas.view.tags.of_node.get(node)) is None:
        return InsertionPoint(node.outputs[0])
    return InsertionPoint(tag.results[0]) if len(tag.results) == 1 else InsertionPoint(tag.source)
