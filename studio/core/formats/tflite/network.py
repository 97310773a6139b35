"""A TFLite file as plain tensors, operators and graphs."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from studio.core.formats.tflite.streaming import Memory

# What reading a file whose numbers are wrong can raise.
DAMAGED = (struct.error, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, MemoryError)


@dataclass(frozen=True)
class Quantization:
    """real = (stored - zero_point) * scale; one pair for the tensor, or one for each index along `axis`."""

    scale: np.ndarray
    zero_point: np.ndarray
    axis: int = 0

    @property
    def per_channel(self) -> bool:
        return self.scale.size > 1

    def to_real(self, stored: np.ndarray) -> np.ndarray:
        shape = [-1 if self.per_channel and axis == self.axis else 1 for axis in range(stored.ndim)]
        return np.asarray((stored - self.zero_point.reshape(shape)) * self.scale.reshape(shape), np.float32)

    def to_stored(self, real: np.ndarray, dtype: np.dtype) -> np.ndarray:
        limits = np.iinfo(dtype)
        steps = np.rint(real / self.scale[0]) + self.zero_point[0]
        return np.asarray(np.clip(steps, limits.min, limits.max), dtype)


@dataclass(eq=False)
class Tensor:
    index: int
    name: str  # unique in the file
    type_name: str
    dtype: np.dtype | None  # None for resources, variants and the like
    shape: tuple[int, ...]  # with 1 for each open size
    signature: tuple[int | None, ...]  # with None for each open size
    quantization: Quantization | None
    read: Callable[[], np.ndarray] | None  # gives the contents of a constant
    is_state: bool  # a recurrent layer's memory

    @property
    def short_name(self) -> str:
        """The converter joins the names of the layers that it fused with semicolons."""
        return self.name.partition(";")[0] or self.name


@dataclass(eq=False)
class Operator:
    index: int
    kind: str  # a built-in operator's name, or a custom one's
    is_custom: bool
    slots: list[Tensor | None]  # None where an optional input is absent
    outputs: list[Tensor]
    options: dict[str, Any]
    custom_options: bytes = b""
    bodies: list["Graph"] = field(default_factory=list)  # condition and body, both branches, or a decomposition

    @property
    def inputs(self) -> list[Tensor]:
        return [tensor for tensor in self.slots if tensor]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def optional(self, slot: int) -> Tensor | None:
        return self.slots[slot] if slot < len(self.slots) else None

    def option(self, name: str, default: Any = 0) -> Any:
        return self.options.get(name, default)


@dataclass(eq=False)
class Graph:
    index: int
    name: str
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator] = field(default_factory=list)

    def needed_for(self, outputs: Iterable[Tensor], given: Sequence[Tensor] = ()) -> list[Operator]:
        """The operators that compute `outputs` from the tensors `given`, in order."""
        wanted, needed = set(outputs).difference(given), []
        for operator in reversed(self.operators):
            if wanted.intersection(operator.outputs):
                needed.append(operator)
                wanted.update(tensor for tensor in operator.inputs if tensor not in given)
        return needed[::-1]


@dataclass(frozen=True)
class Network:
    graphs: list[Graph]
    signatures: dict[str, Graph]
    metadata: dict[str, bytes]
    memories: list[Memory]
    # Of a file that has variables: the bytes of one that takes and gives their values instead.
    stateless: Callable[[], bytes] | None

    @property
    def records_open_sizes(self) -> bool:
        """Old files give a fixed shape even to tensors whose size is known only when they run."""
        return any(None in tensor.signature for graph in self.graphs for tensor in graph.tensors)


def with_nested(operators: Iterable[Operator]) -> Iterator[Operator]:
    """The operators, and those in their loops and branches."""
    waiting, seen = list(operators)[::-1], set()
    while waiting:
        operator = waiting.pop()
        yield operator
        for body in operator.bodies:
            if body not in seen:
                seen.add(body)
                waiting += body.operators[::-1]
