"""What a file says about its use: how pictures are scaled, and what its classes are called."""

import struct
import zipfile
from pathlib import Path

import numpy as np
from flatbuffers import number_types, table

from studio.core.data import Preprocessing
from studio.core.formats.tflite.network import Network
from studio.core.formats.tflite.selection import Part

# Fields of the metadata's own flatbuffer, whose schema LiteRT does not ship.
_GRAPHS, _INPUTS, _PROCESSING = 3, 2, 4
_KIND, _SETTINGS, _NORMALIZATION = 0, 1, 1
_LARGEST_LABEL_FILE = 16 << 20


def preprocessing(network: Network, part: Part) -> Preprocessing | None:
    """For a quantized input the record leads straight to the stored integers."""
    pictures = [tensor for tensor in part.inputs if len(tensor.shape) == 4 and tensor.shape[-1] in (1, 3, 4)]
    if not pictures:
        return None
    picture = pictures[0]
    scaling = _normalization(network.metadata.get("TFLITE_METADATA", b""), part.graph.inputs.index(picture))
    if scaling is None:
        # Quantized pictures use the whole range of their type.
        is_signed_picture = picture.dtype == np.int8 and picture.shape[-1] == 3
        if picture.dtype != np.uint8 and not is_signed_picture:
            return None
        return Preprocessing(layout="NHWC", mean=(128.0 * is_signed_picture,), std=(1.0,))
    mean, deviation = scaling
    if steps := picture.quantization:
        deviation = deviation * steps.scale[0]
        mean = mean - steps.zero_point[0] * deviation
    return Preprocessing(layout="NHWC", mean=tuple(mean.round(4).tolist()), std=tuple(deviation.round(6).tolist()))


def class_names(path: Path) -> list[str]:
    """Label files ride in a zip archive at the end of the model."""
    try:
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                if "label" in entry.filename.lower() and entry.file_size <= _LARGEST_LABEL_FILE:
                    return archive.read(entry).decode("utf-8-sig").rstrip().splitlines()
    except (zipfile.BadZipFile, UnicodeDecodeError):
        pass
    return []


def _normalization(data: bytes, position: int) -> tuple[np.ndarray, np.ndarray] | None:
    try:
        root = table.Table(data, struct.unpack_from("<I", data)[0])
        for unit in _tables(_tables(_tables(root, _GRAPHS)[0], _INPUTS)[position], _PROCESSING):
            if unit.GetSlot(_slot(_KIND), 0, number_types.Uint8Flags) == _NORMALIZATION:
                settings = table.Table(data, unit.Indirect(unit.Pos + unit.Offset(_slot(_SETTINGS))))
                mean, deviation = (
                    settings.GetVectorAsNumpy(number_types.Float32Flags, settings.Offset(_slot(field))).astype(float)
                    for field in (0, 1)
                )
                return (mean, deviation) if mean.size and deviation.size and deviation.all() else None
    except (struct.error, IndexError, TypeError, ValueError):
        pass  # the model is of use without its metadata
    return None


def _slot(field: int) -> int:
    return 4 + 2 * field


def _tables(owner: table.Table, field: int) -> list[table.Table]:
    offset = owner.Offset(_slot(field))
    count = owner.VectorLen(offset) if offset else 0
    return [table.Table(owner.Bytes, owner.Indirect(owner.Vector(offset) + 4 * at)) for at in range(count)]
