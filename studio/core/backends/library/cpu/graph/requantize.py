"""Folds the scales of quantization into the arithmetic before them.

Scale, bias, residual sum, ReLU and quantization become one multiply-add for each input, and one clamp.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from studio.core.backends.library.cpu.graph.expressions import (
    Apply,
    Expression,
    Number,
    Read,
    Result,
    apply,
    arguments_of,
    cast,
    clamp,
    scalar_value,
    walk,
)
from studio.core.backends.library.cpu.graph.operations import (
    Contraction,
    Core,
    Operation,
    Window,
    WinogradOutput,
    rewrite_stores,
)
from studio.core.backends.library.cpu.graph.piecewise import MAX_SLOPE
from studio.core.backends.library.cpu.graph.storage import constant

_SHORT_BITS = 12  # a factor with more significant bits was itself rounded
# How large a function's result can be, from how large its arguments can.
_GROWTH: dict[str, Callable[..., float]] = {
    **dict.fromkeys(("add", "subtract", "maximum", "minimum"), lambda left, right: left + right),
    **dict.fromkeys(("bounded", "cast", "round"), lambda x: x + 1),
    "multiply": lambda left, right: left * right,
    "multiply_add": lambda left, right, addend: left * right + addend,
    "piecewise": lambda x, *_: 2 * MAX_SLOPE * (1 + x),
}

Term = tuple[Expression | None, Expression]
"""A value and its constant factor; None stands for 1."""


def fold_quantization(operation: Operation) -> None:
    if operation.stores:
        operation.stores = rewrite_stores(operation.stores, _ScaleFolder(operation).fold)


def fold_sign_changes(operation: Operation) -> None:
    """Quantize straight to the sign that the next layer takes, unless the other is needed too."""
    expressions = list(walk(store.value for store in operation.stores))
    uses = Counter(argument for each in expressions if isinstance(each, Apply) for argument in each.arguments)
    uses.update(store.value for store in operation.stores)

    def folded(expression: Expression) -> Expression:
        outer = arguments_of(expression, "cast") if expression.dtype == "int8" else ()
        flipped = arguments_of(outer[0], "xor") if outer and outer[0].dtype == "uint8" else ()
        inner = arguments_of(flipped[0], "quantize") if flipped and scalar_value(flipped[1]) == 128 else ()
        if not inner or uses[flipped[0]] > 1 or (zero := scalar_value(inner[2])) is None:
            return expression
        moved = Read(constant(np.array(zero - 128, np.float32)).broadcast((operation.stores[0].view.size,)))
        limits = [(scalar_value(limit) or 0.0) - 128 for limit in inner[3:]]
        return apply("quantize", *inner[:2], moved, *limits, dtype="int8")

    operation.stores = rewrite_stores(operation.stores, folded)


class _ScaleFolder:
    def __init__(self, operation: Operation) -> None:
        self.size, self.largest_result = operation.stores[0].view.size, largest_result(operation.core)

    def fold(self, expression: Expression) -> Expression:
        if arguments := arguments_of(expression, "quantize"):
            return cast(apply("round", self._quantized(*arguments)), expression.dtype)
        if (outer := arguments_of(expression, "cast")) and match_quantize(outer[0]):
            rounded = arguments_of(outer[0], "cast")[0]
            if np.can_cast(outer[0].dtype, expression.dtype):
                return cast(rounded, expression.dtype)
        return expression

    def _quantized(self, value: Expression, scale: Expression, zero: Expression, *limits: Expression) -> Expression:
        step, shift = scalar_value(scale), scalar_value(zero)
        if step is None or shift is None or step <= 0:
            return clamp(apply("round", value / scale) + zero, *limits)
        low, high = (scalar_value(limit) or 0.0 for limit in limits)
        while (arguments := arguments_of(value, "maximum", "minimum")) and scalar_value(arguments[1]) is not None:
            bound = float(np.rint(np.clip((scalar_value(arguments[1]) or 0.0) / step + shift, low, high)))
            low, high = (bound, high) if arguments_of(value, "maximum") else (low, bound)
            value = arguments[0]
        terms = self._terms(value, 1 / step)
        if shift % 2 and _can_tie(terms):  # a tie goes to the even number before the zero point is added
            unshifted = value / scale if isinstance(value, Read) else self._sum(terms, 0.0)
            total = unshifted and apply("round", unshifted) + zero
        else:
            total = self._sum(terms, shift)
        if total and self._magnitude(total) < 2**30:
            total = apply("bounded", total)
        return clamp(total or apply("round", value / scale) + zero, low, high)

    def _magnitude(self, root: Expression) -> float:
        """A bound on the size of a value. Where it is finite, the value is a number."""
        bounds: dict[Expression, float] = {}
        for each in walk([root]):
            if isinstance(each, Read) and each.view.buffer.data is not None:
                bounds[each] = float(np.abs(each.view.buffer.data.astype(np.float64)).max())
            elif isinstance(each, Number):
                bounds[each] = abs(each.value)
            elif each.dtype in ("int8", "uint8", "int16", "uint16"):
                bounds[each] = 256.0 ** np.dtype(each.dtype).itemsize
            elif isinstance(each, Apply) and each.function in _GROWTH:
                bounds[each] = _GROWTH[each.function](*(bounds[argument] for argument in each.arguments))
            else:
                bounds[each] = self.largest_result if isinstance(each, Result) else math.inf
        return bounds[root]

    def _terms(self, value: Expression, factor: float) -> list[Term]:
        if _is_constant(value):
            return [(None, self._affine(value, factor))]
        if arguments := arguments_of(value, "add"):
            return self._terms(arguments[0], factor) + self._terms(arguments[1], factor)
        if arguments := arguments_of(value, "subtract"):
            return self._terms(arguments[0], factor) + self._terms(arguments[1], -factor)
        if (arguments := arguments_of(value, "divide")) and (divisor := scalar_value(arguments[1])):
            return self._terms(arguments[0], factor / divisor)
        if (arguments := arguments_of(value, "multiply")) and _is_constant(arguments[1]):
            if (scalar := scalar_value(arguments[1])) is not None:
                return self._terms(arguments[0], factor * scalar)
            return [(arguments[0], self._affine(arguments[1], factor))]
        return [(value, self._affine(Number(1.0, "float32"), factor))]

    def _sum(self, terms: list[Term], shift: float) -> Expression | None:
        """The terms as a chain of multiply-adds; None if folding made a constant overflow."""
        offsets = [factor for value, factor in terms if value is None]
        shift += sum(scalar_value(offset) or 0.0 for offset in offsets)
        varying = [offset for offset in offsets if scalar_value(offset) is None] or [Number(0.0, "float32")]
        first = self._affine(varying[0], 1.0, shift)
        if not all(_is_finite(factor) for factor in (first, *(factor for _, factor in terms))):
            return None
        total = sum(varying[1:], first)
        for value, factor in terms:
            if value is not None:
                total = apply("multiply_add", value, factor, total)
        return total

    def _affine(self, value: Expression, factor: float, shift: float = 0.0) -> Expression:
        """Return constant * factor + shift, stored as a weight so that similar layers can share a kernel."""
        with np.errstate(over="ignore", invalid="ignore"):
            if (scalar := scalar_value(value)) is not None:
                return Read(constant(np.array(scalar * factor + shift, np.float32)).broadcast((self.size,)))
            assert isinstance(value, Read) and value.view.buffer.data is not None
            data = (value.view.buffer.data.astype(np.float64) * factor + shift).astype(np.float32)
        return Read(replace(value.view, buffer=constant(data).buffer))


def largest_result(core: Core | None) -> float:
    if isinstance(core, WinogradOutput) and not core.arithmetic.is_float:
        return 2.0**31
    if not isinstance(core, Contraction | Window) or core.arithmetic.is_float or core.weights is None:
        return math.inf
    products = math.prod(size for size, _ in core.taps) * core.arithmetic.depth
    weights = core.weights.buffer.data
    if weights is None:
        return math.inf
    return products * 256.0 ** np.dtype(core.source.dtype).itemsize * max(int(weights.max()), -int(weights.min()))


def _can_tie(terms: list[Term]) -> bool:
    """Whether the sum can lie exactly between two integers: it is of stored floats, or its factors are short."""

    def is_short(factor: Expression) -> bool:
        data = factor.view.buffer.data if isinstance(factor, Read) else None
        return data is not None and not (np.frexp(data)[0] * 2**_SHORT_BITS % 1).any()

    return all(value is None or isinstance(value, Read) or is_short(factor) for value, factor in terms)


def _is_constant(value: Expression) -> bool:
    return isinstance(value, Number) or (isinstance(value, Read) and value.view.is_constant)


def _is_finite(value: Expression) -> bool:
    if isinstance(value, Read) and value.view.buffer.data is not None:
        return bool(np.isfinite(value.view.buffer.data).all())
    return math.isfinite(scalar_value(value) or 0.0)


def match_quantize(value: Expression) -> tuple[Expression, float, float] | None:
    """Match cast(round(clamp(x, low, high))) with limits within the integer type, and return (x, low, high)."""
    if not (casted := arguments_of(value, "cast")):
        return None
    rounded = arguments_of(casted[0], "round")
    upper = arguments_of(rounded[0], "minimum") if rounded else ()
    lower = arguments_of(upper[0], "maximum") if upper else ()
    if not lower or np.dtype(value.dtype).kind not in "iu":
        return None
    low, high, limits = lower[1], upper[1], np.iinfo(value.dtype)
    # The limits become code, so they must not be weights, in which kernels that share their code may differ.
    if not isinstance(low, Number) or not isinstance(high, Number) or low.value < limits.min or high.value > limits.max:
        return None
    return lower[0], low.value, high.value
