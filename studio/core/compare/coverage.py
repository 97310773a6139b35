"""Branch coverage: which bodies of an ONNX model's If, Loop and Scan nodes an input leads into."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from studio.core.compare.inputs.adapter import InputAdapter
from studio.core.jobs import StudioError, log
from studio.core.model import TensorSpec, UniqueNames, all_nodes, constant_of, copy_model, real_inputs
from studio.core.model.subgraphs import CONTROL_FLOW, bodies, captured_values, node_label
from studio.core.passes.constant_folding import fold_constants
from studio.core.passes.matching import RESHAPES, operands, producer_of
from studio.core.runtime.engine import Arrays, Engine
from studio.core.runtime.ort.engine import engine_beside
from studio.core.runtime.ort.layers import OnnxModelEngine

_NO_LIMIT = np.iinfo(np.int64).max
_SPARE_TURNS = 1000
_HALF_FLOATS = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_ONLY_MOVES = {*RESHAPES, "Identity", "Transpose", "Shape"}
_FLOAT = ir.TensorType(ir.DataType.FLOAT)


class Branch(NamedTuple):
    words: str  # "the then_branch of choice"
    is_rounded: bool  # it computes with half floats or with quantized values

    @classmethod
    def of(cls, node: ir.Node, name: str, body: ir.Graph) -> Self:
        read = [value for inner in body if inner.op_type not in _ONLY_MOVES for value in operands(inner)]
        return cls(f"the {name} of {node_label(node)}", any(map(_is_rounded, read)))


def has_control_flow(engine: Engine) -> bool:
    return isinstance(engine, OnnxModelEngine) and any(node.op_type in CONTROL_FLOW for node in all_nodes(engine.model))


class BranchCoverage:
    """Runs a copy of the model that counts how often each body runs. Close it after use.

    It takes A's feeds, whichever side the model is. A branch that constants or the inputs' fixed sizes rule out can
    never run, and is not among `bodies`.
    """

    def __init__(self, adapter: InputAdapter, engine: Engine) -> None:
        assert isinstance(engine, OnnxModelEngine)
        self._translate = dict if engine is adapter.a else adapter.for_b
        model = _without_dead_branches(engine.model, (adapter if engine is adapter.a else adapter.reversed).inputs)
        self._names = UniqueNames(model)
        self._limit = ir.Value(name=self._names.new("limit"), type=ir.TensorType(ir.DataType.INT64), shape=ir.Shape([]))
        counts = self._count_in(model.graph)
        model.graph.inputs.append(self._limit)
        model.graph.outputs.clear()
        model.graph.outputs.extend(count for _, count in counts)
        self.bodies = {count.name or "": body for body, count in counts}  # by a key; outer ones first
        self._engine, self._most_turns = engine_beside(engine, model), 0

    def entered(self, feeds: Arrays, is_known_to_end: bool = False) -> set[str]:
        """The keys of the bodies that ran. Empty for an input that the model refuses, or that may loop for ever."""
        limit = _NO_LIMIT if is_known_to_end else self._most_turns + _SPARE_TURNS
        try:
            counts = self._engine.run(self._translate(feeds) | {self._limit.name or "": np.array(limit, np.int64)})
        except StudioError as error:
            log(f"The branches could not be counted: {error}")
            return set()
        if (most := int(max(counts.values()))) >= limit:
            return set()
        self._most_turns = max(self._most_turns, most)
        return {key for key, count in counts.items() if count}

    def close(self) -> None:
        self._engine.close()

    def _count_in(self, graph: ir.Graph) -> list[tuple[Branch, ir.Value]]:
        """Each body within the graph, with a new value of the graph that says how often it ran."""
        nodes = [node for node in graph if node.op_type in CONTROL_FLOW and not _only_squeezes(node)]
        return [each for node in nodes for each in self._count_through(node, graph)]

    def _count_through(self, node: ir.Node, graph: ir.Graph) -> list[tuple[Branch, ir.Value]]:
        """The counts leave a branch as further results, and a loop's body as results of each turn."""
        inside = [
            (body, branch, count)
            for name, body in bodies(node)
            for branch, count in [(Branch.of(node, name, body), self._number(body, 1)), *self._count_in(body)]
        ]
        for _, body in bodies(node):
            body.outputs.extend([count if owner is body else self._number(body, 0) for owner, _, count in inside])
        node.resize_outputs(len(node.outputs) + len(inside))
        counts = [self._named(value) for value in node.outputs[-len(inside) :]]
        if node.op_type != "If":
            counts = [self._scalar(graph, ir.node("ReduceSum", [turns], {"keepdims": 0})) for turns in counts]
        if node.op_type == "Loop":
            self._limit_turns(node, graph)
        for name in {"scan_output_axes", "scan_output_directions"} & node.attributes.keys():
            node.attributes[name] = ir.AttrInt64s(name, [*node.attributes[name].as_ints(), *[0] * len(inside)])
        return [(branch, count) for (_, branch, _), count in zip(inside, counts, strict=True)]

    def _limit_turns(self, loop: ir.Node, graph: ir.Graph) -> None:
        limit = self._limit
        if (own := loop.inputs[0]) is not None:
            less = ir.node("Less", [own, limit])
            least = ir.node("Where", [self._named(less.outputs[0]), own, limit])
            graph.insert_before(loop, [less, least])
            limit = self._named(least.outputs[0])
        loop.replace_input_with(0, limit)

    def _number(self, graph: ir.Graph, number: int) -> ir.Value:
        return self._scalar(graph, ir.node("Constant", [], {"value": ir.tensor(np.array(number, np.float32))}))

    def _scalar(self, graph: ir.Graph, node: ir.Node) -> ir.Value:
        count = self._named(node.outputs[0])
        count.type, count.shape = _FLOAT, ir.Shape([])
        graph.append(node)
        return count

    def _named(self, value: ir.Value) -> ir.Value:
        value.name = self._names.new("count")
        if node := value.producer():
            node.name = node.name or value.name
        return value


def _without_dead_branches(source: ir.Model, inputs: Sequence[TensorSpec]) -> ir.Model:
    model = InlinePass()(copy_model(source)).model
    fixed = {spec.name: ir.Shape(spec.shape) for spec in inputs if spec.shape and spec.is_static}
    for value in real_inputs(model):
        value.shape = fixed.get(value.name or "", value.shape)
    fold_constants(model, growth=0)
    return model


def _is_rounded(value: ir.Value) -> bool:
    cast = producer_of(value, "Cast")
    sources = [value, *(operands(cast) if cast else ())]
    return any(each.dtype in _HALF_FLOATS or producer_of(each, "DequantizeLinear") for each in sources)


def _only_squeezes(node: ir.Node) -> bool:
    """Whether it is an If such as exporters write for `squeeze`: either branch hands on the very same numbers."""
    operators = {inner.op_type for _, body in bodies(node) for inner in body} - {"Constant"}
    read = [value for value in captured_values(node) if constant_of(value) is None]
    return node.op_type == "If" and operators == {"Squeeze", "Identity"} and len(read) == 1
