"""Decides which activations are integers under a plan, and which nodes read them as such."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from studio.core.data import preprocessing_of
from studio.core.data.images import image_input_of
from studio.core.model.graphs import subgraphs
from studio.core.passes.matching import attribute, is_constant, is_op, operand, operands, scalar_of
from studio.core.steps.quantize.layers import CONVOLUTIONS, Layer, after_clamp, find_layers
from studio.core.steps.quantize.runtimes import FLOAT, INT8, Bits, Precision, Runtime

Use = tuple[ir.Node, int]  # a consumer and its input index
Plan = Mapping[str, Precision]  # by the name of a layer; one that is left out stays float
_COMBINING_OPS = ("Add", "Concat", "Mul", "PRelu", "Sub")  # the others take settings after their first input


@dataclass
class Placement:
    bits: dict[ir.Value, Bits] = field(default_factory=dict)  # of each integer activation
    uses: dict[ir.Value, list[Use]] = field(default_factory=dict)  # that read its dequantized form
    results: set[ir.Value] = field(default_factory=set)  # those that an integer node computes
    same_scale: dict[ir.Value, list[ir.Value]] = field(default_factory=dict)  # with the inputs that share its qparams
    constants: list[Use] = field(default_factory=list)  # operands of the integer nodes that have no weights


class Placer:
    """`exact` names the layers' results that stay float."""

    def __init__(self, model: ir.Model, runtime: Runtime, exact: Collection[str] = ()) -> None:
        self.model, self.runtime, self.layers = model, runtime, find_layers(model)
        self._exact = exact
        self._by_node = {layer.node: layer for layer in self.layers if layer.input}
        ends = [node for node in self._by_node if runtime.integer_results == "all" or is_op(node, *CONVOLUTIONS)]
        self._inner = _upstream_of(model.graph, set(ends))
        self._summed = _last_summands(model.graph, self._by_node) if runtime.sums_before_rounding else set()
        # Pixels have 8 bits to begin with, so a graph that normalizes them can do that in integers too.
        picture = image_input_of(model) if runtime.integer_results == "all" and preprocessing_of(model) else None
        name = picture.spec.name if picture and picture.spec.dtype == "float32" else None
        self._pixels = next((value for value in model.graph.inputs if value.name == name), None)

    def integer_result(self, layer: Layer) -> ir.Value | None:
        """The last convolutions' results stay float where they may: rounding them would save no time."""
        kind = self.runtime.integer_results
        is_inner = kind == "inner" and is_op(layer.node, *CONVOLUTIONS) and layer.result in self._inner
        is_exact = layer.input is None or layer.result.name in self._exact
        return layer.result if (is_inner or kind == "all") and not is_exact else None

    def everything(self) -> Placement:
        return self.place({layer.name: INT8 for layer in self.layers})

    def place(self, plan: Plan) -> Placement:
        placement, bits = Placement(), dict[ir.Value, Bits]()
        integer_nodes, results = set[ir.Node](), placement.results
        widths = {
            layer: width for layer in self._by_node.values() if (width := plan.get(layer.name, FLOAT).activations)
        }
        # Where a wide layer may write a narrow result, the layers that read it choose.
        read = set() if self.runtime.needs_integer_results else {layer.input for layer in widths}
        for layer, width in widths.items():
            integer_nodes.add(layer.node)
            results.update(filter(None, [result := self.integer_result(layer)]))
            for value in filter(None, (layer.input, None if result in read else result)):
                bits[value] = max(width, bits.get(value, 8))
        if self._pixels and self.layers and (width := plan.get(self.layers[0].name, FLOAT).activations):
            bits.setdefault(self._pixels, width)
        for node in self.model.graph:
            if data := self._integer_operands(node, bits, results):
                integer_nodes.add(node)
                placement.constants += [(node, at) for at, each in enumerate(node.inputs) if each in data[1]]
                width = max(bits[value] for value in data[0])
                for value in map(after_clamp, node.outputs):
                    results.add(value)
                    bits[value] = max(width, bits.get(value, 8))
                    if self._keeps_scale(node) and value.producer() is node:
                        placement.same_scale[value] = [each for each in data[0] if bits[each] == bits[value]]
        for value, width in bits.items():
            uses = [use for use in value.uses() if self._reads_integers(use.node, value, integer_nodes, results)]
            if value not in self._summed and (uses or (value in results and value.is_graph_output())):
                placement.bits[value], placement.uses[value] = width, [(node, index) for node, index in uses]
        return placement

    def effective(self, plan: Plan) -> Plan:
        """A layer works in 16 bits too if its input has them for the sake of its producer, or of another reader."""
        bits = self.place(plan).bits
        wide = {layer.name for layer in self.layers if layer.input and bits.get(layer.input) == 16}
        return {
            name: replace(each, activations=16) if each.activations and name in wide else each
            for name, each in plan.items()
        }

    def _integer_operands(
        self, node: ir.Node, bits: Collection[ir.Value], results: Collection[ir.Value]
    ) -> tuple[list[ir.Value], list[ir.Value]] | None:
        """The activations and the constants of a node without weights that can run on integers."""
        if not is_op(node, *self.runtime.integer_ops):
            return None
        data = operands(node)[: None if is_op(node, *_COMBINING_OPS) else 1]
        constants = [value for value in data if is_constant(value) and self.runtime.integer_results == "all"]
        varying = [value for value in data if value not in constants]
        is_inner = any(after_clamp(value) in self._inner for value in node.outputs)
        return (varying, constants) if is_inner and varying and all(value in bits for value in varying) else None

    def _reads_integers(
        self, node: ir.Node, value: ir.Value, integer_nodes: Collection[ir.Node], results: Collection[ir.Value]
    ) -> bool:
        """A tensor computed in float stays exact for all but integer nodes, as a transformer's residual must."""
        if node.graph is not self.model.graph:
            return False
        if value in results:
            return self.runtime.needs_integer_results or node in integer_nodes or node not in self._by_node
        # Where no result is an integer, the runtime fuses a residual sum only if its shortcut is one.
        is_shortcut = self.runtime.integer_results == "none" and is_op(node, "Add") and value in self._inner
        return node in integer_nodes or (is_shortcut and any(map(_is_convolved, operands(node))))

    def _keeps_scale(self, node: ir.Node) -> bool:
        """Cubic resizing, and padding with a number of its own, make new values."""
        adds_values = attribute(node, "mode") == "cubic" or (is_op(node, "Pad") and scalar_of(operand(node, 2)))
        return is_op(node, *self.runtime.same_scale_ops) and not adds_values


def _last_summands(graph: ir.Graph, layers: Collection[ir.Node]) -> set[ir.Value]:
    """The results of convolutions that only an Add reads, whose other operand is there by then."""
    order = {value: position for position, node in enumerate(graph) for value in node.outputs}
    sums = (operands(node) for node in graph if is_op(node, "Add") and not any(map(is_constant, operands(node))))
    last = (max(values, key=lambda value: order.get(value, -1)) for values in sums)
    alone = (value for value in last if len(value.uses()) == 1 and not value.is_graph_output())
    return {value for value in alone if _is_convolved(value) and value.producer() in layers}


def _is_convolved(value: ir.Value) -> bool:
    return is_op(value.producer(), "Conv")


def _upstream_of(graph: ir.Graph, ends: Collection[ir.Node]) -> set[ir.Value]:
    upstream: set[ir.Value] = set()
    for node in reversed(graph):
        reads_values = not is_op(node, "Shape", "Size") and not any(subgraphs(node))
        if reads_values and (node in ends or not upstream.isdisjoint(node.outputs)):
            upstream.update(operands(node))
    return upstream
