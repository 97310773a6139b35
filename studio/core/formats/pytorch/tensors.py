"""A lazy tensor in a checkpoint, read only when its values are needed."""

import math
import zipfile
from contextlib import nullcontext
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from studio.core.model import WeightFile

_STORAGE_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Untyped": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "QInt8": "int8",
    "QUInt8": "uint8",
    "QInt32": "int32",
}


def storage_dtype(class_name: str) -> str:
    """Return the dtype of a class such as torch.FloatStorage."""
    return _STORAGE_DTYPES[class_name.rpartition(".")[2].removesuffix("Storage")]


def numpy_dtype(name: str) -> np.dtype:
    return np.dtype(getattr(ml_dtypes, name) if name.startswith(("bfloat", "float8")) else name)


@dataclass(eq=False)
class Storage:
    """A byte range that tensors are views of. Older files give its position only after listing the tensors."""

    file: WeightFile
    dtype: str
    start: int = 0
    size: int = 0  # in bytes
    zip_member: str = ""  # its name in the archive, if it is compressed there

    def read(self, offset: int, size: int) -> np.ndarray:
        data = np.empty(size, np.uint8)
        with (
            self.file.open() as file,
            zipfile.ZipFile(file).open(self.zip_member) if self.zip_member else nullcontext(file) as stream,
        ):
            stream.seek(self.start + offset)
            stream.readinto(data.data)  # type: ignore[attr-defined]
        return data


@dataclass(frozen=True, eq=False)
class SavedTensor:
    storage: Storage
    dtype: str
    shape: tuple[int, ...]
    offset: int = 0  # in elements, like the strides
    strides: tuple[int, ...] | None = None  # None: dense

    def __post_init__(self) -> None:
        numbers = (self.offset, *self.shape, *(self.strides or ()))
        if not isinstance(self.storage, Storage) or not all(isinstance(n, int) and n >= 0 for n in numbers):
            raise ValueError("a tensor has an impossible layout")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def in_bounds(self) -> bool:
        """Whether the tensor ends inside its storage."""
        return not self.size or (self.offset + self._span()) * numpy_dtype(self.dtype).itemsize <= self.storage.size

    def numpy(self) -> np.ndarray:
        dtype = numpy_dtype(self.dtype)
        flat = self.storage.read(self.offset * dtype.itemsize, self._span() * dtype.itemsize)
        strides = None if self.strides is None else [stride * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, dtype, flat, strides=strides if self.size else None)

    def _span(self) -> int:
        if self.strides is None or not self.size:
            return self.size
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
