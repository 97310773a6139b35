"""Replaces a node of a model with others."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.model import UniqueNames, constant_of, opset_of
from studio.core.model.builder import GraphBuilder
from studio.core.model.origins import origin_of, set_origin

Replacement = Sequence[ir.Value | None]


class CannotLower(Exception):
    """Why a node stays as it is. More folding may still make it possible."""


class Splice(GraphBuilder):
    """A builder on an existing model. New nodes go at the end, so sort the graph when done."""

    def __init__(self, model: ir.Model) -> None:
        self.model, self.graph, self.opset, self.scope = model, model.graph, opset_of(model), ""
        self._node_names = self._value_names = self.names = UniqueNames(model)
        self._reserved = set()
        self._old_values = {value for node in model.graph for value in node.outputs}

    def replace(self, node: ir.Node, outputs: Replacement) -> None:
        """The new outputs take over the names of the old, by which comparisons and the canvas know them."""
        for old, new in zip(node.outputs, outputs, strict=False):
            if new is None or not old.name:
                continue
            if new.producer() is None or new in self._old_values:
                new = self.op("Identity", new)
            self._old_values.add(new)
            old.replace_all_uses_with(new, replace_graph_outputs=True)
            new.name = old.name
            if origin := origin_of(old):
                set_origin(new, origin)
            new.type = new.type or old.type
            new.shape = old.shape if new.shape is None else new.shape
        self.graph.remove(node, safe=True)

    def like(self, value: ir.Value, number: Any) -> ir.Value:
        """A constant of the same type as `value`."""
        if value.dtype is None:
            raise CannotLower(f"the type of {value.name} is not known")
        return self.constant(np.asarray(number, value.dtype.numpy()))

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        return self.op("Reshape", value, list(shape))

    def stack(self, values: Sequence[ir.Value], axis: int) -> ir.Value:
        return self.op("Concat", *(self.op("Unsqueeze", value, axes=[axis]) for value in values), axis=axis)

    def pick(self, value: ir.Value, index: int, axis: int = 0) -> ir.Value:
        return self.op("Gather", value, index, axis=axis)

    def part(self, value: ir.Value, start: int, end: int, axis: int) -> ir.Value:
        return self.op("Slice", value, starts=[start], ends=[end], axes=[axis])


Rule = Callable[[Splice, ir.Node], Replacement | None]
"""Gives None for a node that can be built as it is."""


def inputs_of(node: ir.Node, count: int) -> list[Any]:
    """Exactly `count` inputs, with None for those left out."""
    return [*node.inputs, *[None] * count][:count]


def attributes_of(node: ir.Node, *without: str) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items() if name not in without}


def fixed_shape(value: ir.Value | None) -> tuple[int, ...]:
    if value is None or value.shape is None or not value.shape.is_static():
        raise CannotLower("the sizes of its tensors are not fixed")
    return tuple(value.shape.numpy())


def fixed_value(value: ir.Value | None, role: str) -> np.ndarray:
    if (contents := constant_of(value)) is None:
        raise CannotLower(f"its {role} is computed while the model runs")
    return contents
