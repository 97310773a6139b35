"""If, Loop and Scan, inlined or unrolled where the path through them is known before the model runs."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from studio.core.model import constant_of
from studio.core.model.graphs import subgraphs
from studio.core.passes.decompose.recurrent import MAX_STEPS
from studio.core.passes.matching import CannotRewrite, inputs_of, operands, require_shape, static_shape
from studio.core.passes.rewriter import Replacement, Rewriter, decomposition, detach_graph

BRANCHES = ("then_branch", "else_branch")
_MAX_CONDITION_DEPTH = 50  # operators between one iteration's counter and the next


class Body:
    """A subgraph that can be copied into the main graph any number of times, with one copy of its weights."""

    def __init__(self, rewriter: Rewriter, node: ir.Node, attribute: str) -> None:
        self._rewriter = rewriter
        self.graph = node.attributes[attribute].as_graph().clone(allow_outer_scope_values=True)
        for value in list(self.graph.initializers.values()):
            if value not in self.graph.inputs:
                del self.graph.initializers[value.name or ""]
                value.name = rewriter.new_name(value.name or "constant")
                if value.is_graph_output():
                    self._output_through_identity(value)
                rewriter.graph.register_initializer(value)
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
                value.shape = None  # a loop's tensors may grow between iterations
        self._rewriter.insert(nodes)
        return outputs

    def _output_through_identity(self, value: ir.Value) -> None:
        passed = ir.node("Identity", [value], outputs=[ir.Value(name=self._rewriter.new_name(f"{value.name}_out"))])
        self.graph.append(passed)
        self.graph.outputs[:] = [passed.outputs[0] if output is value else output for output in self.graph.outputs]

    def _rename(self, node: ir.Node) -> None:
        new_name, scope = self._rewriter.new_name, self._rewriter.scope
        node.name = new_name(f"{scope}/{node.op_type}")
        for value in node.outputs:
            value.name = value.name and new_name(f"{scope}/{value.name}")
        for inner in (inner for body in subgraphs(node) for inner in body):
            self._rename(inner)


def _evaluate(rewriter: Rewriter, value: ir.Value, known: dict[ir.Value, np.ndarray], depth: int = 0) -> np.ndarray:
    """Evaluate a counter or a condition that depends on constants alone."""
    from onnx.reference import ReferenceEvaluator

    if value not in known and (contents := constant_of(value)) is not None:
        known[value] = contents
    if value not in known:
        node = value.producer()
        if node is None or node.domain or depth > _MAX_CONDITION_DEPTH or any(subgraphs(node)):
            raise CannotRewrite("its number of turns depends on the input")
        if node.op_type.startswith("Random"):
            raise CannotRewrite("its number of turns is random")
        feeds = {given.name or "": _evaluate(rewriter, given, known, depth + 1) for given in operands(node)}
        results = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": rewriter.opset}).run(None, feeds)
        known.update(zip(node.outputs, map(np.asarray, results), strict=False))
    return known[value]


@decomposition("If")
def _if(node: ir.Node, rewriter: Rewriter) -> Replacement:
    """Where the input decides, both branches are computed and one is chosen."""
    condition = inputs_of(node, 1)[0]
    if (decided := constant_of(condition)) is not None:
        return inline_branch(rewriter, node, "then_branch" if decided.all() else "else_branch")
    branches = [node.attributes[name].as_graph() for name in BRANCHES]
    then_shapes, else_shapes = ([static_shape(value) for value in branch.outputs] for branch in branches)
    if then_shapes != else_shapes or None in then_shapes:
        raise CannotRewrite("the input decides which branch runs, and their results are not of one fixed shape")
    chosen = rewriter.reshape(condition, [])
    pairs = zip(*(inline_branch(rewriter, node, name) for name in BRANCHES), strict=True)
    return [rewriter.op("Where", chosen, if_true, if_false) for if_true, if_false in pairs]


def inline_branch(rewriter: Rewriter, node: ir.Node, attribute: str) -> list[ir.Value]:
    body = Body(rewriter, node, attribute)
    outputs = body.copy([])
    detach_graph(body.graph)
    return outputs


@decomposition("Loop")
def _loop(node: ir.Node, rewriter: Rewriter) -> Replacement:
    limit, condition, *carried = inputs_of(node, max(len(node.inputs), 2))
    known: dict[ir.Value, np.ndarray] = {}
    trip_count = MAX_STEPS + 1 if limit is None else int(_evaluate(rewriter, limit, known).item())
    body, keep_going = Body(rewriter, node, "body"), condition or rewriter.constant(True)
    iterations: list[list[ir.Value]] = []
    try:
        while len(iterations) < trip_count and _evaluate(rewriter, keep_going, known).all():
            if len(iterations) == MAX_STEPS:
                raise CannotRewrite(f"it takes more than the {MAX_STEPS} turns that can be built")
            keep_going, *results = body.copy([rewriter.constant(len(iterations)), keep_going, *carried])
            carried, scan_values = results[: len(carried)], results[len(carried) :]
            iterations.append(scan_values)
    finally:
        detach_graph(body.graph)
    if not iterations and len(node.outputs) > len(carried):
        raise CannotRewrite("it never runs, so its outputs are empty")
    return [*carried, *(rewriter.stack(values, 0) for values in zip(*iterations, strict=True))]


@decomposition("Scan")
def _scan(node: ir.Node, rewriter: Rewriter) -> Replacement:
    inputs = operands(node)
    state_count = len(inputs) - node.attributes.get_int("num_scan_inputs", 0)
    state, scanned = inputs[:state_count], inputs[state_count:]

    def axes_and_directions(kind: str, count: int) -> list[tuple[int, int]]:
        lists = (node.attributes.get_ints(f"scan_{kind}_{key}", [0] * count) for key in ("axes", "directions"))
        return list(zip(*lists, strict=True))

    input_order = axes_and_directions("input", len(scanned))
    steps = require_shape(scanned[0])[input_order[0][0]]
    if not 0 < steps <= MAX_STEPS:
        raise CannotRewrite(f"it takes {steps} steps, and from 1 to {MAX_STEPS} can be built")
    body, iterations = Body(rewriter, node, "body"), []
    for step in range(steps):
        elements = [
            rewriter.gather(value, steps - 1 - step if reverse else step, axis)
            for value, (axis, reverse) in zip(scanned, input_order, strict=True)
        ]
        results = body.copy([*state, *elements])
        state = results[:state_count]
        iterations.append(results[state_count:])
    detach_graph(body.graph)
    scan_outputs = zip(zip(*iterations, strict=True), axes_and_directions("output", len(iterations[0])), strict=True)
    stacked = [rewriter.stack(values[::-1] if reverse else values, axis) for values, (axis, reverse) in scan_outputs]
    return [*state, *stacked]


RULES = [_if, _loop, _scan]
