"""Gets any ONNX file into onnx_ir, which refuses some valid files and many faulty ones.

A repair changes as little as it can. One that loses something leaves a trace that is listed among the problems.
"""

import logging
import math

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import Message

from studio.core.model.graphs import all_graphs, graphs_in
from studio.core.model.io.integrity import KNOWN_TYPES, has_complete_data, has_only_utf8, wrap_if_damaged
from studio.core.model.io.protos import Body, messages_in, proto_bodies, proto_graphs
from studio.core.model.io.tensors import all_tensors, replace_tensors

DUPLICATE_SUFFIX = "__duplicate_"  # added to a tensor name that the file defines again
UNKNOWN_TYPE_KEY = "model_studio.unknown_type"  # in the metadata of a tensor that is kept as plain bytes
MAP_TYPE_DOMAIN = "model_studio.map"  # onnx_ir has no map type, so one travels as an opaque type
MAX_SPARSE_ELEMENTS = 2**27  # elements; onnx_ir holds only dense tensors, so a sparse one is filled in
# The value fields of an attribute, in the order of their types' numbers, from 1.
_VALUE_FIELDS = ("f", "i", "s", "t", "g", "floats", "ints", "strings", "tensors", "graphs")
_ATTRIBUTE_TYPES = {name: number for number, name in enumerate(_VALUE_FIELDS, 1)}

# What it would warn of on the terminal is listed among the problems.
logging.getLogger("onnx_ir.serde").setLevel(logging.ERROR)


def parse(data: bytes) -> onnx.ModelProto:
    """Parse a model, escaping the bytes of any string that is not UTF-8."""
    proto = onnx.ModelProto.FromString(data)
    for message in () if has_only_utf8(data) else messages_in(proto):
        for field, content in message.ListFields():
            if field.type == field.TYPE_STRING and isinstance(content, bytes):
                setattr(message, field.name, _decode(content))
            elif field.type == field.TYPE_STRING and not isinstance(content, str):
                content[:] = [_decode(text) if isinstance(text, bytes) else text for text in content]
    return proto


def deserialize(proto: onnx.ModelProto) -> ir.Model:
    """Repairs `proto`, in place, only if it needs it. Raises if that is not enough."""
    model = _deserialize_with_repairs(proto)
    replace_tensors(model, wrap_if_damaged)
    return model


def _deserialize_with_repairs(proto: onnx.ModelProto) -> ir.Model:
    try:
        model = ir.serde.deserialize_model(proto)
        if not proto.graph.sparse_initializer and _is_well_formed(model):
            return model
    except (ir.serde.SerdeError, TypeError, ValueError):
        pass
    for message in messages_in(proto.graph):
        if isinstance(message, onnx.AttributeProto):
            message.ClearField("ref_attr_name")
    for message in messages_in(proto):
        _repair(message)
    for graph in proto_graphs(proto):
        _rename_duplicates(graph)
    function_outputs = {(f.domain, f.name, f.overload): list(f.output) for f in proto.functions}
    for function in proto.functions:
        defined = {*function.input, *(name for node in function.node for name in node.output)}
        function.output[:] = [name for name in function.output if name in defined]
    model = ir.serde.deserialize_model(proto)
    for ir_function, names in zip(model.functions.values(), function_outputs.values(), strict=False):
        known = {value.name: value for value in ir_function.outputs}
        ir_function.outputs[:] = [known.get(name) or ir.Value(name=name) for name in names]
    return model


def restore_maps(proto: onnx.ModelProto) -> None:
    for message in messages_in(proto):
        if isinstance(message, onnx.TypeProto) and message.opaque_type.domain == MAP_TYPE_DOMAIN:
            message.map_type.ParseFromString(bytes.fromhex(message.opaque_type.name))


def _is_well_formed(model: ir.Model) -> bool:
    """Check dtypes and attribute types, and that reference attributes occur only inside functions."""
    main = set(graphs_in(model.graph))
    return all(tensor.dtype in KNOWN_TYPES for tensor in all_tensors(model)) and all(
        graph not in main if attribute.is_ref() else attribute.type is not ir.AttributeType.UNDEFINED
        for graph in all_graphs(model)
        for node in graph
        for attribute in node.attributes.data.values()
    )


