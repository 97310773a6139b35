"""An MXNet symbol, with its weights, as ONNX."""

import contextlib
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from studio.core.data import preprocessing_of, set_preprocessing
from studio.core.formats.caffe_mxnet.network import NetworkDescription, Shape, convert_or_show, name_results
from studio.core.formats.caffe_mxnet.paired_files import stem_of
from studio.core.formats.caffe_mxnet.weights import Initializers, Weight
from studio.core.formats.mxnet.operators import OPERATORS
from studio.core.formats.mxnet.operators.context import Build, Converting
from studio.core.formats.mxnet.operators.layers import WITH_LABELS, WITH_WEIGHTS
from studio.core.formats.mxnet.options import MxnetOptions
from studio.core.formats.mxnet.params import DTYPES, read_params
from studio.core.formats.mxnet.symbol import METADATA_KEY, Entry, Symbol, SymbolNode, read_symbol
from studio.core.jobs import StudioError, report
from studio.core.model import StoredTensor
from studio.core.model.builder import GraphBuilder, InvalidNode
from studio.core.runtime import Layer

_MOST_OUTPUTS = 10_000  # of one node
_OPEN_SIZES = ("batch", "channels", "height", "width")


class MxnetBlueprint(NetworkDescription):
    def __init__(self, description: Path, weights: Path | None, options: MxnetOptions) -> None:
        super().__init__(description, weights)
        self.options, self.symbol = options, read_symbol(description)
        stored = read_params(weights) if weights else {}
        self._arrays = {name: _single_precision(array) for name, array in stored.items()}
        self._was_converted = any(self._arrays[name] is not array for name, array in stored.items())
        try:
            self._names = _tensor_names(self.symbol)
            self.entries = {name: entry for entry, name in self._names.items()}
            self._heads = [self._find(name) for name in options.output_names] or self.symbol.heads
            self._needed = self._places_needed()
            self._input_places = self._find_inputs()
            self.inputs = {node.name: _declared_shape(node) for node in self._input_nodes()}
            self.outputs = [self._names[entry] for entry in self._heads]
        except (InvalidNode, KeyError, ValueError) as error:
            raise StudioError(f"{description.name} is damaged.", "Copy or download it again.", repr(error)) from error
        nodes = self.symbol.nodes
        self._operators = [place for place in sorted(self._needed) if nodes[place].op != "null"]
        self.tensor_names = [name for (place, _), name in self._names.items() if nodes[place].op != "null"]
        self.unsupported = [(nodes[at].name, nodes[at].op) for at in self._operators if nodes[at].op not in OPERATORS]
        self.layers = [
            self._described(nodes[place], name) for place in self._operators for name in self._results(place)
        ]

    def build(self, shapes: dict[str, Shape], opset: int) -> ir.Model:
        builder = GraphBuilder(stem_of(self.description), opset, self.entries)
        missing = None if self.weights_path else self.description.with_name(f"{stem_of(self.description)}-0000.params")
        self.parameters = []
        build = Build(builder, Initializers(builder), self.symbol, self._arrays, missing, {}, self.parameters)
        inputs = {
            node.name: builder.input(node.name, shapes[node.name], _declared_type(node))
            for node in self._unique_inputs()
        }
        build.values.update({(place, 0): inputs[self.symbol.nodes[place].name] for place in self._input_places})
        for done, place in enumerate(self._operators):
            report(f"Reading {self.description.name}", done / len(self._operators))
            node, names = self.symbol.nodes[place], self._results(place)
            with self.converting(builder, node.name, node.op):
                older = [build.values[entry] for entry in node.inputs if entry in build.values]
                results = name_results(builder, _convert(build, node, names, older), older, node.op, names)
            build.values.update({(place, index): result for index, result in enumerate(results)})
        for entry in self._heads:
            if entry not in build.values:
                raise InvalidNode(
                    f"The output {self._names[entry]!r} of {self.description.name} is only a weight.",
                    "Choose other outputs.",
                )
            builder.output(build.values[entry])
        self._describe(builder.model)
        return builder.finish()

    def _describe(self, model: ir.Model) -> None:
        for node in self._input_nodes():
            with contextlib.suppress(ValueError, AttributeError):
                noted = json.loads(node.text(METADATA_KEY, "{}"))
                model.metadata_props.update({str(key): str(text) for key, text in noted.items()})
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

    def _places_needed(self) -> set[int]:
        needed, waiting = set(), [place for place, _ in self._heads]
        while waiting:
            if (place := waiting.pop()) not in needed:
                needed.add(place)
                waiting += [source for source, _ in _read_by(self.symbol.nodes[place])]
        return needed

    def _find_inputs(self) -> list[int]:
        """A variable is an input unless it is stored, or is used or marked as a weight."""
        nodes = self.symbol.nodes
        weights = {place for node in nodes for place, _ in _weights_of(node)}
        return [
            place
            for place, node in enumerate(nodes)
            if place in self._needed
            and node.op == "null"
            and (node.name == "data" or not (place in weights or node.name in self._arrays or "__init__" in node))
        ]

    def _input_nodes(self) -> list[SymbolNode]:
        return [self.symbol.nodes[place] for place in self._input_places]

    def _unique_inputs(self) -> list[SymbolNode]:
        return list({node.name: node for node in self._input_nodes()}.values())

    def _results(self, place: int) -> list[str]:
        return [self._names[place, index] for index in range(_output_count(self.symbol.nodes[place]))]

    def _described(self, node: SymbolNode, name: str) -> Layer:
        attributes = {"epsilon": node.text("eps", "1e-3")} if "BatchNorm" in node.op else {}
        return Layer(name, node.op, self._computed_inputs(node), node.name, attributes=attributes)

    def _computed_inputs(self, node: SymbolNode) -> tuple[str, ...]:
        nodes = self.symbol.nodes
        return tuple(
            nodes[place].name if nodes[place].op == "null" else self._names.get((place, index), "")
            for place, index in _read_by(node)
            if nodes[place].op != "null" or nodes[place].name in self.inputs
        )


