"""A mean as users give it: numbers, a Caffe .binaryproto, or a .npy."""

import io
import math
import re
from pathlib import Path

import numpy as np

from studio.core.jobs import StudioError
from studio.core.model.protobuf import Reader, read_varint
from studio.core.model.unusable import refuse_unusable

# The fields of Caffe's BlobProto.
_OLD_SIZES, _SHAPE, _DATA = (1, 2, 3, 4), 7, {5: "<f4", 8: "<f8"}
_LARGEST_FILE = 256 << 20


def parse_mean(text: str) -> np.ndarray:
    """Channels x height x width; typed numbers are channels x 1 x 1."""
    try:
        numbers = [float(word) for word in re.split(r"[\s,;()\[\]]+", text) if word]
    except ValueError:
        path = Path(text.strip().strip('"'))
        if path.exists() or path.suffix[1:].isalpha():
            return read_mean(path)
        numbers = []
    if len(numbers) not in (1, 3, 4) or not all(map(math.isfinite, numbers)):
        raise StudioError(
            f"The mean cannot be {text!r}.",
            "Give one number, one for each channel (as in 123.7, 116.3, 103.5), or a .binaryproto file.",
        )
    return np.array(numbers).reshape(-1, 1, 1)


def read_mean(path: Path) -> np.ndarray:
    """Channels x height x width."""
    refuse_unusable(path)
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is far too large")
        mean = np.load(path) if path.suffix.lower() == ".npy" else _read_blob(path.read_bytes())
        mean = mean.reshape(-1, 1, 1) if mean.ndim == 1 else mean.reshape((1, *mean.shape)[-3:])
        if mean.shape[0] > 4:
            mean = mean.transpose(2, 0, 1)
        if mean.shape[0] > 4 or not mean.size:
            raise ValueError("it does not have the shape of a picture")
    except (ValueError, EOFError) as error:
        raise StudioError(
            f"{path.name} is not a mean picture.", "Choose a Caffe .binaryproto or a .npy file.", str(error)
        ) from error
    return mean.astype(np.float32)


def _read_blob(raw: bytes) -> np.ndarray:
    reader = Reader(io.BytesIO(raw))
    old_sizes, shape, data, dtype = dict.fromkeys(_OLD_SIZES, 1), [], bytearray(), "<f4"
    for field in reader.fields(0, len(raw)):
        if field.number in _OLD_SIZES:
            old_sizes[field.number] = read_varint(raw, field.body)[0]
        elif field.number in _DATA:
            data += raw[field.body : field.end]
            dtype = _DATA[field.number]
        elif field.number == _SHAPE:
            for sizes in reader.fields(field.body, field.end):
                position = sizes.body
                while position < sizes.end:
                    size, position = read_varint(raw, position)
                    shape.append(size)
    return np.frombuffer(data, dtype).reshape(shape or list(old_sizes.values()))
