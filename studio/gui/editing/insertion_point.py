"""Where a new operator goes."""

from dataclasses import dataclass

import onnx_ir as ir

from studio.gui.canvas import CanvasBase, Hit
from studio.gui.canvas.selection import Use


@dataclass(frozen=True)
class Spot:
    """An edge: a value, and the one reader that was pointed at, if any was."""

    value: ir.Value
    use: Use | None = None

    @property
    def readers(self) -> int:
        return len(self.value.uses()) + self.value.is_graph_output()


def spot_at(hit: Hit) -> Spot | None:
    if hit.value is not None:
        return Spot(hit.value, hit.use)
    return Spot(hit.node.outputs[0]) if hit.kind == "node" and hit.node and hit.node.outputs else None


def selected_spot(canvas: CanvasBase) -> Spot | None:
    if (value := canvas.selected_value()) is not None:
        return Spot(value, canvas.selected_use())
    nodes = canvas.selected_nodes()
    return Spot(nodes[0].outputs[0]) if len(nodes) == 1 and nodes[0].outputs else None
