"""Summarizes a model: its inputs and outputs, parameter count and multiply-adds (MACs)."""

import contextlib
from dataclasses import dataclass

import onnx_ir as ir

from studio.core.model.analysis.macs import count_macs, has_macs
from studio.core.model.analysis.validate import ModelAnalysis, analyze
from studio.core.model.formatting import ValueType, constant_tensor, count_text, plural, size_text
from studio.core.model.graphs import all_graphs, all_nodes, real_inputs
from studio.core.model.io.integrity import DamagedTensor
from studio.core.model.io.skeleton import copy_model


@dataclass
class OperatorUse:
    operator: str
    count: int = 0
    weights: int = 0
    multiply_adds: int = 0


@dataclass(frozen=True)
class ModelSummary:
    ir_version: int
    opsets: dict[str, int]
    producer: str
    description: str
    metadata: dict[str, str]
    inputs: dict[str, ValueType]
    outputs: dict[str, ValueType]
    nodes: int  # in every graph and function
    weights: int
    weight_bytes: int
    multiply_adds: int
    uncounted: int  # nodes whose multiply-adds depend on the input's size, or on a loop or branch
    batch_assumed: bool  # the batch size is dynamic, and was taken as 1
    operators: list[OperatorUse]  # the most used first

    def facts(self) -> dict[str, str]:
        facts = {
            "Nodes": f"{self.nodes:,}",
            "Weights": f"{count_text(self.weights)} ({size_text(self.weight_bytes)})",
            "Multiply-adds": self._multiply_adds_text(),
            "Opsets": ", ".join(f"{domain} {version}" for domain, version in self.opsets.items()),
            "IR version": str(self.ir_version),
            "Producer": self.producer,
            "Description": self.description,
        }
        return {name: text for name, text in facts.items() if text}

    def _multiply_adds_text(self) -> str:
        counted = count_text(self.multiply_adds) + (" per sample" if self.batch_assumed else "")
        if not self.uncounted:
            return counted
        if not self.multiply_adds:
            return "depend on the input"
        return f"{counted}, without {plural(self.uncounted, 'node')} where it depends on the input"


def describe(model: ir.Model, analysis: ModelAnalysis | None = None) -> ModelSummary:
    analysis = analysis or analyze(model)
    uses: dict[str, OperatorUse] = {}
    tensors = weights_of(model)
    for node in all_nodes(model):
        _use_of(node, uses).count += 1
    for value, tensor in tensors.items():
        for consumer in value.consumers()[:1]:
            _use_of(consumer, uses).weights += tensor.size

    inputs = {value.name or "": analysis.type_of(value) for value in real_inputs(model)}
    first_sizes = [value_type.shape[0] for value_type in inputs.values() if value_type.shape]
    batch_is_dynamic = any(not isinstance(size, int) or size < 0 for size in first_sizes)
    uncounted = _add_macs(model, None if batch_is_dynamic else analysis, uses)
    return ModelSummary(
        ir_version=model.ir_version,
        opsets={domain or "ai.onnx": version for domain, version in model.opset_imports.items()},
        producer=" ".join(filter(None, (model.producer_name, model.producer_version))),
        description=model.doc_string or "",
        metadata=dict(model.metadata_props),
        inputs=inputs,
        outputs={value.name or "": analysis.type_of(value) for value in model.graph.outputs},
        nodes=sum(use.count for use in uses.values()),
        weights=sum(tensor.size for tensor in tensors.values()),
        weight_bytes=sum(tensor.nbytes for tensor in tensors.values()),
        multiply_adds=sum(use.multiply_adds for use in uses.values()),
        uncounted=uncounted,
        batch_assumed=batch_is_dynamic,
        operators=sorted(uses.values(), key=lambda use: (-use.count, use.operator)),
    )


def weights_of(model: ir.Model) -> dict[ir.Value, ir.TensorProtocol]:
    """Return the tensors of the initializers and Constant nodes of every graph."""
    values = []
    for graph in all_graphs(model):
        values += [*graph.initializers.values(), *(v for n in graph if n.op_type == "Constant" for v in n.outputs)]
    tensors = {value: constant_tensor(value) for value in values}
    return {value: t for value, t in tensors.items() if t is not None and not isinstance(t, DamagedTensor)}


def _use_of(node: ir.Node, uses: dict[str, OperatorUse]) -> OperatorUse:
    name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    return uses.get(name) or uses.setdefault(name, OperatorUse(name))


def _add_macs(model: ir.Model, analysis: ModelAnalysis | None, uses: dict[str, OperatorUse]) -> int:
    """Adds the multiply-adds to `uses`, and returns how many nodes could not be counted."""
    if model.functions:  # each call can have other shapes
        from onnx_ir.passes.common import InlinePass

        with contextlib.suppress(Exception):  # a misused function is listed among the problems
            model, analysis = InlinePass()(copy_model(model)).model, None
    analysis = analysis or analyze(model, batch=1)
    uncounted = 0
    for graph in all_graphs(model):
        for node in filter(has_macs, graph):
            count = count_macs(node, analysis.type_of) if graph is model.graph else None
            uncounted += count is None
            _use_of(node, uses).multiply_adds += count or 0
    return uncounted
