"""Finds the damage that onnx_ir lets through, and that would otherwise fail wherever it is first used.

In an opened model all strings are UTF-8, every tensor gives its values or raises a `StudioError`, and functions can
be inlined. Nodes may still be invalid: those are shown, and listed among the problems.
"""

import graphlib
import math
from functools import cache

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message

from studio.core.jobs import StudioError
from studio.core.model.io.protos import Body, messages_in, with_subgraphs

KNOWN_TYPES = frozenset(ir.DataType) - {ir.DataType.UNDEFINED}
MAX_INLINED_NODES = 10_000_000
MAX_CALL_DEPTH = 100
_MAX_RANK, _MAX_ELEMENTS = 64, 1 << 56  # what NumPy can hold
_DATA_FIELDS = ("float_data", "int32_data", "string_data", "int64_data", "double_data", "uint64_data")


class DamagedTensor(ir.serde.TensorProtoTensor):
    """A tensor whose data does not match its shape. It can be shown, replaced and saved, but not read."""

    @property
    def nbytes(self) -> int:
        return len(self.raw.raw_data)

    def numpy(self) -> np.ndarray:
        raise StudioError(
            f"The weights {self.name!r} are damaged: their data does not match their shape.",
            "Export or download the model again.",
        )

    def tobytes(self) -> bytes:
        return self.numpy().tobytes()

    def __repr__(self) -> str:
        return f"DamagedTensor({self.name!r})"


def wrap_if_damaged(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if isinstance(tensor, ir.ExternalTensor):
        return tensor
    proto = tensor.raw if isinstance(tensor, ir.serde.TensorProtoTensor) else ir.serde.serialize_tensor(tensor)
    return tensor if has_complete_data(proto) else DamagedTensor(proto)


def is_valid_shape(sizes: tuple[int, ...]) -> bool:
    return len(sizes) <= _MAX_RANK and min(sizes, default=0) >= 0 and math.prod(filter(None, sizes)) <= _MAX_ELEMENTS


def has_complete_data(proto: onnx.TensorProto) -> bool:
    """Check that the tensor holds its data inline, and exactly as much as its shape needs."""
    sizes = tuple(proto.dims)
    if proto.data_type not in KNOWN_TYPES or proto.data_location == proto.EXTERNAL or not is_valid_shape(sizes):
        return False
    dtype, count = ir.DataType(proto.data_type), math.prod(sizes)
    bits = 0 if dtype == ir.DataType.STRING else dtype.bitwidth
    if bits and proto.HasField("raw_data"):
        fits = len(proto.raw_data) == -(-count * bits // 8)
    else:
        entries = -(-count * bits // 8) if bits in (2, 4) else count * (2 if "COMPLEX" in dtype.name else 1)
        data_field = onnx.helper.tensor_dtype_to_field(dtype)
        fits = all(len(getattr(proto, name)) == (entries if name == data_field else 0) for name in _DATA_FIELDS)
    return fits and (bits != 6 or _decodes(proto))


def _decodes(proto: onnx.TensorProto) -> bool:
    """Check that the padding bits of a 6-bit tensor are zero."""
    try:
        ir.serde.TensorProtoTensor(proto).tobytes()
    except ValueError:
        return False
    return True


def has_only_utf8(data: bytes) -> bool:
    """Check every string field of a serialized model. Protobuf returns bytes for one that is not UTF-8."""
    try:
        _strict_model().FromString(data)
    except DecodeError:
        return False
    return True


@cache
def _strict_model() -> type[Message]:
    """Build ONNX's schema as proto3, whose parser validates UTF-8."""
    schema = descriptor_pb2.FileDescriptorProto.FromString(onnx.ModelProto.DESCRIPTOR.file.serialized_pb)
    schema.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(onnx.ModelProto.DESCRIPTOR.full_name))


def check_functions(model: onnx.ModelProto) -> None:
    """Raise ValueError unless the functions can be inlined, as shape inference and most steps do."""
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    for default in (default for function in model.functions for default in function.attribute_proto):
        if not all(has_complete_data(part) for part in messages_in(default) if isinstance(part, onnx.TensorProto)):
            raise ValueError(f"the default value of the attribute {default.name!r} is incomplete")
    if not functions:
        return
    main = ("main",)
    bodies: dict[tuple[str, ...], Body] = {main: model.graph}
    bodies.update(functions.items())
    calls = {
        key: [(node.domain, node.op_type, node.overload) for graph in with_subgraphs([body]) for node in graph.node]
        for key, body in bodies.items()
    }
    sizes: dict[tuple[str, ...], int] = {}
    depths: dict[tuple[str, ...], int] = {}
    try:
        for key in graphlib.TopologicalSorter(calls).static_order():
            sizes[key] = sum(sizes[called] for called in calls.get(key, ())) or 1
            depths[key] = 1 + max((depths[called] for called in calls.get(key, ())), default=-1)
            if sizes[key] > MAX_INLINED_NODES or depths[key] > MAX_CALL_DEPTH:
                raise ValueError(
                    f"its functions stand for more than {MAX_INLINED_NODES:,} nodes, or call one another more than "
                    f"{MAX_CALL_DEPTH} deep, which are the limits"
                )
    except graphlib.CycleError as error:
        raise ValueError(f"its function {error.args[1][0][1]!r} calls itself") from None
