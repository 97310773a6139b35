"""Quantized arithmetic: integer dot products, and saturating conversion back to 8 or 16 bits."""

import numpy as np
from tvm import tirx

from studio.core.backends.library.cpu.kernels import bfloat16
from studio.core.backends.library.cpu.kernels.arithmetic import VectorMath, convert, full_like, intrinsic, multiply_add
from studio.core.backends.library.cpu.kernels.builder import (
    Builder,
    Value,
    bitcast,
    concat,
    extract,
    type_of,
    vector_type,
)
from studio.core.devices.processor import Arithmetic

_PACK_SUFFIXES = {"int16": "ssdw", "uint16": "usdw", "int8": "sswb", "uint8": "uswb"}


def accumulate(builder: Builder, arithmetic: Arithmetic, total: Value, source: Value, weights: Value) -> Value:
    """Add `arithmetic.depth` products to each lane."""
    if not arithmetic.intrinsic:
        if arithmetic.is_float:
            return multiply_add(bitcast(source, *type_of(weights)), weights, total)
        return _wrapping_sum(total, tirx.Mul(convert(source, "int32"), convert(weights, "int32")))
    if arithmetic.source_type == "bfloat16":
        return bfloat16.dot(builder, total, source, weights)
    source = bitcast(source, arithmetic.source_type, type_of(weights)[1])
    operands = (weights, source) if arithmetic.weights_first else (source, weights)
    if arithmetic.accumulates:
        return intrinsic(arithmetic.intrinsic, total, *operands)
    name = arithmetic.intrinsic
    if arithmetic.widened_by:
        pairs = intrinsic(name, *operands, dtype=vector_type("int16", 2 * type_of(total)[1]))
        name, operands = arithmetic.widened_by, (pairs, full_like(pairs, 1))
    return _wrapping_sum(total, intrinsic(name, *operands, dtype=str(total.ty.dtype)))


def _wrapping_sum(left: Value, right: Value) -> Value:
    """Winograd's sums overflow on purpose, which LLVM would take never to happen to signed integers."""
    return bitcast(tirx.Add(bitcast(left, "uint32"), bitcast(right, "uint32")), "int32")


def saturate(builder: Builder, value: Value, low: float, high: float, dtype: str, is_bounded: bool) -> Value:
    """Clamp floats or int32 to the limits, and round them to an integer `dtype` of at most 16 bits.

    `is_bounded` says that they are sure to fit int32.
    """
    math, lanes, count = VectorMath(builder), builder.lanes, type_of(value)[1]
    if builder.isa.has_saturating_narrow and count % lanes == 0:
        return _narrowed(builder, value, low, high, dtype)
    sources = 4 // np.dtype(dtype).itemsize
    packs = builder.isa.pack_intrinsic and count % (2 * lanes) == 0
    if low > np.iinfo(dtype).min or not packs:  # packing saturates, but a huge float converts to a negative number
        value = math.maximum(value, full_like(value, low))
    if high < np.iinfo(dtype).max or not (packs and is_bounded):
        value = math.minimum(value, full_like(value, high))
    value = builder.let(value)
    is_float = type_of(value)[0] == "float32"
    if not packs:
        return math.round_to(value, dtype) if is_float else convert(value, dtype)
    if is_float:
        value = builder.let(intrinsic("llvm.lrint", value, dtype=vector_type("int32", count)))
    vectors = [extract(value, start, lanes) for start in range(0, count, lanes)]
    for step in ("int16", dtype) if sources == 4 else (dtype,):
        name = builder.isa.pack_intrinsic.format(_PACK_SUFFIXES[step])
        result = vector_type(step, 2 * type_of(vectors[0])[1])
        vectors += vectors[-1:] * (len(vectors) % 2)
        vectors = [intrinsic(name, *vectors[at : at + 2], dtype=result) for at in range(0, len(vectors), 2)]
    # A pack interleaves its sources in groups of four.
    order = np.arange(len(vectors) * lanes * sources).reshape(-1, lanes // 4, sources, 4).swapaxes(1, 2)
    return tirx.Shuffle([builder.let(concat(vectors))], order.ravel()[:count].tolist())


def _narrowed(builder: Builder, value: Value, low: float, high: float, dtype: str) -> Value:
    """Each of Arm's conversions saturates, so only limits within the type's own need a clamp."""
    math, limits, count = VectorMath(builder), np.iinfo(dtype), type_of(value)[1]
    value = math.maximum(value, full_like(value, low)) if low > limits.min else value
    value = builder.let(math.minimum(value, full_like(value, high)) if high < limits.max else value)
    parts = [extract(value, at, 4) for at in range(0, count, 4)]
    if type_of(value)[0] == "float32":
        parts = [intrinsic("llvm.aarch64.neon.fcvtns", part, dtype="int32x4") for part in parts]
    for step in dict.fromkeys((dtype,) if limits.bits == 16 else ("int16", dtype)):
        name = "llvm.aarch64.neon.sqxtun" if step.startswith("u") else "llvm.aarch64.neon.sqxtn"
        halves = [intrinsic(name, part, dtype=vector_type(step, type_of(part)[1])) for part in parts]
        halves += halves[-1:] * (len(halves) % 2)
        parts = [builder.let(concat(halves[at : at + 2])) for at in range(0, len(halves), 2)]
    return extract(concat(parts), 0, count)
