"""What is selected, and finding it again in the next copy of the model."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import onnx_ir as ir

from studio.core.model.subgraphs import first_output_name


class Use(NamedTuple):
    node: ir.Node
    idx: int  # named as in `Value.uses()`


@dataclass(frozen=True)
class Selection:
    nodes: tuple[ir.Node, ...] = ()
    value: ir.Value | None = None
    use: Use | None = None  # the one consumer of `value` that was pointed at
    group: str | None = None  # the key of the group that `nodes` make up

    def __bool__(self) -> bool:
        return bool(self.nodes) or self.value is not None

    def subjects(self) -> list[ir.Node | ir.Value]:
        return [*self.nodes] if self.value is None else [self.value]

    def remapped_to(self, graphs: list[ir.Graph]) -> "Selection":
        """The same selection in a later copy. `graphs` is the graph that is shown, then those around it."""
        if not self:
            return self
        finder = _Finder(graphs)
        if self.value is None:
            found = [finder.node(node) for node in self.nodes]
            return Selection(tuple(dict.fromkeys(node for node in found if node is not None)), group=self.group)
        value = finder.value(self.value)
        if value is None or self.use is None:
            return Selection(value=value)
        wanted = finder.node(self.use.node), self.use.idx
        return Selection(value=value, use=next((Use(*use) for use in value.uses() if use == wanted), None))


class _Finder:
    """Finds nodes and values in a new copy by name or, after a rename, by their neighbours."""

    def __init__(self, graphs: list[ir.Graph]) -> None:
        self._graphs = graphs

    @cached_property
    def _nodes(self) -> list[ir.Node]:
        return [node for graph in reversed(self._graphs) for node in graph]

    @cached_property
    def _by_output(self) -> dict[str | None, ir.Node]:
        return {value.name: node for node in self._nodes for value in node.outputs}

    @cached_property
    def _by_name(self) -> dict[str | None, ir.Node]:
        return {node.name: node for node in self._nodes}

    def node(self, old: ir.Node) -> ir.Node | None:
        if old.name and (same_name := self._by_name.get(old.name)) is not None and _is_same_node(same_name, old):
            return same_name
        return self._by_output.get(first_output_name(old) or None) if not self._was_removed(old) else None

    def _was_removed(self, old: ir.Node) -> bool:
        """Deleting a node can hand its output's name to the node that fed it."""
        successor = self._by_output.get(first_output_name(old))
        sources = [value.producer() for value in old.inputs if value is not None]
        return successor is not None and any(
            source is not None
            and (source.name, source.op_type) == (successor.name, successor.op_type) != (old.name, old.op_type)
            for source in sources
        )

    def value(self, old: ir.Value) -> ir.Value | None:
        if (producer := self._by_output.get(old.name)) is not None:
            return next(value for value in producer.outputs if value.name == old.name)
        for graph in self._graphs:
            named = graph.initializers.get(old.name or "") or next(
                (v for v in graph.inputs if v.name == old.name), None
            )
            if named is not None:
                return named
        if (source := old.producer()) is not None:
            producer, index = self.node(source), old.index() or 0
            return producer.outputs[index] if producer is not None and index < len(producer.outputs) else None
        for reader, index in old.uses():
            if (node := self.node(reader)) is not None and index < len(node.inputs):
                return node.inputs[index]
        return None


def _is_same_node(new: ir.Node, old: ir.Node) -> bool:
    """Names can repeat, so a node of the same name must also have the same output or the same inputs."""
    return first_output_name(new) == first_output_name(old) or _input_names(new) == _input_names(old)


def _input_names(node: ir.Node) -> list[str | None]:
    return [value.name if value is not None else "" for value in node.inputs]
