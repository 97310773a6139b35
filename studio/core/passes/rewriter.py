"""Runs rewrite rules over a model.

A rule is given one node, the last of its pattern, and returns a `Match`, or None if the pattern is not there. Matching
changes nothing and reads no large weight, so the same rule serves for counting matches and for rewriting. A rule whose
pattern is there but cannot be rewritten raises `CannotRewrite` with the reason.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.jobs import StudioError, check_cancelled
from studio.core.model import UniqueNames, opset_of, store_array
from studio.core.model.builder import GraphBuilder, Operand
from studio.core.model.graphs import subgraphs
from studio.core.model.origins import origin_of, set_origin
from studio.core.model.shapes.tracker import ShapeTracker
from studio.core.passes.matching import CannotRewrite, attributes, is_used, operands, static_shape

_MAX_PASSES = 30
_OPSET_OF_IR_4 = 9

Replacement = Sequence[ir.Value | None]  # a value for each output of a node
Matcher = Callable[[ir.Node, "Rewriter"], "Match | None"]
Decomposer = Callable[[ir.Node, "Rewriter"], Replacement]


@dataclass(frozen=True)
class Match:
    nodes: Sequence[ir.Node]  # to highlight
    build: Callable[[], ir.Value | Replacement]


@dataclass(frozen=True)
class Rule:
    op_types: frozenset[str]  # empty for every operator
    find: Matcher
    domain: str = ""

    def accepts(self, node: ir.Node) -> bool:
        return (not self.op_types or node.op_type in self.op_types) and node.domain == self.domain


def rule(*op_types: str) -> Callable[[Matcher], Rule]:
    return lambda find: Rule(frozenset(op_types), find)


def decomposition(
    *op_types: str, domain: str = "", when: Callable[[ir.Node], bool] = lambda node: True
) -> Callable[[Decomposer], Rule]:
    """Make a rule whose pattern is one node from a function that builds its replacement.

    Every output keeps its name, by which comparisons and the canvas know it, through an Identity if need be.
    """

    def build(decompose: Decomposer, node: ir.Node, rewriter: Rewriter) -> Replacement:
        return [
            rewriter.op("Identity", value) if value and (is_used(value) or not value.producer()) else value
            for value in decompose(node, rewriter)
        ]

    def as_rule(decompose: Decomposer) -> Rule:
        def find(node: ir.Node, rewriter: Rewriter) -> Match | None:
            return Match([node], lambda: build(decompose, node, rewriter)) if when(node) else None

        return Rule(frozenset(op_types), find, domain)

    return as_rule


class Rewriter(GraphBuilder):
    """A builder that adds its nodes to an existing model, in front of the node being rewritten.

    Get one from `rewriting`, which infers every shape anew. With `trust_shapes` it relies on those that the model has.
    """

    def __init__(self, model: ir.Model, trust_shapes: bool = False) -> None:
        super().__init__("", opset_of(model))
        self.model, self.graph = model, model.graph
        self.anchor: ir.Node | None = None
        self._node_names = self._value_names = UniqueNames(model)
        self.shapes = ShapeTracker(model)
        self.memory: dict[Any, Any] = {}  # for rules; emptied before each pass
        self.touched: list[ir.Value] = []
        self._inferred: set[ir.Node] = set()
        self._named: set[ir.Node] = set()
        self._trusts_shapes, self._infers_again = trust_shapes, True

    def insert_at(self, node: ir.Node) -> None:
        assert node.graph is not None
        self.anchor, self.graph, self.scope = node, node.graph, node.name or node.op_type

    def insert(self, nodes: Iterable[ir.Node]) -> None:
        assert self.anchor is not None
        self.graph.insert_before(self.anchor, nodes)

    def like(self, node: ir.Node, *inputs: Operand, **changes: Any) -> ir.Value:
        """Add a node with the same operator and attributes, except for `changes`."""
        return self.op(node.op_type, *inputs, **attributes(node) | changes)

    def weight(self, array: Any, like: ir.Value, name: str = "") -> ir.Value:
        """Add a constant with the dtype of `like`. A large one goes to the store at once, to keep memory flat."""
        if like.dtype is None and self._trusts_shapes:  # the next inference may find it
            raise CannotRewrite(f"the type of {like.name} is not known")
        dtype = like.dtype.numpy() if like.dtype else np.float32
        return self.constant(store_array(np.asarray(array, dtype)), name or f"{self.scope}/constant")

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        return self.op("Reshape", value, list(shape))

    def stack(self, values: Sequence[ir.Value], axis: int) -> ir.Value:
        return self.op("Concat", *(self.op("Unsqueeze", value, axes=[axis]) for value in values), axis=axis)

    def gather(self, value: ir.Value, indices: Operand, axis: int = 0) -> ir.Value:
        return self.op("Gather", value, indices, axis=axis)

    def slice(self, value: ir.Value, start: int, end: int, axis: int) -> ir.Value:
        return self.op("Slice", value, starts=[start], ends=[end], axes=[axis])

    def new_name(self, wanted: str) -> str:
        return self._value_names.new(wanted)

    def move_to_opset(self, opset: int) -> None:
        """New nodes are of that opset from here on. The old ones keep the shapes that were found for them."""
        self.opset = self.model.opset_imports[""] = opset
        self._infers_again = False

    def keep_name_of(self, old: ir.Node, new: ir.Value) -> None:
        """Give the producer of `new` the name of a node that is about to be removed."""
        if old.name and (node := new.producer()):
            node.name, old.name = old.name, None
            self._named.add(node)

    def nodes(self, graph: ir.Graph | None = None) -> Iterator[ir.Node]:
        """Yield each node after inferring its shapes. A subgraph comes before the node that holds it."""
        for node in self.model.graph if graph is None else graph:
            check_cancelled()
            for body in subgraphs(node) if node.attributes else ():
                self.shapes.forget(body.inputs)
                yield from self.nodes(body)
            is_dynamic = self._infers_again and any(static_shape(value) is None for value in node.outputs)
            if is_dynamic or node not in self._inferred:
                self._infer(node)
            yield node

    def infer_all(self, for_good: bool = False) -> None:
        """With `for_good`, later passes do not infer dynamic shapes again."""
        for _ in self.nodes():
            pass
        self._infers_again = not for_good

    def find(self, rules: Sequence[Rule]) -> list[Match]:
        self.memory.clear()
        return [found[1] for node in self.nodes() if (found := self._first_match(rules, node))]

    def run(self, rules: Sequence[Rule], once: bool = False) -> Counter[Rule]:
        """Rewrites until nothing matches, and says how often each rule did."""
        counts: Counter[Rule] = Counter()
        for _ in range(1 if once else _MAX_PASSES):
            before = counts.total()
            self.memory.clear()
            for node in self.nodes():
                if applied := self.apply(rules, node):
                    counts[applied] += 1
            if counts.total() == before:
                break
        return counts

    def apply(self, rules: Sequence[Rule], node: ir.Node) -> Rule | None:
        """Rewrite one node by the first rule that matches it, and return that rule."""
        if (found := self._first_match(rules, node)) is None:
            return None
        self.insert_at(node)
        result = found[1].build()
        self.replace(node, [result] if isinstance(result, ir.Value) else result)
        return found[0]

    def replace(self, node: ir.Node, values: Replacement) -> None:
        """Puts `values` in the place of the node's outputs, and removes what is then no longer needed."""
        self.insert_at(node)
        for old, new in zip(node.outputs, values, strict=False):
            if new is not None and old.name != "":  # an optional output that is left out
                self.substitute(old, new)
        self.prune(node)

    def substitute(self, old: ir.Value, new: ir.Value) -> None:
        """A new value takes the old one's name; one that was there already keeps its own, unless it is an output."""
        if old.is_graph_output() and not can_become_output(new, old):
            new = self.op("Identity", new)
        is_fresh = not is_used(new) and new.graph is old.graph and not new.is_graph_input()
        if is_fresh or old.is_graph_output():
            name, old.name = old.name, self.new_name("replaced")
            new.name, new.type, new.doc_string = name, new.type or old.type, old.doc_string
            new.shape = old.shape if new.shape is None else new.shape
        source, target = old.producer(), new.producer()
        if is_fresh and source and target:
            inherit_metadata(new, old)
            if len(source.outputs) == 1 and target not in self._named:
                self.keep_name_of(source, new)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        self.touched.append(new)

    def prune(self, *starts: ir.Node) -> None:
        """Removes those of these nodes that nothing needs, then whatever only they needed."""
        waiting = list(starts)
        while waiting:
            node = waiting.pop()
            if node.graph is None or any(map(is_used, node.outputs)):
                continue
            freed = [*operands(node), *(value for body in subgraphs(node) for value in detach_graph(body))]
            node.graph.remove(node, safe=True)
            for value in freed:
                if producer := value.producer():
                    waiting.append(producer)
                else:
                    drop_if_unused(value)

    def _first_match(self, rules: Sequence[Rule], node: ir.Node) -> tuple[Rule, Match] | None:
        if node.graph is not None and node.outputs:
            for each in rules:
                if each.accepts(node) and (match := each.find(node, self)):
                    return each, match
        return None

    def _add(self, node: ir.Node) -> None:
        (super()._infer if self._trusts_shapes else self._infer)(node)
        self.insert([node])

    def _infer(self, node: ir.Node) -> None:
        self.shapes.infer(node)
        self._inferred.add(node)


