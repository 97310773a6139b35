"""Runs the bodies of If, Loop and Scan as models of their own, on the values that they are given."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from studio.core.compare.layerwise.runner import LayerwiseRun
from studio.core.compare.metrics import diff_stats
from studio.core.compare.pairing.layers import Pair, Pairing
from studio.core.compare.result import Row
from studio.core.jobs import StudioError
from studio.core.model.subgraphs import CONTROL_FLOW, all_inputs, bodies
from studio.core.runtime.engine import Arrays, Engine
from studio.core.runtime.ort.engine import engine_beside
from studio.core.runtime.ort.layers import OnnxModelEngine, stored_tensor


def node_of(engine: Engine, name: str) -> ir.Node:
    assert isinstance(engine, OnnxModelEngine)
    node = engine.graph.values[name].producer()
    assert node
    return node


def paired_bodies(run: LayerwiseRun, row: Row) -> dict[str, tuple[ir.Graph, ir.Graph]]:
    """By their attribute's name. Empty unless both layers are the same kind of ONNX control flow."""
    if not run.criteria.one_runtime or row.operator not in CONTROL_FLOW:
        return {}
    mine, theirs = node_of(run.a, row.a), node_of(run.b, row.b)
    others = dict(bodies(theirs)) if mine.op_type == theirs.op_type else {}
    return {name: (body, others[name]) for name, body in bodies(mine) if name in others}


def taken_body(run: LayerwiseRun, row: Row) -> str:
    if row.operator != "If":
        return "body"
    condition = node_of(run.a, row.a).inputs[0]
    assert condition
    return "then_branch" if _values(run.a, run.feeds_a, [condition])[condition].item() else "else_branch"


class BodyPair:
    """The two bodies called `name`, with the values of their present turn. What runs them raises if they do not run."""

    def __init__(self, run: LayerwiseRun, row: Row, name: str) -> None:
        graphs, self._criteria = paired_bodies(run, row)[name], run.criteria
        self.a = Body(run.a, run.feeds_a, node_of(run.a, row.a), graphs[0])
        self.b = Body(run.b, run.feeds_b, node_of(run.b, row.b), graphs[1])
        outer = run.pairing.a.partner
        self._partners = {mine: outer[mine] for mine in self.a.feeds if outer.get(mine) in self.b.feeds}
        self._partners |= {x.name or "": y.name or "" for x, y in zip(*(each.inputs for each in graphs), strict=False)}
        self._share_inputs()

    def compare_layers(self) -> LayerwiseRun:
        a, b = self.a.engine, self.b.engine
        pairing = Pairing(a, b, self._partners)
        pairing.find(outputs=[Pair(*names, "place") for names in zip(a.outputs, b.outputs, strict=False)])
        inner = LayerwiseRun(a, self.a.feeds, b, self.b.feeds, pairing, self._criteria)
        inner.run()
        return inner

    def advance(self) -> bool:
        """Go on to the next turn, if A has one."""
        if not (self.a.advance() and self.b.advance(is_forced=True)):
            return False
        self._share_inputs()
        return True

    def close(self) -> None:
        self.a.engine.close()
        self.b.engine.close()

    def _share_inputs(self) -> None:
        """Rounding that came before is not the body's, nor this turn's."""
        for mine, theirs in self._partners.items():
            first, second = self.a.feeds[mine], self.b.feeds[theirs]
            if (first.shape, first.dtype) != (second.shape, second.dtype):
                continue
            if np.allclose(first, second, 1e-3, 1e-5) or self._criteria.tolerance.allows(diff_stats(first, second)):
                self.b.feeds[theirs] = first


