"""Builds an MXNet symbol and its arrays."""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.backends.exporter import NodeContext
from studio.core.backends.unsupported import CannotEmit
from studio.core.formats.caffe_mxnet.weights import Weight, reshaped, sizes_of
from studio.core.formats.mxnet.params import DTYPES, dtype_code
from studio.core.formats.mxnet.symbol import Entry
from studio.core.model import StoredTensor, UniqueNames
from studio.core.passes.matching import array_of, first_input, is_constant

_VERSION = 10901
_AUXILIARY = ("moving_mean", "moving_var")


def sanitize_name(name: str) -> str:
    return re.sub(r"[-/]", "_", name)


class SymbolGraph:
    def __init__(self, entries: dict[ir.Value, Entry]) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.arrays: dict[str, Weight] = {}
        self.entries = entries
        self.stored: dict[tuple[ir.Value, str, tuple[int, ...]], Entry] = {}
        self.names = UniqueNames()

    def add(self, op: str, name: str, inputs: list[Entry], settings: dict[str, Any]) -> Entry:
        node: dict[str, Any] = {"op": op, "name": name}
        if texts := {key: _text(value) for key, value in settings.items() if value is not None}:
            node["attrs"] = texts
        self.nodes.append({**node, "inputs": [[*entry, 0] for entry in inputs]})
        return len(self.nodes) - 1, 0

    def add_array(self, wanted: str, array: Weight) -> Entry:
        name, array = self.names.new(wanted), reshaped(array, sizes_of(array) or (1,))
        self.arrays[f"{'aux' if any(word in name for word in _AUXILIARY) else 'arg'}:{name}"] = array
        return self.add("null", name, [], {"__shape__": sizes_of(array), "__dtype__": dtype_code(array)})

    def text(self, heads: list[Entry]) -> str:
        """The symbol as JSON, with one node to a line."""
        nodes = ",\n".join(f"    {json.dumps(node, ensure_ascii=False)}" for node in self.nodes)
        rest = {
            "arg_nodes": [place for place, node in enumerate(self.nodes) if node["op"] == "null"],
            "heads": [[*head, 0] for head in heads],
            "attrs": {"mxnet_version": ["int", _VERSION]},
        }
        lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in rest.items())
        return f'{{\n  "nodes": [\n{nodes}\n  ],\n{lines}\n}}\n'


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return str(tuple(None if item is None else int(item) for item in value))
    return str(np.float32(value)) if isinstance(value, float) else str(value)


class Context(NodeContext):
    def __init__(self, node: ir.Node, graph: SymbolGraph, name: str, opset: int) -> None:
        super().__init__(node)
        self.graph, self.name, self.opset = graph, name, opset

    @property
    def x(self) -> Entry:
        return self.input(0)

    @property
    def inputs(self) -> list[Entry]:
        return [self.input(index) for index in range(len(self.node.inputs))]

    @property
    def rank(self) -> int:
        return len(self.shape())

    def op(self, op: str, /, *inputs: Entry, **settings: Any) -> Entry:
        return self.graph.add(op, self.graph.names.new(f"{self.name}_{op.strip('_').lower()}"), list(inputs), settings)

    def input(self, index: int) -> Entry:
        if self.is_constant(index):
            return self.weight(index, "")
        return self.graph.entries[self.value(index)]

    def weight(self, index: int, role: str, change: Callable[[Weight], Weight] | None = None) -> Entry:
        """A constant input as the array `<node>_<role>`. A name that already ends like that is kept."""
        value = self.value(index)
        if not is_constant(value):
            if change:
                raise CannotEmit(f"its {role} is computed")
            return self.input(index)
        array = value.const_value if isinstance(value.const_value, StoredTensor) else array_of(value)
        if value.dtype is None or value.dtype.numpy().name not in DTYPES:
            raise CannotEmit(f"MXNet has no arrays of {value.dtype}")
        array = array.astype(np.float32) if isinstance(array, np.ndarray) and array.dtype == bool else array
        changed = change(array) if change else array
        key = value, f"{role} {changed is array}", sizes_of(changed)
        if key not in self.graph.stored:
            own = sanitize_name(value.name or "constant")
            self.graph.stored[key] = self.array(own if own.endswith(f"_{role}") or not role else role, changed, own)
        return self.graph.stored[key]

    def array(self, role: str, array: Weight, whole_name: str = "") -> Entry:
        return self.graph.add_array(role if role == whole_name else f"{self.name}_{role}", array)

    def axis(self, default: int) -> int:
        axis: int = self.attr("axis", default)
        return axis % self.rank

    def shape(self, value: ir.Value | None = None) -> list[int | None]:
        """The shape of `value`, by default the first input. Dynamic sizes are None."""
        shape = (value or first_input(self.node)).shape
        if shape is None:
            raise CannotEmit("a shape is not known")
        return [size if isinstance(size, int) else None for size in shape]

    def dims(self, start: int = 0, value: ir.Value | None = None) -> list[int]:
        sizes = self.shape(value)[start:]
        if None in sizes:
            raise CannotEmit("it needs fixed sizes")
        return [size for size in sizes if size is not None]


Converter = Callable[[Context], Entry | list[Entry]]