def inherit_metadata(new: ir.Value, old: ir.Value) -> None:
    """Copy the metadata of one value's producer to another's. Origins are recorded there by output index."""
    source, target, origin = old.producer(), new.producer(), origin_of(old)
    if source and target and old.index() == new.index():
        target.metadata_props.update(source.metadata_props)
    elif origin:
        set_origin(new, origin)


def detach_graph(graph: ir.Graph) -> list[ir.Value]:
    """Stop a discarded subgraph from counting as a consumer of outer values. Returns what its nodes read."""
    read = []
    for node in ir.traversal.RecursiveGraphIterator(graph):
        read += operands(node)
        node.resize_inputs(0)
    return read


def can_become_output(new: ir.Value, output: ir.Value) -> bool:
    return new.producer() is not None and new.graph is output.graph and not new.is_graph_output()


def drop_if_unused(value: ir.Value) -> None:
    if value.is_initializer() and value.graph is not None and not is_used(value):
        value.graph.initializers.pop(value.name or "")


@contextlib.contextmanager
def rewriting(model: ir.Model) -> Iterator[Rewriter]:
    """Yield a rewriter with symbolic shapes. The model's inputs and outputs keep the shapes that they declare."""
    _normalize(model)
    declared = {value.name: value.shape for value in (*model.graph.inputs, *model.graph.outputs)}
    rewriter = Rewriter(model)
    rewriter.shapes.add_input_symbols()
    yield rewriter
    rewriter.shapes.remove_generated_symbols()
    for value in (*model.graph.inputs, *model.graph.outputs):
        if declared.get(value.name) is not None:
            value.shape = declared[value.name]


def _normalize(model: ir.Model) -> None:
    """Sorts the nodes topologically, and stops old files from listing their weights as inputs."""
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
