"""Decodes constant tensors, which may be packed below a byte or stored sparsely."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from studio.core.jobs import StudioError
from studio.core.model.builder import check_allocation_size

_PLAIN = "FLOAT16 FLOAT32 FLOAT64 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BOOL COMPLEX64"
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}
NUMPY_DTYPES: dict[str, Any] = {
    **{name: name.lower() for name in _PLAIN.split()},
    "BFLOAT16": ml_dtypes.bfloat16,
    "INT4": "int8",
    "INT2": "int8",
    "UINT4": "uint8",
}


def decode(name: str, raw: np.ndarray, type_name: str, shape: tuple[int, ...], sparsity: Any) -> np.ndarray:
    try:
        values = raw.view(NUMPY_DTYPES[type_name])
        if bits := _PACKED_BITS.get(type_name):
            values = _unpack(values, bits)
        return _densify(values, shape, sparsity) if sparsity else values[: math.prod(shape)].reshape(shape)
    except (ValueError, IndexError, AttributeError) as error:
        raise StudioError(
            f"The weights {name!r} do not fit their shape, so the file is damaged.", "Copy or download it again."
        ) from error


def _unpack(packed: np.ndarray, bits: int) -> np.ndarray:
    """The lowest bits hold the first number. Shifting up and then down extends the sign of signed ones."""
    shifts = np.arange(8 - bits, -1, -bits, dtype=packed.dtype)
    return ((packed[:, None] << shifts) >> (8 - bits)).ravel()


def _densify(values: np.ndarray, shape: tuple[int, ...], sparsity: Any) -> np.ndarray:
    """Each level of the index is dense or compressed rows. Levels past the tensor's rank lie inside its blocks."""
    check_allocation_size(*shape)
    coordinates = np.zeros((0, 1), np.int64)  # a row for each level so far, a column for each entry
    for level in sparsity.dimMetadata:
        if level.format == 0:
            check_allocation_size(level.denseSize, coordinates.shape[1])
            counts, indices = level.denseSize, np.tile(np.arange(level.denseSize), coordinates.shape[1])
        else:
            counts, indices = np.diff(np.asarray(level.arraySegments.values, np.int64)), level.arrayIndices.values
        coordinates = np.vstack([np.repeat(coordinates, counts, axis=1), [] if indices is None else indices])
    levels = np.argsort(sparsity.traversalOrder)
    position = coordinates[levels[: len(shape)]].astype(np.int64)
    for axis, level in zip([] if sparsity.blockMap is None else sparsity.blockMap, levels[len(shape) :], strict=True):
        position[axis] = position[axis] * sparsity.dimMetadata[level].denseSize + coordinates[level]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(position)] = values[: position.shape[1]]
    return dense
