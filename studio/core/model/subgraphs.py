"""The graphs of a model (the main one, bodies of If, Loop and Scan, local functions), each with a stable key."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

ScopeKey = tuple[str, ...]
CONTROL_FLOW = ("If", "Loop", "Scan")
_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS


@dataclass(frozen=True, eq=False)
class GraphScope:
    key: ScopeKey  # the same in every copy of the model; () is the main graph
    title: str
    graph: ir.Graph
    parent: "GraphScope | None" = None
    owner: ir.Node | None = None  # the node whose body this is

    def trail(self) -> list["GraphScope"]:
        return [*(self.parent.trail() if self.parent else []), self]


def main_scope(model: ir.Model) -> GraphScope:
    return GraphScope((), "Main graph", model.graph)


def all_scopes(model: ir.Model) -> list[GraphScope]:
    main = main_scope(model)
    scopes = [main]
    scopes += [GraphScope(("function", *key), f.name, f.graph, main) for key, f in model.functions.items()]
    for scope in scopes:
        for node in scope.graph:
            for label, body in bodies(node):
                key = (*scope.key, first_output_name(node), label)
                scopes.append(GraphScope(key, f"{node.op_type} · {label}", body, scope, node))
    return scopes


def bodies(node: ir.Node) -> Iterator[tuple[str, ir.Graph]]:
    for attribute in node.attributes.data.values():
        if attribute.type is _GRAPH and attribute.value is not None:
            yield attribute.name, attribute.value
        elif attribute.type is _GRAPHS and attribute.value is not None:
            yield from ((f"{attribute.name}[{index}]", body) for index, body in enumerate(attribute.value))


def captured_values(node: ir.Node) -> list[ir.Value]:
    """Return the outer-scope values that a node's subgraphs read."""
    found: dict[ir.Value, None] = {}
    for _, body in bodies(node):
        for inner in body:
            for value in (*inner.inputs, *captured_values(inner)):
                if value is not None and value.graph not in (body, None):
                    found[value] = None
    return list(found)


def all_inputs(node: ir.Node) -> list[ir.Value]:
    """Return a node's inputs and captured values, without duplicates."""
    values = (*node.inputs, *captured_values(node)) if node.attributes.data else node.inputs
    return [value for value in dict.fromkeys(values) if value is not None]


def first_output_name(node: ir.Node) -> str:
    """Return the name that identifies a node in its graph, even when node names are missing or repeated."""
    return next((value.name for value in node.outputs if value.name), "")


def node_label(node: ir.Node) -> str:
    return node.name or first_output_name(node) or node.op_type
