"""ONNX's type and shape inference for a single node."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import onnx
import onnx_ir as ir

from studio.core.model.io.tensors import StoredTensor
from studio.core.model.operators import schema_for
from studio.core.model.specs import Dimension

MAX_ELEMENTS = 64  # a larger tensor is not a shape or a list of axes, so inference does not read it
INFERENCE_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError)


@dataclass
class SymbolicTensor:
    """A tensor's type and, if it is small, its data: a numeric array, or an object array where some is symbolic."""

    type: onnx.TypeProto
    data: np.ndarray | None = None

    @classmethod
    def of(cls, value: ir.Value, data: np.ndarray | None = None) -> "SymbolicTensor":
        data = small_constant(value) if data is None else data
        if isinstance(value.type, ir.TensorType):
            return cls(_tensor_type(value.type.dtype, dims_of(value)), data)
        return cls(ir.serde.serialize_value(value).type, data)

    @property
    def shape(self) -> list[Dimension] | None:
        if not self.type.tensor_type.HasField("shape"):
            return None
        return [
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
            for dim in self.type.tensor_type.shape.dim
        ]

    @shape.setter
    def shape(self, dims: list[Dimension]) -> None:
        self.type.tensor_type.shape.CopyFrom(_tensor_type(0, tuple(dims)).tensor_type.shape)


def dims_of(value: ir.Value) -> tuple[Dimension, ...] | None:
    if value.shape is None:
        return None
    return tuple(dim.value if isinstance(dim, ir.SymbolicDim) else int(dim) for dim in value.shape)


@lru_cache(maxsize=1024)
def _tensor_type(dtype: int, dims: tuple[Dimension, ...] | None) -> onnx.TypeProto:
    """Most tensors share a few types, and building one is slow. The result must not be changed."""
    return onnx.helper.make_tensor_type_proto(dtype, dims)


def small_constant(value: ir.Value) -> np.ndarray | None:
    """Return the data of a numeric constant that is small enough to decide a shape."""
    tensor = ir.convenience.get_const_tensor(value)
    if tensor is None or tensor.size > MAX_ELEMENTS or tensor.dtype == ir.DataType.STRING:
        return None
    in_missing_file = isinstance(tensor, StoredTensor) and tensor.file.stamp is None
    return None if in_missing_file else tensor.numpy()


def infer_node(
    node: onnx.NodeProto, inputs: Mapping[str, SymbolicTensor], opsets: Mapping[str, int]
) -> dict[str, SymbolicTensor]:
    """Return the outputs that ONNX can infer, by name. Raises one of `INFERENCE_ERRORS` if the inputs do not fit."""
    schema = schema_for(node.domain, node.op_type, opsets[node.domain]) if node.domain in opsets else None
    if schema is None:
        return {}
    types = {name: tensor.type for name, tensor in inputs.items()}
    constants = {
        name: onnx.numpy_helper.from_array(tensor.data)
        for name, tensor in inputs.items()
        if tensor.data is not None and tensor.data.dtype != object
    }
    imports = [onnx.helper.make_opsetid(*entry) for entry in opsets.items()]
    outputs = onnx.shape_inference.infer_node_outputs(schema, node, types, constants, opset_imports=imports)
    return {name: SymbolicTensor(output) for name, output in outputs.items()}
