"""How a step names a node or a value, so that it finds the same one in any copy of the model."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

import onnx_ir as ir
from pydantic import BaseModel, ConfigDict

from studio.core.jobs import StudioError
from studio.core.jobs.options import RefersTo
from studio.core.model import all_graphs, all_nodes
from studio.core.model.subgraphs import ScopeKey, all_scopes, first_output_name, main_scope


class NodeAddress(BaseModel):
    """Identifies a node that is unnamed, shares its name, or lies in a subgraph."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    graph: ScopeKey = ()
    output: str

    def __str__(self) -> str:
        return self.output


class ValueAddress(BaseModel):
    """Identifies a value in a subgraph, where names may repeat."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    graph: ScopeKey = ()
    name: str

    def __str__(self) -> str:
        return self.name


NodeRef = Annotated[str | NodeAddress, RefersTo("node")]
ValueRef = Annotated[str | ValueAddress, RefersTo("value")]


def values_of(graph: ir.Graph) -> Iterator[ir.Value]:
    """Yield the values that the graph itself defines."""
    yield from graph.inputs
    yield from (value for value in graph.initializers.values() if not value.is_graph_input())
    for node in graph:
        yield from node.outputs


def graph_address(model: ir.Model, graph: ir.Graph | None) -> ScopeKey:
    if graph is None or graph is model.graph:
        return ()
    return next(scope.key for scope in all_scopes(model) if scope.graph is graph)


def node_address(model: ir.Model, node: ir.Node) -> str | NodeAddress:
    return node_addresses(model, [node])[0]


def node_addresses(model: ir.Model, nodes: Sequence[ir.Node]) -> list[str | NodeAddress]:
    counts = Counter([node.name for node in model.graph])
    scopes = all_scopes(model) if any(node.graph is not model.graph for node in nodes) else [main_scope(model)]
    paths: dict[ir.Graph | None, ScopeKey] = {scope.graph: scope.key for scope in scopes}
    return [
        node.name
        if node.graph is model.graph and node.name and counts[node.name] == 1
        else NodeAddress(graph=paths[node.graph], output=first_output_name(node))
        for node in nodes
    ]


def value_address(model: ir.Model, value: ir.Value) -> str | ValueAddress:
    path = graph_address(model, value.graph)
    return ValueAddress(graph=path, name=value.name or "") if path else value.name or ""


def find_graph(model: ir.Model, path: ScopeKey) -> ir.Graph:
    if not path:
        return model.graph
    for scope in all_scopes(model):
        if scope.key == path:
            return scope.graph
    raise StudioError(f"The model has no body at “{' / '.join(path)}”.", "Choose a body that this model has.")


def find_node(model: ir.Model, ref: str | NodeAddress) -> ir.Node:
    if isinstance(ref, NodeAddress):
        graph = find_graph(model, ref.graph)
        for node in graph:
            if first_output_name(node) == ref.output:
                return node
        raise _not_found("node whose result is", ref.output, map(first_output_name, graph))
    found = [node for node in model.graph if node.name == ref] or [n for n in all_nodes(model) if n.name == ref]
    if len(found) > 1:
        raise StudioError(
            f"{len(found)} nodes are called “{ref}”.",
            f'Name the one you mean by its result, as in {{"output": "{first_output_name(found[0])}"}}.',
        )
    if not found or not ref:
        raise _not_found("node called", ref, (node.name for node in all_nodes(model)))
    return found[0]


def node_index(model: ir.Model) -> dict[str | NodeAddress, ir.Node]:
    nodes = list(all_nodes(model))
    return dict(zip(node_addresses(model, nodes), nodes, strict=True))


def find_value(model: ir.Model, ref: str | ValueAddress) -> ir.Value:
    name = str(ref)
    first_graph = find_graph(model, ref.graph) if isinstance(ref, ValueAddress) else model.graph
    for value in values_of(first_graph):
        if name and value.name == name:
            return value
    graphs = [first_graph] if isinstance(ref, ValueAddress) else list(all_graphs(model))
    found = [value for graph in graphs for value in values_of(graph) if name and value.name == name]
    if len(found) > 1:
        raise StudioError(
            f"{len(found)} bodies each have a value called “{name}”.",
            'Name the one you mean with its body, as in {"graph": [...], "name": ...}.',
        )
    if not found:
        raise _not_found("value called", name, (value.name for graph in graphs for value in values_of(graph)))
    return found[0]


def _not_found(what: str, name: str, known: Iterable[str | None]) -> StudioError:
    # Ranking every name of a large model would take seconds; those that start or end alike are enough.
    head, tail = name[:2].lower(), name[-2:].lower()
    likely = [other for other in known if other and (other.lower().startswith(head) or other.lower().endswith(tail))]
    close_matches = difflib.get_close_matches(name, likely[:2000], n=1)
    advice = f"Did you mean “{close_matches[0]}”?" if close_matches else "Open the model to see the names that it has."
    return StudioError(f"The model has no {what} “{name}”.", advice)
