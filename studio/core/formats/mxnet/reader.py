"""Converts an MXNet symbol and its weights to ONNX."""

import contextlib
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from studio.core.data import preprocessing_of, set_preprocessing
from studio.core.formats.caffe_mxnet.network import NetworkReader, Shape, convert_layer, name_results
from studio.core.formats.caffe_mxnet.paired_files import stem_of
from studio.core.formats.caffe_mxnet.weights import Initializers, Weight
from studio.core.formats.mxnet.operators import OPERATORS
from studio.core.formats.mxnet.operators.context import BuildState, NodeContext
from studio.core.formats.mxnet.operators.layers import WITH_LABELS, WITH_WEIGHTS
from studio.core.formats.mxnet.options import MxnetOptions
from studio.core.formats.mxnet.params import DTYPES, read_params
from studio.core.formats.mxnet.symbol import METADATA_KEY, Entry, Symbol, SymbolNode, read_symbol
from studio.core.jobs import StudioError, report
from studio.core.model import StoredTensor
from studio.core.model.builder import GraphBuilder, InvalidNode
from studio.core.runtime import Layer

_MAX_OUTPUTS = 10_000  # of one node
_NCHW_NAMES = ("batch", "channels", "height", "width")


class MxnetReader(NetworkReader):
    def __init__(self, description: Path, weights: Path | None, options: MxnetOptions) -> None:
        super().__init__(description, weights)
        self.options, self.symbol = options, read_symbol(description)
        stored = read_params(weights) if weights else {}
        self._arrays = {name: _as_float32(array) for name, array in stored.items()}
        self._was_converted = any(self._arrays[name] is not array for name, array in stored.items())
        try:
            self._names = _tensor_names(self.symbol)
            self.entries = {name: entry for entry, name in self._names.items()}
            self._heads = [self._find(name) for name in options.output_names] or self.symbol.heads
            self._needed = self._needed_nodes()
            self._input_indices = self._find_inputs()
            self._input_nodes = {self.symbol.nodes[at].name: self.symbol.nodes[at] for at in self._input_indices}
            self.inputs = {name: _declared_shape(node) for name, node in self._input_nodes.items()}
            self.outputs = [self._names[entry] for entry in self._heads]
        except (InvalidNode, KeyError, ValueError) as error:
            raise StudioError(f"{description.name} is damaged.", "Copy or download it again.", repr(error)) from error
        nodes = self.symbol.nodes
        self._operators = [index for index in sorted(self._needed) if nodes[index].op != "null"]
        self.tensor_names = [name for (index, _), name in self._names.items() if nodes[index].op != "null"]
        self.unsupported = [(nodes[at].name, nodes[at].op) for at in self._operators if nodes[at].op not in OPERATORS]
        self.layers = [
            self._layer_info(nodes[index], name) for index in self._operators for name in self._results(index)
        ]

    def build(self, shapes: dict[str, Shape], opset: int) -> ir.Model:
        builder = GraphBuilder(stem_of(self.description), opset, self.entries)
        missing = None if self.weights_path else self.description.with_name(f"{stem_of(self.description)}-0000.params")
        self.parameters = []
        build = BuildState(builder, Initializers(builder), self.symbol, self._arrays, missing, {}, self.parameters)
        inputs = {
            name: builder.input(name, shapes[name], _declared_dtype(node)) for name, node in self._input_nodes.items()
        }
        build.values.update({(index, 0): inputs[self.symbol.nodes[index].name] for index in self._input_indices})
        for done, index in enumerate(self._operators):
            report(f"Reading {self.description.name}", done / len(self._operators))
            node, names = self.symbol.nodes[index], self._results(index)
            with self.converting(builder, node.name, node.op):
                computed = [build.values[entry] for entry in node.inputs if entry in build.values]
                results = name_results(builder, _convert(build, node, names, computed), computed, node.op, names)
            build.values.update({(index, output): result for output, result in enumerate(results)})
        for entry in self._heads:
            if entry not in build.values:
                raise InvalidNode(
                    f"The output {self._names[entry]!r} of {self.description.name} is only a weight.",
                    "Choose other outputs.",
                )
            builder.output(build.values[entry])
        self._add_metadata(builder.model)
        return builder.finish()

    def _add_metadata(self, model: ir.Model) -> None:
        for node in (self.symbol.nodes[index] for index in self._input_indices):
            with contextlib.suppress(ValueError, AttributeError):
                metadata = json.loads(node.text(METADATA_KEY, "{}"))
                model.metadata_props.update({str(key): str(text) for key, text in metadata.items()})
        if record := self.options.merged_over(preprocessing_of(model)):
            set_preprocessing(model, record)
        self.notes = ["Weights of another floating-point type were read as float32."] if self._was_converted else []

    def _find(self, name: str) -> Entry:
        entry = self.entries.get(f"{name}_output") if name not in self.entries else self.entries[name]
        if entry is None:
            raise StudioError(
                f"{self.description.name} has no tensor called {name!r}.",
                f"A node's result is NODE_output, as in {[*self.entries][-1]}.",
            )
        return entry

    def _needed_nodes(self) -> set[int]:
        needed, stack = set(), [index for index, _ in self._heads]
        while stack:
            if (index := stack.pop()) not in needed:
                needed.add(index)
                stack += [source for source, _ in _inference_inputs(self.symbol.nodes[index])]
        return needed

    def _find_inputs(self) -> list[int]:
        """A variable is an input unless it is stored, or is used or marked as a weight."""
        nodes = self.symbol.nodes
        weights = {index for node in nodes for index, _ in _weights_of(node)}
        return [
            index
            for index, node in enumerate(nodes)
            if index in self._needed
            and node.op == "null"
            and (node.name == "data" or not (index in weights or node.name in self._arrays or "__init__" in node))
        ]

    def _results(self, index: int) -> list[str]:
        return [self._names[index, output] for output in range(_output_count(self.symbol.nodes[index]))]

    def _layer_info(self, node: SymbolNode, name: str) -> Layer:
        attributes = {"epsilon": node.text("eps", "1e-3")} if "BatchNorm" in node.op else {}
        return Layer(name, node.op, self._computed_inputs(node), node.name, attributes=attributes)

    def _computed_inputs(self, node: SymbolNode) -> tuple[str, ...]:
        nodes = self.symbol.nodes
        return tuple(
            nodes[index].name if nodes[index].op == "null" else self._names.get((index, output), "")
            for index, output in _inference_inputs(node)
            if nodes[index].op != "null" or nodes[index].name in self.inputs
        )


