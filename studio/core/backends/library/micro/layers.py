"""A model in integers: layers, which are calls of the kernels in resources/runtime/micro, and their memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from studio.core.backends.library.micro.fixed_point import rounded
from studio.core.runtime import QuantParams

BYTES = np.arange(-128, 128)


@dataclass(eq=False)
class Block:
    """Memory in the arena, or in flash if it has `data`."""

    size: int  # in bytes
    data: np.ndarray | None = None


@dataclass
class Layer:
    kernel: str
    structure: str  # the C type of `fields`
    fields: Mapping[str, Any]  # numbers, tuples of them, and arrays, which go into flash
    inputs: list[Block]
    output: Block
    scratch: Block | None = None
    in_place: bool = False  # whether the output may lie over the first input
    description: str = ""
    node: str = ""
    operations: int = 0

    @property
    def blocks(self) -> list[Block]:
        """In the order of the kernel's arguments."""
        return [*self.inputs, self.output, *filter(None, [self.scratch])]

    @property
    def arrays(self) -> list[np.ndarray]:
        constants = (block.data for block in self.inputs)
        return [value for value in (*self.fields.values(), *constants) if isinstance(value, np.ndarray)]


class Range(NamedTuple):
    zero: int
    low: int
    high: int

    @classmethod
    def of(cls, qparams: QuantParams, limits: tuple[float, float]) -> "Range":
        steps = rounded(np.array(limits, np.float32) / np.float32(qparams.step))
        return cls(qparams.zero, *map(int, np.clip(steps + qparams.zero, -128, 127)))


Finish = Callable[[QuantParams, Range], list[Layer]]


@dataclass(frozen=True)
class Tensor:
    """Bytes that stand for the values of `table`; floats; or a result that waits for its QuantizeLinear.

    All bytes are signed. An unsigned tensor's are 128 lower, and so is its zero point.
    """

    block: Block
    places: np.ndarray  # of each element in the block, in the shape that ONNX gives the tensor
    table: np.ndarray | None = None  # by byte, from -128 up
    qparams: QuantParams | None = None  # set while the table is these, clamped to `limits`
    limits: tuple[float, float] = (-np.inf, np.inf)
    finish: Finish | None = None  # gives the layers that compute a waiting result
    steps: Callable[[float], np.ndarray] | None = None  # the table at another scale, where TFLite has its own way
    as_floats: Callable[[Block], Layer] | None = None  # for a waiting result that can also be floats

    @property
    def shape(self) -> tuple[int, ...]:
        return self.places.shape

    @property
    def order(self) -> tuple[int, ...]:
        """Its axes, from the slowest in memory to the fastest."""
        start, rank = self.places.flat[0], self.places.ndim
        strides = [abs(np.take(self.places, -1, axis).flat[0] - start) or np.inf for axis in range(rank)]
        return tuple(sorted(range(rank), key=lambda axis: -strides[axis]))


def laid_out(shape: tuple[int, ...], order: tuple[int, ...]) -> np.ndarray:
    """The places of a dense tensor whose axes lie in that order."""
    places = np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape([shape[axis] for axis in order])
    return places.transpose(np.argsort(order).astype(int))