class Body:
    """One side's body as a model, which is run turn by turn."""

    def __init__(self, side: Engine, feeds: Arrays, node: ir.Node, body: ir.Graph) -> None:
        assert isinstance(side, OnnxModelEngine)
        known = _values(side, feeds, all_inputs(node))
        self._node, self._given = node, [known[value] if value else None for value in node.inputs]
        self._arguments, self.turn = [value.name or "" for value in body.inputs], 0
        self._results: list[np.ndarray] | None = None
        arguments = self._arguments_from([np.array(True), *self._given[2:]] if node.op_type == "Loop" else self._given)
        model, self.feeds = _as_model(side, body, known, arguments)
        self.engine = engine_beside(side, model)

    @property
    def results(self) -> list[np.ndarray]:
        if self._results is None:
            found = self.engine.run(self.feeds)
            self._results = [np.asarray(found[name]) for name in self.engine.outputs]
        return self._results

    def advance(self, is_forced: bool = False) -> bool:
        """False after the last turn. A Loop that the test data ends at once still gets a second, if it can run one."""
        operator, limit = self._node.op_type, self._given[0]
        if operator == "If" or (operator == "Scan" and self.turn + 1 >= len(self._scanned()[0])):
            return False
        is_over = operator == "Loop" and not is_forced and not self._goes_on(limit)
        if is_over and self.turn:
            return False
        state, self._results, self.turn = self.results, None, self.turn + 1
        self.feeds = self.feeds | self._arguments_from(state)
        if is_over:
            with suppress(StudioError):
                return bool(self.results)
        return not is_over

    def _goes_on(self, limit: np.ndarray | None) -> bool:
        has_condition = any(each is not None for each in self._given[1:2])
        return (limit is None or self.turn + 1 < limit.item()) and (not has_condition or bool(self.results[0]))

    def _arguments_from(self, state: Sequence[np.ndarray | None]) -> Arrays:
        """This turn's inputs. `state` begins with what the turn before hands on."""
        if self._node.op_type == "Loop":
            state = [np.array(self.turn, np.int64), np.array(True), *state[1:]]
        elif self._node.op_type == "Scan":
            rows = [np.asarray(each[self.turn]) for each in self._scanned()]
            state = [*state[: len(self._arguments) - len(rows)], *rows]
        return {name: value for name, value in zip(self._arguments, state, strict=False) if value is not None}

    def _scanned(self) -> list[np.ndarray]:
        """A Scan's sequences, each with its turns along the first axis."""
        attributes = self._node.attributes
        count = attributes.get_int("num_scan_inputs", 1)
        axes, directions = (attributes.get_ints(f"scan_input_{what}", [0] * count) for what in ("axes", "directions"))
        return [
            np.moveaxis(np.asarray(array), axis, 0)[:: -1 if is_reversed else 1]
            for array, axis, is_reversed in zip(self._given[-count:], axes, directions, strict=True)
        ]


def _as_model(
    engine: OnnxModelEngine, body: ir.Graph, around: dict[ir.Value, np.ndarray], arguments: Arrays
) -> tuple[ir.Model, Arrays]:
    """What the body reads from around it becomes an input, or stays a weight."""
    graph = body.clone(allow_outer_scope_values=True)
    nodes = list(ir.traversal.RecursiveGraphIterator(graph))
    captured = list(dict.fromkeys(value for inner in nodes for value in inner.inputs if value and value in around))
    arrays = dict(arguments)
    copies = {value: ir.Value(name=value.name, const_value=stored_tensor(value)) for value in captured}
    for value, copy in copies.items():
        if copy.const_value is None:
            graph.inputs.append(copy)
            arrays[copy.name or ""] = around[value]
        else:
            graph.register_initializer(copy)
    for inner in nodes:
        for index, source in enumerate(inner.inputs):
            if source in copies:
                inner.replace_input_with(index, copies[source])
    for value in graph.inputs:
        array = arrays[value.name or ""]
        value.type, value.shape = ir.TensorType(ir.DataType.from_numpy(array.dtype)), ir.Shape([None] * array.ndim)
    graph.opset_imports.update(engine.model.opset_imports)
    functions = list(engine.model.functions.values())
    return ir.Model(graph, ir_version=max(engine.model.ir_version, 4), functions=functions), arrays


def _values(engine: Engine, feeds: Arrays, values: list[ir.Value]) -> dict[ir.Value, np.ndarray]:
    stored = {value: tensor.numpy() for value in values if (tensor := stored_tensor(value)) is not None}
    computed = [value.name or "" for value in values if value not in stored and value.name not in feeds]
    found = feeds | dict(engine.trace(feeds, computed))
    return {value: np.asarray(found[value.name or ""]) for value in values if value not in stored} | stored
