"""Exports a network at exactly the requested opset, with either of PyTorch's two exporters."""

from dataclasses import dataclass, field

import onnx_ir as ir

from studio.core.formats.pytorch.checkpoint import Shapes
from studio.core.formats.pytorch.engine import TorchEngine
from studio.core.formats.pytorch.interface import name_interface
from studio.core.formats.pytorch.origins import record_origins, remove_wrapper_name
from studio.core.formats.pytorch.worker_messages import Export, ExportError, ModuleCall, unique_layer
from studio.core.jobs import RemoteObject, StudioError, log, report
from studio.core.model import TensorSpec, open_model, opset_of
from studio.core.passes.opset import change_opset
from studio.core.runtime import Arrays

MAX_TRACER_OPSET = 20
DYNAMO_OPSET = 18  # the oldest that torch.export's exporter really writes


@dataclass(frozen=True)
class Exported:
    model: ir.Model
    outputs: Shapes
    calls: list[ModuleCall]
    example: Arrays  # the inputs that gave `outputs`
    has_size_limit: bool = False
    notes: list[str] = field(default_factory=list)


class Exporter:
    """Each way of exporting gives None if it fails, and `refusal` then says why."""

    def __init__(self, engine: TorchEngine, feeds: Arrays, opset: int, output_names: list[str]) -> None:
        self._engine, self._feeds, self._opset, self._output_names = engine, feeds, opset, output_names
        self._tracer_opset = min(opset, MAX_TRACER_OPSET)
        self._failures: list[StudioError] = []
        self._working_opset: int | None = None

    def trace(self, example: Arrays | None = None) -> Exported | None:
        return self._attempt("Exporting", "trace_to_onnx", example or self._feeds, self._tracer_opset)

    def script(self, modules: list[str]) -> Exported | None:
        """Trace all but the modules at those paths, which are compiled with their branches and loops."""
        return self._attempt("Exporting with branches", "trace_to_onnx", self._feeds, self._tracer_opset, modules)

    def capture(self) -> Exported | None:
        return self._attempt("Exporting another way", "capture_to_onnx", self._feeds, DYNAMO_OPSET)

    def refusal(self) -> StudioError:
        first, opset = self._failures[0], self._opset
        working = _min_traced_opset(self._engine.network, self._feeds, first, opset) or self._working_opset
        return StudioError(
            f"The network cannot be written {f'at opset {opset}' if working else 'as ONNX'}: {first.message}",
            f"Opset {working} would work." if working else "That part of the network must be written another way.",
            self.details(),
        )

    def details(self) -> str:
        return "\n\n".join(f"{failure}\n{failure.details}" for failure in self._failures)

    def _attempt(self, stage: str, method: str, example: Arrays, *arguments: object) -> Exported | None:
        report(stage)
        try:
            export = self._engine.network.call(method, example, *arguments)
        except ExportError as failure:
            log(failure.details)
            self._failures.append(failure)
            return None
        exported = _load_export(export, example, self._engine.inputs, self._output_names)
        self._working_opset = opset_of(exported.model)
        try:
            change_opset(exported.model, self._opset)
        except StudioError as failure:
            self._failures.append(failure)
            return None
        return exported


def _load_export(export: Export, example: Arrays, inputs: list[TensorSpec], output_names: list[str]) -> Exported:
    model = open_model(export.path)
    name_interface(model, inputs, output_names, list(export.outputs))
    taken = [value.name or "" for value in model.graph.outputs]
    for call in export.calls:
        call.layer = unique_layer(taken, call.layer)
        call.inputs = tuple(unique_layer(taken, name) for name in call.inputs)
    record_origins(model, export.calls)
    remove_wrapper_name(model)
    _drop_weight_copies(model.graph)
    return Exported(model, export.outputs, export.calls, example, export.has_size_limit)


def _drop_weight_copies(graph: ir.Graph) -> None:
    """Remove the Identity nodes that the tracer leaves in place of duplicate weights."""
    for node in [node for node in graph if node.op_type == "Identity"]:
        weight, copy = node.inputs[0], node.outputs[0]
        if weight is not None and weight.is_initializer() and not copy.is_graph_output():
            copy.replace_all_uses_with(weight)
            graph.remove(node, safe=True)


def _min_traced_opset(network: RemoteObject, feeds: Arrays, failure: StudioError, opset: int) -> int | None:
    """Return the lowest opset at which tracing succeeds, following the tracer's own advice."""
    while opset < (needed := getattr(failure, "needs_opset", None) or 0) <= MAX_TRACER_OPSET:
        opset = needed
        report(f"Trying opset {opset}")
        try:
            network.call("trace_to_onnx", feeds, opset).path.unlink()
        except ExportError as error:
            failure = error
        else:
            return opset
    return None
