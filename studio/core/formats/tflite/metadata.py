"""Reads a file's metadata: the preprocessing of its images, its class names, and Ultralytics' entries."""

import json
import struct
import zipfile
from pathlib import Path

import numpy as np
from flatbuffers import number_types, table

from studio.core.data import Preprocessing, find_image_input
from studio.core.formats.tflite.network import Network, Quantization
from studio.core.formats.tflite.selection import Selection
from studio.core.tasks.facts import parse_literal

# Fields of the metadata's own flatbuffer, whose schema LiteRT does not ship.
_GRAPHS, _INPUTS, _PROCESSING = 3, 2, 4
_KIND, _SETTINGS, _NORMALIZATION = 0, 1, 1
_MAX_ENTRY_BYTES = 16 << 20
_EXPORT_KEYS = ("author", "version", "license", "task", "head", "stride", "imgsz", "names", "kpt_shape", "end2end")


def preprocessing(network: Network, part: Selection, recorded: Preprocessing | None) -> Preprocessing | None:
    """Return the image preprocessing. For a quantized input, it gives the stored integers directly."""
    if recorded:
        picture = find_image_input(list(part.inputs.values()), recorded)
        stored = (tensor.quantization for tensor in part.inputs if picture and tensor.name == picture.spec.name)
        qparams = next(stored, None) if network.records.has_integer_inputs else None
        return _for_integers(recorded, qparams) if qparams else recorded
    images = [tensor for tensor in part.inputs if len(tensor.shape) == 4 and tensor.shape[-1] in (1, 3, 4)]
    if not images:
        return None
    image = images[0]
    scaling = _normalization(network.metadata.get("TFLITE_METADATA", b""), part.graph.inputs.index(image))
    if scaling is None:
        # Quantized images use the whole range of their type.
        is_signed_rgb = image.dtype == np.int8 and image.shape[-1] == 3
        if image.dtype != np.uint8 and not is_signed_rgb:
            return None
        return Preprocessing(layout="NHWC", mean=(128.0 * is_signed_rgb,), std=(1.0,))
    record = Preprocessing(layout="NHWC", mean=tuple(scaling[0].tolist()), std=tuple(scaling[1].tolist()))
    return _for_integers(record, image.quantization or Quantization(np.ones(1), np.zeros(1)))


def _for_integers(record: Preprocessing, qparams: Quantization) -> Preprocessing:
    mean, std = np.broadcast_arrays(*(((0.0,), (1.0,)) if record.in_graph else (record.mean, record.std)))
    std = std * qparams.scale[0]
    mean = mean - qparams.zero_point[0] * std
    return record.replace(mean=tuple(mean.round(4).tolist()), std=tuple(std.round(6).tolist()))


def class_names(path: Path) -> list[str]:
    return _appended_text(path, "label").rstrip().splitlines()


def export_metadata(path: Path) -> dict[str, str]:
    """What Ultralytics records, in the form that its ONNX files have. The file is JSON, or a Python literal."""
    text = _appended_text(path, "meta")
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError):
        entries = parse_literal(text)
    return {key: str(entries[key]) for key in _EXPORT_KEYS if key in entries} if isinstance(entries, dict) else {}


def _appended_text(path: Path, word: str) -> str:
    """The first file with `word` in its name, from the zip archive that is appended to the model."""
    try:
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                if word in entry.filename.lower() and entry.file_size <= _MAX_ENTRY_BYTES:
                    return archive.read(entry).decode("utf-8-sig")
    except (zipfile.BadZipFile, UnicodeDecodeError):
        pass
    return ""


def _normalization(data: bytes, position: int) -> tuple[np.ndarray, np.ndarray] | None:
    try:
        root = table.Table(data, struct.unpack_from("<I", data)[0])
        for unit in _tables(_tables(_tables(root, _GRAPHS)[0], _INPUTS)[position], _PROCESSING):
            if unit.GetSlot(_slot(_KIND), 0, number_types.Uint8Flags) == _NORMALIZATION:
                settings = table.Table(data, unit.Indirect(unit.Pos + unit.Offset(_slot(_SETTINGS))))
                mean, std = (
                    settings.GetVectorAsNumpy(number_types.Float32Flags, settings.Offset(_slot(field))).astype(float)
                    for field in (0, 1)
                )
                return (mean, std) if mean.size and std.size and std.all() else None
    except (struct.error, IndexError, TypeError, ValueError):
        pass  # the model is of use without its metadata
    return None


def _slot(field: int) -> int:
    return 4 + 2 * field


def _tables(owner: table.Table, field: int) -> list[table.Table]:
    offset = owner.Offset(_slot(field))
    count = owner.VectorLen(offset) if offset else 0
    return [table.Table(owner.Bytes, owner.Indirect(owner.Vector(offset) + 4 * at)) for at in range(count)]
