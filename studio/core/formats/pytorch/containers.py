"""The five kinds of file that PyTorch weights come in, read as plain data with lazy tensors."""

import io
import json
import pickle
import struct
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from studio.core.formats.checksums import open_archive
from studio.core.formats.pytorch.pickles import read_pickle
from studio.core.formats.pytorch.tensors import SavedTensor, Storage, numpy_dtype, storage_dtype
from studio.core.jobs import StudioError
from studio.core.model import WeightFile
from studio.core.model.io.file_checks import read_head

Kind = Literal["checkpoint", "TorchScript", "torch.export"]

MAX_HEADER_BYTES = 100 << 20  # bytes of names and settings, not counting the weights
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_SAFETENSORS_DTYPES = {
    "BF16": "bfloat16",
    "BOOL": "bool",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
# torch.export numbers its element types from 1, in this order.
_EXPORT_DTYPES = "uint8 int8 int16 int32 int64 float16 float32 float64 float32 complex64 complex128 bool bfloat16"
_DAMAGE_ERRORS = (
    *(pickle.UnpicklingError, zipfile.BadZipFile, tarfile.TarError, struct.error, zlib.error, EOFError, OSError),
    *(ArithmeticError, AttributeError, LookupError, MemoryError, RuntimeError, StopIteration, TypeError, ValueError),
)


@dataclass(frozen=True)
class Container:
    kind: Kind
    root: Any  # dictionaries, lists, stubs and tensors
    graph: Any = None  # of a torch.export program, as its JSON


def looks_like_pytorch(path: Path) -> bool:
    head = read_head(path)
    if head.startswith(b"PK"):
        return b"/data.pkl" in head[:512]
    return _LEGACY_MAGIC.to_bytes(10, "little") in head[:32] or head[8:10] == b'{"'


def read_container(weights: WeightFile, title: str) -> Container:
    with weights.open() as file:
        head = file.read(512)
        file.seek(0)
        try:
            if head.startswith(b"PK"):
                return _read_zip(file, weights)
            if head[8:9] == b"{":
                return Container("checkpoint", _read_safetensors(file, weights))
            if head[257:262] == b"ustar":
                return Container("checkpoint", _read_tar(file, weights))
            return Container("checkpoint", _read_legacy(file, weights))
        except _DAMAGE_ERRORS as error:
            raise damaged(title, repr(error)) from error


def damaged(title: str, details: str = "") -> StudioError:
    return StudioError(
        f"{title} is cut short or damaged, or was not saved by PyTorch.",
        "Copy or download it again. If it is an archive of several files, unpack it first.",
        details,
    )


def export_dtype(number: int) -> str:
    return _EXPORT_DTYPES.split()[number - 1]


class _Archive:
    """A zip file whose members are all in one folder."""

    def __init__(self, file: IO[bytes], weights: WeightFile) -> None:
        self._file, self._weights, self._zip = file, weights, open_archive(file)
        self.members = {member.filename.partition("/")[2]: member for member in self._zip.infolist()}

    def read(self, name: str) -> bytes:
        if self.members[name].file_size > MAX_HEADER_BYTES:
            raise StudioError(
                f"{self._weights.path.name} holds over {MAX_HEADER_BYTES >> 20} MB of data other than tensors.",
                "Ask for a copy with only the model's state_dict.",
            )
        return self._zip.read(self.members[name])

    def storage(self, name: str, dtype: str) -> Storage:
        member = self.members[name]
        if member.compress_type != zipfile.ZIP_STORED:
            return Storage(self._weights, dtype, 0, member.file_size, member.filename)
        self._file.seek(member.header_offset + 26)
        start = member.header_offset + 30 + sum(struct.unpack("<HH", self._file.read(4)))
        return _storage_at(self._weights, dtype, start, member.file_size)


def _storage_at(weights: WeightFile, dtype: str, start: int, size: int) -> Storage:
    if not 0 <= start <= start + size <= (weights.stamp or (0,))[0]:
        raise EOFError("the weights reach past the end of the file")
    return Storage(weights, dtype, start, size)


def _read_zip(file: IO[bytes], weights: WeightFile) -> Container:
    archive = _Archive(file, weights)
    if "archive_format" in archive.members:
        return _read_exported(archive)
    if "byteorder" in archive.members and archive.read("byteorder") != b"little":
        raise StudioError(
            f"{weights.path.name} was saved on a big-endian computer.", "Save its weights as .safetensors there."
        )
    root = read_pickle(
        io.BytesIO(archive.read("data.pkl")),
        lambda stored: archive.storage(f"data/{stored[2]}", storage_dtype(stored[1].saved_as)),
    )
    return Container("TorchScript" if "constants.pkl" in archive.members else "checkpoint", root)


def _read_exported(archive: _Archive) -> Container:
    program = next(name for name in archive.members if name.startswith("models/"))
    listing = json.loads(archive.read(f"data/weights/{Path(program).stem}_weights_config.json"))["config"]
    tensors = {}
    for name, entry in listing.items():
        if not entry["use_pickle"]:
            layout = entry["tensor_meta"]
            storage = archive.storage(f"data/weights/{entry['path_name']}", export_dtype(layout["dtype"]))
            shape, strides = (tuple(size["as_int"] for size in layout[part]) for part in ("sizes", "strides"))
            tensors[name] = SavedTensor(storage, storage.dtype, shape, layout["storage_offset"]["as_int"], strides)
    return Container("torch.export", tensors, json.loads(archive.read(program))["graph_module"])


def _read_safetensors(file: IO[bytes], weights: WeightFile) -> dict[str, Any]:
    length = _read_integers(file, 1)[0]
    header = json.loads(file.read(min(length, MAX_HEADER_BYTES)))
    root = dict(header.pop("__metadata__", None) or {})
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        storage = _storage_at(weights, _SAFETENSORS_DTYPES[entry["dtype"]], 8 + length + start, end - start)
        root[name] = SavedTensor(storage, storage.dtype, tuple(entry["shape"]))
    return root


def _read_legacy(file: IO[bytes], weights: WeightFile) -> Any:
    """Read the format before PyTorch 1.6: five pickles, then the storages in the order that the last one lists."""
    if read_pickle(file) != _LEGACY_MAGIC:
        raise ValueError("the magic number is missing")
    read_pickle(file)
    read_pickle(file)
    storages: dict[str, Storage] = {}
    views: list[tuple[Storage, Storage, int, int]] = []

    def load_storage(stored: Any) -> Any:
        if stored[0] == "module":
            return stored[1]
        base = storages.setdefault(stored[2], Storage(weights, storage_dtype(stored[1].saved_as)))
        if not stored[5]:
            return base
        views.append((Storage(weights, base.dtype), base, stored[5][1], stored[5][2]))
        return views[-1][0]

    root = read_pickle(file, load_storage)
    for key in read_pickle(file):
        _locate_next(file, storages[key])
    for view in views:
        _locate_view(*view)
    return root


def _read_tar(file: IO[bytes], weights: WeightFile) -> Any:
    """Read the oldest format, in which torchvision's original ResNets were published."""
    with tarfile.open(fileobj=file, mode="r:") as archive:
        starts = {member.name: member.offset_data for member in archive}
    stored: dict[int, Any] = {}
    file.seek(starts["storages"])
    for _ in range(read_pickle(file)):
        key, _device, kind = read_pickle(file)
        stored[key] = Storage(weights, storage_dtype(kind.saved_as))
        _locate_next(file, stored[key])
    for key, base, offset, count in read_pickle(file):
        stored[key] = Storage(weights, stored[base].dtype)
        _locate_view(stored[key], stored[base], offset, count)
    file.seek(starts["tensors"])
    for _ in range(read_pickle(file)):
        key, storage, _kind = read_pickle(file)
        (rank,) = struct.unpack("<i4x", file.read(8))
        shape, strides, (offset,) = (_read_integers(file, count) for count in (rank, rank, 1))
        stored[key] = SavedTensor(stored[storage], stored[storage].dtype, shape, offset, strides)
    file.seek(starts["pickle"])
    return read_pickle(file, lambda key: key[0] if isinstance(key, tuple) else stored[int(key)])


def _read_integers(file: IO[bytes], count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}q", file.read(8 * count))


def _locate_next(file: IO[bytes], storage: Storage) -> None:
    """Record the offset and size of the next storage in the file, and skip over it."""
    size = _read_integers(file, 1)[0] * numpy_dtype(storage.dtype).itemsize
    storage.start, storage.size = _storage_at(storage.file, storage.dtype, file.tell(), size).start, size
    file.seek(size, io.SEEK_CUR)


def _locate_view(view: Storage, base: Storage, offset: int, count: int) -> None:
    width = numpy_dtype(base.dtype).itemsize
    view.start = _storage_at(base.file, base.dtype, base.start + offset * width, count * width).start
    view.size = count * width
