"""Exports a network at exactly the requested opset, with either of PyTorch's two exporters."""

from collections.abc import Iterator
from dataclasses import dataclass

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


def export_attempts(engine: TorchEngine, feeds: Arrays, opset: int, output_names: list[str]) -> Iterator[Exported]:
    """Yield the tracer's graph, which is quick to get, then torch.export's. Raise if both exporters fail."""
    failures: list[StudioError] = []
    working = None
    for exporter, written in (("trace_to_onnx", min(opset, MAX_TRACER_OPSET)), ("capture_to_onnx", DYNAMO_OPSET)):
        report("Exporting" if not failures else "Exporting another way")
        try:
            exported = _load_export(engine.network.call(exporter, feeds, written), engine.inputs, output_names)
        except ExportError as failure:
            log(failure.details)
            failures.append(failure)
            continue
        working = opset_of(exported.model)
        try:
            change_opset(exported.model, opset)
        except StudioError as failure:
            failures.append(failure)
            continue
        yield exported
    if len(failures) == 2:
        working = _min_traced_opset(engine.network, feeds, failures[0], opset) or working
        raise StudioError(
            f"The network cannot be written {f'at opset {opset}' if working else 'as ONNX'}: {failures[0].message}",
            f"Opset {working} would work." if working else "That part of the network must be written another way.",
            "\n\n".join(f"{failure}\n{failure.details}" for failure in failures),
        )


def _load_export(export: Export, inputs: list[TensorSpec], output_names: list[str]) -> Exported:
    model = open_model(export.path)
    name_interface(model, inputs, output_names, list(export.outputs))
    taken = [value.name or "" for value in model.graph.outputs]
    for call in export.calls:
        call.layer = unique_layer(taken, call.layer)
        call.inputs = tuple(unique_layer(taken, name) for name in call.inputs)
    record_origins(model, export.calls)
    remove_wrapper_name(model)
    _drop_weight_copies(model.graph)
    return Exported(model, export.outputs, export.calls)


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
