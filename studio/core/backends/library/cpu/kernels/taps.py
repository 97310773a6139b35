"""The loads and the arithmetic of one tap of a window, for a few vectors of channels."""

import math

from tvm import tirx

from studio.core.backends.library.cpu.graph.operations import Window
from studio.core.backends.library.cpu.kernels.arithmetic import VectorMath, convert
from studio.core.backends.library.cpu.kernels.builder import (
    Builder,
    Index,
    Value,
    bitcast,
    concat,
    const,
    extract,
    type_of,
)
from studio.core.backends.library.cpu.kernels.integers import accumulate

IDENTITY = {"add": 0.0, "maximum": -math.inf, "minimum": math.inf}

Tap = tuple[int, ...]  # the offsets of the elements that a lane takes at one step


class Taps:
    def __init__(self, builder: Builder, core: Window) -> None:
        self.builder, self.core, self.depth = builder, core, core.arithmetic.depth
        # Interleaving the bytes of two vectors of channels at once takes fewer loads and shuffles.
        self.together = 2 if self.depth > 1 and builder.isa.registers >= 32 else 1

    def first_sums(self, vectors: list[tuple[Index, int]]) -> list[Value]:
        builder, lanes = self.builder, self.builder.lanes
        if view := self.core.first_sums:
            return [builder.load_vector(view.buffer, at, lanes, lanes) for at, _ in vectors]
        return [const(IDENTITY[self.core.function], "float32" if self.depth == 1 else "int32", lanes)] * len(vectors)

    def weights(self, tap: Index, vectors: list[tuple[Index, int]]) -> list[Value]:
        """One for each vector, which is None in a pooling."""
        if not (view := self.core.weights):
            return [None] * len(vectors)
        size, start = self.builder.lanes * self.depth, tap * view.strides[0]
        return [self.builder.load_vector(view.buffer, start + at * self.depth, size, size) for at, _ in vectors]

    def sources(self, start: Index, offsets: Tap, vectors: list[tuple[Index, int]]) -> list[Value]:
        """One for each vector, of which the first lies at `start`."""
        builder, size, sources = self.builder, self.builder.lanes * self.depth, list[Value]()
        for position in range(0, len(vectors), self.together):
            counts = [count for _, count in vectors[position : position + self.together]]
            at, lanes = start + position * builder.lanes, builder.lanes * len(counts)
            loaded = [builder.load_vector(self.core.source.buffer, at + line, sum(counts), lanes) for line in offsets]
            value = builder.let(convert(loaded[0], "float32") if self.depth == 1 else self._interleaved(loaded))
            sources += [extract(value, part * size, size) for part in range(len(counts))]
        return sources

    def combined(self, total: Value, source: Value, weights: Value) -> Value:
        if weights is not None:
            return self.builder.let(accumulate(self.builder, self.core.arithmetic, total, source, weights))
        vector_math = VectorMath(self.builder)
        combine = vector_math.combine if "float" in self.core.source.dtype else vector_math.apply
        return self.builder.let(combine(self.core.function, source, total))

    def result(self, total: Value) -> Value:
        return total if self.core.first_sums else convert(total, "float32")

    def _interleaved(self, lines: list[Value]) -> Value:
        """Interleave the lines, channel by channel. Lines repeated to fill the depth meet weights of zero."""
        dtype, lanes = type_of(lines[0])
        if self.builder.isa.table_lookup != "tbl" or lanes <= 4:
            return _zipped(lines, self.depth)
        lines = (lines * self.depth)[: self.depth]  # Arm zips bytes and then pairs, where LLVM would use tables
        pairs = [self.builder.let(bitcast(_zipped(lines[at : at + 2], 2), "int16", lanes)) for at in (0, 2)]
        return bitcast(_zipped(pairs, 2), dtype, lanes * self.depth)


def _zipped(lines: list[Value], depth: int) -> Value:
    lanes = type_of(lines[0])[1]
    order = [line % len(lines) * lanes + lane for lane in range(lanes) for line in range(depth)]
    return tirx.Shuffle([concat((lines * depth)[:depth])], order)