def _repair(message: Message) -> None:
    if isinstance(message, onnx.GraphProto):
        message.initializer.extend(_densify(sparse) for sparse in message.sparse_initializer)
        del message.sparse_initializer[:]
    elif isinstance(message, onnx.AttributeProto):
        _repair_attribute(message)
    elif isinstance(message, onnx.TensorProto) and message.data_type not in KNOWN_TYPES:
        message.metadata_props.add(key=UNKNOWN_TYPE_KEY, value=str(message.data_type))
        message.data_type, message.dims[:] = onnx.TensorProto.UINT8, [len(message.raw_data)]
    elif isinstance(message, onnx.TypeProto) and message.HasField("map_type"):
        contents = message.map_type.SerializeToString().hex()
        message.opaque_type.domain, message.opaque_type.name = MAP_TYPE_DOMAIN, contents
    elif isinstance(message, onnx.ValueInfoProto) and not _is_known_type(message.type):
        message.ClearField("type")


def _decode(text: bytes) -> str:
    return text.decode(errors="backslashreplace")  # different names stay different


def _is_known_type(type_proto: onnx.TypeProto) -> bool:
    which = type_proto.WhichOneof("value")
    if which in ("sequence_type", "optional_type"):
        return _is_known_type(getattr(type_proto, which).elem_type)
    return which is not None and ("tensor" not in which or getattr(type_proto, which).elem_type in KNOWN_TYPES)


def _repair_attribute(attribute: onnx.AttributeProto) -> None:
    if attribute.HasField("sparse_tensor"):
        attribute.t.CopyFrom(_densify(attribute.sparse_tensor))
        attribute.ClearField("sparse_tensor")
        attribute.ClearField("type")
        attribute.name = "value" if attribute.name == "sparse_value" else attribute.name
    if attribute.type == onnx.AttributeProto.UNDEFINED and not attribute.ref_attr_name:
        filled = (_ATTRIBUTE_TYPES.get(field.name) for field, _ in attribute.ListFields())
        attribute.type = next(filter(None, filled), onnx.AttributeProto.INTS)  # type: ignore[assignment]
    if attribute.type == onnx.AttributeProto.TENSOR and not attribute.ref_attr_name:
        attribute.t.SetInParent()


def _densify(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    if math.prod(sparse.dims) > MAX_SPARSE_ELEMENTS:
        raise ValueError(f"a sparse tensor stands for more than {MAX_SPARSE_ELEMENTS:,} numbers, which is the limit")
    if not has_complete_data(sparse.values) or not has_complete_data(sparse.indices):
        raise ValueError("a sparse tensor is incomplete")
    values, indices = onnx.numpy_helper.to_array(sparse.values), onnx.numpy_helper.to_array(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return onnx.numpy_helper.from_array(dense, sparse.values.name)


def _rename_duplicates(graph: Body) -> None:
    """Restore SSA form. Each node reads the latest definition before it."""
    if isinstance(graph, onnx.GraphProto):
        counts = {value.name: 1 for value in graph.input} | {tensor.name: 1 for tensor in graph.initializer}
    else:
        counts = dict.fromkeys(graph.input, 1)
    latest: dict[str, str] = {}
    for node in graph.node:
        _rename_inputs(node, latest)
        for index, name in enumerate(node.output):
            counts[name] = counts.get(name, 0) + 1
            if name and counts[name] > 1:
                node.output[index] = latest[name] = f"{name}{DUPLICATE_SUFFIX}{counts[name]}"
    if isinstance(graph, onnx.GraphProto):
        for output in graph.output:
            output.name = latest.get(output.name, output.name)
    else:
        graph.output[:] = [latest.get(name, name) for name in graph.output]


def _rename_inputs(node: onnx.NodeProto, latest: dict[str, str]) -> None:
    if latest:
        node.input[:] = [latest.get(name, name) for name in node.input]
        for body in proto_bodies(node):
            own = {*(value.name for value in body.input), *(name for inner in body.node for name in inner.output)}
            for inner in body.node:
                _rename_inputs(inner, {name: renamed for name, renamed in latest.items() if name not in own})
