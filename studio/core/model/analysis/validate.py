"""Infers a model's shapes and lists its problems, without changing it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from studio.core.jobs import StudioError, WorkerFailure, call_in_worker
from studio.core.model.analysis.lint import Problem, structural_problems
from studio.core.model.formatting import ValueType, declared_type
from studio.core.model.io.reading import root_cause
from studio.core.model.io.skeleton import PackError, pack
from studio.core.model.shapes.onnx_inference import InferenceProblem, InferenceResult
from studio.core.model.subgraphs import GraphScope, ScopeKey, all_scopes

ENGINE = "ONNX shape inference"
# What ONNX forbids, but exporters write and ONNX Runtime runs.
_TOLERATED = {"STFT": "must have rank 3"}


@dataclass(frozen=True)
class ModelAnalysis:
    problems: list[Problem] = field(default_factory=list)  # errors first
    types: dict[ScopeKey, dict[str, ValueType]] = field(default_factory=dict)
    scope_keys: dict[ir.Graph | None, ScopeKey] = field(default_factory=dict)

    def type_of(self, value: ir.Value) -> ValueType:
        """Return the inferred type. A value from a later copy of the model is looked up by name in the main graph."""
        if value.const_value is None:
            inferred = self.types.get(self.scope_keys.get(value.graph, ()), {}).get(value.name or "")
            if inferred is not None:
                return inferred
        return declared_type(value)


def find_problems(model: ir.Model) -> list[Problem]:
    return analyze(model).problems


@contextlib.contextmanager
def reporting_invalid_model(model: ir.Model) -> Iterator[None]:
    """Steps assume a valid model. If one crashes on an invalid model, report the model's problem instead."""
    try:
        yield
    except (StudioError, OSError, MemoryError):
        raise
    except Exception as error:
        faults = [str(problem) for problem in find_problems(model) if problem.severity == "error"]
        if not faults and not isinstance(error, ir.serde.SerdeError):
            raise
        raise StudioError(
            f"The model has a fault that stops this. {faults[0] if faults else root_cause(error)}",
            "Put that right first, or export the model again.",
            repr(error)[:1000],
        ) from error


def analyze(model: ir.Model, batch: int | None = None) -> ModelAnalysis:
    """Infer shapes and list problems. `batch` stands in for a dynamic batch size."""
    scopes = all_scopes(model)
    problems = list(structural_problems(model, scopes))
    types = {}
    try:
        inferred: InferenceResult = call_in_worker(
            ENGINE, "studio.core.model.shapes.onnx_inference:infer", pack(model).proto, batch
        )
    except (WorkerFailure, PackError) as error:
        problems.append(Problem("warning", f"Shapes could not be worked out. {error.message}"))
    else:
        types = {scope.key: inferred.types_in(number) for number, scope in enumerate(scopes)}
        problems += _inference_problems(inferred.complaints, scopes, problems)
    problems.sort(key=lambda problem: problem.severity)
    return ModelAnalysis(problems, types, {scope.graph: scope.key for scope in scopes})


def _inference_problems(
    complaints: list[InferenceProblem], scopes: list[GraphScope], known: list[Problem]
) -> list[Problem]:
    explained = {problem.subject for problem in known if problem.severity == "error"}
    nodes = {number: list(scopes[number].graph) for number in {complaint.graph for complaint in complaints}}
    problems = []
    for complaint in complaints:
        node = nodes[complaint.graph][complaint.node]
        if complaint.is_stale_shape:
            message = f"The file records another type or shape for its result than it gives. {complaint.text}"
            problems.append(Problem("warning", message, node))
        elif node not in explained:
            explained.add(node)
            problems.append(_inference_failure(node, complaint.text))
    return problems


def _inference_failure(node: ir.Node, reason: str) -> Problem:
    if node.op_type in _TOLERATED and _TOLERATED[node.op_type] in reason:
        return Problem("warning", f"ONNX Runtime runs it, but stricter tools will not: {reason}", node)
    return Problem("error", f"Its inputs or attributes do not fit together: {reason}", node)
