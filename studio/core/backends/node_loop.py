"""The one loop in which every backend translates a model's nodes, and collects those that it cannot."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import onnx_ir as ir

from studio.core.backends.unsupported import CannotEmit, UnsupportedNode
from studio.core.jobs import check_cancelled
from studio.core.model.subgraphs import first_output_name

T = TypeVar("T")  # a tensor of the target


class NodeLoop(ABC, Generic[T]):
    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.tensors: dict[ir.Value, T] = {}
        self.refused: dict[ir.Node, str] = {}  # with the reasons

    @abstractmethod
    def translate(self, node: ir.Node) -> list[T]:
        """The node's results, or none if an input is missing. Raises `CannotEmit`."""

    def placeholder(self, value: ir.Value) -> T | None:
        """A tensor in place of a refused node's output, so that the nodes after it are still tried."""
        return None

    def translate_nodes(self) -> None:
        for node in (node for node in self.model.graph if node.op_type != "Constant"):
            check_cancelled()
            try:
                results = self.translate(node)
            except CannotEmit as reason:
                results, self.refused[node] = [], str(reason)
            self.tensors.update(zip(node.outputs, results, strict=False))
            for value in node.outputs[len(results) :]:
                if (placeholder := self.placeholder(value)) is not None:
                    self.tensors[value] = placeholder

    def unsupported(self) -> list[UnsupportedNode]:
        return [
            UnsupportedNode(node.name or "", node.op_type, first_output_name(node), reason)
            for node, reason in self.refused.items()
        ]
