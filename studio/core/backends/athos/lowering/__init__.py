"""An ONNX model of fixed shapes as an Athos program."""

from collections import Counter

import numpy as np
import onnx_ir as ir

from studio.core.backends.athos.lowering import arithmetic, conv_pool, shaping
from studio.core.backends.athos.lowering.context import Converter, Lowering, Tensor, channels_last, in_order
from studio.core.backends.athos.lowering.graph import CannotExport, Graph
from studio.core.backends.athos.program import Node, Port, Program
from studio.core.data import preprocessing_of
from studio.core.jobs import StudioError, report
from studio.core.model import TensorSpec, real_inputs
from studio.core.passes.matching import RESHAPES, fixed_shape, is_constant, is_needed, operands

OPERATORS: dict[str, Converter] = {**arithmetic.OPERATORS, **shaping.OPERATORS, **conv_pool.OPERATORS}

_ON_PICTURES = {*conv_pool.OPERATORS, "DepthToSpace", "SpaceToDepth", "GlobalAveragePool", "GlobalMaxPool"}
_REASONS = {
    **dict.fromkeys(("Softmax", "LogSoftmax"), "Athos would skip it, and it is not the last layer"),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), "the model is quantized"),
}
_MOST_KINDS, _MOST_NAMES = 12, 3


class Unsupported(StudioError):
    """Lists every layer that Athos cannot take."""

    def __init__(self, refused: dict[ir.Node, str], last_tensors: list[str]) -> None:
        self.last_tensors = last_tensors  # with these as the outputs, the rest can be exported
        self.layers = [layer_name(node) for node in refused]
        kinds: dict[str, list[str]] = {}
        for node, reason in refused.items():
            kinds.setdefault(f"{node.op_type} ({reason})" if reason else node.op_type, []).append(layer_name(node))
        listed = [
            f"{kind} at {', '.join(names[:_MOST_NAMES])}"
            + f" and {len(names) - _MOST_NAMES} more" * bool(names[_MOST_NAMES:])
            for kind, names in kinds.items()
        ]
        more = f"; and {len(listed) - _MOST_KINDS} more kinds" if listed[_MOST_KINDS:] else ""
        advice = "Replace them with layers that it has."
        if any("Linear" in node.op_type or "Integer" in node.op_type for node in refused):
            advice, self.last_tensors = "Export the model as it was before it was quantized.", []
        elif last_tensors:
            flags = " ".join(f"--output {name}" for name in last_tensors[:_MOST_KINDS])
            advice = f"Export the part before them ({flags}), or replace them with layers that it has."
        details = "\n".join(f"{layer_name(node)}: {node.op_type} {reason}" for node, reason in refused.items())
        message = f"Athos cannot compute these layers: {'; '.join(listed[:_MOST_KINDS])}{more}."
        super().__init__(message, advice, details if more or len(refused) > len(kinds) * _MOST_NAMES else "")


def lower(
    model: ir.Model, outputs: list[str], original_layout: bool, watched: list[str]
) -> tuple[Program, dict[Node, str]]:
    """The program that computes `outputs`, and the model's name for each of its weights, where it has one.

    `watched` are further outputs of the model, which the program only lists among its layers.
    """
    graph, tensors, inputs = Graph(), dict[ir.Value, Tensor](), []
    for value in real_inputs(model):
        shape = fixed_shape(value) or (1,)
        axes = channels_last(len(shape)) if _has_channels_first(value) else in_order(len(shape))
        tensors[value] = Tensor(_placeholder(graph, value, [shape[axis] for axis in np.argsort(axes)]), axes)
        inputs.append(_port(value, tensors[value]))
    refused: dict[ir.Node, str] = {}
    layers = []
    for node in (node for node in model.graph if node.op_type != "Constant"):
        report("Translating the layers")
        graph.layer, first_new = layer_name(node), len(graph.nodes)
        try:
            results = _convert(Lowering(graph, node, tensors, original_layout))
        except CannotExport as reason:
            refused[node], results = str(reason), []
        if results and results[0].node.inputs and results[0].node in graph.nodes[first_new:]:
            results[0].node.name = graph.claim(graph.layer)
            layers.append(_port(node.outputs[0], results[0]))
        tensors.update(zip(node.outputs, results, strict=False))
        # The layers after one that was refused are still tried where their shapes are known, so that all are listed.
        for value in node.outputs[len(results) :]:
            if (lost := fixed_shape(value)) is not None:
                tensors[value] = Tensor.plain(Node("", "Placeholder", (), lost or (1,)))
    if refused:
        raise Unsupported(refused, _last_before(model, refused))
    by_name = {value.name: value for value in model.graph.outputs}
    ends = [_output(graph, by_name[name], tensors) for name in outputs]
    layers += [_port(by_name[name], tensors[by_name[name]]) for name in watched if name not in outputs]
    nodes = _arranged(graph, inputs, ends)
    kept = set(nodes)
    program = Program(nodes, inputs, ends, [port for port in layers if port.node in kept], preprocessing_of(model))
    return program, graph.weight_names


