"""Translates an ONNX model into an MXNet symbol, node by node."""

import json
from pathlib import Path

import onnx_ir as ir

from studio.core.backends.exporter import NodeExporter
from studio.core.backends.mxnet import arithmetic, conv_pool, shaping
from studio.core.backends.mxnet.graph import Context, SymbolGraph, sanitize_name
from studio.core.backends.unsupported import CannotEmit
from studio.core.formats.mxnet.params import DTYPES, write_params
from studio.core.formats.mxnet.symbol import METADATA_KEY, Entry
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, copy_model, opset_of, real_inputs
from studio.core.model.subgraphs import node_label
from studio.core.passes.constant_folding import fold_constants
from studio.core.passes.matching import array_of, is_constant
from studio.core.passes.opset import inline_and_raise_opset


class MxnetExporter(NodeExporter[Entry]):
    title = "MXNet"
    converters = {**arithmetic.OPERATORS, **shaping.OPERATORS, **conv_pool.OPERATORS}

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model := copy_model(model))
        inline_and_raise_opset(model, 11)
        fold_constants(model)
        self.graph = graph = SymbolGraph(self.tensors)
        self._add_inputs()
        self._names = {node: graph.names.new(sanitize_name(node_label(node))) for node in model.graph}
        self.export_nodes()
        self._heads = [self._head(value) for value in model.graph.outputs]

    def write(self, symbol: Path, params: Path) -> list[Path]:
        symbol.write_text(self.graph.text(self._heads), encoding="utf-8", newline="\n")
        write_params(params, self.graph.arrays)
        return [symbol, params]

    def convert(self, node: ir.Node) -> list[Entry]:
        """The MXNet node that gives the result gets the ONNX node's name."""
        if node.outputs[0].shape is not None and len(node.outputs[0].shape) == 0:
            raise CannotEmit("MXNet has no arrays without axes")
        graph, first_new = self.graph, len(self.graph.nodes)
        results = self.run_converter(ctx := Context(node, graph, self._names[node], opset_of(self.model)))
        if results[0][0] < first_new or graph.nodes[results[0][0]]["op"] == "null":
            results = [ctx.op("_copy", results[0])]
        graph.nodes[results[0][0]]["name"] = ctx.name
        return results

    def placeholder(self, value: ir.Value) -> Entry:
        return 0, 0

    def _add_inputs(self) -> None:
        """The first input carries the model's metadata, which MXNet has no other place for."""
        metadata = {key: text for key, text in self.model.metadata_props.items() if key.startswith("model_studio.")}
        for value in real_inputs(self.model):
            spec = TensorSpec.of(value)
            if not spec.shape or spec.dtype not in DTYPES:
                raise StudioError(
                    f"MXNet cannot take the input {spec.name!r}: it has no arrays of that shape or type.",
                    "Give the input's shape, or convert to ONNX instead.",
                )
            attrs = {
                "__shape__": [size if isinstance(size, int) else 0 for size in spec.shape],
                "__dtype__": DTYPES.index(spec.dtype),
                METADATA_KEY: json.dumps(metadata) if metadata and not self.graph.nodes else None,
            }
            self.tensors[value] = self.graph.add("null", self.graph.names.new(spec.name), [], attrs)

    def _head(self, value: ir.Value) -> Entry:
        graph = self.graph
        entry = graph.add_array("constant", array_of(value)) if is_constant(value) else self.tensors[value]
        if graph.nodes[entry[0]]["op"] != "null":
            return entry
        return graph.add("_copy", graph.names.new(sanitize_name(value.name or "output")), [entry], {})
