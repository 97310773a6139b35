"""Looks bytes up in a table of 256 with the instruction set's byte shuffle."""

from functools import partial

from tvm import tirx

from studio.core.backends.library.cpu.graph.storage import View
from studio.core.backends.library.cpu.kernels.arithmetic import VectorMath, full_like, intrinsic
from studio.core.backends.library.cpu.kernels.builder import Builder, Value, bitcast, concat, const, extract, type_of


def look_up(builder: Builder, table: View, index: Value, dtype: str) -> Value:
    count, size = type_of(index)[1], builder.isa.vector_bytes
    index = bitcast(index, "uint8")
    if spare := -count % size:
        index = concat([index, const(0, "uint8", spare)])
    planes = []
    for plane in range(table.shape[0]):
        registers = [builder.load_vector(table.buffer, plane * 256 + at, size, size) for at in range(0, 256, size)]
        shuffle = partial({"tbl": _tbl, "vpermi2b": _vpermi2b}[builder.isa.table_lookup], registers)
        planes.append(extract(builder.let(VectorMath(builder).per_register(shuffle, index)), 0, count))
    if planes[1:]:
        planes = [tirx.Shuffle(planes, [plane * count + lane for lane in range(count) for plane in range(len(planes))])]
    return bitcast(planes[0], dtype, count)


def _vpermi2b(table: list[Value], index: Value) -> Value:
    low, high = (intrinsic("llvm.x86.avx512.vpermi2var.qi.512", table[at], index, table[at + 1]) for at in (0, 2))
    return tirx.Select(tirx.LT(index, full_like(index, 128)), low, high)


def _tbl(table: list[Value], index: Value) -> Value:
    """Each instruction covers 64 entries, and leaves the lanes whose index lies beyond them."""
    found = intrinsic("llvm.aarch64.neon.tbl4", *table[:4], index)
    for quarter in (1, 2, 3):
        moved = tirx.BitwiseXor(index, full_like(index, 64 * quarter))
        found = intrinsic("llvm.aarch64.neon.tbx4", found, *table[4 * quarter : 4 * quarter + 4], moved)
    return found
