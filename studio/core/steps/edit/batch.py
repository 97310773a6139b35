"""Tracks the batch axis through a model exported for one batch size, and rewrites the constants that hold that size."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from studio.core.jobs import StudioError
from studio.core.model import constant_of
from studio.core.model.analysis.validate import ModelAnalysis
from studio.core.model.shapes.node import INFERENCE_ERRORS, SymbolicTensor, infer_node, small_constant
from studio.core.model.specs import Dimension
from studio.core.model.subgraphs import bodies, node_label
from studio.core.steps.edit.size_constants import constant_for, set_input
from studio.core.steps.edit.value_types import DATA_TYPES
from studio.core.steps.edit.workspace import Workspace

_PROBE = 7919  # a size that stands for the batch, to see where an operator puts it
Shape = tuple[Dimension, ...]


class Rebatcher:
    """`analysis` describes the model at its `old` batch size, which is the first dimension of `inputs`."""

    def __init__(
        self, work: Workspace, analysis: ModelAnalysis, inputs: list[ir.Value], old: int, new: int | str
    ) -> None:
        self._work, self._analysis, self._old, self._new = work, analysis, old, new
        self._axes = dict.fromkeys(inputs, 0)  # where each value has the batch
        self.fixed = 0

    def run(self, graph: ir.Graph) -> None:
        for node in list(graph):
            for _, body in bodies(node):
                if node.op_type == "Loop":
                    self._copy_axes(node.inputs[2:], body.inputs[2:])
                self.run(body)
                self._copy_axes(body.outputs[1:] if node.op_type == "Loop" else body.outputs, node.outputs)
            data = next((value for value in node.inputs if value in self._axes), None)
            if data is None or node.op_type in ("Shape", "Size") or any(bodies(node)):
                continue
            if node.op_type == "Reshape" and data is node.inputs[0] and len(node.inputs) > 1:
                self._reshape(node, data)
                continue
            self._propagate(node, data)
            if node.op_type == "Resize" and len(node.inputs) > 3 and "axes" not in node.attributes:
                self._resize(node, data)
            elif node.op_type == "Concat":
                self._concat(node, data)
            elif node.op_type in ("LSTM", "GRU", "RNN"):
                for index in (5, 6):
                    self._repeat(node, index, self._axes[data])

    def _copy_axes(self, sources: Sequence[ir.Value | None], targets: Sequence[ir.Value]) -> None:
        pairs = zip(sources, targets, strict=False)
        self._axes.update({target: self._axes[source] for source, target in pairs if source and source in self._axes})

    def _shape(self, value: ir.Value) -> Shape | None:
        return self._analysis.type_of(value).shape

    def _propagate(self, node: ir.Node, data: ir.Value) -> None:
        before, probed = self._shape(data), None
        for value in node.outputs:
            after = self._shape(value)
            same_rank = before is None or after is None or len(before) == len(after)
            if same_rank and node.op_type not in ("Transpose", "Einsum", "Gemm"):
                self._axes[value] = self._axes[data]
                continue
            probed = self._probe(node) if probed is None else probed
            sizes = probed.get(value.name or "", [])
            axis = next((axis for axis, size in enumerate(sizes) if size and size % _PROBE == 0), None)
            if axis is not None or not probed:
                self._axes[value] = axis or 0

    def _probe(self, node: ir.Node) -> dict[str, list[int]]:
        """The shapes of the node's results when the batch is `_PROBE` times as large."""
        inputs, opset = {}, self._work.opset(node.graph, node.domain) or onnx.defs.onnx_opset_version()
        for value in filter(None, node.inputs):
            dtype, shape = self._analysis.type_of(value)
            sizes = None if shape is None else list(shape)
            if sizes and (axis := self._axes.get(value, len(sizes))) < len(sizes):
                sizes[axis] = _PROBE * (size if isinstance(size := sizes[axis], int) else 1)
            type_proto = onnx.helper.make_tensor_type_proto(DATA_TYPES.get(dtype, 0), sizes)
            inputs[value.name or ""] = SymbolicTensor(type_proto, small_constant(value))
        try:
            outputs = infer_node(ir.serde.serialize_node(node), inputs, {node.domain: opset})
        except INFERENCE_ERRORS:
            return {}
        return {name: [dim if isinstance(dim, int) else 0 for dim in got.shape or ()] for name, got in outputs.items()}

    def _reshape(self, node: ir.Node, data: ir.Value) -> None:
        result, axis = node.outputs[0], self._axes[data]
        target = constant_of(node.inputs[1])
        before, after = self._shape(data), self._shape(result)
        sizes = [] if target is None else [int(size) for size in target]
        position = _batch_axis(before, axis, after if after is not None else tuple(sizes), self._old)
        self._axes[result] = position
        if target is None:
            self._computed_target(node, position)
        elif position < len(sizes) and sizes[position] > 0 and sizes[position] % self._old == 0:
            known = _static_shape(after)
            if isinstance(self._new, str) and (known or -1 not in sizes):
                sizes = list(known or sizes)
                sizes[position] = -1
                self._set_input(node, 1, self._constant(node, sizes))
            else:
                self._set_sizes(node, 1, sizes, position)

    def _computed_target(self, node: ir.Node, position: int) -> None:
        """Exporters also join the sizes one by one, with the batch as a constant among computed ones."""
        concat = node.inputs[1].producer() if node.inputs[1] else None
        if concat is None or concat.op_type != "Concat" or position != 0 or len(concat.outputs[0].uses()) != 1:
            return
        first = constant_of(concat.inputs[0])
        if first is not None and first.size and first[0] == self._old:
            self._set_sizes(concat, 0, [int(size) for size in first], 0)

    def _resize(self, node: ir.Node, data: ir.Value) -> None:
        sizes = constant_of(node.inputs[3])
        if sizes is not None and sizes.size > self._axes[data]:
            self._set_sizes(node, 3, [int(size) for size in sizes], self._axes[data])

    def _concat(self, node: ir.Node, data: ir.Value) -> None:
        rank = len(self._shape(data) or ())
        if rank and node.attributes.get_int("axis", 0) % rank != self._axes[data]:
            for index in range(len(node.inputs)):
                self._repeat(node, index, self._axes[data])

    def _repeat(self, node: ir.Node, index: int, axis: int) -> None:
        """Resize a constant that has a row for each sample, such as a class token or an initial state."""
        value = node.inputs[index] if index < len(node.inputs) else None
        shape = None if value is None or value in self._axes else _static_shape(self._shape(value))
        if value is None or not shape or axis >= len(shape) or shape[axis] != self._old:
            return
        producer = value.producer()
        if producer and producer.op_type in ("Expand", "ConstantOfShape") and len(value.uses()) == 1:
            sizes = constant_of(producer.inputs[-1])
            if sizes is not None and len(sizes) == len(shape) and sizes[axis] == self._old:
                self._set_sizes(producer, len(producer.inputs) - 1, [int(size) for size in sizes], axis)
                return
        if self._old > 1:
            rows = constant_of(value)
            if rows is None or (rows != (row := rows.take([0], axis))).any():
                raise StudioError(
                    f"{node_label(node)} reads “{value.name}”, which is made for {self._old} samples.",
                    "Export the model again with the batch size that you need.",
                )
            value = self._work.new_constant(ir.tensor(row), self._work.names.new(f"{value.name}_row"), node.graph)
        expand = self._insert_before(node, "Expand", [value, None])
        self._set_sizes(expand, 1, list(shape), axis)
        self._set_input(node, index, expand.outputs[0], count=False)

    def _set_sizes(self, node: ir.Node, index: int, sizes: list[int], position: int) -> None:
        """Gives the node `sizes`, with the one at `position` scaled by the batch size."""
        if isinstance(self._new, int):
            sizes[position] = sizes[position] * self._new // self._old
            self._set_input(node, index, self._constant(node, sizes))
            return
        source = next(iter(self._axes))  # a model input, which has nothing but the batch as its first size
        shape = self._insert_before(node, "Shape", [source]).outputs[0]
        size = self._insert_before(node, "Gather", [shape, self._constant(node, [0])]).outputs[0]
        if sizes[position] != self._old:
            size = self._insert_before(
                node, "Mul", [size, self._constant(node, [sizes[position] // self._old])]
            ).outputs[0]
        head, tail = (
            [self._constant(node, part)] if part else [] for part in (sizes[:position], sizes[position + 1 :])
        )
        joined = self._insert_before(node, "Concat", [*head, size, *tail])
        joined.attributes.add(ir.AttrInt64("axis", 0))
        self._set_input(node, index, joined.outputs[0])

    def _insert_before(self, node: ir.Node, op_type: str, inputs: list[ir.Value | None]) -> ir.Node:
        added = self._work.new_node(op_type, inputs)
        node.prepend(added)
        return added

    def _constant(self, node: ir.Node, sizes: list[int]) -> ir.Value:
        return constant_for(self._work, node, np.array(sizes, np.int64))

    def _set_input(self, node: ir.Node, index: int, value: ir.Value, count: bool = True) -> None:
        set_input(self._work, node, index, value)
        self.fixed += count


def _static_shape(shape: Shape | None) -> tuple[int, ...] | None:
    sizes = tuple(size for size in shape or () if isinstance(size, int) and size >= 0)
    return sizes if shape is not None and len(sizes) == len(shape) else None


def _batch_axis(before: Shape | None, axis: int, after: Shape, batch: int) -> int:
    """Return the batch axis of a Reshape's output: the one that has as many elements before it as in the input."""
    leading = _static_shape(before[:axis]) if before is not None else ()
    if leading is None:
        return axis
    wanted, passed = math.prod(leading), 1
    for position, size in enumerate(after):
        if passed == wanted and (size != 1 or batch == 1):
            return position
        if not isinstance(size, int) or size < 0 or passed * size > wanted:
            return position
        passed *= size
    return max(len(after) - 1, 0)
