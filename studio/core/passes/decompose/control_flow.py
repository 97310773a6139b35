"""If, Loop and Scan, written out where the path through them is known before the model runs."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.model.graphs import subgraphs
from studio.core.passes.decompose.recurrent import MOST_STEPS
from studio.core.passes.decompose.splice import CannotLower, Replacement, Rule, Splice, fixed_shape, inputs_of

_LONGEST_CONDITION = 50  # operators between one turn's counter and the next


class Body:
    """A subgraph that can be copied into the main graph any number of times, with one copy of its weights."""

    def __init__(self, splice: Splice, node: ir.Node, attribute: str) -> None:
        self._splice = splice
        self.graph = node.attributes[attribute].as_graph().clone(allow_outer_scope_values=True)
        for value in list(self.graph.initializers.values()):
            if value not in self.graph.inputs:
                del self.graph.initializers[value.name or ""]
                value.name = splice.names.new(value.name or "constant")
                if value.is_graph_output():
                    self._give_through_identity(value)
                splice.graph.register_initializer(value)
        self._drop_stale_shapes = node.op_type != "If"

    def copy(self, inputs: Sequence[ir.Value]) -> list[ir.Value]:
        copied = self.graph.clone(allow_outer_scope_values=True)
        actual = dict(zip(copied.inputs, inputs, strict=True))
        for formal, value in actual.items():
            for use in formal.uses():
                use.node.replace_input_with(use.idx, value)
        outputs, nodes = [actual.get(value, value) for value in copied.outputs], list(copied)
        copied.outputs.clear()
        copied.remove(nodes)
        for node in nodes:
            self._rename(node)
            for value in node.outputs if self._drop_stale_shapes else ():
                value.shape = None  # a loop's tensors may grow from turn to turn
        self._splice.graph.extend(nodes)
        return outputs

    def discard(self) -> None:
        _detach(self.graph)

    def _give_through_identity(self, value: ir.Value) -> None:
        passed = ir.node("Identity", [value], outputs=[ir.Value(name=self._splice.names.new(f"{value.name}_out"))])
        self.graph.append(passed)
        self.graph.outputs[:] = [passed.outputs[0] if output is value else output for output in self.graph.outputs]

    def _rename(self, node: ir.Node) -> None:
        names, scope = self._splice.names, self._splice.scope
        node.name = names.new(f"{scope}/{node.op_type}")
        for value in node.outputs:
            value.name = value.name and names.new(f"{scope}/{value.name}")
        for inner in (inner for body in subgraphs(node) for inner in body):
            self._rename(inner)


def _detach(graph: ir.Graph) -> None:
    """Stops a graph that is thrown away from counting as a user of the tensors around it."""
    for node in ir.traversal.RecursiveGraphIterator(graph):
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)


def _evaluate(splice: Splice, value: ir.Value, known: dict[ir.Value, np.ndarray], depth: int = 0) -> np.ndarray:
    """A counter or a condition that follows from constants alone."""
    from onnx.reference import ReferenceEvaluator

    if value not in known and (contents := constant_of(value)) is not None:
        known[value] = contents
    if value not in known:
        node = value.producer()
        if node is None or node.domain or depth > _LONGEST_CONDITION or any(subgraphs(node)):
            raise CannotLower("its number of turns depends on the input")
        if node.op_type.startswith("Random"):
            raise CannotLower("its number of turns is random")
        feeds = {
            given.name or "": _evaluate(splice, given, known, depth + 1) for given in node.inputs if given is not None
        }
        results = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": splice.opset}).run(None, feeds)
        known.update(zip(node.outputs, map(np.asarray, results), strict=False))
    return known[value]


def _if(splice: Splice, node: ir.Node) -> Replacement:
    """Where the input decides, both branches are computed and one is chosen."""
    condition = inputs_of(node, 1)[0]
    if (decided := constant_of(condition)) is not None:
        return _once(splice, node, "then_branch" if decided.all() else "else_branch")
    branches = [node.attributes[name].as_graph() for name in ("then_branch", "else_branch")]
    try:
        alike = [fixed_shape(a) == fixed_shape(b) for a, b in zip(*(b.outputs for b in branches), strict=True)]
    except CannotLower:
        alike = [False]
    if not all(alike):
        raise CannotLower("the input decides which branch runs, and their results are not of one fixed shape")
    chosen = splice.reshape(condition, [])
    pairs = zip(_once(splice, node, "then_branch"), _once(splice, node, "else_branch"), strict=True)
    return [splice.op("Where", chosen, if_true, if_false) for if_true, if_false in pairs]


def _once(splice: Splice, node: ir.Node, attribute: str) -> list[ir.Value]:
    body = Body(splice, node, attribute)
    outputs = body.copy([])
    body.discard()
    return outputs


def _loop(splice: Splice, node: ir.Node) -> Replacement:
    limit, condition, *carried = inputs_of(node, max(len(node.inputs), 2))
    known: dict[ir.Value, np.ndarray] = {}
    most = MOST_STEPS + 1 if limit is None else int(_evaluate(splice, limit, known).item())
    body, going = Body(splice, node, "body"), condition or splice.constant(True)
    turns: list[list[ir.Value]] = []
    try:
        while len(turns) < most and _evaluate(splice, going, known).all():
            if len(turns) == MOST_STEPS:
                raise CannotLower(f"it takes more than the {MOST_STEPS} turns that can be built")
            going, *results = body.copy([splice.constant(len(turns)), going, *carried])
            carried, gathered = results[: len(carried)], results[len(carried) :]
            turns.append(gathered)
    finally:
        body.discard()
    if not turns and len(node.outputs) > len(carried):
        raise CannotLower("it never runs, so its outputs are empty")
    return [*carried, *(splice.stack(values, 0) for values in zip(*turns, strict=True))]


def _scan(splice: Splice, node: ir.Node) -> Replacement:
    inputs = inputs_of(node, len(node.inputs))
    state_count = len(inputs) - node.attributes.get_int("num_scan_inputs", 0)
    state, scanned = inputs[:state_count], inputs[state_count:]

    def ways(kind: str, count: int) -> list[tuple[int, int]]:
        axes, reversals = (
            node.attributes.get_ints(f"scan_{kind}_{key}", [0] * count) for key in ("axes", "directions")
        )
        return list(zip(axes, reversals, strict=True))

    reading = ways("input", len(scanned))
    steps = fixed_shape(scanned[0])[reading[0][0]]
    if not 0 < steps <= MOST_STEPS:
        raise CannotLower(f"it takes {steps} steps, and from 1 to {MOST_STEPS} can be built")
    body, turns = Body(splice, node, "body"), []
    for step in range(steps):
        elements = [
            splice.pick(value, steps - 1 - step if backwards else step, axis)
            for value, (axis, backwards) in zip(scanned, reading, strict=True)
        ]
        results = body.copy([*state, *elements])
        state = results[:state_count]
        turns.append(results[state_count:])
    body.discard()
    writing = zip(zip(*turns, strict=True), ways("output", len(turns[0])), strict=True)
    return [
        *state,
        *(splice.stack(values[::-1] if backwards else values, axis) for values, (axis, backwards) in writing),
    ]


RULES: dict[tuple[str, str], Rule] = {("", "If"): _if, ("", "Loop"): _loop, ("", "Scan"): _scan}
