"""Quantizing nodes that are drawn as a tag, a small mark on an edge or a weight, in place of their cards."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from studio.core.model.formatting import dtype_name
from studio.core.passes.matching import is_constant, operand, operands


@dataclass(frozen=True, eq=False)
class Tag:
    """A QuantizeLinear with its DequantizeLinear nodes, or the nodes that turn stored integers into a weight."""

    source: ir.Value
    nodes: tuple[ir.Node, ...]  # each comes after the one that feeds it
    main: ir.Node  # it has the scale, and stands for the tag when that is clicked
    dtype: ir.DataType
    rescales: bool = False  # whether some of the nodes equalize channels

    @cached_property
    def label(self) -> str:
        return dtype_name(self.dtype)

    @property
    def results(self) -> list[ir.Value]:
        """The values that leave the tag."""
        inside = set(self.nodes)
        values = [node.outputs[0] for node in self.nodes]
        return [value for value in values if value.is_graph_output() or not inside.issuperset(value.consumers())]

    @property
    def holds_integers(self) -> bool:
        """Whether its source is a weight that is stored as integers, which means nothing without the tag."""
        return self.main.op_type != "QuantizeLinear"

    def parameters(self) -> list[tuple[ir.Value, ir.Value | None]]:
        """Return the scale and the zero point of each node that has them. They need not agree."""
        if self.main.op_type == "Mul":
            return [(max(operands(node), key=is_constant), None) for node in self.nodes[1:]]
        return [(operands(node)[1], operand(node, 2)) for node in self.nodes if node.op_type != "Mul"]


def data_input(node: ir.Node) -> ir.Value:
    """Return what passes through a node of a tag. A Mul may have it on either side."""
    return min(operands(node), key=is_constant)


class Tags:
    """The tags of one graph. What comes out of a tag may go into another, which must be given after it."""

    def __init__(self, tags: Iterable[Tag] = ()) -> None:
        self.of_node = {node: tag for tag in tags for node in tag.nodes}
        self.of_value = {node.outputs[0]: tag for node, tag in self.of_node.items()}
        self._origins: dict[ir.Value, ir.Value] = {}
        for value, tag in self.of_value.items():
            self._origins[value] = self.origin(tag.source)

    def __bool__(self) -> bool:
        return bool(self.of_node)

    def passed_by(self, value: ir.Value) -> tuple[Tag, ...]:
        """Return the tags that a value has come through since its card or weight, in that order."""
        passed = []
        while (tag := self.of_value.get(value)) is not None:
            passed.append(tag)
            value = tag.source
        return tuple(reversed(passed))

    def origin(self, value: ir.Value) -> ir.Value:
        """Return the value as it was before any tag."""
        return self._origins.get(value, value)

    def is_weight(self, value: ir.Value) -> bool:
        """Whether the value is shown inside the nodes that read it."""
        return is_constant(self.origin(value))

    def nodes_before(self, value: ir.Value) -> Iterator[ir.Node]:
        """Yield the nodes of tags that a value has come through, the last first."""
        while value in self.of_value and (node := value.producer()) is not None:
            yield node
            value = data_input(node)

    def readers(self, value: ir.Value) -> list[tuple[ir.Node, int]]:
        """Return the inputs of cards that a value reaches, directly or through tags."""
        found, pending = [], [value]
        while pending:
            for node, slot in pending.pop().uses():
                if node in self.of_node:
                    pending += node.outputs
                else:
                    found.append((node, slot))
        return found

    def showing(self, subject: ir.Node | ir.Value) -> list[Tag]:
        """Return the tags that hide a node, or a value such as a scale. What leaves a tag is its edge or weight."""
        if isinstance(subject, ir.Node):
            if subject.op_type == "Constant":
                return [tag for value in subject.outputs for tag in self.showing(value)]
            return [self.of_node[subject]] if subject in self.of_node else []
        if (tag := self.of_value.get(subject)) is not None:
            return [] if subject in tag.results else [tag]
        readers = subject.consumers() if is_constant(subject) else ()
        return list(dict.fromkeys(self.of_node[node] for node in readers if node in self.of_node))

    @cached_property
    def by_tensor(self) -> dict[str | None, list[Tag]]:
        """By name, the tags whose nodes make a tensor, or read it as a constant."""
        found: dict[str | None, list[Tag]] = {}
        for node, tag in self.of_node.items():
            for value in (*node.outputs, *filter(is_constant, operands(node))):
                found.setdefault(value.name, []).append(tag)
        return found

    def with_hidden(self, nodes: Iterable[ir.Node]) -> list[ir.Node]:
        """Add the nodes that these stand for: the rest of a tag, and the tags on their weights and between them."""
        chosen = dict.fromkeys(nodes)
        if not self:
            return list(chosen)
        hidden: dict[ir.Node, None] = {}
        for node in chosen:
            if node in self.of_node:
                hidden |= dict.fromkeys(self.of_node[node].nodes)
                continue
            for value in operands(node):
                if self.is_weight(value) or self.origin(value).producer() in chosen:
                    hidden |= dict.fromkeys(self.nodes_before(value))
        return list(hidden | chosen)
