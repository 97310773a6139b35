"""Each processor's own instructions for quantized numbers: sums of products, and the way back to few bits."""

import numpy as np
from tvm import tirx

from studio.core.backends.library.cpu.graph.operations import Arithmetic
from studio.core.backends.library.cpu.kernels.arithmetic import VectorMath, convert, intrinsic, like, multiply_add
from studio.core.backends.library.cpu.kernels.builder import Builder, Value, bits, joined, part, type_of, vector_type
from studio.core.devices.processor import Processor

_PAIR_SUMS = {128: "llvm.x86.sse2.pmadd.wd", 256: "llvm.x86.avx2.pmadd.wd", 512: "llvm.x86.avx512.pmaddw.d.512"}
_PACKS = {256: "llvm.x86.avx2.pack{}", 512: "llvm.x86.avx512.pack{}.512"}
_PACKING = {"int16": "ssdw", "uint16": "usdw", "int8": "sswb", "uint8": "uswb"}


def accumulate(processor: Processor, arithmetic: Arithmetic, total: Value, source: Value, weights: Value) -> Value:
    """Adds `arithmetic.depth` products to each lane."""
    if arithmetic.name == "float":
        return multiply_add(source, weights, total)
    if arithmetic.name == "widening":
        return tirx.Add(total, tirx.Mul(convert(source, "int32"), convert(weights, "int32")))
    source = bits(source, arithmetic.source_type, processor.lanes * arithmetic.depth)
    width = processor.vector_bytes * 8
    if arithmetic.name == "sdot":
        return intrinsic("llvm.aarch64.neon.sdot", total, weights, source)
    if arithmetic.name == "vnni":
        return intrinsic(f"llvm.x86.avx512.vpdpbusd.{width}", total, source, weights)
    if processor.dot_product == "vnni":
        return intrinsic(f"llvm.x86.avx512.vpdpwssd.{width}", total, source, weights)
    return tirx.Add(total, intrinsic(_PAIR_SUMS[width], source, weights, dtype=vector_type("int32", processor.lanes)))


def narrowed(builder: Builder, value: Value, lowest: float, highest: float, dtype: str) -> Value:
    """The nearest integers within the limits, of at most 16 bits."""
    math, lanes, count = VectorMath(builder), builder.lanes, type_of(value)[1]
    sources = 4 // np.dtype(dtype).itemsize
    packs = builder.processor.vector_bytes * 8 in _PACKS and count % (lanes * sources) == 0
    if lowest > np.iinfo(dtype).min or not packs:  # packing saturates, but a huge float converts to a negative number
        value = math.maximum(value, like(value, lowest))
    value = builder.let(math.minimum(value, like(value, highest)))
    if not packs:
        return math.round_to(value, dtype)
    whole = builder.let(intrinsic("llvm.lrint", value, dtype=vector_type("int32", count)))
    vectors = [part(whole, start, lanes) for start in range(0, count, lanes)]
    for step in ("int16", dtype) if sources == 4 else (dtype,):
        name = _PACKS[builder.processor.vector_bytes * 8].format(_PACKING[step])
        result = vector_type(step, 2 * type_of(vectors[0])[1])
        vectors = [intrinsic(name, *vectors[at : at + 2], dtype=result) for at in range(0, len(vectors), 2)]
    # A pack takes four numbers from each of its sources in turn.
    order = np.arange(count).reshape(-1, lanes // 4, sources, 4).swapaxes(1, 2)
    return tirx.Shuffle([builder.let(joined(vectors))], order.ravel().tolist())
