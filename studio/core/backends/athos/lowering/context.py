"""What the converter of one ONNX node is given."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from studio.core.backends.athos.lowering.graph import Graph
from studio.core.backends.athos.program import Node, Shape
from studio.core.backends.exporter import NodeContext
from studio.core.backends.unsupported import CannotEmit
from studio.core.passes.matching import static_shape


def in_order(rank: int) -> Shape:
    return tuple(range(rank))


def channels_last(rank: int) -> Shape:
    return (0, rank - 1, *range(1, rank - 1))


@dataclass(frozen=True)
class Tensor:
    """An ONNX tensor, in whichever layout it was made. It is moved only for a layer that needs another."""

    node: Node
    axes: Shape  # the node's axis for each of ONNX's

    @classmethod
    def plain(cls, node: Node) -> "Tensor":
        return cls(node, in_order(len(node.shape)))

    @property
    def shape(self) -> Shape:
        return tuple(self.node.shape[axis] for axis in self.axes)

    def transposed(self, order: Shape) -> "Tensor":
        return Tensor(self.node, tuple(self.axes[axis] for axis in order))

    def with_node(self, node: Node) -> "Tensor":
        return Tensor(node, self.axes)

    def to_layout(self, graph: Graph, axes: Shape | None = None) -> Node:
        """Transpose to the given axes, by default ONNX's own. Missing ones are added in front, as in broadcasting."""
        axes = axes or in_order(len(self.axes))
        added = len(axes) - len(self.axes)
        own = (*range(added), *(axis + added for axis in self.axes))
        order = [own[axis] for axis in np.argsort(axes)]
        return graph.transpose(graph.reshape(self.node, (1,) * added + self.node.shape), order)


class Context(NodeContext):
    def __init__(self, node: ir.Node, graph: Graph, tensors: dict[ir.Value, Tensor], original_layout: bool) -> None:
        super().__init__(node)
        self.graph, self.tensors, self.original_layout = graph, tensors, original_layout

    @property
    def x(self) -> Tensor:
        return self.tensor(0)

    @property
    def result_shape(self) -> Shape:
        if (shape := static_shape(self.node.outputs[0])) is None:
            raise CannotEmit("the size of its result is not known ahead")
        return shape or (1,)

    def as_result(self, y: Tensor) -> Tensor:
        """Reshape `y` to the shape of the node's output."""
        shape = self.result_shape
        return y if y.shape == shape else Tensor.plain(self.graph.reshape(y.to_layout(self.graph), shape))

    def tensor(self, index: int) -> Tensor:
        if self.is_constant(index):
            return Tensor.plain(self.weight(index, self.constant(index)))
        return self.tensors[self.value(index)]

    def weight(self, index: int, array: np.ndarray) -> Node:
        """`array`, under the name of the constant input that it was made from."""
        return self.graph.weight(array, self.value(index).name or "")

    def broadcast(self, x: Tensor, index: int, change: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Node:
        """An input, laid out so that it broadcasts against the node of `x`. `change` is made to a constant."""
        if not self.is_constant(index):
            return self.tensor(index).to_layout(self.graph, x.axes)
        array = np.asarray(change(self.constant(index)))
        if self.original_layout and not array.ndim:  # a plain number in the source, which Athos' script leaves public
            return self.graph.const(array, "number", "float32")
        moved = array.reshape((1,) * (len(x.axes) - array.ndim) + array.shape).transpose(np.argsort(x.axes))
        ones = next((axis for axis, size in enumerate(moved.shape) if size != 1), moved.ndim - 1)
        return self.weight(index, moved.reshape(moved.shape[ones:]))


Converter = Callable[[Context], Tensor | list[Tensor]]
