"""The context that an operator's converter receives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe_mxnet.network import Unsupported
from studio.core.formats.caffe_mxnet.patterns import axis_of
from studio.core.formats.caffe_mxnet.weights import Initializers, NamedWeight, Weight, fit_weight, missing_weight
from studio.core.formats.mxnet.symbol import Entry, Symbol, SymbolNode
from studio.core.model.builder import GraphBuilder, InvalidNode
from studio.core.model.specs import Dimension


@dataclass
class BuildState:
    builder: GraphBuilder
    initializers: Initializers
    symbol: Symbol
    arrays: dict[str, Weight]
    missing_file: Path | None  # the expected path of the weights, if they are missing
    values: dict[Entry, ir.Value]  # the inputs, and what has been computed
    parameters: list[NamedWeight]


class NodeContext:
    def __init__(self, build: BuildState, node: SymbolNode, result_name: str) -> None:
        self.build, self.node, self._result_name = build, node, result_name
        self.b, self.op = build.builder, build.builder.op

    @property
    def x(self) -> ir.Value:
        return self.input(0)

    @property
    def inputs(self) -> list[ir.Value]:
        return [self.input(index) for index in range(len(self.node.inputs))]

    def axis(self, default: int | None = None, key: str = "axis") -> int:
        return axis_of(self.x, self.node.integer(key, default))

    def scalar(self, number: float) -> np.ndarray:
        return np.array(number).astype((self.x.dtype or ir.DataType.FLOAT).numpy())

    def clip_indices(self, numbers: ir.Value, count: int) -> ir.Value:
        """Cast to indices clipped to `count`, as MXNet does; ONNX would count from the end or fail."""
        clipped = self.op("Clip", self.op("Cast", numbers, to=ir.DataType.FLOAT), 0.0, count - 1.0)
        return self.op("Cast", clipped, to=ir.DataType.INT64)

    def input(self, index: int) -> ir.Value:
        entry = self.node.inputs[index]
        return self.build.values[entry] if entry in self.build.values else self.weight(index, "weight")

    def weight(self, index: int, role: str, shape: Sequence[Dimension] | None = None, trailing: int = 0) -> ir.Value:
        """Return an input that is usually a stored weight, with `trailing` extra axes of size one."""
        entry = self.node.inputs[index]
        if computed := self.build.values.get(entry):
            rank = len(computed.shape or ())
            return self.op("Unsqueeze", computed, axes=list(range(rank, rank + trailing))) if trailing else computed
        return self.parameter(index, role, self.stored(index, shape), trailing)

    def parameter(self, index: int, role: str, weight: Weight, trailing: int = 0) -> ir.Value:
        name = self._variable(index).name
        if not any(known[:3] == (name, self._result_name, role) for known in self.build.parameters[-8:]):
            self.build.parameters.append((name, self._result_name, role, weight))
        return self.build.initializers.add(name, weight, name, trailing)

    def stored(self, index: int, shape: Sequence[Dimension] | None = None) -> Weight:
        variable = self._variable(index)
        if self.build.missing_file:
            return missing_weight(self.build.missing_file, variable.integers("__shape__") if shape is None else shape)
        if variable.name not in self.build.arrays:
            raise InvalidNode(
                f"The .params file has no array called {variable.name!r}.",
                "Use the two files that were saved together, by save_checkpoint or export (not save_parameters).",
            )
        array = self.build.arrays[variable.name]
        return array if shape is None else fit_weight(array, shape)

    def _variable(self, index: int) -> SymbolNode:
        variable = self.build.symbol.nodes[self.node.inputs[index][0]]
        if variable.op != "null":
            raise Unsupported(f"Reading a further output of {variable.op}")
        return variable


Converter = Callable[[NodeContext], ir.Value | list[ir.Value]]
