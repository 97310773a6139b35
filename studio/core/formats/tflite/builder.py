"""A graph builder that folds constants as nodes are added."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from studio.core.formats.channels_last import transpose_as_reshape
from studio.core.model.builder import GraphBuilder, Operand, shape_of

_MAX_FOLDED_SIZE = 1 << 20  # elements; a larger result is left to be computed, and so takes no room in the file
_NEVER_FOLDED = {"DequantizeLinear", "Identity"}

Order = tuple[int, ...]  # a layout: for each axis of a value, the matching axis of the source tensor


def const_array(value: ir.Value) -> np.ndarray | None:
    return None if value.const_value is None else value.const_value.numpy()


def dtype_of(value: ir.Value) -> np.dtype:
    return (value.dtype or ir.DataType.FLOAT).numpy()


def like(value: ir.Value, number: float) -> np.ndarray:
    return np.asarray(number, dtype_of(value))


class FoldingBuilder(GraphBuilder):
    def ops(
        self, op_type: str, outs: int | Sequence[str], /, *inputs: Operand, name: str = "", **attributes: Any
    ) -> list[ir.Value]:
        outputs = super().ops(op_type, outs, *inputs, name=name, **attributes)
        node = self.graph[-1]
        known = {value.name or "": value.const_value for value in node.inputs if value is not None}
        if op_type in _NEVER_FOLDED or None in known.values() or not all(map(_is_small, outputs)):
            return outputs
        feeds = {name: tensor.numpy() for name, tensor in known.items() if tensor}
        results = ReferenceEvaluator(ir.serde.serialize_node(node), {"": self.opset}).run(None, feeds)
        self.graph.remove(node, safe=True)
        return [self.constant(np.asarray(result, dtype_of(v))) for result, v in zip(results, outputs, strict=True)]

    def cast(self, value: ir.Value, dtype: Any) -> ir.Value:
        wanted = ir.DataType.from_numpy(np.dtype(dtype))
        return value if value.dtype == wanted else self.op("Cast", value, to=wanted)

    def sizes(self, value: ir.Value, start: int = 0, end: int | None = None) -> ir.Value:
        """Return part of the value's shape, as a constant if that part is static."""
        part = shape_of(value)[start:end]
        if all(isinstance(size, int) for size in part):
            return self.constant(np.array(part, np.int64))
        shape = self.op("Shape", value)
        return shape if (start, end) == (0, None) else self.slice(shape, 0, start, end)

    def slice(self, value: ir.Value, axis: int, start: int, end: int | None) -> ir.Value:
        return self.op("Slice", value, [start], [np.iinfo(np.int64).max if end is None else end], [axis])

    def transpose(self, value: ir.Value, perm: Sequence[int]) -> ir.Value:
        """Transpose, or only reshape if no element moves."""
        if list(perm) == sorted(perm):
            return value
        shape = shape_of(value)
        if target := transpose_as_reshape(shape, perm):
            moved = self.op("Reshape", value, target)
            moved.shape = ir.Shape([shape[axis] for axis in perm])
            return moved
        return self.op("Transpose", value, perm=perm)

    @contextmanager
    def body(self, name: str) -> Iterator[ir.Graph]:
        """Inside the block, nodes, inputs and outputs go into a new graph: a loop's body or a branch."""
        outer, scope = self.graph, self.scope
        self.graph = ir.Graph([], [], nodes=[], name=name)
        try:
            yield self.graph
        finally:
            self.graph, self.scope = outer, scope

    def control_flow(
        self, op_type: str, inputs: Sequence[ir.Value | None], like: Sequence[ir.Value], **attributes: Any
    ) -> list[ir.Value]:
        """Add an If, Loop or Scan whose outputs have the types and shapes of the values `like`."""
        outputs = [
            ir.Value(name=self._value_name("", op_type), type=value.type, shape=value.shape and value.shape.copy())
            for value in like
        ]
        name = self._node_names.new(self._scoped(op_type))
        self.graph.append(ir.node(op_type, inputs, attributes, outputs=outputs, name=name))
        return outputs


def _is_small(value: ir.Value) -> bool:
    return value.shape is None or not value.shape.is_static() or math.prod(value.shape.numpy()) <= _MAX_FOLDED_SIZE
