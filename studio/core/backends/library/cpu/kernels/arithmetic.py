"""Vector math. Transcendental functions are polynomial approximations, so that they stay vectorized."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from tvm import tirx

from studio.core.backends.library.cpu.kernels.builder import (
    Builder,
    Value,
    bitcast,
    concat,
    const,
    extract,
    type_of,
    vector_type,
)

ROUNDING_BIAS = 1.5 * 2**23  # adding this to a small float leaves the nearest integer in its low bits
LOG2_E = math.log2(math.e)
LOG2_HIGH = 0.693359375  # the leading bits of log(2): its product with an exponent is exact

# Minimax fits: of exp(x) for |x| < log(2) / 2, and of log(1 - erf(x)) / x for 0 < x < 4.
EXP_SERIES = (1.0, 0.999999706, 0.499991481, 0.166676376, 0.0418981205, 0.00829029322)
ROUGH_POWER_SERIES = (0.99992522, 0.69583354, 0.22606716, 0.07802452)  # of 2**x for 0 < x < 1, within 7.5e-5
ERF_EXPONENT = (-1.12838381, -0.636536912, -0.103253742, 0.02041492, -0.00159578506, -0.000319939164, 6.94680086e-05)

_BINARY = {
    "add": tirx.Add,
    "subtract": tirx.Sub,
    "multiply": tirx.Mul,
    "and": tirx.BitwiseAnd,
    "or": tirx.BitwiseOr,
    "xor": tirx.BitwiseXor,
    "shift_right": tirx.RShift,
}
_COMPARISONS = {"less": tirx.LT, "less_equal": tirx.LE, "equal": tirx.EQ}
_INTRINSICS = {
    "sqrt": "llvm.sqrt",
    "floor": "llvm.floor",
    "ceil": "llvm.ceil",
    "round": "llvm.rint",  # where no instruction does it, every C library has rintf, and few have roundevenf
    "sin": "llvm.sin",
    "cos": "llvm.cos",
    "power": "llvm.pow",
    "absolute": "llvm.fabs",
    "copy_sign": "llvm.copysign",
    "multiply_add": "llvm.fmuladd",
}


def full_like(other: Value, value: float) -> Value:
    return const(value, *type_of(other))


def convert(value: Value, dtype: str) -> Value:
    source, lanes = type_of(value)
    if source == dtype:
        return value
    if source in ("uint8", "uint16") and dtype == "float32":  # processors convert signed integers fastest
        value = tirx.Cast(vector_type("int32", lanes), value)
    if "float" in source and dtype in ("int8", "uint8", "int16", "uint16"):
        value = tirx.Cast(vector_type("int32", lanes), value)
    return tirx.Cast(vector_type(dtype, lanes), value)


def intrinsic(name: str, *arguments: Value, dtype: str | None = None) -> Value:
    return tirx.call_llvm_pure_intrin(dtype or str(arguments[0].ty.dtype), name, *arguments)


def multiply_add(left: Value, right: Value, addend: Value) -> Value:
    return intrinsic("llvm.fmuladd", left, right, addend)


def _scalef(value: Value, exponent: Value) -> Value:
    """value * 2**exponent. With an infinite exponent AVX-512 gives 0 or infinity, even for a NaN."""
    every_lane, current_rounding = const(-1, "int16"), const(4, "int32")
    return intrinsic("llvm.x86.avx512.mask.scalef.ps.512", value, exponent, value, every_lane, current_rounding)


def _fraction(x: Value) -> Value:
    """x - floor(x) on AVX-512, and 0 for an infinity."""
    round_down, every_lane, current_rounding = const(9, "int32"), const(-1, "int16"), const(4, "int32")
    return intrinsic("llvm.x86.avx512.mask.reduce.ps.512", x, round_down, x, every_lane, current_rounding)


def _flush_underflow(x: Value, exponential: Value) -> Value:
    """Flush the exponential to zero where it would be subnormal."""
    return tirx.Select(tirx.LT(x, full_like(x, -86.5)), full_like(x, 0), exponential)


class VectorMath:
    def __init__(self, builder: Builder) -> None:
        self.let = builder.let
        self.isa = builder.isa

    def apply(self, function: str, *arguments: Value) -> Value:
        if function in _BINARY:
            return _BINARY[function](*arguments)
        if function in _COMPARISONS:
            return tirx.Cast(vector_type("uint8", type_of(arguments[0])[1]), _COMPARISONS[function](*arguments))
        if function in _INTRINSICS:
            return intrinsic(_INTRINSICS[function], *arguments)
        return getattr(self, function)(*arguments)

    def select(self, if_true: Value, if_false: Value, condition: Value) -> Value:
        return tirx.Select(tirx.NE(condition, full_like(condition, 0)), if_true, if_false)

    def divide(self, left: Value, right: Value) -> Value:
        if "float" in type_of(left)[0]:
            return tirx.Div(left, right)
        # Unused lanes hold zeros, and dividing an integer by zero would end the program.
        return tirx.Div(left, tirx.Select(tirx.EQ(right, full_like(right, 0)), full_like(right, 1), right))

    def maximum(self, value: Value, bound: Value) -> Value:
        """A NaN in `value` propagates. Both forms are one instruction where they are used."""
        if self.isa.has_nan_min_max and "float" in type_of(value)[0]:
            return intrinsic("llvm.maximum", value, bound)
        return tirx.Max(bound, value)

    def minimum(self, value: Value, bound: Value) -> Value:
        if self.isa.has_nan_min_max and "float" in type_of(value)[0]:
            return intrinsic("llvm.minimum", value, bound)
        return tirx.Min(bound, value)

    def combine(self, function: str, value: Value, total: Value) -> Value:
        """One step of a reduction. A NaN that has reached `total` stays there."""
        if function == "add" or self.isa.has_nan_min_max:
            return self.apply(function, value, total)
        total = self.let(total)
        return tirx.Select(tirx.EQ(total, total), self.apply(function, value, total), total)

    def round_to(self, value: Value, dtype: str) -> Value:
        """Round to the nearest integer, for a `dtype` of at most 16 bits."""
        return convert(bitcast(tirx.Add(value, full_like(value, ROUNDING_BIAS)), "int32"), dtype)

    def reduce_lanes(self, combine: Callable[[Value, Value], Value], value: Value) -> Value:
        while (half := type_of(value)[1] // 2) > 0:
            value = self.let(value)
            halves = (extract(value, start, half) for start in (0, half))
            value = combine(*halves)
        return self.let(value)

    def polynomial(self, x: Value, coefficients: Sequence[float]) -> Value:
        """Horner's method. The coefficients start with the constant term."""
        total = full_like(x, coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = multiply_add(total, x, full_like(x, coefficient))
        return self.let(total)

    def per_register(self, function: Callable[..., Value], *arguments: Value) -> Value:
        """Apply a target's intrinsic to one register at a time, since LLVM does not split it over a wider vector."""
        dtype, width = type_of(arguments[0])
        size, arguments = self.isa.vector_bytes // np.dtype(dtype).itemsize, tuple(map(self.let, arguments))
        return concat([function(*(extract(x, start, size) for x in arguments)) for start in range(0, width, size)])

    def _times_power_of_two(self, value: Value, biased: Value) -> Value:
        """`biased` is the exponent plus ROUNDING_BIAS."""
        exponent = bitcast(biased, "int32")
        return self.let(
            bitcast(tirx.Add(bitcast(value, "int32"), tirx.LShift(exponent, full_like(exponent, 23))), "float32")
        )

    def _power_of_two(self, x: Value) -> Value:
        """2**x = 2**n * 2**rest. Beyond the normal floats it is only very small or very large."""
        series = [coefficient * math.log(2) ** power for power, coefficient in enumerate(EXP_SERIES)]
        x = self.let(x)
        if self.isa.has_scalef and type_of(x)[1] % 16 == 0:
            n = self.let(intrinsic("llvm.roundeven", x))
            return self.per_register(_scalef, self.polynomial(self.let(tirx.Sub(x, n)), series), n)
        x = self.let(self.minimum(self.maximum(x, full_like(x, -125)), full_like(x, 127)))
        biased = self.let(tirx.Add(x, full_like(x, ROUNDING_BIAS)))
        rest = self.let(tirx.Sub(x, tirx.Sub(biased, full_like(x, ROUNDING_BIAS))))
        return self._times_power_of_two(self.polynomial(rest, series), biased)

    def rough_power_of_two(self, x: Value) -> Value:
        """Within 1e-4, for results that are about to be rounded to far fewer digits."""
        x = self.let(x)
        if self.isa.has_scalef and type_of(x)[1] % 16 == 0:  # which takes the floor of its exponent
            return self.per_register(_scalef, self.polynomial(self.per_register(_fraction, x), ROUGH_POWER_SERIES), x)
        x = self.let(self.minimum(self.maximum(x, full_like(x, -125)), full_like(x, 126)))
        floor = self.let(intrinsic("llvm.floor", x))
        power = self.polynomial(self.let(tirx.Sub(x, floor)), ROUGH_POWER_SERIES)
        return self._times_power_of_two(power, tirx.Add(floor, full_like(x, ROUNDING_BIAS)))

    def exp(self, x: Value) -> Value:
        """2**n * exp(rest), which keeps the last bits of a large x."""
        x = self.let(x)
        biased = self.let(multiply_add(x, full_like(x, LOG2_E), full_like(x, ROUNDING_BIAS)))
        n = self.let(tirx.Sub(biased, full_like(x, ROUNDING_BIAS)))
        rest = multiply_add(n, full_like(x, -LOG2_HIGH), x)
        rest = self.let(multiply_add(n, full_like(x, LOG2_HIGH - math.log(2)), rest))
        finite = self._times_power_of_two(self.polynomial(rest, EXP_SERIES), biased)
        overflow = tirx.Mul(x, full_like(x, math.inf))  # also keeps a NaN
        return tirx.Select(tirx.LE(x, full_like(x, 88.72)), _flush_underflow(x, finite), overflow)

    def exp_of_negative(self, x: Value) -> Value:
        return _flush_underflow(x, self._power_of_two(tirx.Mul(x, full_like(x, LOG2_E))))

    def log(self, x: Value) -> Value:
        """x = 2**n * m with m near 1, and log(m) = 2 * atanh((m - 1) / (m + 1))."""
        is_subnormal = tirx.LT(x, full_like(x, 2.0**-126))
        raw = self.let(bitcast(tirx.Select(is_subnormal, tirx.Mul(x, full_like(x, 2.0**23)), x), "int32"))
        exponent = self.let(tirx.RShift(tirx.Sub(raw, full_like(raw, 0x3F3504F3)), full_like(raw, 23)))
        near_one = self.let(bitcast(tirx.Sub(raw, tirx.LShift(exponent, full_like(raw, 23))), "float32"))
        ratio = self.let(tirx.Div(tirx.Sub(near_one, full_like(x, 1)), tirx.Add(near_one, full_like(x, 1))))
        series = self.polynomial(self.let(tirx.Mul(ratio, ratio)), [2 / odd for odd in (1, 3, 5, 7, 9)])
        n = tirx.Sub(convert(exponent, "float32"), tirx.Select(is_subnormal, full_like(x, 23), full_like(x, 0)))
        finite = multiply_add(n, full_like(x, math.log(2)), tirx.Mul(ratio, series))
        positive = tirx.Select(tirx.LT(x, full_like(x, math.inf)), finite, x)
        other = tirx.Select(tirx.EQ(x, full_like(x, 0)), full_like(x, -math.inf), full_like(x, math.nan))
        return tirx.Select(tirx.GT(x, full_like(x, 0)), positive, other)

    def sigmoid(self, x: Value) -> Value:
        return self.times_sigmoid(full_like(x, 1), x)

    def times_sigmoid(self, numerator: Value, x: Value) -> Value:
        return tirx.Div(numerator, tirx.Add(full_like(x, 1), self._power_of_two(tirx.Mul(x, full_like(x, -LOG2_E)))))

    def tanh(self, x: Value) -> Value:
        far = tirx.Sub(self.times_sigmoid(full_like(x, 2), self.let(tirx.Add(x, x))), full_like(x, 1))
        square = self.let(tirx.Mul(x, x))
        near = tirx.Mul(x, self.polynomial(square, (1, -1 / 3, 2 / 15, -17 / 315)))
        return tirx.Select(tirx.GE(square, full_like(x, 0.04)), far, near)

    def erf(self, x: Value) -> Value:
        """1 - exp(-|x| * p(|x|)), within 2e-7."""
        size = self.let(self.minimum(intrinsic("llvm.fabs", x), full_like(x, 4)))
        exponent = tirx.Mul(size, self.polynomial(size, [LOG2_E * term for term in ERF_EXPONENT]))
        return intrinsic("llvm.copysign", tirx.Sub(full_like(x, 1), self._power_of_two(exponent)), x)
