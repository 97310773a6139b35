"""Saves a model atomically, streaming its weights from wherever they lie."""

import io
import itertools
import os
from collections.abc import Callable
from pathlib import Path

import onnx
import onnx_ir as ir

from studio.core.jobs import StudioError, atomic_write, report
from studio.core.model.io.protobuf import Field, Reader, field_header
from studio.core.model.io.reading import open_model
from studio.core.model.io.skeleton import Skeleton, pack
from studio.core.model.io.splicing import Piece, size_of, splice
from studio.core.model.io.tensors import StoredTensor, all_tensors
from studio.core.model.io.weight_files import WeightFile

SINGLE_FILE_LIMIT = 2**31 - 2**20  # protobuf refuses messages of 2 GiB
_RAW_DATA = 9
_PAGE = 4096
_MAX_UNSYNCED_BYTES = 256 << 20  # fsync shows no progress and cannot be cancelled, so it is done in parts


def save_model(
    model: ir.Model,
    path: Path | str,
    before_replacing: Callable[[Path], object] = lambda written: None,
    single_file_limit: int = SINGLE_FILE_LIMIT,
) -> list[Path]:
    """Writes the model, with its weights in `<path>.data` if it is too large for one file. Returns the files written.

    `before_replacing` is shown the finished file under its temporary name; if it raises, `path` stays as it was.
    Saving over a file that any open model reads from is safe.
    """
    path = Path(path)
    skeleton = pack(model)
    pieces = _splice(skeleton, _embedded)
    if size_of(pieces) > single_file_limit:
        return _save_with_external_data(skeleton, path.resolve(), before_replacing)
    with atomic_write(path) as partial:
        _write(pieces, partial, path.name)
        before_replacing(partial)
        WeightFile.preserve(path)
    return [path]


def _save_with_external_data(skeleton: Skeleton, path: Path, before_replacing: Callable[[Path], object]) -> list[Path]:
    # The old model must keep its own data until the new one has replaced it, so the data takes a name that is free.
    names = itertools.chain([f"{path.name}.data"], (f"{path.name}.{n}.data" for n in itertools.count(2)))
    data_path = next(path.with_name(name) for name in names if not path.with_name(name).exists())
    data: list[Piece] = []
    data_size = 0

    def external(proto: onnx.TensorProto, tensor: StoredTensor) -> list[Piece]:
        nonlocal data_size
        padding = bytes(-data_size % _PAGE)
        data.extend([padding, tensor])
        offset = data_size + len(padding)
        data_size = offset + tensor.nbytes
        proto.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", data_path.name), ("offset", offset), ("length", tensor.nbytes)):
            proto.external_data.add(key=key, value=str(value))
        return [proto.SerializeToString()]

    pieces = _splice(skeleton, external)
    outdated = _own_data_files(path)
    try:
        with atomic_write(path) as partial:
            with atomic_write(data_path) as partial_data:
                _write(data, partial_data, path.name)
            _write(pieces, partial, path.name)
            before_replacing(partial)
            for old in (path, *outdated):
                WeightFile.preserve(old)
    except BaseException:
        data_path.unlink(missing_ok=True)
        raise
    for old in outdated:
        old.unlink(missing_ok=True)
    return [path, data_path]


def _own_data_files(path: Path) -> list[Path]:
    """Return the data files named after `path` that the model now saved there uses."""
    try:
        tensors = all_tensors(open_model(path))
    except StudioError:
        return []
    files = {tensor.file.path for tensor in tensors if isinstance(tensor, StoredTensor)}
    return [file for file in files if file.name.startswith(f"{path.name}.") and file.suffix == ".data"]


def _embedded(proto: onnx.TensorProto, tensor: StoredTensor) -> list[Piece]:
    return [proto.SerializeToString(), field_header(_RAW_DATA, tensor.nbytes), tensor]


def _splice(skeleton: Skeleton, serialize: Callable[[onnx.TensorProto, StoredTensor], list[Piece]]) -> list[Piece]:
    """Return the skeleton's bytes, with each stored tensor serialized by `serialize`."""
    source = skeleton.proto

    def rewrite(field: Field) -> list[Piece]:
        proto = onnx.TensorProto.FromString(source[field.body : field.end])
        if proto.data_location != onnx.TensorProto.EXTERNAL:
            return [source[field.body : field.end]]
        reference = {entry.key: entry.value for entry in proto.external_data}
        file, offset = skeleton.files[reference["location"]], int(reference["offset"])
        proto.ClearField("external_data")
        proto.ClearField("data_location")
        tensor = StoredTensor(file, offset, ir.DataType(proto.data_type), ir.Shape(proto.dims), proto.name)
        return serialize(proto, tensor)

    def holds_stored_tensor(field: Field) -> bool:
        return source.find(b"location", field.body, field.end) >= 0

    return splice(Reader(io.BytesIO(source)), len(source), holds_stored_tensor, rewrite)


def _write(pieces: list[Piece], path: Path, title: str) -> None:
    total, synced = size_of(pieces) or 1, 0
    with path.open("wb") as file:
        for piece in pieces:
            if isinstance(piece, bytes):
                file.write(piece)
            else:
                report(f"Saving {title}", file.tell() / total)
                piece.tofile(file)
            if file.tell() - synced > _MAX_UNSYNCED_BYTES:
                os.fsync(file.fileno())
                synced = file.tell()
