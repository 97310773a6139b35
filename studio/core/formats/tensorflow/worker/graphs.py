"""Small questions about a GraphDef, and small changes to one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

GraphDef: TypeAlias = Any
NodeDef: TypeAlias = Any
Nodes = dict[str, NodeDef]

PLACEHOLDERS = {"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"}
VARIABLES = {"Variable", "VariableV2", "VarHandleOp"}
WEIGHTED = {"Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "MatMul", "BatchMatMulV2", "Einsum"}


def node_name(tensor: str) -> str:
    return tensor.removeprefix("^").partition(":")[0]


def full_name(tensor: str) -> str:
    return tensor if ":" in tensor else f"{tensor}:0"


def data_inputs(node: NodeDef) -> list[str]:
    return [full_name(name) for name in node.input if not name.startswith("^")]


def by_name(graph: GraphDef) -> Nodes:
    return {node.name: node for node in graph.node}


def consumers(nodes: Iterable[NodeDef]) -> dict[str, list[NodeDef]]:
    """By tensor."""
    found = defaultdict(list)
    for node in nodes:
        for tensor in data_inputs(node):
            found[tensor].append(node)
    return found


def ancestors(nodes: Nodes, tensors: Iterable[str], given: Collection[str] = ()) -> list[NodeDef]:
    """The nodes that compute `tensors` from those `given`, each after its inputs except round a loop."""
    ordered, seen = [], set()
    waiting = [(node_name(tensor), False) for tensor in tensors if full_name(tensor) not in given][::-1]
    while waiting:
        name, is_ready = waiting.pop()
        if is_ready:
            ordered.append(nodes[name])
        elif name not in seen and name in nodes:
            seen.add(name)
            waiting.append((name, True))
            needed = [node_name(tensor) for tensor in nodes[name].input if full_name(tensor) not in given]
            back_edges = [other for other in needed if other in nodes and nodes[other].op == "NextIteration"]
            waiting += [(other, False) for other in reversed(needed) if other not in back_edges]
            waiting[:0] = [(other, False) for other in back_edges]
    return ordered


def descendants(ordered: Iterable[NodeDef], roots: Iterable[str]) -> set[str]:
    """The names of the nodes `roots`, and of all whose data comes from them."""
    users = defaultdict(list)
    for node in ordered:
        for tensor in data_inputs(node):
            users[node_name(tensor)].append(node.name)
    found, waiting = set(), list(roots)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += users[name]
    return found


def behind_identities(nodes: Nodes, tensor: str) -> str:
    for _ in nodes:
        node = nodes.get(node_name(tensor))
        if node is None or node.op != "Identity":
            break
        tensor = node.input[0]
    return full_name(tensor)


def called_functions(node: NodeDef) -> list[str]:
    return [named.name for value in node.attr.values() for named in (value.func, *value.list.func) if named.name]


def functions_used(graph: GraphDef, nodes: Iterable[NodeDef]) -> list[Any]:
    library = {function.signature.name: function for function in graph.library.function}
    used, waiting = [], list(nodes) if library else []
    while waiting:
        node = waiting.pop()
        for name in (node.op, *called_functions(node)):
            if function := library.pop(name, None):
                used.append(function)
                waiting += function.node_def
    return used


def with_function_bodies(graph: GraphDef, nodes: list[NodeDef]) -> Iterator[NodeDef]:
    yield from nodes
    for function in functions_used(graph, nodes):
        yield from function.node_def


def graph_of(nodes: list[NodeDef], like: GraphDef) -> GraphDef:
    """A copy of `nodes`, with the functions that they call."""
    graph = tf.compat.v1.GraphDef(node=nodes, versions=like.versions)
    graph.library.function.extend(functions_used(like, nodes))
    return graph


def imported(graph: GraphDef) -> tf.Graph:
    with tf.Graph().as_default() as loaded:
        tf.import_graph_def(graph, name="")
    return loaded


def session_on(graph: tf.Graph) -> Any:
    """It runs the graph as written: TensorFlow's optimizer would rearrange the tensors that are to be compared."""
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return tf.compat.v1.Session(graph=graph, config=config)


def become(node: NodeDef, op: str, inputs: Iterable[str] = (), **attributes: Any) -> None:
    """Replaces a node in place. Each attribute is given as the keywords of its AttrValue."""
    settings = {key: tf.compat.v1.AttrValue(**value) for key, value in attributes.items()}
    node.CopyFrom(tf.compat.v1.NodeDef(name=node.name, op=op, input=list(inputs), attr=settings))


def become_constant(node: NodeDef, value: np.ndarray) -> None:
    tensor = tf.make_tensor_proto(value)
    become(node, "Const", dtype={"type": tensor.dtype}, value={"tensor": tensor})


def become_identity(node: NodeDef, tensor: str) -> None:
    become(node, "Identity", [tensor], T={"type": node.attr["T"].type})


def rewire(graph: GraphDef, replacements: dict[str, str]) -> None:
    for node in graph.node if replacements else ():
        node.input[:] = [replacements.get(full_name(tensor), tensor) for tensor in node.input]
