"""Runs rules over a model.

A rule is shown one node, the last of its pattern, and answers with a `Match` or None. Finding a site changes nothing
and reads no large weight, so the same rule serves for counting matches and for rewriting.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from studio.core.jobs import StudioError, check_cancelled
from studio.core.model import UniqueNames, opset_of, store_array
from studio.core.model.builder import GraphBuilder, Operand
from studio.core.model.graphs import subgraphs
from studio.core.passes.matching import attributes, fixed_shape, is_needed, operands
from studio.core.passes.symbolic_shapes import Sizes, without_invented

_MOST_PASSES = 30
_OPSET_OF_IR_4 = 9


@dataclass(frozen=True)
class Match:
    nodes: Sequence[ir.Node]  # what is highlighted
    build: Callable[[], ir.Value | Sequence[ir.Value | None]]  # makes what replaces the shown node's outputs


@dataclass(frozen=True)
class Rule:
    operators: frozenset[str]  # empty for every operator
    find: Callable[[ir.Node, "Rewriter"], Match | None]


def rule(*operators: str) -> Callable[[Callable[[ir.Node, "Rewriter"], Match | None]], Rule]:
    return lambda find: Rule(frozenset(operators), find)


class Rewriter(GraphBuilder):
    """A builder that adds its nodes to an existing model, in front of the node being rewritten."""

    def __init__(self, model: ir.Model) -> None:
        super().__init__("", opset_of(model))
        self.model, self.graph = model, model.graph
        self.anchor: ir.Node | None = None
        self._node_names = self._value_names = UniqueNames(model)
        self.sizes = Sizes(model)
        self.memory: dict[Any, Any] = {}  # for rules; emptied before each pass
        self.touched: list[ir.Value] = []
        self._inferred: set[ir.Node] = set()
        self._named: set[ir.Node] = set()
        self._infers_again = True

    def stand_before(self, node: ir.Node) -> None:
        """Says where new nodes go."""
        assert node.graph is not None
        self.anchor, self.graph, self.scope = node, node.graph, node.name or node.op_type

    def ops(
        self, op_type: str, outs: int | Sequence[str], /, *inputs: Operand, name: str = "", **attributes: Any
    ) -> list[ir.Value]:
        outputs = super().ops(op_type, outs, *inputs, name=name, **attributes)
        if self.anchor is not None and (node := outputs[0].producer()):
            self.graph.insert_before(self.anchor, node)
        return outputs

    def like(self, node: ir.Node, *inputs: Operand, **changes: Any) -> ir.Value:
        """A node of the same operator and attributes."""
        return self.op(node.op_type, *inputs, **attributes(node) | changes)

    def weight(self, array: Any, like: ir.Value, name: str = "") -> ir.Value:
        """A constant of the type of `like`. It goes to the store at once, so that memory stays flat."""
        dtype = like.dtype.numpy() if like.dtype else np.float32
        return self.constant(store_array(np.asarray(array, dtype)), name or f"{self.scope}/constant")

    def new_name(self, wanted: str) -> str:
        return self._value_names.new(wanted)

    def move_to_opset(self, opset: int) -> None:
        """New nodes are of that opset from here on. The old ones keep the shapes that were found for them."""
        self.opset = self.model.opset_imports[""] = opset
        self.sizes.use_opsets(self.model.opset_imports)
        self._infers_again = False

    def keep_name_of(self, doomed: ir.Node, made: ir.Value) -> None:
        """Gives the node that makes `made` the name of one that is about to go."""
        if doomed.name and (node := made.producer()):
            node.name, doomed.name = doomed.name, None
            self._named.add(node)

    def nodes(self, graph: ir.Graph | None = None) -> Iterator[ir.Node]:
        """Each node once its shapes are known; a body comes before the node that holds it."""
        for node in self.model.graph if graph is None else graph:
            check_cancelled()
            for body in subgraphs(node) if node.attributes else ():
                self.sizes.forget(body.inputs)
                yield from self.nodes(body)
            is_open = self._infers_again and any(fixed_shape(value) is None for value in node.outputs)
            if is_open or node not in self._inferred:
                self._infer(None, node)
            yield node

    def infer_all(self, for_good: bool = False) -> None:
        """`for_good` saves doing it again on each later pass, where nothing will make the shapes more exact."""
        for _ in self.nodes():
            pass
        self._infers_again = not for_good

    def find(self, rules: Sequence[Rule]) -> list[Match]:
        self.memory.clear()
        return [site for node in self.nodes() if (site := self._first_site(rules, node)[1])]

    def run(self, rules: Sequence[Rule], once: bool = False) -> Counter[Rule]:
        """Rewrites until nothing matches, and says how often each rule did."""
        counts: Counter[Rule] = Counter()
        for _ in range(1 if once else _MOST_PASSES):
            before = counts.total()
            self.memory.clear()
            for node in self.nodes():
                matched, site = self._first_site(rules, node)
                if matched and site:
                    self.rewrite(node, site)
                    counts[matched] += 1
            if counts.total() == before:
                break
        return counts

    def rewrite(self, node: ir.Node, site: Match) -> None:
        self.stand_before(node)
        made = site.build()
        self.replace(node, [made] if isinstance(made, ir.Value) else made)

    def replace(self, node: ir.Node, values: Sequence[ir.Value | None]) -> None:
        """Puts `values` in the place of the node's outputs, and removes what is then no longer needed."""
        self.stand_before(node)
        for old, new in zip(node.outputs, values, strict=False):
            if new is not None and old.name != "":  # an optional output that is left out
                self.substitute(old, new)
        self.prune(node)

    def substitute(self, old: ir.Value, new: ir.Value) -> None:
        """A new value takes the old one's name; one that was there already keeps its own, unless it is an output."""
        if old.is_graph_output() and not can_become_output(new, old):
            new = self.op("Identity", new)
        is_fresh = not is_needed(new) and new.graph is old.graph and not new.is_graph_input()
        if is_fresh or old.is_graph_output():
            name, old.name = old.name, self.new_name("replaced")
            new.name, new.type, new.doc_string = name, new.type or old.type, old.doc_string
        source, target = old.producer(), new.producer()
        if is_fresh and source and target:
            target.metadata_props.update(source.metadata_props)
            if len(source.outputs) == 1 and target not in self._named:
                self.keep_name_of(source, new)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        self.touched.append(new)

    def prune(self, *starts: ir.Node) -> int:
        """Removes those of these nodes that nothing needs, then whatever only they needed."""
        waiting, removed = list(starts), 0
        while waiting:
            node = waiting.pop()
            if node.graph is None or any(map(is_needed, node.outputs)):
                continue
            inner = [each for body in subgraphs(node) for each in ir.traversal.RecursiveGraphIterator(body)]
            freed = [value for each in (node, *inner) for value in operands(each)]
            for each in inner:
                for index in range(len(each.inputs)):
                    each.replace_input_with(index, None)
            node.graph.remove(node, safe=True)
            removed += 1
            for value in freed:
                if producer := value.producer():
                    waiting.append(producer)
                else:
                    drop_if_unused(value)
        return removed

    def _first_site(self, rules: Sequence[Rule], node: ir.Node) -> tuple[Rule | None, Match | None]:
        if node.domain == "" and node.graph is not None and node.outputs:
            for each in rules:
                if (not each.operators or node.op_type in each.operators) and (site := each.find(node, self)):
                    return each, site
        return None, None

    def _infer(self, schema: onnx.defs.OpSchema | None, node: ir.Node) -> None:
        self.sizes.infer(node)
        self._inferred.add(node)


