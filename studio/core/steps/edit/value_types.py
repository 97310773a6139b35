"""The types and shapes that a model declares. An edit forgets those it may have outdated; saving infers them anew."""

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
_OTHER_SPELLINGS = {"float": "float32", "double": "float64", "half": "float16", "boolean": "bool"}
# Kept on an input or output between forgetting and settling, for what inference cannot tell.
_FORMER = "model_studio.former_type"


def data_type(name: str) -> ir.DataType:
    spelled = name.strip().lower()
    if dtype := DATA_TYPES.get(_OTHER_SPELLINGS.get(spelled, spelled)):
        return dtype
    raise StudioError(f"There is no type called “{name}”.", f"The types are: {', '.join(DATA_TYPES)}.")


def declare(value: ir.Value, kind: ValueType) -> None:
    value.type = _type_named(kind.dtype)
    value.shape = None if kind.shape is None or value.type is None else ir.Shape(kind.shape)
    value.metadata_props.pop(_FORMER, None)


def _type_named(text: str) -> ir.TypeProtocol | None:
    container, _, rest = text.partition(" of ")
    if rest and (inner := _type_named(rest)):
        return ir.SequenceType(inner) if container == "sequence" else ir.OptionalType(inner)
    return ir.TensorType(DATA_TYPES[text]) if text in DATA_TYPES else None


def forget_downstream(model: ir.Model, changed: Iterable[ir.Node], place_of: Callable[[ir.Graph], GraphScope]) -> None:
    """Forgets what is declared about the results of these nodes, and of all that follows from them."""
    waiting = [node for node in changed if node.graph is not None]
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        inferable = schema_for(node.domain, node.op_type) is not None or node.op_identifier() in model.functions
        fed = list(_body_inputs(node)) if node.attributes.data else []
        for value in (*node.outputs, *fed):
            if inferable:
                _forget(value)
            elif value.shape is not None:
                value.shape = ir.Shape([None] * len(value.shape))
            following = [use.node for use in value.uses()]
            if value.is_graph_output() and value.graph is not None and value.graph is not model.graph:
                following += callers(model, place_of(value.graph))
            for reader in following:
                if reader not in seen:
                    seen.add(reader)
                    waiting.append(reader)


def callers(model: ir.Model, place: GraphScope) -> list[ir.Node]:
    """The nodes that run a body or a function."""
    if place.owner is not None:
        return [place.owner]
    return [node for node in all_nodes(model) if ("function", *node.op_identifier()) == place.key]


def _body_inputs(node: ir.Node) -> Iterator[ir.Value]:
    for _, body in bodies(node):
        counters = 2 if node.op_type == "Loop" else 0  # its turn and its condition never change type
        yield from (value for value in body.inputs[counters:] if not value.is_initializer())


def _forget(value: ir.Value) -> None:
    if value.type is None:
        return
    if value.is_graph_output() or value.is_graph_input():
        if not isinstance(value.type, ir.TensorType | ir.SequenceType | ir.OptionalType):
            return
        value.metadata_props[_FORMER] = json.dumps(declared_type(value))
    value.type = value.shape = None


def has_declared_types(model: ir.Model) -> bool:
    return not _unsettled(model)


def _unsettled(model: ir.Model) -> list[ir.Value]:
    ends = [value for graph in all_graphs(model) for value in (*graph.inputs, *graph.outputs)]
    return [value for value in ends if _FORMER in value.metadata_props]


def await_type(value: ir.Value, former: ir.Value | None = None) -> None:
    """Marks a new output, whose type `declare_types` is to fill in. `former` is the output that it replaces."""
    known = (former or value).metadata_props.get(_FORMER) or json.dumps(declared_type(former or value))
    if value.type is None or value.shape is None:
        value.metadata_props[_FORMER] = known


def stop_awaiting(value: ir.Value) -> None:
    value.metadata_props.pop(_FORMER, None)


def declare_types(model: ir.Model, ranks_hold: bool = False) -> None:
    """Declares the inputs and outputs whose types edits left open, as a valid file must.

    `ranks_hold` says that the edits changed no value's number of dimensions.
    """
    unsettled = list(dict.fromkeys(_unsettled(model)))
    if not unsettled:
        return
    for value, found in find_types(model, unsettled, may_run=not ranks_hold).items():
        dtype, shape = read_metadata(value.metadata_props, _FORMER, tuple[str, list[Dimension] | None], ("", None))
        # A body's shapes may stay unknown; those of the model's own outputs may not.
        former = shape if value.graph is model.graph else None
        declare(value, ValueType(found.dtype or dtype, _merged(found.shape, former)))


def find_types(model: ir.Model, values: list[ir.Value], may_run: bool = True) -> dict[ir.Value, ValueType]:
    """Inference cannot tell the number of dimensions after a Loop or a custom operator. One run of the model can."""
    findings = analyze(model)
    types = {value: findings.type_of(value) for value in values}
    unknown = {v.name: v for v, kind in types.items() if kind.shape is None and v.graph is model.graph and v.producer()}
    if unknown and may_run and not any(problem.severity == "error" for problem in findings.problems):
        trial = copy_model(model)
        trial.graph.outputs[:] = [value for node in trial.graph for value in node.outputs if value.name in unknown]
        with contextlib.suppress(StudioError), OnnxEngine(trial, "the edited model") as engine:
            for name, result in engine.run(samples_for(engine, SampleOptions())[0].feeds).items():
                if isinstance(result, np.ndarray) and " of " not in (dtype := types[unknown[name]].dtype):
                    types[unknown[name]] = ValueType(dtype or result.dtype.name, (None,) * result.ndim)
    return types


def _merged(inferred: tuple[Dimension, ...] | None, former: list[Dimension] | None) -> tuple[Dimension, ...] | None:
    """Former sizes may be wrong by now, but former names such as `batch` are worth keeping."""
    if former is None or (inferred is not None and len(inferred) != len(former)):
        return inferred
    names = [size if isinstance(size, str) else None for size in former]
    return tuple(name if size is None else size for size, name in zip(inferred or names, names, strict=True))