def weight_names(symbol: Symbol) -> set[str]:
    read = [symbol.nodes[place] for node in symbol.nodes for place, _ in _weights_of(node)]
    return {node.name for node in read if node.op == "null"}


def _weights_of(node: SymbolNode) -> list[Entry]:
    has_weights = node.op in WITH_WEIGHTS or node.text("sample_type", "") == "bilinear"
    return node.inputs[1:] if has_weights else []


def _read_by(node: SymbolNode) -> list[Entry]:
    return node.inputs[:1] if node.op in WITH_LABELS else node.inputs


def _output_count(node: SymbolNode) -> int:
    return min(node.output_count or 1, _MOST_OUTPUTS)


def _tensor_names(symbol: Symbol) -> dict[Entry, str]:
    """MXNet's own, with a number added where two nodes have one name."""
    names: dict[Entry, str] = {}
    taken = {node.name for node in symbol.nodes if node.op == "null"}
    for place, node in enumerate(symbol.nodes):
        for index in range(_output_count(node)):
            name = node.name if node.op == "null" else f"{node.name}_output{index if node.output_count else ''}"
            names[place, index] = f"{name}_{place}" if name in taken and node.op != "null" else name
            taken.add(name)
    return names


def _declared_shape(node: SymbolNode) -> Shape | None:
    sizes = node.integers("__shape__")
    words = _OPEN_SIZES if len(sizes) == 4 else ("batch", *(f"{node.name}_size{axis}" for axis in range(1, len(sizes))))
    shape = tuple(size if size > 0 else word for size, word in zip(sizes, words, strict=False))
    return shape if any(size > 0 for size in sizes) else None


def _declared_type(node: SymbolNode) -> str:
    dtype = dict(enumerate(DTYPES)).get(node.integer("__dtype__", 0), "float32")
    return "float32" if dtype.startswith("float") else dtype


def _single_precision(array: Weight) -> Weight:
    dtype = array.dtype.numpy() if isinstance(array, StoredTensor) else array.dtype
    return np.asarray(array).astype(np.float32) if dtype.name in ("float16", "float64") else array


def _convert(build: Build, node: SymbolNode, names: Sequence[str], computed: list[ir.Value]) -> list[ir.Value]:
    convert = partial(OPERATORS[node.op], Converting(build, node, names[0])) if node.op in OPERATORS else None
    show = partial(build.builder.foreign, "mxnet", node.op, len(names), computed, node.settings)
    return convert_or_show(convert, computed, show if build.missing_file else None)
