"""Runs the bodies of If, Loop and Scan as models of their own, on the values that they are given."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import onnx_ir as ir

from studio.core.compare.layerwise.runner import LayerwiseRun
from studio.core.compare.pairing.layers import Pair, Pairing
from studio.core.compare.result import Row
from studio.core.model.subgraphs import all_inputs, bodies
from studio.core.runtime import OnnxEngine
from studio.core.runtime.engine import Arrays, Engine
from studio.core.runtime.ort.layers import OnnxModelEngine, stored_tensor


def node_of(engine: Engine, name: str) -> ir.Node:
    assert isinstance(engine, OnnxModelEngine)
    node = engine.graph.values[name].producer()
    assert node
    return node


def paired_bodies(run: LayerwiseRun, row: Row) -> dict[str, tuple[ir.Graph, ir.Graph]]:
    """By their attribute's name. Empty unless both layers are the same kind of ONNX control flow."""
    if not run.criteria.one_runtime or row.operator not in ("If", "Loop", "Scan"):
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


@contextmanager
def body_run(run: LayerwiseRun, row: Row, name: str) -> Iterator[LayerwiseRun]:
    """The two bodies called `name`, compared layer by layer; a loop's on its first turn. Raises if they do not run."""
    graphs = paired_bodies(run, row)[name]
    with ExitStack() as stack:
        engines, feeds = [], []
        for side, given, layer, body in zip(
            (run.a, run.b), (run.feeds_a, run.feeds_b), (row.a, row.b), graphs, strict=True
        ):
            assert isinstance(side, OnnxModelEngine)
            model, arrays = _as_model(side, given, node_of(side, layer), body)
            engines.append(stack.enter_context(side.sibling(model, side.title) or OnnxEngine(model, side.title)))
            feeds.append(arrays)
        a, b = engines
        partners = {mine: theirs for mine in feeds[0] if (theirs := run.pairing.a.partner.get(mine, "")) in feeds[1]}
        partners |= {x.name or "": y.name or "" for x, y in zip(graphs[0].inputs, graphs[1].inputs, strict=False)}
        for mine, theirs in partners.items():  # rounding that came before is not the body's
            first, second = feeds[0][mine], feeds[1][theirs]
            if (first.shape, first.dtype) == (second.shape, second.dtype) and np.allclose(first, second, 1e-3, 1e-5):
                feeds[1][theirs] = first
        pairing = Pairing(a, b, partners)
        pairing.find(outputs=[Pair(*names, "place") for names in zip(a.outputs, b.outputs, strict=False)])
        inner = LayerwiseRun(a, feeds[0], b, feeds[1], pairing, run.criteria)
        inner.run()
        yield inner


def _as_model(engine: OnnxModelEngine, feeds: Arrays, node: ir.Node, body: ir.Graph) -> tuple[ir.Model, Arrays]:
    """What the body reads from around it becomes an input, or stays a weight."""
    graph = body.clone(allow_outer_scope_values=True)
    around = set(all_inputs(node))
    nodes = list(ir.traversal.RecursiveGraphIterator(graph))
    captured = list(dict.fromkeys(value for inner in nodes for value in inner.inputs if value and value in around))
    known = _values(engine, feeds, [value for value in (*node.inputs, *captured) if value])
    arrays = dict(zip((value.name or "" for value in graph.inputs), _arguments(node, known), strict=False))
    copies = {value: ir.Value(name=value.name, const_value=stored_tensor(value)) for value in captured}
    for value, copy in copies.items():
        if copy.const_value is None:
            graph.inputs.append(copy)
            arrays[copy.name or ""] = known[value]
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


def _arguments(node: ir.Node, known: dict[ir.Value, np.ndarray]) -> list[np.ndarray]:
    """The inputs of a body on its first turn."""
    if node.op_type == "Loop":
        return [np.array(0, np.int64), np.array(True), *(known[value] for value in node.inputs[2:] if value)]
    if node.op_type == "If":
        return []
    given, count = [known[value] for value in node.inputs if value], node.attributes.get_int("num_scan_inputs", 1)
    axes = node.attributes.get_ints("scan_input_axes", [0] * count)
    return [*given[:-count], *(np.asarray(x.take(0, axis)) for x, axis in zip(given[-count:], axes, strict=True))]


def _values(engine: Engine, feeds: Arrays, values: list[ir.Value]) -> dict[ir.Value, np.ndarray]:
    stored = {value: tensor.numpy() for value in values if (tensor := stored_tensor(value)) is not None}
    computed = [value.name or "" for value in values if value not in stored and value.name not in feeds]
    found = feeds | dict(engine.trace(feeds, computed))
    return {value: np.asarray(found[value.name or ""]) for value in values if value not in stored} | stored
