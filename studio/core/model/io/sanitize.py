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
from studio.core.model.io.integrity import KNOWN_TYPES, has_only_utf8, is_filled, marked_if_damaged
from studio.core.model.io.protos import Body, messages_in, proto_bodies, proto_graphs
from studio.core.model.io.tensors import all_tensors, replace_tensors

DUPLICATE_MARK = "__duplicate_"  # added to a tensor name that the file defines again
UNKNOWN_TYPE_KEY = "model_studio.unknown_type"  # in the metadata of a tensor that is kept as plain bytes
DISGUISE_DOMAIN = "model_studio.map"  # onnx_ir has no map type, so one travels as an opaque type
LARGEST_SPARSE = 2**27  # elements; onnx_ir holds only dense tensors, so a sparse one is filled in
_ATTRIBUTE_TYPES = {
    "f": 1,
    "i": 2,
    "s": 3,
    "t": 4,
    "g": 5,
    "floats": 6,
    "ints": 7,
    "strings": 8,
    "tensors": 9,
    "graphs": 10,
}


# What it would warn of on the terminal is listed among the problems.
logging.getLogger("onnx_ir.serde").setLevel(logging.ERROR)


def parse(data: bytes) -> onnx.ModelProto:
    """With escapes for the bytes of any text that is not UTF-8."""
    proto = onnx.ModelProto.FromString(data)
    for message in () if has_only_utf8(data) else messages_in(proto):
        for field, content in message.ListFields():
            if field.type == field.TYPE_STRING and isinstance(content, bytes):
                setattr(message, field.name, _as_text(content))
            elif field.type == field.TYPE_STRING and not isinstance(content, str):
                content[:] = [_as_text(text) if isinstance(text, bytes) else text for text in content]
    return proto


def deserialize(proto: onnx.ModelProto) -> ir.Model:
    """Repairs `proto`, in place, only if it needs it. Raises if that is not enough."""
    model = _repaired(proto)
    replace_tensors(model, marked_if_damaged)
    return model


def _repaired(proto: onnx.ModelProto) -> ir.Model:
    try:
        model = ir.serde.deserialize_model(proto)
        if not proto.graph.sparse_initializer and _is_sound(model):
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
    results = {(f.domain, f.name, f.overload): list(f.output) for f in proto.functions}
    for function in proto.functions:
        defined = {*function.input, *(name for node in function.node for name in node.output)}
        function.output[:] = [name for name in function.output if name in defined]
    model = ir.serde.deserialize_model(proto)
    for made, names in zip(model.functions.values(), results.values(), strict=False):
        known = {value.name: value for value in made.outputs}
        made.outputs[:] = [known.get(name) or ir.Value(name=name) for name in names]
    return model


def restore_maps(proto: onnx.ModelProto) -> None:
    for message in messages_in(proto):
        if isinstance(message, onnx.TypeProto) and message.opaque_type.domain == DISGUISE_DOMAIN:
            message.map_type.ParseFromString(bytes.fromhex(message.opaque_type.name))


def _is_sound(model: ir.Model) -> bool:
    """Only inside a function can an attribute refer to the caller's."""
    main = set(graphs_in(model.graph))
    return all(tensor.dtype in KNOWN_TYPES for tensor in all_tensors(model)) and all(
        graph not in main if attribute.is_ref() else attribute.type is not ir.AttributeType.UNDEFINED
        for graph in all_graphs(model)
        for node in graph
        for attribute in node.attributes.data.values()
    )


def _repair(message: Message) -> None:
    if isinstance(message, onnx.GraphProto):
        message.initializer.extend(_dense(sparse) for sparse in message.sparse_initializer)
        del message.sparse_initializer[:]
    elif isinstance(message, onnx.AttributeProto):
        _repair_attribute(message)
    elif isinstance(message, onnx.TensorProto) and message.data_type not in KNOWN_TYPES:
        message.metadata_props.add(key=UNKNOWN_TYPE_KEY, value=str(message.data_type))
        message.data_type, message.dims[:] = onnx.TensorProto.UINT8, [len(message.raw_data)]
    elif isinstance(message, onnx.TypeProto) and message.HasField("map_type"):
        contents = message.map_type.SerializeToString().hex()
        message.opaque_type.domain, message.opaque_type.name = DISGUISE_DOMAIN, contents
    elif isinstance(message, onnx.ValueInfoProto) and not _is_known(message.type):
        message.ClearField("type")


def _as_text(text: bytes) -> str:
    return text.decode(errors="backslashreplace")  # different names stay different


def _is_known(kind: onnx.TypeProto) -> bool:
    which = kind.WhichOneof("value")
    if which in ("sequence_type", "optional_type"):
        return _is_known(getattr(kind, which).elem_type)
    return which is not None and ("tensor" not in which or getattr(kind, which).elem_type in KNOWN_TYPES)


def _repair_attribute(attribute: onnx.AttributeProto) -> None:
    if attribute.HasField("sparse_tensor"):
        attribute.t.CopyFrom(_dense(attribute.sparse_tensor))
        attribute.ClearField("sparse_tensor")
        attribute.ClearField("type")
        attribute.name = "value" if attribute.name == "sparse_value" else attribute.name
    if attribute.type == onnx.AttributeProto.UNDEFINED and not attribute.ref_attr_name:
        filled = (_ATTRIBUTE_TYPES.get(field.name) for field, _ in attribute.ListFields())
        attribute.type = next(filter(None, filled), onnx.AttributeProto.INTS)  # type: ignore[assignment]
    if attribute.type == onnx.AttributeProto.TENSOR and not attribute.ref_attr_name:
        attribute.t.SetInParent()


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    if math.prod(sparse.dims) > LARGEST_SPARSE:
        raise ValueError(f"a sparse tensor stands for more than {LARGEST_SPARSE:,} numbers, which is the limit")
    if not is_filled(sparse.values) or not is_filled(sparse.indices):
        raise ValueError("a sparse tensor is incomplete")
    values, indices = onnx.numpy_helper.to_array(sparse.values), onnx.numpy_helper.to_array(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return onnx.numpy_helper.from_array(dense, sparse.values.name)


def _rename_duplicates(graph: Body) -> None:
    """Each node reads the latest definition before it, as a program would."""
    if isinstance(graph, onnx.GraphProto):
        counts = {value.name: 1 for value in graph.input} | {tensor.name: 1 for tensor in graph.initializer}
    else:
        counts = dict.fromkeys(graph.input, 1)
    latest: dict[str, str] = {}
    for node in graph.node:
        _redirect(node, latest)
        for index, name in enumerate(node.output):
            counts[name] = counts.get(name, 0) + 1
            if name and counts[name] > 1:
                node.output[index] = latest[name] = f"{name}{DUPLICATE_MARK}{counts[name]}"
    if isinstance(graph, onnx.GraphProto):
        for output in graph.output:
            output.name = latest.get(output.name, output.name)
    else:
        graph.output[:] = [latest.get(name, name) for name in graph.output]


def _redirect(node: onnx.NodeProto, latest: dict[str, str]) -> None:
    if latest:
        node.input[:] = [latest.get(name, name) for name in node.input]
        for body in proto_bodies(node):
            own = {*(value.name for value in body.input), *(name for inner in body.node for name in inner.output)}
            for inner in body.node:
                _redirect(inner, {name: renamed for name, renamed in latest.items() if name not in own})
