"""Gets any ONNX file into onnx_ir, which refuses some valid files and many faulty ones.

A repair changes as little as it can. One that loses something leaves a trace that is listed among the problems.
"""

import logging
import math
from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import Message

DUPLICATE_MARK = "__duplicate_"  # added to a tensor name that the file defines again
UNKNOWN_TYPE_KEY = "model_studio.unknown_type"  # in the metadata of a tensor that is kept as plain bytes
DISGUISE_DOMAIN = "model_studio.map"  # onnx_ir has no map type, so one travels as an opaque type
LARGEST_SPARSE = 2**27  # elements; onnx_ir holds only dense tensors, so a sparse one is filled in
_KNOWN_TYPES = frozenset(ir.DataType) - {ir.DataType.UNDEFINED}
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

Body = onnx.GraphProto | onnx.FunctionProto

# What it would warn of on the terminal is listed among the problems.
logging.getLogger("onnx_ir.serde").setLevel(logging.ERROR)


def deserialize(proto: onnx.ModelProto) -> ir.Model:
    """Repairs `proto`, in place, only if it needs it. Raises SerdeError if that is not enough."""
    try:
        model = ir.serde.deserialize_model(proto)
        if not proto.graph.sparse_initializer and _is_sound(model):
            return model
    except (ir.serde.SerdeError, TypeError, ValueError):
        pass
    for message in _messages(proto):
        _repair(message)
    for graph in proto_graphs(proto):
        _rename_duplicates(graph)
    results = [list(function.output) for function in proto.functions]
    for function in proto.functions:
        defined = {*function.input, *(name for node in function.node for name in node.output)}
        function.output[:] = [name for name in function.output if name in defined]
    model = ir.serde.deserialize_model(proto)
    for made, names in zip(model.functions.values(), results, strict=False):
        known = {value.name: value for value in made.outputs}
        made.outputs[:] = [known.get(name) or ir.Value(name=name) for name in names]
    return model


def restore_maps(proto: onnx.ModelProto) -> None:
    for message in _messages(proto):
        if isinstance(message, onnx.TypeProto) and message.opaque_type.domain == DISGUISE_DOMAIN:
            message.map_type.ParseFromString(bytes.fromhex(message.opaque_type.name))


def proto_graphs(model: onnx.ModelProto) -> list[Body]:
    """In the order of `all_places`."""
    graphs: list[Body] = [model.graph, *model.functions]
    for graph in graphs:
        graphs += [body for node in graph.node if node.attribute for body in proto_bodies(node)]
    return graphs


def proto_bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [body for a in node.attribute for body in ([a.g] if a.type == a.GRAPH and not a.ref_attr_name else a.graphs)]


def _is_sound(model: ir.Model) -> bool:
    """Protobuf hands over bytes where text is not UTF-8."""
    texts: list[object] = [model.doc_string, model.producer_name, model.producer_version, *model.opset_imports]
    texts += [text for entry in model.metadata_props.items() for text in entry]
    texts += [text for identifier in model.functions for text in identifier]
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    for graph in graphs:
        texts += [text for value in (*graph.inputs, *graph.outputs) for text in (value.name, value.doc_string)]
        texts += [graph.name, *graph.initializers, *graph.opset_imports]
        tensors = [value.const_value for value in graph.initializers.values()]
        for node in graph:
            texts += (node.name, node.op_type, node.domain, node.doc_string, *[value.name for value in node.outputs])
            texts += [value.name for value in node.inputs if value is not None]
            for name, attribute in node.attributes.data.items():
                texts.append(name)
                if attribute.is_ref():
                    continue
                if attribute.type is ir.AttributeType.UNDEFINED:
                    return False
                if attribute.type is ir.AttributeType.GRAPH:
                    graphs.append(attribute.value)
                elif attribute.type is ir.AttributeType.TENSOR:
                    tensors.append(attribute.value)
        if any(tensor is not None and tensor.dtype == ir.DataType.UNDEFINED for tensor in tensors):
            return False
    return bytes not in set(map(type, texts))


def _messages(message: Message) -> Iterator[Message]:
    yield message
    for field, content in message.ListFields():
        if field.message_type is not None:
            for inner in [content] if isinstance(content, Message) else content:
                yield from _messages(inner)


def _repair(message: Message) -> None:
    for field, content in message.ListFields():
        if field.type == field.TYPE_STRING and isinstance(content, bytes):
            setattr(message, field.name, _as_text(content))
        elif field.type == field.TYPE_STRING and not isinstance(content, str):
            content[:] = [_as_text(text) if isinstance(text, bytes) else text for text in content]

    if isinstance(message, onnx.GraphProto):
        message.initializer.extend(_dense(sparse) for sparse in message.sparse_initializer)
        del message.sparse_initializer[:]
    elif isinstance(message, onnx.AttributeProto):
        _repair_attribute(message)
    elif isinstance(message, onnx.TensorProto) and message.data_type not in _KNOWN_TYPES:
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
    return which is not None and ("tensor" not in which or getattr(kind, which).elem_type in _KNOWN_TYPES)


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
