"""Graph traversal, constants and unique names."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from studio.core.model.subgraphs import bodies


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    return (body for _, body in bodies(node))


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """Yield the main graph, the local functions, and every subgraph nested in them."""
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        yield from graphs_in(graph)


def graphs_in(outermost: ir.Graph) -> Iterator[ir.Graph]:
    stack = [outermost]
    while stack:
        graph = stack.pop()
        yield graph
        stack += [body for node in graph if node.attributes.data for body in subgraphs(node)]


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    for graph in all_graphs(model):
        yield from graph


def opset_of(model: ir.Model) -> int:
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx", 0))


def real_inputs(model: ir.Model) -> list[ir.Value]:
    """Return the inputs that must be fed. Old files list their initializers as inputs too."""
    return [value for value in model.graph.inputs if not value.is_initializer()]


def constant_of(value: ir.Value | None) -> np.ndarray | None:
    """Return the array of an initializer or of a Constant node's output, or None for a computed value."""
    if value is None:
        return None
    tensor = value.const_value if value.is_initializer() else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


class UniqueNames:
    """Hands out names that nothing in the model has yet."""

    def __init__(self, model: ir.Model | None = None) -> None:
        self._taken: set[str | None] = set()
        for graph in all_graphs(model) if model is not None else ():
            self._taken.update(value.name for value in graph.inputs)
            self._taken.update(graph.initializers)
            for node in graph:
                self._taken.add(node.name)
                self._taken.update(value.name for value in node.outputs)
        self._counts: dict[str, int] = {}

    def new(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] = self._counts.get(wanted, 0) + 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name
