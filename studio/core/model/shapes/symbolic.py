"""Symbolic shape inference: the shapes that ONNX's own inference gives up on.

Exporters compute shapes inside the graph, with chains such as Shape, Gather, Concat, Reshape. Evaluating those small
tensors, with symbols for dynamic sizes, recovers the shapes of everything after them.
"""

import contextlib
import itertools
import math
import operator
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from studio.core.model.shapes import dimensions
from studio.core.model.shapes.node import MAX_ELEMENTS, SymbolicTensor, infer_node
from studio.core.model.specs import Dimension

SHAPE_DTYPES = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)
_NOT_KNOWN = (ArithmeticError, LookupError, TypeError, ValueError)  # from a symbol or None where a number is needed
_TO_THE_END = 2**31 - 1


def infer_symbolic(
    node: onnx.NodeProto, inputs: Mapping[str, SymbolicTensor], opsets: Mapping[str, int], slices_fit: bool = False
) -> dict[str, SymbolicTensor]:
    """Extend `infer_node` with the data of shape tensors, and with the shapes that follow from it.

    `slices_fit` assumes that `table[:length]` has that length. That holds for a table of positions, but Slice clamps
    its bounds, so it may be shown to the user and must not decide a rewrite.
    """
    outputs = infer_node(node, inputs, opsets)
    if node.domain or not node.output or (output := outputs.get(node.output[0])) is None:
        return outputs
    evaluator = _Evaluator(node, inputs, slices_fit)
    with contextlib.suppress(*_NOT_KNOWN):
        if (shape := evaluator.shape()) is not None:
            output.shape = dimensions.refine(output.shape, shape)
    if (dtype := output.type.tensor_type.elem_type) in SHAPE_DTYPES:
        with contextlib.suppress(*_NOT_KNOWN):
            data = np.asarray(evaluator.data(output), object)
            shape = dimensions.refine(output.shape, list(data.shape))
            if data.size <= MAX_ELEMENTS and shape == list(data.shape):
                is_numeric = all(isinstance(element, int) for element in data.flat)
                output.shape, output.data = shape, data.astype(ir.DataType(dtype).numpy()) if is_numeric else data
    return outputs


class _Evaluator:
    """Evaluates one node on symbolic data. Its methods raise one of `_NOT_KNOWN` where they cannot tell."""

    def __init__(self, node: onnx.NodeProto, inputs: Mapping[str, SymbolicTensor], slices_fit: bool) -> None:
        self._node, self._inputs, self._slices_fit = node, inputs, slices_fit

    def shape(self) -> list[Dimension] | None:
        """Return the output's shape, for the operators that take it from the data of an input."""
        match self._node.op_type:
            case "ConstantOfShape":
                return list(self._data(0))
            case "Reshape":
                return self._reshaped(list(self._data(1)))
            case "Expand":
                pairs = itertools.zip_longest(self._input_shape[::-1], self._data(1)[::-1], fillvalue=1)
                return list(itertools.starmap(dimensions.broadcast, pairs))[::-1]
            case "Slice":
                return self._sliced()
            case "Range":
                start, limit, step = (self._data(index).item() for index in range(3))
                return [limit] if (start, step) == (0, 1) and isinstance(limit, str) else None
        return None

    def data(self, output: SymbolicTensor) -> Any:
        data, attributes = self._data, self._attributes
        match op_type := self._node.op_type:
            case "Shape":
                return self._input_shape[attributes.get("start", 0) : attributes.get("end")]
            case "Size":
                return math.prod(map(operator.index, self._input_shape))
            case "Cast" if attributes["to"] == ir.DataType.BOOL:
                return data(0).astype(np.int64) != 0
            case "Cast" | "Identity":
                return data(0)
            case "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze":
                return data(0).reshape(_small_shape(output))
            case "Expand":
                return np.broadcast_to(data(0), _small_shape(output))
            case "ConstantOfShape":
                return np.full(_small_shape(output), int(onnx.numpy_helper.to_array(attributes["value"]).item()))
            case "Transpose":
                return data(0).transpose(attributes.get("perm"))
            case "Gather":
                return data(0).take(data(1).astype(np.int64), attributes.get("axis", 0))
            case "Concat":
                return np.concatenate([data(index) for index in range(len(self._node.input))], attributes["axis"])
            case "Slice":
                slices = [slice(None)] * data(0).ndim
                for axis, *bounds in self._slice_bounds():
                    slices[axis] = slice(*map(operator.index, bounds))
                return data(0)[tuple(slices)]
            case "Add" | "Sub" | "Mul" | "Div":
                return np.frompyfunc(partial(dimensions.arithmetic, op_type), 2, 1)(data(0), data(1))
            case "Equal":
                return np.frompyfunc(dimensions.equal, 2, 1)(data(0), data(1))
            case "Where":
                return np.where(np.equal(data(0), None), None, np.where(data(0) == 1, data(1), data(2)))  # type: ignore[call-overload]
        raise LookupError(op_type)

    @cached_property
    def _attributes(self) -> dict[str, Any]:
        return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in self._node.attribute}

    @cached_property
    def _input_shape(self) -> list[Any]:
        if (shape := self._inputs[self._node.input[0]].shape) is None:
            raise LookupError("unknown rank")
        return shape

    def _data(self, index: int) -> np.ndarray:
        """Return a small integer input as an object array of dimensions."""
        tensor = self._inputs[self._node.input[index]]
        if tensor.type.tensor_type.elem_type not in SHAPE_DTYPES:
            raise TypeError("not a shape tensor")
        if tensor.data is None:
            return np.full(_small_shape(tensor), None)
        return tensor.data if tensor.data.dtype == object else tensor.data.astype(np.int64).astype(object)

    def _reshaped(self, target: list[Dimension]) -> list[Dimension]:
        source = self._inputs[self._node.input[0]].shape
        if not self._attributes.get("allowzero"):
            target = [(source[axis] if source else None) if dim == 0 else dim for axis, dim in enumerate(target)]
        rest = None if source is None else dimensions.quotient(source, [dim for dim in target if dim != -1])
        return [rest if dim == -1 else dim for dim in target]

    def _sliced(self) -> list[Dimension]:
        shape = list(self._input_shape)
        for axis, start, end, step in self._slice_bounds():
            if (start, step) != (0, 1):
                shape[axis] = None
            elif end != shape[axis] and not (isinstance(end, int) and end >= _TO_THE_END):
                shape[axis] = end if self._slices_fit and isinstance(end, str) else None
        return shape

    def _slice_bounds(self) -> list[tuple[Any, ...]]:
        """Return (axis, start, end, step) for each sliced axis. Before opset 10 they are attributes."""
        names = zip(("starts", "ends", "axes", "steps"), self._node.input[1:], strict=False)
        given = self._attributes | {key: self._data(index) for index, (key, name) in enumerate(names, 1) if name}
        count = len(given["starts"])
        axes, steps = given.get("axes", range(count)), given.get("steps", [1] * count)
        return list(zip(axes, given["starts"], given["ends"], steps, strict=True))


def _small_shape(tensor: SymbolicTensor) -> list[int]:
    shape = [operator.index(dim) for dim in tensor.shape]  # type: ignore[arg-type, union-attr]
    if math.prod(shape) > MAX_ELEMENTS:
        raise ValueError("not a shape tensor")
    return shape
