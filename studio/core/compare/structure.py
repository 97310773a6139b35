"""How ONNX graphs are written, whatever they give: hashes that ignore names, and where two bodies differ."""

import hashlib
from functools import cache

import numpy as np
import onnx_ir as ir

from studio.core.model import real_inputs
from studio.core.model.formatting import attribute_text
from studio.core.model.subgraphs import bodies, node_label
from studio.core.runtime.ort.layers import stored_tensor

_SMALL_TENSOR = 1024  # values


class Structure:
    """With `whole_weights` off, a large tensor counts by its shape alone, and must be compared apart."""

    def __init__(self, model: ir.Model, whole_weights: bool = False) -> None:
        self.model, self._whole_weights = model, whole_weights
        self._values: dict[ir.Value, str] = {value: f"input {at}" for at, value in enumerate(real_inputs(model))}
        self._function = cache(self._hash_function)

    def whole(self) -> list[str]:
        """Equal for two models that compute their outputs by the same operations."""
        return self._hash_graph(self.model.graph)

    def local(self, node: ir.Node, varying: set[ir.Value]) -> str:
        """The node's operation and its constants, apart from what computes its other inputs and from its bodies."""
        return self._hash_node(node, ["" if x in varying else self._hash_value(x) for x in node.inputs], False)

    def _hash_graph(self, graph: ir.Graph | ir.Function) -> list[str]:
        for node in graph:  # in order, so that a deep graph needs no deep recursion
            if node.outputs:
                self._hash_value(node.outputs[0])
        return [self._hash_value(value) for value in graph.outputs]

    def _hash_value(self, value: ir.Value | None) -> str:
        if value is None:
            return "none"
        if value not in self._values:
            node = value.producer()
            if (tensor := stored_tensor(value)) is not None:
                self._values[value] = self._hash_tensor(tensor)
            elif node is None:  # the input of a body
                self._values[value] = f"argument {list(value.graph.inputs).index(value) if value.graph else value.name}"
            else:
                digest = self._hash_node(node, [self._hash_value(source) for source in node.inputs], True)
                self._values |= {output: f"{digest}:{at}" for at, output in enumerate(node.outputs)}
        return self._values[value]

    def _hash_node(self, node: ir.Node, inputs: list[str], with_bodies: bool) -> str:
        attributes = [
            (name, self._hash_tensor(each.value) if each.type == ir.AttributeType.TENSOR else repr(each.value))
            for name, each in sorted(node.attributes.items())
            if each.type not in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)
        ]
        inner = sorted((name, self._hash_graph(body)) for name, body in bodies(node)) if with_bodies else []
        return _digest((node.domain, node.op_type, attributes, inputs, inner, self._function(node.op_identifier())))

    def _hash_function(self, identifier: tuple[str, str, str]) -> list[str]:
        function = self.model.functions.get(identifier)
        return [] if function is None else self._hash_graph(function)

    def _hash_tensor(self, tensor: ir.TensorProtocol) -> str:
        if tensor.size > _SMALL_TENSOR and not self._whole_weights:
            return f"{tensor.dtype}{tensor.shape}"
        array = tensor.numpy()
        data = repr(array.tolist()).encode() if array.dtype.kind in "OSU" else np.ascontiguousarray(array).tobytes()
        return f"{tensor.dtype}{tensor.shape}{hashlib.sha256(data).hexdigest()}"


def body_difference(a: Structure, mine: ir.Node, b: Structure, theirs: ir.Node) -> str:
    """The first difference between the bodies of two nodes, in words. Empty if there is none."""
    others = dict(bodies(theirs))
    for name, body in bodies(mine):
        if name not in others:
            return f"only A has a {name}"
        first, second = ([node for node in graph if node.op_type != "Constant"] for graph in (body, others[name]))
        for one, other in zip(first, second, strict=False):
            if found := _node_difference(a, one, b, other, first, second) or body_difference(a, one, b, other):
                return f"in its {name}, {found}"
        ends = [
            [_position(value, nodes) for value in graph.outputs]
            for graph, nodes in ((body, first), (others[name], second))
        ]
        if len(first) != len(second) or ends[0] != ends[1]:
            return f"its {name} has {len(first)} nodes in A and {len(second)} in B, or gives other ones' results"
    return ""


def _node_difference(
    a: Structure, mine: ir.Node, b: Structure, theirs: ir.Node, first: list[ir.Node], second: list[ir.Node]
) -> str:
    label = node_label(mine)
    if mine.op_type != theirs.op_type:
        return f"{label} is {mine.op_type} in A and {theirs.op_type} in B"
    for name in sorted(mine.attributes.keys() | theirs.attributes.keys()):
        texts = [
            attribute_text(node.attributes[name]) if name in node.attributes else "not set" for node in (mine, theirs)
        ]
        if texts[0] != texts[1] and not any(name == body for body, _ in bodies(mine)):
            return f"the {name} of {label} is {texts[0]} in A and {texts[1]} in B"
    computed = [{x for x in node.inputs if x and stored_tensor(x) is None} for node in (mine, theirs)]
    if a.local(mine, computed[0]) != b.local(theirs, computed[1]):
        return f"the constants of {label} differ"
    if [_position(x, first) for x in mine.inputs] != [_position(x, second) for x in theirs.inputs]:
        return f"{label} reads other inputs"
    return ""


def _position(value: ir.Value | None, nodes: list[ir.Node]) -> object:
    """Where a body's value comes from. One from outside the body counts by its name."""
    node = value.producer() if value else None
    if value is None or stored_tensor(value) is not None:
        return None
    if node is not None and nodes and node.graph is nodes[0].graph:
        return nodes.index(node), value.index()
    is_argument = value.graph is not None and bool(nodes) and value.graph is nodes[0].graph
    return list(value.graph.inputs).index(value) if is_argument and value.graph else value.name


def _digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:24]
