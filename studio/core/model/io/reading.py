"""Opens an ONNX file without reading its weights."""

import contextlib
import gc
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import onnx
import onnx_ir as ir

from studio.core.jobs import StudioError
from studio.core.model.io.file_checks import check_model_file
from studio.core.model.io.integrity import KNOWN_TYPES, check_functions, is_valid_shape
from studio.core.model.io.protobuf import BYTES, Field, Reader, TruncatedMessage
from studio.core.model.io.sanitize import deserialize, parse
from studio.core.model.io.splicing import Piece, splice
from studio.core.model.io.tensors import LARGE_TENSOR_BYTES, replace_tensors, stored_like
from studio.core.model.io.weight_files import WeightFile

_RAW_DATA = 9
# Packed float_data and double_data hold the same bytes as raw_data would.
_PLAIN_FIELDS = {4: onnx.TensorProto.FLOAT, 10: onnx.TensorProto.DOUBLE}


def open_model(path: Path | str) -> ir.Model:
    """Open a model. Its large tensors point into its own file or its external data."""
    model_path = Path(path)
    check_model_file(model_path)
    own_file = WeightFile.at(model_path)
    with gc_paused(), _reporting_damage(model_path):
        proto = _read_skeleton(own_file)
        check_functions(proto)
        model = deserialize(proto)
        files = {own_file.path.name: own_file}
        replace_tensors(model, lambda tensor: _attach(tensor, model_path, files))
    return model


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would double the time that building a large graph takes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (StudioError, OSError):
        raise
    except TruncatedMessage as error:
        raise StudioError(
            f"{path.name} is cut short, or is not an ONNX model.", "Copy or download it again.", str(error)
        ) from error
    except Exception as error:  # protobuf, onnx and onnx_ir raise every kind
        raise StudioError(
            f"{path.name} is damaged, or is not an ONNX model: {root_cause(error).rstrip('.')}.",
            "Export or download it again.",
            repr(error)[:1000],
        ) from error


def _read_skeleton(own_file: WeightFile) -> onnx.ModelProto:
    with own_file.open() as file:
        reader = Reader(file)
        pieces = splice(
            reader,
            os.fstat(file.fileno()).st_size,
            lambda field: field.end - field.body >= LARGE_TENSOR_BYTES,
            lambda field: _without_data(reader, field, own_file.path.name),
        )
    proto = parse(b"".join(cast(list[bytes], pieces)))
    if not proto.HasField("graph"):
        raise ValueError("it holds no graph")
    return proto


def _without_data(reader: Reader, tensor: Field, location: str) -> list[Piece]:
    """Serialize the tensor with its data replaced by an external reference into the same file."""
    fields = reader.fields(tensor.body, tensor.end)
    data = next((f for f in fields if f.wire_type == BYTES and f.number in (_RAW_DATA, *_PLAIN_FIELDS)), None)
    if data is not None:
        proto = onnx.TensorProto.FromString(reader.read(tensor.body, data.start) + reader.read(data.end, tensor.end))
        is_plain = _PLAIN_FIELDS.get(data.number, proto.data_type) == proto.data_type
        has_other_data = proto.HasField("raw_data") or proto.external_data
        if is_plain and not has_other_data and _size_matches(proto, data):
            proto.data_location = onnx.TensorProto.EXTERNAL
            proto.external_data.add(key="location", value=location)
            proto.external_data.add(key="offset", value=str(data.body))
            return [proto.SerializeToString()]
    return [reader.read(tensor.body, tensor.end)]


def _size_matches(proto: onnx.TensorProto, data: Field) -> bool:
    if proto.data_type not in KNOWN_TYPES - {ir.DataType.STRING} or not is_valid_shape(tuple(proto.dims)):
        return False
    return math.ceil(math.prod(proto.dims) * ir.DataType(proto.data_type).itemsize) == data.end - data.body


def _attach(tensor: ir.TensorProtocol, model_path: Path, files: dict[str, WeightFile]) -> ir.TensorProtocol:
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor
    is_sized = is_valid_shape(tensor.shape.numpy()) and tensor.dtype != ir.DataType.STRING
    if not is_sized or tensor.length not in (None, 0, tensor.nbytes):
        raise ValueError(f"the length of the external weights {tensor.name!r} does not suit their shape and type")
    location = os.fspath(tensor.location)
    if location not in files:
        files[location] = WeightFile.at(_external_file(model_path, location))
    stored = stored_like(files[location], tensor.offset or 0, tensor)
    if stored.nbytes < LARGE_TENSOR_BYTES:
        # Shape inference must see small tensors, such as the shape that a Reshape takes.
        with contextlib.suppress(StudioError):
            return ir.tensor(stored.numpy(), stored.dtype, stored.name, stored.doc_string)
    return stored


def _external_file(model_path: Path, location: str) -> Path:
    """Resolve a data file. It must lie in the model's folder, or in that of the model's symlink target."""
    folders = (model_path.absolute().parent.resolve(), model_path.resolve().parent)
    candidates = [(folder / location).resolve() for folder in folders] if "\0" not in location else []
    allowed = [path for path in candidates if any(path.is_relative_to(folder) for folder in folders)]
    if not allowed:
        raise StudioError(
            f"{model_path.name} keeps weights in {location!r}, which is outside the model's own folder.",
            "Such a file is never read. Ask for a copy of the model with its weights beside it.",
        )
    return next((path for path in allowed if path.is_file()), allowed[0])


def root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).partition("\n")[0][:300]
