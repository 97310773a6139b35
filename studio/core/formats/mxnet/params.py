"""The .params file: a list of arrays, then their names."""

import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe_mxnet.weights import Weight, sizes_of
from studio.core.jobs import StudioError, check_cancelled, report
from studio.core.model import StoredTensor, WeightFile
from studio.core.model.io.tensors import LARGE_TENSOR_BYTES

DTYPES = ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")  # by MXNet's numbers
_LIST_MAGIC = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA  # V3 is V2 where an array of rank 0 is a scalar, not absent
_CPU = 1
_MAX_RANK = 32


def read_params(path: Path) -> dict[str, Weight]:
    """Read the arrays by name, without the "arg:" or "aux:" prefix."""
    file = WeightFile.at(path)
    try:
        with file.open() as stream:
            return _Reader(file, stream, path.stat().st_size).named_arrays()
    except EOFError:
        raise StudioError(f"{path.name} is cut short.", "Copy or download it again.") from None
    except ValueError as error:
        raise StudioError(
            f"{path.name} cannot be read as MXNet weights: {error}.",
            "Choose the .params file that was saved with the symbol, by save_checkpoint or export.",
        ) from error


class _Reader:
    def __init__(self, file: WeightFile, stream: IO[bytes], size: int) -> None:
        self._file, self._stream, self._size = file, stream, size

    def named_arrays(self) -> dict[str, Weight]:
        if self._number("Q") != _LIST_MAGIC:
            raise ValueError("it does not start as such a file does")
        self._number("Q")
        arrays = [self._array() for _ in range(self._number("Q"))]
        names = [self._bytes(self._number("Q")).decode(errors="replace") for _ in range(self._number("Q"))]
        if len(names) != len(arrays):
            raise ValueError("its arrays have no names")
        plain_names = [name[4:] if name.startswith(("arg:", "aux:")) else name for name in names]
        return {name: array for name, array in zip(plain_names, arrays, strict=True) if array is not None}

    def _array(self) -> Weight | None:
        check_cancelled()
        version = self._number("I")
        if version in (_V2, _V3) and self._number("i") != 0:
            raise ValueError("it holds a sparse array")
        has_version = version in (_V1, _V2, _V3)
        rank = self._number("i") if has_version else version
        if rank > _MAX_RANK:
            raise ValueError("an array's shape is damaged")
        shape = [self._number("q" if has_version else "I") for _ in range(rank)]
        if rank < 0 or (rank == 0 and version != _V3):
            return None
        self._bytes(8)  # the device that it was on
        type_code = self._number("i")
        if not 0 <= type_code < len(DTYPES) or min(shape, default=0) < 0:
            raise ValueError("an array's type or shape is unknown")
        dtype = np.dtype(DTYPES[type_code])
        size = math.prod(shape) * dtype.itemsize
        if size < LARGE_TENSOR_BYTES:
            return np.frombuffer(self._bytes(size), dtype).reshape(shape)
        offset = self._require(size)
        self._stream.seek(offset + size)
        return StoredTensor(self._file, offset, ir.DataType.from_numpy(dtype), ir.Shape(shape))

    def _number(self, code: str) -> int:
        return struct.unpack(f"<{code}", self._bytes(struct.calcsize(code)))[0]

    def _bytes(self, count: int) -> bytes:
        self._require(count)
        return self._stream.read(count)

    def _require(self, count: int) -> int:
        position = self._stream.tell()
        if position + count > self._size:
            raise EOFError
        return position


def write_params(path: Path, arrays: Mapping[str, Weight]) -> None:
    with path.open("wb") as file:
        file.write(struct.pack("<3Q", _LIST_MAGIC, 0, len(arrays)))
        for done, array in enumerate(arrays.values()):
            report("Writing the weights", done / len(arrays))
            shape = sizes_of(array)
            file.write(struct.pack(f"<IiI{len(shape)}q3i", _V2, 0, len(shape), *shape, _CPU, 0, dtype_code(array)))
            if isinstance(array, StoredTensor):
                array.tofile(file)
            else:
                file.write(np.ascontiguousarray(array).data)
        file.write(struct.pack("<Q", len(arrays)))
        for name in map(str.encode, arrays):
            file.write(struct.pack("<Q", len(name)) + name)


def dtype_code(array: Weight) -> int:
    return DTYPES.index((array.dtype.numpy() if isinstance(array, StoredTensor) else array.dtype).name)
