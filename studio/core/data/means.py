"""A mean as users give it: numbers, a Caffe .binaryproto, or a .npy."""

import math
import re
from pathlib import Path

import numpy as np

from studio.core.data.arrays import read_arrays
from studio.core.jobs import StudioError
from studio.core.model import WeightFile
from studio.core.model.io.caffe_blobs import read_blob
from studio.core.model.io.file_checks import check_model_file

_MAX_FILE_BYTES = 256 << 20


def parse_mean(text: str) -> np.ndarray:
    """Parse a mean file's path into channels x height x width, or typed numbers into channels x 1 x 1."""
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
    """Read a mean image as channels x height x width."""
    check_model_file(path)
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError("it is far too large")
        is_array = path.suffix.lower() == ".npy"
        stored = read_arrays(path).popitem()[1] if is_array else read_blob(WeightFile.at(path), 0, path.stat().st_size)
        mean = np.asarray(stored).astype(np.float32)
        mean = mean.reshape(-1, 1, 1) if mean.ndim == 1 else mean.reshape((1, *mean.shape)[-3:])
        if mean.shape[0] > 4:
            mean = mean.transpose(2, 0, 1)
        if mean.shape[0] > 4 or not mean.size or not np.isfinite(mean).all():
            raise ValueError("it does not hold a picture")
    except (ValueError, TypeError, KeyError, EOFError) as error:
        raise StudioError(
            f"{path.name} is not a mean picture.", "Choose a Caffe .binaryproto or a .npy file.", str(error)
        ) from error
    return mean
