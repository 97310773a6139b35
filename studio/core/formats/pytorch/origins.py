"""Maps the tensors of an exported graph to the modules that computed them."""

import ast
from collections import Counter, defaultdict

import onnx_ir as ir

from studio.core.formats.pytorch.worker_messages import ROOT, ModuleCall
from studio.core.model import UniqueNames, all_graphs
from studio.core.model.origins import Origin, set_origin

_DYNAMO_SCOPES = "pkg.torch.onnx.name_scopes"


def record_origins(model: ir.Model, calls: list[ModuleCall]) -> None:
    """Mark as each module's result the last value that its nodes, or those of its submodules, compute."""
    owners = _owners(model.graph, calls)
    _name_folded_weights(model, owners, calls)
    _assign_folded_convs(owners, calls)
    last_nodes: dict[int, ir.Node] = {}
    for node, owner in owners.items():
        index: int | None = owner
        while index is not None:
            # timm's batch norms hold their activation, but their layer is the result before it.
            if index == owner or "BatchNorm" not in calls[index].operator:
                last_nodes[index] = node
            index = calls[index].parent
    for index in sorted(last_nodes, key=lambda index: -calls[index].finished):
        if calls[index].layer and len(last_nodes[index].outputs) == 1:
            set_origin(last_nodes[index].outputs[0], Origin(calls[index].layer))


def _owners(graph: ir.Graph, calls: list[ModuleCall]) -> dict[ir.Node, int]:
    """Map each node to its call. The tracer records that in the node's name, and torch.export in its metadata."""
    scopes: list[str] = []
    by_scope, by_path = {}, defaultdict(list)
    repeats: Counter[str] = Counter()
    for index, call in enumerate(calls):
        scope = f"{'' if call.parent is None else scopes[call.parent]}/{_scope_name(call.path)}"
        scopes.append(scope)
        unique = f"{scope}_{repeats[scope]}" if repeats[scope] else scope
        by_scope[unique] = None if unique in by_scope else index  # the second call of "relu", or a "relu_1"
        repeats[scope] += 1
        by_path[f"{ROOT}.{call.path}".rstrip(".")].append(index)
    owners = {}
    for node in graph:
        if captured := node.metadata_props.get(_DYNAMO_SCOPES):
            indices = next((by_path[path] for path in reversed(ast.literal_eval(captured)) if path in by_path), [])
            owner = indices[0] if len(indices) == 1 else None
        else:
            owner = by_scope.get((node.name or "").rpartition("/")[0])
        if owner is not None and node.op_type != "Constant":
            owners[node] = owner
    return owners


def _scope_name(path: str) -> str:
    """Name a module as the tracer does: the last word of its path, with any numbers after that."""
    parts = [ROOT, *filter(None, path.split("."))]
    start = max(index for index, part in enumerate(parts) if not part.isnumeric())
    return ".".join(parts[start:])


def _assign_folded_convs(owners: dict[ir.Node, int], calls: list[ModuleCall]) -> None:
    """Assign a convolution to the batch norm that was folded into it, whose result it now computes."""
    convolutions = {calls[index].layer: node for node, index in owners.items() if node.op_type == "Conv"}
    with_nodes = set(owners.values())
    for index, call in enumerate(calls):
        if "BatchNorm" in call.operator and index not in with_nodes and call.inputs and call.inputs[0] in convolutions:
            owners[convolutions[call.inputs[0]]] = index


def _name_folded_weights(model: ir.Model, owners: dict[ir.Node, int], calls: list[ModuleCall]) -> None:
    """Name after their modules the weights that the exporter computes and only numbers, as in "onnx::Conv_497"."""
    names = UniqueNames(model)
    roles = {("Conv", 1): "folded_weight", ("Conv", 2): "folded_bias", ("MatMul", 1): "transposed_weight"}
    for node, index in owners.items():
        for position, value in enumerate(node.inputs):
            if value is not None and value.is_initializer() and (value.name or "").startswith("onnx::"):
                role = roles.get((node.op_type, position), f"{node.op_type.lower()}_constant")
                value.name = names.new(f"{calls[index].path}.{role}".lstrip("."))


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
