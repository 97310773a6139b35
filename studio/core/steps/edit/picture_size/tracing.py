"""Follows the picture's height and width through a graph, and collects what has to change for another size."""

import contextlib
import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from studio.core.model.shapes.node import INFERENCE_ERRORS
from studio.core.model.subgraphs import all_inputs
from studio.core.steps.edit.picture_size.axes import (
    Axis,
    CannotAdapt,
    direction_of,
    is_spatial,
    plain_axis,
    sizes_of,
)
from studio.core.steps.edit.picture_size.shapes import Shape, Shapes, static_shape
from studio.core.steps.edit.picture_size.tables import Size

Changes = dict[int | str, np.ndarray]  # of one node: inputs by number, attributes by name
MISFIT = "would get inputs that do not fit together, as when the model's strides do not divide the size"
TOO_SMALL = "would have too few rows or columns to work on"


def shapes_at(model: ir.Model, inputs: Mapping[ir.Value, Shape]) -> Shapes:
    """Where inference cannot tell, as after a custom operator, the file's own record of the shape is believed."""
    shapes = Shapes(model, inputs)
    for node in model.graph:
        with contextlib.suppress(*INFERENCE_ERRORS):
            shapes.infer(node)
        for value in node.outputs:
            if shapes.tensor(value) is None and value.dtype and value.shape is not None and value.shape.is_static():
                shapes.assume(value, value.dtype, value.shape.numpy())
    return shapes


class Trace:
    """What is known, up to some node, of a model at its old and its new picture size."""

    def __init__(
        self, model: ir.Model, old: Shapes, inputs: Mapping[ir.Value, Sequence[Axis]], sizes: tuple[Size, Size]
    ) -> None:
        self.old = old
        self.new = Shapes(model, {value: tuple(sizes_of(axis)[1] for axis in axes) for value, axes in inputs.items()})
        self.old_size, self.new_size = sizes
        self.changes: dict[ir.Node, Changes] = {}
        self.data = set(inputs)  # computed from the inputs' contents, and not from constants and shapes alone
        self.following: set[ir.Value] = set()  # computed from shapes that change, so they adapt themselves
        self.decoded: set[ir.Value] = set()  # computed from a grid, so they may be coordinates
        self._axes: dict[ir.Value, Sequence[Axis]] = {}
        self._maps: dict[tuple[int, int, int], Axis] = {}
        for value, axes in inputs.items():
            self._record(value, axes)

    def axes(self, value: ir.Value | None) -> Sequence[Axis] | None:
        return None if value is None else self._axes.get(value)

    def earlier_axis(self, rank: int, position: int, old: int) -> Axis | None:
        """The spatial axis of the latest tensor that had this size in this place."""
        return self._maps.get((rank, position, old))

    def change(self, node: ir.Node, operand: int | str, array: np.ndarray) -> None:
        self.changes.setdefault(node, {})[operand] = array

    def advance(self, node: ir.Node, given: Sequence[Sequence[Axis]] | None) -> None:
        """Work out the node's outputs, with its changes made. `given` has their axes, if a rule knows them."""
        operands = all_inputs(node)
        is_data = node.op_type not in ("Shape", "Size") and not self.data.isdisjoint(operands)
        try:
            self.new.infer(node, self.changes.get(node, {}))
        except INFERENCE_ERRORS as error:
            # A value that is not data is replaced where it is used, and a node may have been broken before.
            if is_data and (self.old.tensor(node.outputs[0]) or self.old_size == self.new_size):
                raise CannotAdapt(MISFIT) from error
        if not self.decoded.isdisjoint(operands):
            self.decoded.update(node.outputs)
        for index, value in enumerate(node.outputs):
            if is_data:
                self.data.add(value)
                self._assume_elementwise(node, value)
            elif self._follows(node, value):
                self.following.add(value)
            old, new = self.old.shape(value), self.new.shape(value)
            if old is None or new is None or not (is_data or value in self.following):
                continue
            if is_data and (len(old) != len(new) or math.prod(new) <= 0 < math.prod(old)):
                raise CannotAdapt(TOO_SMALL)
            if len(old) == len(new):
                self._record(value, given[index] if given else self._inherited(node, old, new), node.op_type)

    def _follows(self, node: ir.Node, value: ir.Value) -> bool:
        old, new = self.old.data(value), self.new.data(value)
        if old is not None and new is not None:
            return not np.array_equal(old, new)
        return node.op_type in ("Shape", "Size") or not self.following.isdisjoint(node.inputs)

    def _assume_elementwise(self, node: ir.Node, value: ir.Value) -> None:
        """An operator without inference that kept its input's shape is taken to keep it again."""
        old, source = self.old.tensor(value), next((operand for operand in node.inputs if operand in self.data), None)
        shape = self.new.shape(source)
        if old and shape is not None and not self.new.tensor(value) and self.old.shape(source) == static_shape(old):
            self.new.assume(value, old.type.tensor_type.elem_type, shape)

    def _inherited(self, node: ir.Node, old: Shape, new: Shape) -> list[Axis]:
        """Each axis is the input's that has both its sizes: in the same place if possible, else the next one."""
        sources = [axes for value in node.inputs if (axes := self.axes(value))]
        unused = [axis for axes in sources for axis in axes if is_spatial(axis)]
        result = []
        for at, sizes in enumerate(zip(old, new, strict=True)):
            aligned = [axes[at] for axes in sources if len(axes) == len(old)]
            may_move = not aligned or node.op_type == "Einsum" or (sizes[0] != sizes[1] and not is_spatial(aligned[0]))
            elsewhere = unused if may_move else []
            fitting = [axis for axis in (*aligned, *elsewhere) if sizes_of(axis) == sizes and is_spatial(axis)]
            if fitting:
                result.append(max(fitting, key=lambda axis: axis[0].direction != "unknown" or bool(axis[0].parts)))
                if result[-1] in unused:
                    unused.remove(result[-1])
            elif aligned and sizes not in map(sizes_of, aligned):  # as after a convolution or a pool
                result.append(plain_axis(*sizes, direction_of(aligned[0])))
            else:
                result.append(plain_axis(*sizes))
        return result

    def _record(self, value: ir.Value, axes: Sequence[Axis], op_type: str = "") -> None:
        self._axes[value] = axes
        if op_type not in ("Slice", "Split", "Pad"):  # their results' sizes are not those of feature maps
            for at, axis in enumerate(axes):
                if is_spatial(axis):
                    self._maps[len(axes), at, sizes_of(axis)[0]] = axis
