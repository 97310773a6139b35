"""Symbolic inference for the rewriter: keeps a graph's shapes up to date, node by node, while it changes.

Only the inputs' shapes are trusted. What a file says of inner tensors is often left over from another batch size,
and believing it would fix a dimension that is meant to be dynamic.
"""

import contextlib
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from studio.core.model.graphs import real_inputs, subgraphs
from studio.core.model.operators import schema_for
from studio.core.model.shapes.dimensions import GENERATED, common_shape, with_symbols
from studio.core.model.shapes.node import INFERENCE_ERRORS, SymbolicTensor, dims_of, small_constant
from studio.core.model.shapes.symbolic import SHAPE_DTYPES, infer_symbolic
from studio.core.model.specs import Dimension


class ShapeTracker:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._data: dict[ir.Value, np.ndarray | None] = {}
        self.input_dims: set[Dimension] = set()  # never zero in practice, unlike the count of a detector's boxes

    def add_input_symbols(self) -> None:
        for value in real_inputs(self._model):
            if (dims := dims_of(value)) is not None:
                # A name used twice in one shape, or "?", only means "any size".
                usable = [isinstance(dim, int) or (str(dim).isidentifier() and dims.count(dim) == 1) for dim in dims]
                _set_shape(value, [dim if is_usable else None for dim, is_usable in zip(dims, usable, strict=True)])
                self.input_dims.update(dims_of(value) or ())

    def remove_generated_symbols(self) -> None:
        for graph in self._model.graphs():
            for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
                if value.shape is not None and not value.shape.is_static():
                    value.shape = ir.Shape([None if str(dim).startswith(GENERATED) else dim for dim in value.shape])

    def data(self, value: ir.Value | None) -> np.ndarray | None:
        """Return what a small integer tensor holds. See `SymbolicTensor`."""
        if value is None or value.dtype not in SHAPE_DTYPES:
            return None
        return self._data.get(value) if (constant := small_constant(value)) is None else constant

    def infer(self, node: ir.Node) -> None:
        """Set the types and shapes of the node's outputs from those of its inputs."""
        opset = self._model.opset_imports.get(node.domain)
        is_defined = opset is not None and schema_for(node.domain, node.op_type, opset) is not None
        if is_defined and node.op_type == "If":
            for value, *branches in zip(node.outputs, *(body.outputs for body in subgraphs(node)), strict=False):
                value.type = branches[0].type or value.type
                _set_shape(value, common_shape(dims_of(branches[0]), dims_of(branches[-1])))
        elif not is_defined or any(subgraphs(node)):
            self.forget(node.outputs)
        elif node.op_type == "Constant" and (tensor := ir.convenience.get_const_tensor(node.outputs[0])) is not None:
            node.outputs[0].type, node.outputs[0].shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
        else:
            self._infer_operator(node)

    def forget(self, values: Iterable[ir.Value]) -> None:
        """Keep only the rank of each."""
        for value in values:
            if value.shape is not None and not value.is_initializer():
                _set_shape(value, [None] * len(value.shape))

    def _infer_operator(self, node: ir.Node) -> None:
        operands, outputs = [value for value in node.inputs if value is not None], {}
        if all(value.type is not None for value in operands):
            inputs = {value.name or "": SymbolicTensor.of(value, self._data.get(value)) for value in operands}
            with contextlib.suppress(*INFERENCE_ERRORS):
                outputs = infer_symbolic(ir.serde.serialize_node(node), inputs, self._model.opset_imports)
        for value in node.outputs:
            output = outputs.get(value.name or "")
            if output and (output.type.tensor_type.elem_type or not output.type.HasField("tensor_type")):
                with contextlib.suppress(ir.serde.SerdeError):  # onnx_ir has no map type
                    value.type = ir.serde.deserialize_type_proto_for_type(output.type) or value.type
            _set_shape(value, output.shape if output else None)
            self._data[value] = output.data if output else None


def _set_shape(value: ir.Value, dims: list[Dimension] | None) -> None:
    value.shape = None if dims is None else ir.Shape(with_symbols(dims))
