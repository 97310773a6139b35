"""Caffe's BlobProto, which holds a layer's weights in a .caffemodel and the whole of a .binaryproto."""

import math

import numpy as np
import onnx_ir as ir

from studio.core.model.io.protobuf import BYTES, FIXED32, FIXED64, VARINT, Field, MalformedMessage, Reader, read_varint
from studio.core.model.io.tensors import LARGE_TENSOR_BYTES, StoredTensor
from studio.core.model.io.weight_files import WeightFile

_OLD_SIZES = (1, 2, 3, 4)  # num, channels, height, width
_FLOATS, _SHAPE, _DOUBLES, _RAW_TYPE, _RAW = 5, 7, 8, 10, 12  # the last two are NVIDIA's fork's
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}


def read_blob(file: WeightFile, start: int, end: int) -> StoredTensor | np.ndarray:
    """The blob as float32; a large one stays in the file. Raises `MalformedMessage` if the bytes are no blob."""
    with file.open() as stream:
        reader = Reader(stream)
        numbers: dict[int, int] = {}
        shape: list[int] = []
        pieces: list[Field] = []
        for field in reader.fields(start, end):
            if field.wire_type == VARINT:
                numbers[field.number] = read_varint(reader.read(field.body, field.end), 0)[0]
            elif field.number == _SHAPE and field.wire_type == BYTES:
                shape = _read_shape(reader, field)
            elif field.number in (_FLOATS, _DOUBLES, _RAW) and field.wire_type in (BYTES, FIXED32, FIXED64):
                pieces.append(field)
        if any(number in numbers for number in _OLD_SIZES):
            shape = [numbers.get(number, 0) for number in _OLD_SIZES]
        dtype = _type_of(pieces, numbers)
        size = sum(piece.end - piece.body for piece in pieces)
        if size != math.prod(shape) * dtype.itemsize:
            raise MalformedMessage(
                f"a blob holds {size // dtype.itemsize} numbers where its shape needs {math.prod(shape)}"
            )
        if len(pieces) == 1 and dtype == np.float32 and size >= LARGE_TENSOR_BYTES:
            return StoredTensor(file, pieces[0].body, ir.DataType.FLOAT, ir.Shape(shape))
        data = b"".join(reader.read(piece.body, piece.end) for piece in pieces)
        return np.frombuffer(data, dtype).astype(np.float32).reshape(shape)


def _type_of(pieces: list[Field], numbers: dict[int, int]) -> np.dtype:
    number = pieces[0].number if pieces else _FLOATS
    if number != _RAW:
        return np.dtype("<f8" if number == _DOUBLES else "<f4")
    if numbers.get(_RAW_TYPE, 0) not in _RAW_TYPES:
        raise MalformedMessage("a blob holds numbers of an unknown type")
    return np.dtype(_RAW_TYPES[numbers.get(_RAW_TYPE, 0)])


def _read_shape(reader: Reader, shape: Field) -> list[int]:
    sizes = []
    for field in reader.fields(shape.body, shape.end):
        data, position = reader.read(field.body, field.end), 0
        while position < len(data):
            size, position = read_varint(data, position)
            sizes.append(size)
    return sizes