def can_become_output(new: ir.Value, output: ir.Value) -> bool:
    return new.producer() is not None and new.graph is output.graph and not new.is_graph_output()


def drop_if_unused(value: ir.Value) -> None:
    if value.is_initializer() and value.graph is not None and not is_needed(value):
        value.graph.initializers.pop(value.name or "")


@contextlib.contextmanager
def rewriting(model: ir.Model) -> Iterator[Rewriter]:
    """An editor for the length of the block. The model's inputs and outputs keep the shapes that they declare."""
    _make_ready(model)
    declared = {value.name: value.shape for value in (*model.graph.inputs, *model.graph.outputs)}
    editor = Rewriter(model)
    yield editor
    for graph in model.graphs():
        for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
            if value.shape is not None and not value.shape.is_static():
                value.shape = without_invented(value.shape)
    for value in (*model.graph.inputs, *model.graph.outputs):
        if declared.get(value.name) is not None:
            value.shape = declared[value.name]


def _make_ready(model: ir.Model) -> None:
    """Puts the nodes in running order, and stops old files from listing their weights as inputs."""
    try:
        model.graph.sort()
    except ValueError as error:
        raise StudioError("The graph has a cycle.", "Mend what the Problems panel lists, and try again.") from error
    model.ir_version = max(model.ir_version, 4)
    if not opset_of(model):  # a model of trees, say, has only operators of another domain
        model.opset_imports[""] = _OPSET_OF_IR_4
    for graph in model.graphs():
        inputs = [value for value in graph.inputs if not value.is_initializer()]
        graph.inputs.clear()
        graph.inputs.extend(inputs)
        for value in graph.initializers.values():
            if (tensor := value.const_value) is not None:
                value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
