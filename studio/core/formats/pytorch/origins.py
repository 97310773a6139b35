"""Ties the exported graph to the modules that it came from."""

import ast
from collections import Counter, defaultdict

import onnx_ir as ir

from studio.core.formats.pytorch.worker_messages import ROOT, Call
from studio.core.model import UniqueNames, all_graphs
from studio.core.model.origins import Origin, set_origin

_CAPTURED_SCOPES = "pkg.torch.onnx.name_scopes"


def record_origins(model: ir.Model, calls: list[Call]) -> None:
    """A module's result is the last value that its nodes, or those of the modules inside it, compute."""
    owners = _owners(model.graph, calls)
    _name_folded_weights(model, owners, calls)
    _move_folded_convolutions(owners, calls)
    last_nodes: dict[int, ir.Node] = {}
    for node, owner in owners.items():
        place: int | None = owner
        while place is not None:
            # timm's batch norms hold their activation, but their layer is the result before it.
            if place == owner or "BatchNorm" not in calls[place].operator:
                last_nodes[place] = node
            place = calls[place].parent
    for place in sorted(last_nodes, key=lambda place: -calls[place].finished):
        if calls[place].layer and len(last_nodes[place].outputs) == 1:
            set_origin(last_nodes[place].outputs[0], Origin(calls[place].layer))


def _owners(graph: ir.Graph, calls: list[Call]) -> dict[ir.Node, int]:
    """The call that made each node. The tracer says so in the node's name, and the other exporter in its metadata."""
    scopes: list[str] = []
    by_scope, by_path = {}, defaultdict(list)
    repeats: Counter[str] = Counter()
    for place, call in enumerate(calls):
        scope = f"{'' if call.parent is None else scopes[call.parent]}/{_own_name(call.path)}"
        scopes.append(scope)
        unique = f"{scope}_{repeats[scope]}" if repeats[scope] else scope
        by_scope[unique] = None if unique in by_scope else place  # the second call of "relu", or a "relu_1"
        repeats[scope] += 1
        by_path[f"{ROOT}.{call.path}".rstrip(".")].append(place)
    owners = {}
    for node in graph:
        if captured := node.metadata_props.get(_CAPTURED_SCOPES):
            places = next((by_path[path] for path in reversed(ast.literal_eval(captured)) if path in by_path), [])
            owner = places[0] if len(places) == 1 else None
        else:
            owner = by_scope.get((node.name or "").rpartition("/")[0])
        if owner is not None and node.op_type != "Constant":
            owners[node] = owner
    return owners


def _own_name(path: str) -> str:
    """As the tracer names a module: the last word of its path, with any numbers after that."""
    parts = [ROOT, *filter(None, path.split("."))]
    start = max(place for place, part in enumerate(parts) if not part.isnumeric())
    return ".".join(parts[start:])


def _move_folded_convolutions(owners: dict[ir.Node, int], calls: list[Call]) -> None:
    """A batch norm that left no node was folded into the convolution before it, which now gives its result."""
    convolutions = {calls[place].layer: node for node, place in owners.items() if node.op_type == "Conv"}
    with_nodes = set(owners.values())
    for place, call in enumerate(calls):
        if "BatchNorm" in call.operator and place not in with_nodes and call.inputs and call.inputs[0] in convolutions:
            owners[convolutions[call.inputs[0]]] = place


def _name_folded_weights(model: ir.Model, owners: dict[ir.Node, int], calls: list[Call]) -> None:
    """The exporter numbers the weights that it computes, as in "onnx::Conv_497"."""
    names = UniqueNames(model)
    roles = {("Conv", 1): "folded_weight", ("Conv", 2): "folded_bias", ("MatMul", 1): "transposed_weight"}
    for node, place in owners.items():
        for position, value in enumerate(node.inputs):
            if value is not None and value.is_initializer() and (value.name or "").startswith("onnx::"):
                role = roles.get((node.op_type, position), f"{node.op_type.lower()}_constant")
                value.name = names.new(f"{calls[place].path}.{role}".lstrip("."))


def remove_wrapper_name(model: ir.Model) -> None:
    names = UniqueNames(model)

    def cleaned(name: str | None) -> str | None:
        if not name or ROOT not in name:
            return name
        return names.new(name.replace(f"/{ROOT}/", "/", 1).replace(f"{ROOT}.", "").replace(f"{ROOT}_", ""))

    for graph in all_graphs(model):
        for value in [*graph.initializers.values(), *(value for node in graph for value in node.outputs)]:
            value.name = cleaned(value.name)
        for node in graph:
            node.name = cleaned(node.name)
            # These hold the paths and the source lines of the user's own files.
            for key in [key for key in node.metadata_props if key.startswith(("pkg.", "namespace"))]:
                del node.metadata_props[key]
