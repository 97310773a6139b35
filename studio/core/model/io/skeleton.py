"""A model without its large weights: the form in which it crosses to a worker and waits in the undo history."""

import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir

from studio.core.jobs import StudioError, wire
from studio.core.model.io.protos import proto_graphs
from studio.core.model.io.reading import gc_paused, root_cause
from studio.core.model.io.sanitize import MAP_TYPE_DOMAIN, deserialize, restore_maps
from studio.core.model.io.tensors import replace_tensors, store_weights, stored_like, stored_tensors
from studio.core.model.io.weight_files import Stamp, WeightFile

# Serializing writes each value's name into its tensor, which other versions of the model share under other names.
_serialize_lock = threading.Lock()


class PackError(StudioError):
    """onnx_ir reads some faulty models that it cannot write."""


@dataclass(frozen=True)
class Skeleton:
    proto: bytes  # a ModelProto whose large tensors are external data, by absolute path
    files: dict[str, WeightFile]  # by that path


def pack(model: ir.Model) -> Skeleton:
    store_weights(model)
    files = {tensor.location: tensor.file for tensor in stored_tensors(model)}
    with _serialize_lock:
        try:
            proto = ir.serde.serialize_model(model)
        except ir.serde.SerdeError as error:
            raise PackError(f"The model is too damaged to work on: {root_cause(error)}", "Export it again.") from error
    data = proto.SerializeToString()
    if MAP_TYPE_DOMAIN.encode() in data:
        restore_maps(proto)
        data = proto.SerializeToString()
    return Skeleton(data, files)


def unpack(skeleton: Skeleton) -> ir.Model:
    return from_proto(onnx.ModelProto.FromString(skeleton.proto), skeleton.files)


def from_proto(proto: onnx.ModelProto, files: dict[str, WeightFile]) -> ir.Model:
    """Deserialize a skeleton's proto, which another tool may have changed."""

    def attach(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        return stored_like(files[os.fspath(tensor.location)], tensor.offset or 0, tensor)

    with gc_paused():
        model = deserialize(proto)
        if files:
            replace_tensors(model, attach)
    return model


def external_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Return the tensors of a skeleton's proto that point into files."""
    graphs = proto_graphs(proto)
    tensors = [tensor for graph in graphs if isinstance(graph, onnx.GraphProto) for tensor in graph.initializer]
    tensors += [t for graph in graphs for node in graph.node for a in node.attribute for t in (a.t, *a.tensors)]
    return (tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL)


def copy_model(model: ir.Model) -> ir.Model:
    """Return a copy that can be changed freely. The weights are shared, not copied."""
    try:
        with gc_paused():
            return model.clone()
    except RuntimeError:  # onnx_ir clones only sorted graphs without dangling inputs
        return unpack(pack(model))


def _file_of(reference: tuple[Path, Stamp | None]) -> WeightFile:
    return WeightFile.at(*reference)


wire.register(WeightFile, WeightFile.locate, _file_of)
wire.register(ir.Model, pack, unpack)
