"""Gets a graph of exactly the opset that was asked for out of PyTorch's two exporters."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from studio.core.formats.pytorch.checkpoint import Shapes
from studio.core.formats.pytorch.engine import TorchEngine
from studio.core.formats.pytorch.interface import name_interface
from studio.core.formats.pytorch.origins import record_origins, remove_wrapper_name
from studio.core.formats.pytorch.worker_messages import Call, Export, ExportRefused, apart_from
from studio.core.jobs import RemoteObject, StudioError, log, report
from studio.core.model import TensorSpec, open_model, opset_of
from studio.core.passes.opset import change_opset
from studio.core.runtime import Arrays

NEWEST_TRACED = 20
CAPTURED = 18  # the oldest that torch.export's exporter really writes


@dataclass(frozen=True)
class Exported:
    model: ir.Model
    outputs: Shapes
    calls: list[Call]


def exports(engine: TorchEngine, feeds: Arrays, opset: int, output_names: list[str]) -> Iterator[Exported]:
    """The tracer's graph, which is quick to get, and then torch.export's. Raises if neither can be had."""
    refusals: list[StudioError] = []
    working = None
    for exporter, written in (("trace_to_onnx", min(opset, NEWEST_TRACED)), ("capture_to_onnx", CAPTURED)):
        report("Exporting" if not refusals else "Exporting another way")
        try:
            exported = _opened(engine.network.call(exporter, feeds, written), engine.inputs, output_names)
        except ExportRefused as refusal:
            log(refusal.details)
            refusals.append(refusal)
            continue
        working = opset_of(exported.model)
        try:
            change_opset(exported.model, opset)
        except StudioError as refusal:
            refusals.append(refusal)
            continue
        yield exported
    if len(refusals) == 2:
        working = _oldest_traced(engine.network, feeds, refusals[0], opset) or working
        raise StudioError(
            f"The network cannot be written {f'at opset {opset}' if working else 'as ONNX'}: {refusals[0].message}",
            f"Opset {working} would work." if working else "That part of the network must be written another way.",
            "\n\n".join(f"{refusal}\n{refusal.details}" for refusal in refusals),
        )


def _opened(export: Export, inputs: list[TensorSpec], output_names: list[str]) -> Exported:
    model = open_model(export.path)
    name_interface(model, inputs, output_names, list(export.outputs))
    taken = [value.name or "" for value in model.graph.outputs]
    for call in export.calls:
        call.layer, call.inputs = apart_from(taken, call.layer), tuple(apart_from(taken, name) for name in call.inputs)
    record_origins(model, export.calls)
    remove_wrapper_name(model)
    _drop_weight_copies(model.graph)
    return Exported(model, export.outputs, export.calls)


def _drop_weight_copies(graph: ir.Graph) -> None:
    """The tracer stores equal weights once, and leaves an Identity node in place of each copy."""
    for node in [node for node in graph if node.op_type == "Identity"]:
        weight, copy = node.inputs[0], node.outputs[0]
        if weight is not None and weight.is_initializer() and not copy.is_graph_output():
            copy.replace_all_uses_with(weight)
            graph.remove(node, safe=True)


def _oldest_traced(network: RemoteObject, feeds: Arrays, refusal: StudioError, opset: int) -> int | None:
    """Follows the tracer's own advice until an export succeeds."""
    while opset < (needed := getattr(refusal, "needs_opset", None) or 0) <= NEWEST_TRACED:
        opset = needed
        report(f"Trying opset {opset}")
        try:
            network.call("trace_to_onnx", feeds, opset).path.unlink()
        except ExportRefused as error:
            refusal = error
        else:
            return opset
    return None
