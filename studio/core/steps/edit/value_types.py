"""Declared types and shapes. An edit clears those that it may have made stale, and saving infers them again."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import onnx_ir as ir

from studio.core.compare import samples_for
from studio.core.data import SampleOptions
from studio.core.jobs import StudioError
from studio.core.model import all_graphs, all_nodes, copy_model
from studio.core.model.analysis.validate import analyze
from studio.core.model.formatting import ValueType, declared_type, dtype_name
from studio.core.model.metadata import read_metadata
from studio.core.model.operators import schema_for
from studio.core.model.specs import Dimension
from studio.core.model.subgraphs import GraphScope, bodies
from studio.core.runtime import OnnxEngine

DATA_TYPES = {dtype_name(dtype): dtype for dtype in ir.DataType if dtype != ir.DataType.UNDEFINED}
_DTYPE_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "boolean": "bool"}
# Marks an input or output whose type is pending, and holds its last type in case inference finds none.
_FORMER_KEY = "model_studio.former_type"


def data_type(name: str) -> ir.DataType:
    normalized = name.strip().lower()
    if dtype := DATA_TYPES.get(_DTYPE_ALIASES.get(normalized, normalized)):
        return dtype
    raise StudioError(f"There is no type called “{name}”.", f"The types are: {', '.join(DATA_TYPES)}.")


def declare(value: ir.Value, value_type: ValueType) -> None:
    value.type = _parse_type(value_type.dtype)
    value.shape = None if value_type.shape is None or value.type is None else ir.Shape(value_type.shape)
    value.metadata_props.pop(_FORMER_KEY, None)


def _parse_type(text: str) -> ir.TypeProtocol | None:
    container, _, rest = text.partition(" of ")
    if rest and (inner := _parse_type(rest)):
        return ir.SequenceType(inner) if container == "sequence" else ir.OptionalType(inner)
    return ir.TensorType(DATA_TYPES[text]) if text in DATA_TYPES else None


def invalidate_types(model: ir.Model, changed: Iterable[ir.Node], place_of: Callable[[ir.Graph], GraphScope]) -> None:
    """Clear the declared types of these nodes' outputs, and of everything downstream."""
    stack = [node for node in changed if node.graph is not None]
    seen = set(stack)
    while stack:
        node = stack.pop()
        inferable = schema_for(node.domain, node.op_type) is not None or node.op_identifier() in model.functions
        body_inputs = list(_body_inputs(node)) if node.attributes.data else []
        for value in (*node.outputs, *body_inputs):
            if inferable:
                _clear_type(value)
            elif value.shape is not None:
                value.shape = ir.Shape([None] * len(value.shape))
            consumers = [use.node for use in value.uses()]
            if value.is_graph_output() and value.graph is not None and value.graph is not model.graph:
                consumers += callers(model, place_of(value.graph))
            for consumer in consumers:
                if consumer not in seen:
                    seen.add(consumer)
                    stack.append(consumer)


def callers(model: ir.Model, scope: GraphScope) -> list[ir.Node]:
    """Return the nodes that run a subgraph or call a function."""
    if scope.owner is not None:
        return [scope.owner]
    return [node for node in all_nodes(model) if ("function", *node.op_identifier()) == scope.key]


def _body_inputs(node: ir.Node) -> Iterator[ir.Value]:
    for _, body in bodies(node):
        counters = 2 if node.op_type == "Loop" else 0  # the iteration number and the condition never change type
        yield from (value for value in body.inputs[counters:] if not value.is_initializer())


def _clear_type(value: ir.Value) -> None:
    if value.type is None:
        return
    if value.is_graph_output() or value.is_graph_input():
        if not isinstance(value.type, ir.TensorType | ir.SequenceType | ir.OptionalType):
            return
        value.metadata_props[_FORMER_KEY] = json.dumps(declared_type(value))
    value.type = value.shape = None


def has_declared_types(model: ir.Model) -> bool:
    return not _pending_values(model)


def _pending_values(model: ir.Model) -> list[ir.Value]:
    interface = [value for graph in all_graphs(model) for value in (*graph.inputs, *graph.outputs)]
    return [value for value in interface if _FORMER_KEY in value.metadata_props]


def mark_type_pending(value: ir.Value, former: ir.Value | None = None) -> None:
    """Mark a new output for `declare_types` to fill in. `former` is the output that it replaces."""
    known = (former or value).metadata_props.get(_FORMER_KEY) or json.dumps(declared_type(former or value))
    if value.type is None or value.shape is None:
        value.metadata_props[_FORMER_KEY] = known


def clear_type_pending(value: ir.Value) -> None:
    value.metadata_props.pop(_FORMER_KEY, None)


def declare_types(model: ir.Model, ranks_unchanged: bool = False) -> None:
    """Declare the pending types of inputs and outputs, as a valid file must.

    `ranks_unchanged` says that the edits changed no value's rank.
    """
    pending = list(dict.fromkeys(_pending_values(model)))
    if not pending:
        return
    for value, found in find_types(model, pending, may_run=not ranks_unchanged).items():
        dtype, shape = read_metadata(value.metadata_props, _FORMER_KEY, tuple[str, list[Dimension] | None], ("", None))
        # A body's shapes may stay unknown; those of the model's own outputs may not.
        former = shape if value.graph is model.graph else None
        declare(value, ValueType(found.dtype or dtype, _merge(found.shape, former)))


def find_types(model: ir.Model, values: list[ir.Value], may_run: bool = True) -> dict[ir.Value, ValueType]:
    """Infer the types. Where inference finds no rank, as after a Loop or a custom operator, run the model once."""
    analysis = analyze(model)
    types = {value: analysis.type_of(value) for value in values}
    unknown = {v.name: v for v in values if types[v].shape is None and v.graph is model.graph and v.producer()}
    if unknown and may_run and not any(problem.severity == "error" for problem in analysis.problems):
        probe = copy_model(model)
        probe.graph.outputs[:] = [value for node in probe.graph for value in node.outputs if value.name in unknown]
        with contextlib.suppress(StudioError), OnnxEngine(probe, "the edited model") as engine:
            for name, result in engine.run(samples_for(engine, SampleOptions())[0].feeds).items():
                if isinstance(result, np.ndarray) and " of " not in (dtype := types[unknown[name]].dtype):
                    types[unknown[name]] = ValueType(dtype or result.dtype.name, (None,) * result.ndim)
    return types


def _merge(inferred: tuple[Dimension, ...] | None, former: list[Dimension] | None) -> tuple[Dimension, ...] | None:
    """Keep former symbolic names such as `batch`, but not former sizes, which may be stale."""
    if former is None or (inferred is not None and len(inferred) != len(former)):
        return inferred
    names = [size if isinstance(size, str) else None for size in former]
    return tuple(name if size is None else size for size, name in zip(inferred or names, names, strict=True))