def layer_name(node: ir.Node) -> str:
    return node.name or node.outputs[0].name or node.op_type


def _port(value: ir.Value, tensor: Tensor) -> Port:
    shape = () if fixed_shape(value) == () else tensor.shape
    return Port(value.name or "", tensor.node, tensor.axes, shape, TensorSpec.of(value).dtype)


def _placeholder(graph: Graph, value: ir.Value, shape: list[int]) -> Node:
    try:
        return graph.add("Placeholder", [], shape, value.name or "input")
    except CannotExport as reason:
        raise StudioError(f"Athos cannot take the input “{value.name}”: {reason}.", "Give it another shape.") from None


def _has_channels_first(value: ir.Value) -> bool:
    """Whether it reaches a convolution or a pool with its axes as they are."""
    waiting, seen = [value], set[ir.Node]()
    for each in waiting:
        for node in set(each.consumers()) - seen:
            if node.op_type in _ON_PICTURES:
                return True
            seen.add(node)
            if node.op_type not in (*RESHAPES, "Transpose") and len(node.outputs[0].shape or ()) == len(
                value.shape or ()
            ):
                waiting += node.outputs
    return False


def _convert(w: Lowering) -> list[Tensor]:
    node = w.node
    if node.domain or node.op_type not in OPERATORS:
        raise CannotExport(_REASONS.get(node.op_type, ""))
    if not all(value in w.tensors or is_constant(value) for value in operands(node)):
        return []
    made = OPERATORS[node.op_type](w)
    results = made if isinstance(made, list) else [made]
    if any(map(is_needed, node.outputs[len(results) :])):
        raise CannotExport("only its first output can be written")
    return results


def _last_before(model: ir.Model, refused: dict[ir.Node, str]) -> list[str]:
    lost: set[ir.Node] = set()
    for node in model.graph:
        if node in refused or any(value.producer() in lost for value in operands(node)):
            lost.add(node)
    return [
        value.name or ""
        for node in model.graph
        for value in node.outputs
        if node not in lost and (value.is_graph_output() or lost.intersection(value.consumers()))
        if not is_constant(value)
    ]


def _output(graph: Graph, value: ir.Value, tensors: dict[ir.Value, Tensor]) -> Port:
    if value not in tensors:
        raise StudioError(f"The output “{value.name}” is a constant.", "Choose other outputs (--output NAME).")
    graph.layer = value.name or "output"
    node = tensors[value].laid_out(graph)
    if not node.inputs:
        node = graph.add("Reshape", [node, graph.public(node.shape, "shape")], node.shape)
    return _port(value, Tensor.plain(node))


def _arranged(graph: Graph, inputs: list[Port], outputs: list[Port]) -> list[Node]:
    """Only the nodes that are needed. Athos takes the last as the output, unless it is told otherwise."""
    needed = {port.node for port in (*inputs, *outputs)}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.inputs)
    readers = Counter([*(source for node in needed for source in node.inputs), *(port.node for port in outputs)])
    nodes, previous = [], None
    for node in (node for node in graph.nodes if node in needed):
        # Athos swaps any Relu with a MaxPool that comes next, as if that pool were its only reader.
        if (
            node.op == "MaxPool"
            and previous
            and previous.op == "Relu"
            and (node.inputs, readers[previous]) != ((previous,), 1)
        ):
            graph.layer = node.label
            nodes.append(graph.public(0, "apart"))
        nodes.append(node)
        previous = previous if node.op == "VariableV2" else node
    return nodes
