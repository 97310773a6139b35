"""ONNX as an MXNet symbol and its weights."""

import json
from pathlib import Path

import onnx_ir as ir

from studio.core.backends.mxnet import arithmetic, conv_pool, shaping
from studio.core.backends.mxnet.graph import CannotWrite, Converter, SymbolGraph, Writing, plain_name
from studio.core.backends.mxnet.refusal import refusal
from studio.core.formats.mxnet.params import DTYPES, write_params
from studio.core.formats.mxnet.symbol import METADATA_KEY, Entry
from studio.core.jobs import StudioError, report
from studio.core.model import TensorSpec, copy_model, opset_of, real_inputs
from studio.core.passes.constant_folding import fold_constants
from studio.core.passes.matching import array_of, is_constant
from studio.core.passes.opset import raise_opset

OPERATORS: dict[str, Converter] = {**arithmetic.OPERATORS, **shaping.OPERATORS, **conv_pool.OPERATORS}


def write_mxnet(model: ir.Model, symbol_path: Path, params_path: Path) -> list[Path]:
    model = _prepared(model)
    graph = SymbolGraph()
    _add_inputs(graph, model)
    names = {node: graph.claim(plain_name(node.name or node.outputs[0].name or "node")) for node in model.graph}
    refused: list[tuple[ir.Node, str]] = []
    for node, name in names.items():
        report("Writing the symbol")
        try:
            results = _convert(Writing(graph, node, name, opset_of(model)))
        except CannotWrite as reason:
            refused.append((node, str(reason)))
            results = []
        # The nodes after one that was refused are still tried, so that the message lists them all.
        graph.entries.update(zip(node.outputs, results + [(0, 0)] * len(node.outputs), strict=False))
    if refused:
        raise refusal(model, refused)
    heads = [_head(graph, value) for value in model.graph.outputs]
    symbol_path.write_text(graph.text(heads), encoding="utf-8", newline="\n")
    write_params(params_path, graph.arrays)
    return [symbol_path, params_path]


def _prepared(model: ir.Model) -> ir.Model:
    from onnx_ir.passes.common import InlinePass

    model = copy_model(model)
    if model.functions:
        InlinePass()(model)
    raise_opset(model, 11)
    fold_constants(model)
    return model


def _add_inputs(graph: SymbolGraph, model: ir.Model) -> None:
    """The first carries the model's record of its preprocessing, which MXNet has no other place for."""
    noted = {key: text for key, text in model.metadata_props.items() if key.startswith("model_studio.")}
    for value in real_inputs(model):
        spec = TensorSpec.of(value)
        if not spec.shape or spec.dtype not in DTYPES:
            raise StudioError(
                f"MXNet cannot take the input {spec.name!r}: it has no arrays of that shape or type.",
                "Give the input's shape, or convert to ONNX instead.",
            )
        settings = {
            "__shape__": [size if isinstance(size, int) else 0 for size in spec.shape],
            "__dtype__": DTYPES.index(spec.dtype),
            METADATA_KEY: json.dumps(noted) if noted and not graph.nodes else None,
        }
        graph.entries[value] = graph.add("null", graph.claim(spec.name), [], settings)


def _convert(writing: Writing) -> list[Entry]:
    """The node that gives the result gets the ONNX node's name."""
    node, graph = writing.node, writing.graph
    if node.op_type not in OPERATORS or node.domain not in ("", "ai.onnx"):
        raise CannotWrite("")
    if node.outputs[0].shape is not None and len(node.outputs[0].shape) == 0:
        raise CannotWrite("MXNet has no arrays without axes")
    first_new = len(graph.nodes)
    made = OPERATORS[node.op_type](writing)
    results = made if isinstance(made, list) else [made]
    if any(value.uses() or value.is_graph_output() for value in node.outputs[len(results) :]):
        raise CannotWrite("only its first output can be written")
    if results[0][0] < first_new or graph.nodes[results[0][0]]["op"] == "null":
        results = [writing.op("_copy", results[0])]
    graph.nodes[results[0][0]]["name"] = writing.name
    return results


def _head(graph: SymbolGraph, value: ir.Value) -> Entry:
    entry = graph.add_array("constant", array_of(value)) if is_constant(value) else graph.entries[value]
    if graph.nodes[entry[0]]["op"] != "null":
        return entry
    return graph.add("_copy", graph.claim(plain_name(value.name or "output")), [entry], {})
