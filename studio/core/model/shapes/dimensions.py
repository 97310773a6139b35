"""Arithmetic on symbolic dimensions.

A dimension is a number, a symbol or None. A symbol stands for a size that is known only at run time: it is never
negative, and equal symbols are equal sizes. None is unknown, and in a shape tensor it may be any integer.
"""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence

from studio.core.model.specs import Dimension

ANONYMOUS = "unk__"  # ONNX's prefix for the symbols that it generates
GENERATED = f"{ANONYMOUS}?"  # ours, which cannot clash with those

_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda a, b: abs(a) // abs(b) * (1 if a * b >= 0 else -1),  # rounds towards zero
}
_symbol_numbers = itertools.count()


def with_symbols(dims: Sequence[Dimension]) -> list[Dimension]:
    """Give each unknown dimension a new symbol. Some exporters write a negative number for one."""
    return [f"{GENERATED}{next(_symbol_numbers)}" if dim is None or _is_negative(dim) else dim for dim in dims]


def is_resolved(dim: Dimension) -> bool:
    """Whether it is a number, or a symbol that the model's author chose."""
    return isinstance(dim, int) or (dim is not None and not dim.startswith(ANONYMOUS))


def refine(old: list[Dimension] | None, new: list[Dimension]) -> list[Dimension]:
    """Combine two shapes of one tensor, taking the more informative dimension of each pair."""
    if old is None or len(old) != len(new):
        return new if old is None else old
    pairs = zip(old, new, strict=True)
    return [max((a, b) if is_resolved(a) else (b, a), key=_informativeness) for a, b in pairs]


def common_shape(a: Sequence[Dimension] | None, b: Sequence[Dimension] | None) -> list[Dimension] | None:
    """Return the shape of a tensor that has one of two shapes, as the output of an If does."""
    if a is None or b is None or len(a) != len(b):
        return None
    return [one if one == other else None for one, other in zip(a, b, strict=True)]


def arithmetic(op_type: str, a: Dimension, b: Dimension) -> Dimension:
    if isinstance(a, int) and isinstance(b, int):
        return _OPERATIONS[op_type](a, b)
    identity = 0 if op_type in ("Add", "Sub") else 1
    if b == identity:
        return a
    # The result cannot be a symbol if it may be negative, or may be a 0 that Reshape would read as "copy".
    if op_type in ("Sub", "Div") or None in (a, b) or _is_negative(a) or _is_negative(b):
        return None
    if a == identity:
        return b
    return 0 if 0 in (a, b) else f"{GENERATED}{op_type}{hash(frozenset((a, b)))}"


def equal(a: Dimension, b: Dimension) -> int | None:
    if a is None or b is None:
        return None
    if a == b or (isinstance(a, int) and isinstance(b, int)):
        return int(a == b)
    return 0 if _is_negative(a) or _is_negative(b) else None


def broadcast(a: Dimension, b: Dimension) -> Dimension:
    if a == b or b == 1:
        return a
    return b if a == 1 or isinstance(b, int) else a if isinstance(a, int) else None


def quotient(dividend: Sequence[Dimension], divisor: Sequence[Dimension]) -> Dimension:
    """Divide one product of dimensions by another."""
    if None in dividend or None in divisor:
        return None
    symbols = Counter(dim for dim in dividend if isinstance(dim, str))
    symbols.subtract(dim for dim in divisor if isinstance(dim, str))
    top, bottom = (math.prod(dim for dim in dims if isinstance(dim, int)) for dims in (dividend, divisor))
    if not bottom or top % bottom or min(symbols.values(), default=0) < 0:
        return None
    left = list(symbols.elements())
    return top // bottom if not left else left[0] if len(left) == 1 and top == bottom else None


def _informativeness(dim: Dimension) -> tuple[bool, ...]:
    return isinstance(dim, int), is_resolved(dim), dim is not None


def _is_negative(dim: Dimension) -> bool:
    return isinstance(dim, int) and dim < 0
