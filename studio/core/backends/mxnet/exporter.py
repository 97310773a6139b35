"""Translates an ONNX model into an MXNet symbol, node by node."""

import json
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from studio.core.backends.exporter import NodeExporter, layer_name, unsupported_node
from studio.core.backends.mxnet import arithmetic, conv_pool, shaping
from studio.core.backends.mxnet.graph import Context, SymbolGraph, sanitize_name
from studio.core.backends.unsupported import CannotEmit, UnsupportedModel
from studio.core.formats.caffe_mxnet.cutting import cutting_advice
from studio.core.formats.caffe_mxnet.network import LAYER_TYPE_KEY
from studio.core.formats.mxnet.params import DTYPES, write_params
from studio.core.formats.mxnet.symbol import METADATA_KEY, Entry
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, copy_model, opset_of, real_inputs
from studio.core.passes.constant_folding import fold_constants
from studio.core.passes.matching import array_of, is_constant
from studio.core.passes.opset import raise_opset

_MAX_LISTED, _MAX_CUT_POINTS = 12, 8


class MxnetExporter(NodeExporter[Entry]):
    converters = {**arithmetic.OPERATORS, **shaping.OPERATORS, **conv_pool.OPERATORS}

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model := copy_model(model))
        if model.functions:
            InlinePass()(model)
        raise_opset(model, 11)
        fold_constants(model)
        self.graph = graph = SymbolGraph(self.tensors)
        self._add_inputs()
        self._names = {node: graph.unique_name(sanitize_name(layer_name(node))) for node in model.graph}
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

    def refusal(self, refused: dict[ir.Node, str]) -> UnsupportedModel:
        """Names the source's own layers, where the model came from Caffe."""
        layer_of = _source_layers(self.model)
        reasons: dict[ir.Node, str] = {}
        for node, reason in refused.items():
            reasons.setdefault(layer_of[node], reason)
        listed = [
            f"{layer_name(node)} ({node.metadata_props.get(LAYER_TYPE_KEY, node.op_type)}{reason and ': '}{reason})"
            for node, reason in reasons.items()
        ]
        more = f", and {len(listed) - _MAX_LISTED} more" if len(listed) > _MAX_LISTED else ""
        cuts = self.cut_points({node for node, layer in layer_of.items() if layer in reasons})
        advice = cutting_advice(cuts if len(cuts) <= _MAX_CUT_POINTS else [])
        if not all(TensorSpec.of(value).is_static for value in real_inputs(self.model)):
            advice = "Give the inputs fixed sizes (--input NAME=SHAPE), which settles many. " + advice
        if any("QuantizeLinear" in node.op_type.replace("Deq", "Q") for node in refused):
            advice, cuts = "Convert the model as it was before it was quantized.", []
        message = f"These layers cannot be written as MXNet: {', '.join(listed[:_MAX_LISTED])}{more}."
        return UnsupportedModel(message, advice, [unsupported_node(*each) for each in reasons.items()], cuts)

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
            self.tensors[value] = self.graph.add("null", self.graph.unique_name(spec.name), [], attrs)

    def _head(self, value: ir.Value) -> Entry:
        graph = self.graph
        entry = graph.add_array("constant", array_of(value)) if is_constant(value) else self.tensors[value]
        if graph.nodes[entry[0]]["op"] != "null":
            return entry
        return graph.add("_copy", graph.unique_name(sanitize_name(value.name or "output")), [entry], {})


def _source_layers(model: ir.Model) -> dict[ir.Node, ir.Node]:
    """A source's layer that became several nodes has the last one's name, and the others are "<layer>/<operator>"."""
    layers = {node.name: node for node in model.graph if LAYER_TYPE_KEY in node.metadata_props}
    return {
        node: layers.get(node.name) or layers.get(layer_name(node).rpartition("/")[0]) or node for node in model.graph
    }
