"""bfloat16 on x86. TVM's code generator lacks the type, so kernels hold its bits, and call inlined LLVM code."""

from tvm import tirx

from studio.core.backends.library.cpu.kernels.arithmetic import convert, full_like
from studio.core.backends.library.cpu.kernels.builder import Builder, Value, bitcast, concat, const, extract, type_of

_FUNCTIONS = """
declare <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512(<16 x float>, <32 x bfloat>, <32 x bfloat>)
declare <32 x bfloat> @llvm.x86.avx512bf16.cvtne2ps2bf16.512(<16 x float>, <16 x float>)

define linkonce_odr <16 x float> @bfloat16_dot(<16 x float> %total, <32 x i16> %left, <32 x i16> %right) alwaysinline {
  %a = bitcast <32 x i16> %left to <32 x bfloat>
  %b = bitcast <32 x i16> %right to <32 x bfloat>
  %sum = call <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512(<16 x float> %total, <32 x bfloat> %a, <32 x bfloat> %b)
  ret <16 x float> %sum
}

define linkonce_odr <32 x i16> @bfloat16_round(<16 x float> %low, <16 x float> %high) alwaysinline {
  %both = call <32 x bfloat> @llvm.x86.avx512bf16.cvtne2ps2bf16.512(<16 x float> %high, <16 x float> %low)
  %bits = bitcast <32 x bfloat> %both to <32 x i16>
  ret <32 x i16> %bits
}
"""


def dot(builder: Builder, total: Value, left: Value, right: Value) -> Value:
    builder.llvm_source = _FUNCTIONS
    return tirx.call_pure_extern("float32x16", "bfloat16_dot", total, bitcast(left, "uint16", 32), right)


def narrow(builder: Builder, value: Value) -> Value:
    """Round floats to the bits of the nearest bfloat16."""
    builder.llvm_source, count = _FUNCTIONS, type_of(value)[1]
    if spare := -count % 32:
        value = concat([value, const(0, "float32", spare)])
    value, halves = builder.let(value), range(0, count + spare, 32)
    pairs = [(extract(value, start, 16), extract(value, start + 16, 16)) for start in halves]
    return extract(concat([tirx.call_pure_extern("uint16x32", "bfloat16_round", *pair) for pair in pairs]), 0, count)


def widen(bits: Value) -> Value:
    words = convert(bits, "int32")
    return bitcast(tirx.LShift(words, full_like(words, 16)), "float32")
