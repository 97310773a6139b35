"""How ONNX graphs are written, whatever they give: hashes that ignore names, and where two bodies differ."""

import hashlib
from functools import cache

import numpy as np
import onnx_ir as ir

from studio.core.model import real_inputs
from studio.core.model.formatting import attribute_text
from studio.core.model.subgraphs import bodies, node_label
from studio.core.runtime.engine import Engine
from studio.core.runtime.ort.layers import OnnxModelEngine, stored_tensor

_DENSE = ("Conv", "ConvTranspose", "Gemm", "MatMul")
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

    def stored(self, value: ir.Value) -> str:
        """Empty unless the value is a stored constant."""
        return "" if stored_tensor(value) is None else self._hash_value(value)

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


def are_identical(a: Engine, b: Engine) -> bool:
    """Whether both are ONNX models that compute their outputs by the same operations and weights."""
    return _hash_alike(a, b, False) and _hash_alike(a, b, True)


def are_written_alike(a: Engine, b: Engine) -> bool:
    """The same, but quick: of a large weight only the start is read."""
    return _hash_alike(a, b, False) and [x.signature for x in a.layers()] == [x.signature for x in b.layers()]


def differ_only_in_weights(a: Engine, b: Engine) -> bool:
    """Whether both are ONNX models with the same layers, apart from the values of their convolutions and products."""
    if not (isinstance(a, OnnxModelEngine) and isinstance(b, OnnxModelEngine)):
        return False
    forms = [
        [(x.operator, x.inputs, x.attributes, "" if x.operator in _DENSE else x.signature) for x in side.layers()]
        for side in (a, b)
    ]
    return forms[0] == forms[1] and not any(any(bodies(node)) for node in a.model.graph)


def _hash_alike(a: Engine, b: Engine, whole_weights: bool) -> bool:
    if not (isinstance(a, OnnxModelEngine) and isinstance(b, OnnxModelEngine)):
        return False
    return Structure(a.model, whole_weights).whole() == Structure(b.model, whole_weights).whole()


def body_difference(a: Structure, mine: ir.Graph, b: Structure, theirs: ir.Graph) -> str:
    """The first difference in how two bodies are written, in words. Empty if there is none."""
    first, second = ([node for node in graph if node.op_type != "Constant"] for graph in (mine, theirs))
    for one, other in zip(first, second, strict=False):
        if found := _node_difference(a, one, b, other, first, second):
            return found
        for (name, inner), (_, other_inner) in zip(sorted(bodies(one)), sorted(bodies(other)), strict=True):
            if found := body_difference(a, inner, b, other_inner):
                return f"in the {name} of {node_label(one)}, {found}"
    if len(first) != len(second):
        return f"there are {len(first)} nodes in A and {len(second)} in B"
    ends = [
        [side.stored(value) or _position(value, nodes) for value in graph.outputs]
        for side, graph, nodes in ((a, mine, first), (b, theirs, second))
    ]
    return "other results are given" if ends[0] != ends[1] else ""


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
    if value is None or stored_tensor(value) is not None:
        return None
    node = value.producer()
    if node is not None and nodes and node.graph is nodes[0].graph:
        return nodes.index(node), value.index()
    is_argument = value.graph is not None and bool(nodes) and value.graph is nodes[0].graph
    return list(value.graph.inputs).index(value) if is_argument and value.graph else value.name


def _digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:24]
