"""Weights as the readers hold them: small ones in memory, large ones as references into the source file."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from studio.core.jobs import wire
from studio.core.model import StoredTensor, WeightFile
from studio.core.model.builder import GraphBuilder, InvalidNode
from studio.core.model.specs import Dimension, format_shape
from studio.core.runtime import Parameter

Weight = StoredTensor | np.ndarray
NamedWeight = tuple[str, str, str, Weight]  # a `Parameter`, not yet read


def sizes_of(weight: Weight) -> tuple[int, ...]:
    return weight.shape if isinstance(weight, np.ndarray) else weight.shape.numpy()


def reshaped(weight: Weight, shape: Sequence[int]) -> Weight:
    if isinstance(weight, np.ndarray):
        return weight.reshape(shape)
    return StoredTensor(weight.file, weight.offset or 0, weight.dtype, ir.Shape(shape))


def rows_of(weight: Weight, rows: slice) -> Weight:
    if isinstance(weight, np.ndarray):
        return weight[rows]
    count, *row = sizes_of(weight)
    offset = (weight.offset or 0) + rows.start * weight.nbytes // count
    return StoredTensor(weight.file, offset, weight.dtype, ir.Shape([rows.stop - rows.start, *row]))


def fit_weight(weight: Weight, shape: Sequence[Dimension]) -> Weight:
    """Reshape `weight` to what its layer needs, which may leave one size open. Old files pad shapes with ones."""
    known = int(np.prod([size for size in shape if isinstance(size, int)]))
    needed = [size if isinstance(size, int) else weight.size // max(known, 1) for size in shape]
    if [size for size in needed if size != 1] != [size for size in sizes_of(weight) if size != 1]:
        raise InvalidNode(
            f"It needs weights of {format_shape(tuple(shape))}, but the file's are {format_shape(sizes_of(weight))}.",
            "Check the input's size, and that the two files belong together.",
        )
    return reshaped(weight, needed)


def missing_weight(expected_at: Path, shape: Sequence[Dimension]) -> StoredTensor:
    """Return a tensor with a shape and no values. Reading it reports which file is missing."""
    sizes = [size for size in shape if isinstance(size, int)]
    if len(sizes) != len(shape):
        raise InvalidNode("The size of its weights depends on a size that is open.", "Give the input a fixed size.")
    return StoredTensor(WeightFile.at(expected_at), 0, ir.DataType.FLOAT, ir.Shape(sizes))


def as_parameters(weights: Iterable[NamedWeight]) -> Iterator[Parameter]:
    return (Parameter(name, layer, role, np.asarray(weight)) for name, layer, role, weight in weights)


class Initializers:
    """Adds each weight to the graph once, however many layers share it."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder
        self._added: dict[tuple[object, tuple[int, ...]], ir.Value] = {}

    def add(self, identity: object, weight: Weight, name: str, trailing: int) -> ir.Value:
        shape = sizes_of(weight) + (1,) * trailing
        key = identity, shape
        if key not in self._added:
            self._added[key] = self._builder.constant(reshaped(weight, shape), name)
        return self._added[key]


def _pack(tensor: StoredTensor) -> tuple[WeightFile, int, int, tuple[int, ...]]:
    return tensor.file, tensor.offset or 0, int(tensor.dtype), sizes_of(tensor)


def _unpack(packed: tuple[WeightFile, int, int, tuple[int, ...]]) -> StoredTensor:
    file, offset, dtype, shape = packed
    return StoredTensor(file, offset, ir.DataType(dtype), ir.Shape(shape))


wire.register(StoredTensor, _pack, _unpack)
