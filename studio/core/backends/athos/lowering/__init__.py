"""Translates an ONNX model of fixed shapes into an Athos program, node by node."""

from collections import Counter

import numpy as np
import onnx_ir as ir

from studio.core.backends.athos.lowering import arithmetic, conv_pool, shaping
from studio.core.backends.athos.lowering.context import Context, Tensor, channels_last, in_order
from studio.core.backends.athos.lowering.graph import Graph
from studio.core.backends.athos.program import Node, Port, Program
from studio.core.backends.exporter import NodeExporter
from studio.core.backends.unsupported import CannotEmit
from studio.core.data import preprocessing_of
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, real_inputs
from studio.core.model.subgraphs import node_label
from studio.core.passes.matching import RESHAPES, rank_of, static_shape
from studio.core.tasks import records_for_artifact

_SPATIAL_OPS = {*conv_pool.OPERATORS, "DepthToSpace", "SpaceToDepth", "GlobalAveragePool", "GlobalMaxPool"}


class AthosExporter(NodeExporter[Tensor]):
    title = "Athos"
    converters = {**arithmetic.OPERATORS, **shaping.OPERATORS, **conv_pool.OPERATORS}
    reasons = {
        **dict.fromkeys(("Softmax", "LogSoftmax"), "Athos would skip it, and it is not the last layer"),
        **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), "the model is quantized"),
    }

    def __init__(self, model: ir.Model, original_layout: bool) -> None:
        super().__init__(model)
        self.graph, self._original_layout, self._layers = Graph(), original_layout, list[Port]()

    def program(self, outputs: list[str], scores: list[str]) -> Program:
        """`scores` are further outputs of the model, which the program only lists among its layers."""
        graph, tensors, inputs = self.graph, self.tensors, []
        for value in real_inputs(self.model):
            shape = static_shape(value) or (1,)
            axes = channels_last(len(shape)) if _has_channels_first(value) else in_order(len(shape))
            tensors[value] = Tensor(_placeholder(graph, value, [shape[axis] for axis in np.argsort(axes)]), axes)
            inputs.append(_port(value, tensors[value]))
        self.export_nodes()
        by_name = {value.name: value for value in self.model.graph.outputs}
        ends = [_output(graph, by_name[name], tensors) for name in outputs]
        self._layers += [_port(by_name[name], tensors[by_name[name]]) for name in scores if name not in outputs]
        kept = set(nodes := _needed_nodes(graph, inputs, ends))
        layers = [port for port in self._layers if port.node in kept]
        return Program(nodes, inputs, ends, layers, preprocessing_of(self.model), records_for_artifact(self.model))

    def convert(self, node: ir.Node) -> list[Tensor]:
        graph = self.graph
        graph.layer, first_new = node_label(node), len(graph.nodes)
        results = self.run_converter(Context(node, graph, self.tensors, self._original_layout))
        if results[0].node.inputs and results[0].node in graph.nodes[first_new:]:
            results[0].node.name = graph.unique_name(graph.layer)
            self._layers.append(_port(node.outputs[0], results[0]))
        return results

    def placeholder(self, value: ir.Value) -> Tensor | None:
        shape = static_shape(value)
        return None if shape is None else Tensor.plain(Node("", "Placeholder", (), shape or (1,)))


def _port(value: ir.Value, tensor: Tensor) -> Port:
    shape = () if static_shape(value) == () else tensor.shape
    return Port(value.name or "", tensor.node, tensor.axes, shape, TensorSpec.of(value).dtype)


def _placeholder(graph: Graph, value: ir.Value, shape: list[int]) -> Node:
    try:
        return graph.add("Placeholder", [], shape, value.name or "input")
    except CannotEmit as reason:
        raise StudioError(f"Athos cannot take the input “{value.name}”: {reason}.", "Give it another shape.") from None


def _has_channels_first(value: ir.Value) -> bool:
    """Whether it reaches a convolution or a pool with its axes as they are."""
    waiting, seen = [value], set[ir.Node]()
    for each in waiting:
        for node in set(each.consumers()) - seen:
            if node.op_type in _SPATIAL_OPS:
                return True
            seen.add(node)
            if node.op_type not in (*RESHAPES, "Transpose") and rank_of(node.outputs[0]) == rank_of(value):
                waiting += node.outputs
    return False


def _output(graph: Graph, value: ir.Value, tensors: dict[ir.Value, Tensor]) -> Port:
    if value not in tensors:
        raise StudioError(f"The output “{value.name}” is a constant.", "Choose other outputs (--output NAME).")
    graph.layer = value.name or "output"
    node = tensors[value].to_layout(graph)
    if not node.inputs:
        node = graph.add("Reshape", [node, graph.const(node.shape, "shape")], node.shape)
    return _port(value, Tensor.plain(node))


def _needed_nodes(graph: Graph, inputs: list[Port], outputs: list[Port]) -> list[Node]:
    """Drop the unused nodes. Athos takes the last as the output, unless it is told otherwise."""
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
            nodes.append(graph.const(0, "apart"))
        nodes.append(node)
        previous = previous if node.op == "VariableV2" else node
    return nodes
