"""Caffe's BlobProto, which holds a layer's weights in a .caffemodel and the whole of a .binaryproto."""

import math

import numpy as np
import onnx_ir as ir

from studio.core.model.io.protobuf import BYTES, FIXED32, FIXED64, VARINT, Field, MalformedMessage, Reader, read_varint
from studio.core.model.io.tensors import LARGE_TENSOR_BYTES, StoredTensor
from studio.core.model.io.weight_files import WeightFile

_LEGACY_DIMS = (1, 2, 3, 4)  # num, channels, height, width
_FLOATS, _SHAPE, _DOUBLES, _RAW_TYPE, _RAW = 5, 7, 8, 10, 12  # the last two are NVIDIA's fork's
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}


def read_blob(file: WeightFile, start: int, end: int) -> StoredTensor | np.ndarray:
    """Read a blob as float32; a large one stays in the file. Raise `MalformedMessage` if it is invalid."""
    with file.open() as stream:
        reader = Reader(stream)
        varints: dict[int, int] = {}
        shape: list[int] = []
        data_fields: list[Field] = []
        for field in reader.fields(start, end):
            if field.wire_type == VARINT:
                varints[field.number] = read_varint(reader.read(field.body, field.end), 0)[0]
            elif field.number == _SHAPE and field.wire_type == BYTES:
                shape = _read_shape(reader, field)
            elif field.number in (_FLOATS, _DOUBLES, _RAW) and field.wire_type in (BYTES, FIXED32, FIXED64):
                data_fields.append(field)
        if any(number in varints for number in _LEGACY_DIMS):
            shape = [varints.get(number, 0) for number in _LEGACY_DIMS]
        dtype = _dtype_of(data_fields, varints)
        size = sum(data_field.end - data_field.body for data_field in data_fields)
        if size != math.prod(shape) * dtype.itemsize:
            raise MalformedMessage(
                f"a blob holds {size // dtype.itemsize} numbers where its shape needs {math.prod(shape)}"
            )
        if len(data_fields) == 1 and dtype == np.float32 and size >= LARGE_TENSOR_BYTES:
            return StoredTensor(file, data_fields[0].body, ir.DataType.FLOAT, ir.Shape(shape))
        data = b"".join(reader.read(data_field.body, data_field.end) for data_field in data_fields)
        return np.frombuffer(data, dtype).astype(np.float32).reshape(shape)


def _dtype_of(data_fields: list[Field], varints: dict[int, int]) -> np.dtype:
    number = data_fields[0].number if data_fields else _FLOATS
    if number != _RAW:
        return np.dtype("<f8" if number == _DOUBLES else "<f4")
    if varints.get(_RAW_TYPE, 0) not in _RAW_TYPES:
        raise MalformedMessage("a blob holds numbers of an unknown type")
    return np.dtype(_RAW_TYPES[varints.get(_RAW_TYPE, 0)])


def _read_shape(reader: Reader, shape: Field) -> list[int]:
    sizes = []
    for field in reader.fields(shape.body, shape.end):
        data, position = reader.read(field.body, field.end), 0
        while position < len(data):
            size, position = read_varint(data, position)
            sizes.append(size)
    return sizes