def weight_names(symbol: Symbol) -> set[str]:
    read = [symbol.nodes[index] for node in symbol.nodes for index, _ in _weights_of(node)]
    return {node.name for node in read if node.op == "null"}


def _weights_of(node: SymbolNode) -> list[Entry]:
    has_weights = node.op in WITH_WEIGHTS or node.text("sample_type", "") == "bilinear"
    return node.inputs[1:] if has_weights else []


def _inference_inputs(node: SymbolNode) -> list[Entry]:
    return node.inputs[:1] if node.op in WITH_LABELS else node.inputs


def _output_count(node: SymbolNode) -> int:
    return min(node.output_count or 1, _MAX_OUTPUTS)


def _tensor_names(symbol: Symbol) -> dict[Entry, str]:
    """Return MXNet's own tensor names, with a number added where two nodes have one name."""
    names: dict[Entry, str] = {}
    taken = {node.name for node in symbol.nodes if node.op == "null"}
    for index, node in enumerate(symbol.nodes):
        for output in range(_output_count(node)):
            name = node.name if node.op == "null" else f"{node.name}_output{output if node.output_count else ''}"
            names[index, output] = f"{name}_{index}" if name in taken and node.op != "null" else name
            taken.add(name)
    return names


def _declared_shape(node: SymbolNode) -> Shape | None:
    sizes = node.integers("__shape__")
    words = _NCHW_NAMES if len(sizes) == 4 else ("batch", *(f"{node.name}_size{axis}" for axis in range(1, len(sizes))))
    shape = tuple(size if size > 0 else word for size, word in zip(sizes, words, strict=False))
    return shape if any(size > 0 for size in sizes) else None


def _declared_dtype(node: SymbolNode) -> str:
    dtype = dict(enumerate(DTYPES)).get(node.integer("__dtype__", 0), "float32")
    return "float32" if dtype.startswith("float") else dtype


def _as_float32(array: Weight) -> Weight:
    dtype = array.dtype.numpy() if isinstance(array, StoredTensor) else array.dtype
    return np.asarray(array).astype(np.float32) if dtype.name in ("float16", "float64") else array


def _convert(build: BuildState, node: SymbolNode, names: Sequence[str], computed: list[ir.Value]) -> list[ir.Value]:
    convert = partial(OPERATORS[node.op], NodeContext(build, node, names[0])) if node.op in OPERATORS else None
    add_foreign = partial(build.builder.custom_op, "mxnet", node.op, len(names), computed, node.settings)
    return convert_layer(convert, computed, add_foreign if build.missing_file else None)
