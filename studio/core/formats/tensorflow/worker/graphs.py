"""Queries and small edits of a GraphDef."""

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
    """Map each tensor to the nodes that read it."""
    found = defaultdict(list)
    for node in nodes:
        for tensor in data_inputs(node):
            found[tensor].append(node)
    return found


def ancestors(nodes: Nodes, tensors: Iterable[str], given: Collection[str] = ()) -> list[NodeDef]:
    """Return the nodes that compute `tensors` from those `given`, in topological order but for loops' back edges."""
    ordered, seen = [], set()
    stack = [(node_name(tensor), False) for tensor in tensors if full_name(tensor) not in given][::-1]
    while stack:
        name, is_ready = stack.pop()
        if is_ready:
            ordered.append(nodes[name])
        elif name not in seen and name in nodes:
            seen.add(name)
            stack.append((name, True))
            needed = [node_name(tensor) for tensor in nodes[name].input if full_name(tensor) not in given]
            back_edges = [other for other in needed if other in nodes and nodes[other].op == "NextIteration"]
            stack += [(other, False) for other in reversed(needed) if other not in back_edges]
            stack[:0] = [(other, False) for other in back_edges]
    return ordered


def descendants(ordered: Iterable[NodeDef], roots: Iterable[str]) -> set[str]:
    """Return the names of the nodes `roots` and of all that depend on their data."""
    users = defaultdict(list)
    for node in ordered:
        for tensor in data_inputs(node):
            users[node_name(tensor)].append(node.name)
    found, stack = set(), list(roots)
    while stack:
        if (name := stack.pop()) not in found:
            found.add(name)
            stack += users[name]
    return found


def skip_identities(nodes: Nodes, tensor: str) -> str:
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
    used, stack = [], list(nodes) if library else []
    while stack:
        node = stack.pop()
        for name in (node.op, *called_functions(node)):
            if function := library.pop(name, None):
                used.append(function)
                stack += function.node_def
    return used


def with_function_bodies(graph: GraphDef, nodes: list[NodeDef]) -> Iterator[NodeDef]:
    yield from nodes
    for function in functions_used(graph, nodes):
        yield from function.node_def


def graph_of(nodes: list[NodeDef], like: GraphDef) -> GraphDef:
    """Copy `nodes` into a new graph, with the functions that they call."""
    graph = tf.compat.v1.GraphDef(node=nodes, versions=like.versions)
    graph.library.function.extend(functions_used(like, nodes))
    return graph


def import_graph(graph: GraphDef) -> tf.Graph:
    with tf.Graph().as_default() as loaded:
        tf.import_graph_def(graph, name="")
    return loaded


def open_session(graph: tf.Graph) -> Any:
    """Open a session that runs the graph as written: the optimizer would rearrange the tensors to be compared."""
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return tf.compat.v1.Session(graph=graph, config=config)


def replace_node(node: NodeDef, op: str, inputs: Iterable[str] = (), **attributes: Any) -> None:
    """Replace a node in place. Each attribute is given as the keywords of its AttrValue."""
    settings = {key: tf.compat.v1.AttrValue(**value) for key, value in attributes.items()}
    node.CopyFrom(tf.compat.v1.NodeDef(name=node.name, op=op, input=list(inputs), attr=settings))


def make_constant(node: NodeDef, value: np.ndarray) -> None:
    tensor = tf.make_tensor_proto(value)
    replace_node(node, "Const", dtype={"type": tensor.dtype}, value={"tensor": tensor})


def make_identity(node: NodeDef, tensor: str) -> None:
    replace_node(node, "Identity", [tensor], T={"type": node.attr["T"].type})


def rewire(graph: GraphDef, replacements: dict[str, str]) -> None:
    for node in graph.node if replacements else ():
        node.input[:] = [replacements.get(full_name(tensor), tensor) for tensor in node.input]
