"""Evaluates the parabolas of graph/piecewise.py with AVX-512's shuffle of two registers."""

from tvm import tirx

from studio.core.backends.library.cpu.graph.piecewise import MIDDLE, PIECES
from studio.core.backends.library.cpu.graph.storage import View
from studio.core.backends.library.cpu.kernels.arithmetic import ROUNDING_BIAS, full_like, intrinsic, multiply_add
from studio.core.backends.library.cpu.kernels.builder import Builder, Value, bitcast, concat, extract, type_of


def piecewise(builder: Builder, table: View, x: Value, pieces_per_unit: Value) -> Value:
    lanes = builder.lanes
    biased = bitcast(multiply_add(x, pieces_per_unit, full_like(x, ROUNDING_BIAS + MIDDLE)), "int32")
    first = 0x4B400000  # the bits of ROUNDING_BIAS; the shuffle looks only at the lowest five
    pieces = builder.let(tirx.Min(tirx.Max(biased, full_like(biased, first)), full_like(biased, first + PIECES - 1)))
    indices = [extract(pieces, start, lanes) for start in range(0, type_of(x)[1], lanes)]

    def coefficient(power: int) -> Value:
        low, high = (builder.load_vector(table.buffer, power * PIECES + at, lanes, lanes) for at in (0, lanes))
        return concat([intrinsic("llvm.x86.avx512.vpermi2var.ps.512", low, index, high) for index in indices])

    return multiply_add(multiply_add(coefficient(2), x, coefficient(1)), x, coefficient(0))
