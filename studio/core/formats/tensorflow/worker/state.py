"""A stateful model updates variables as it runs. ONNX has none, so each becomes an input and an output."""

from collections.abc import Sequence

from studio.core.formats.state import NEXT
from studio.core.formats.tensorflow.worker.graphs import (
    VARIABLES,
    GraphDef,
    NodeDef,
    Nodes,
    ancestors,
    by_name,
    called_functions,
    data_inputs,
    full_name,
    node_name,
    replace_node,
    skip_identities,
    with_function_bodies,
)
from studio.core.formats.tensorflow.worker.loading import SourceGraph

_UPDATES = {"AssignVariableOp": "Identity", "AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}
_WRITERS = ("Assign", "Scatter", "ResourceScatter", "ResourceStridedSliceAssign", "StridedSliceAssign", "CountUpTo")
_PASSING = ("Identity", "Switch", "RefSwitch", "Enter", "RefEnter")


def writes_variable(node: NodeDef) -> bool:
    return bool(node.op.startswith(_WRITERS) and node.op != "ScatterNd")


def state_variables(graph: GraphDef, outputs: Sequence[str]) -> list[str]:
    """Return the variables that computing the outputs updates, and whose values reach the outputs."""
    nodes = by_name(graph)
    needed = ancestors(nodes, outputs)
    has_branches = any(node.op in ("Switch", "RefSwitch") for node in needed)
    written = []
    for node in needed:
        if writes_variable(node) and not (has_branches and "AssignMovingAvg" in node.name):  # a training branch's
            written.append(_variable_of(nodes, node.input[0]))
        elif called_functions(node) and any(map(writes_variable, with_function_bodies(graph, [node]))):
            written += [_variable_of(nodes, tensor) for tensor in data_inputs(node)]
    written = [name for name in dict.fromkeys(written) if nodes[name].op in VARIABLES]
    # One state may reach the outputs only through the update of another.
    updates = [node for node in needed if writes_variable(node)]
    found: list[str] = []
    while True:
        roots = [
            *outputs,
            *(t for node in updates if _variable_of(nodes, node.input[0]) in found for t in node.input[1:2]),
        ]
        read = _data_ancestors(nodes, roots)
        if (reached := [name for name in written if name in read]) == found:
            return found
        found = reached


def make_stateless(source: SourceGraph) -> None:
    """Add the state to the signature. A variable that is updated in a loop, a branch or in part is left alone."""
    outputs = list(source.outputs.values())
    for variable in state_variables(source.graph, outputs):
        nodes = by_name(source.graph)
        needed = ancestors(nodes, [*outputs, *source.outputs.values()])
        users = [
            node
            for node in needed
            if node.op != "Identity" and full_name(variable) in (skip_identities(nodes, t) for t in data_inputs(node))
        ]
        if source.read_variable is None or any(node.op not in (*_UPDATES, "ReadVariableOp") for node in users):
            continue
        handle = nodes[variable]
        name, dtype = handle.attr["shared_name"].s.decode() or variable, {"type": handle.attr["dtype"].type}
        while name in source.inputs or name + NEXT in source.outputs:
            name += "_"
        placeholder = source.graph.node.add(name=f"{variable}/state_input")
        replace_node(placeholder, "Placeholder", dtype=dtype, shape={"shape": handle.attr["shape"].shape})
        latest = placeholder.name
        for node in users:  # in the order that their control edges give them
            order = [tensor for tensor in node.input if tensor.startswith("^")]
            op, is_overwrite = _UPDATES.get(node.op, "Identity"), node.op == "AssignVariableOp"
            given = data_inputs(node)[1:]
            replace_node(node, op, [*(given if is_overwrite else [latest, *given]), *order], T=dtype)
            latest = node.name if given else latest
        source.inputs[name], source.outputs[name + NEXT] = full_name(placeholder.name), full_name(latest)
        source.states[name] = source.read_variable(variable)


def _variable_of(nodes: Nodes, tensor: str) -> str:
    node = nodes[node_name(tensor)]
    for _ in nodes:
        if node.op not in _PASSING:
            break
        node = nodes[node_name(node.input[0])]
    return str(node.name)


def _data_ancestors(nodes: Nodes, tensors: Sequence[str]) -> set[str]:
    found, waiting = set(), list(tensors)
    while waiting:
        if (name := node_name(waiting.pop())) not in found and name in nodes:
            found.add(name)
            waiting += data_inputs(nodes[name])
    return found
