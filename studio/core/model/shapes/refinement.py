"""Symbolic inference for the viewer: one pass that refines the types recorded in a model proto."""

import contextlib
import math
from collections import ChainMap

import numpy as np
import onnx

from studio.core.model.shapes.dimensions import common_shape, is_resolved, refine, with_symbols
from studio.core.model.shapes.node import MAX_ELEMENTS, SymbolicTensor
from studio.core.model.shapes.symbolic import SHAPE_DTYPES, infer_symbolic
from studio.core.model.specs import Dimension


def refine_shapes(model: onnx.ModelProto) -> dict[str, str]:
    """Refine the recorded types in place. Returns the inference errors found in the main graph, by node name."""
    scope = _Scope(model.graph, {entry.domain: entry.version for entry in model.opset_import}, ChainMap())
    if not all(map(scope.is_resolved, model.graph.node)):
        scope.refine()
    return scope.errors


class _Scope:
    def __init__(self, graph: onnx.GraphProto, opsets: dict[str, int], outer: ChainMap[str, SymbolicTensor]) -> None:
        self._graph, self._opsets = graph, opsets
        recorded = (*graph.value_info, *graph.input, *graph.output)
        self._tensors = outer.new_child({info.name: SymbolicTensor(info.type) for info in recorded})
        self.errors: dict[str, str] = {}

    def is_resolved(self, node: onnx.NodeProto) -> bool:
        shapes = (self._tensors[name].shape if name in self._tensors else None for name in node.output if name)
        return node.op_type != "If" and all(shape is not None and all(map(is_resolved, shape)) for shape in shapes)

    def refine(self) -> None:
        for tensor in (self._tensors[info.name] for info in self._graph.input):
            if tensor.shape:
                tensor.shape = with_symbols(tensor.shape)
        for constant in self._graph.initializer:
            self._add_constant(constant.name, constant)
        for node in self._graph.node:
            with contextlib.suppress(Exception):  # the node may be damaged in any way; its outputs stay as they are
                self._visit(node)

    def _add_constant(self, name: str, constant: onnx.TensorProto) -> None:
        self._tensors[name] = SymbolicTensor(onnx.helper.make_tensor_type_proto(constant.data_type, constant.dims))
        if math.prod(constant.dims) <= MAX_ELEMENTS and constant.data_location != onnx.TensorProto.EXTERNAL:
            with contextlib.suppress(KeyError, TypeError, ValueError):
                self._tensors[name].data = onnx.numpy_helper.to_array(constant)

    def _visit(self, node: onnx.NodeProto) -> None:
        bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
        if node.op_type == "Constant":
            value = onnx.helper.get_attribute_value(node.attribute[0])
            if node.attribute[0].name.startswith("value_int"):
                value = onnx.numpy_helper.from_array(np.array(value, np.int64))
            if isinstance(value, onnx.TensorProto):
                self._add_constant(node.output[0], value)
        elif node.op_type == "If":
            for name, *shapes in zip(node.output, *map(self._branch_shapes, bodies), strict=True):
                if (shape := common_shape(*shapes)) is not None:
                    self._tensors[name].shape = refine(self._tensors[name].shape, shape)
        elif bodies:
            return
        elif not self.is_resolved(node):
            try:
                self._infer(node)
            except onnx.shape_inference.InferenceError as error:
                self.errors[node.name] = str(error)
        elif self._tensors[node.output[0]].type.tensor_type.elem_type in SHAPE_DTYPES:
            self._infer(node)  # for its data

    def _branch_shapes(self, branch: onnx.GraphProto) -> list[list[Dimension] | None]:
        scope = _Scope(branch, self._opsets, self._tensors)
        scope.refine()
        return [scope._tensors[info.name].shape for info in branch.output]

    def _infer(self, node: onnx.NodeProto) -> None:
        inputs = {name: self._tensors[name] for name in node.input if name}
        for name, inferred in infer_symbolic(node, inputs, self._opsets, slices_fit=True).items():
            if name not in self._tensors:
                self._tensors[name] = SymbolicTensor(self._graph.value_info.add(name=name).type)
            tensor = self._tensors[name]
            if not tensor.type.WhichOneof("value"):
                tensor.type.CopyFrom(inferred.type)
            if (shape := inferred.shape) is not None:
                tensor.shape = with_symbols(refine(tensor.shape, shape))
            tensor.data = inferred.data
