"""Sizes that are known only when the model runs, as linear forms, so that n + (300 - n) is known to be 300."""

from collections import Counter
from dataclasses import dataclass

import onnx_ir as ir


@dataclass(frozen=True, eq=False)
class Unknown:
    value: ir.Value  # an int64 scalar
    low: int
    high: int


@dataclass(frozen=True)
class Count:
    """The offset, plus each unknown times its factor."""

    terms: frozenset[tuple[Unknown, int]]
    offset: int = 0

    def __add__(self, other: "Dim") -> "Dim":
        if isinstance(other, int):
            return Count(self.terms, self.offset + other)
        factors = Counter(dict(self.terms))
        factors.update(dict(other.terms))
        terms = frozenset(term for term in factors.items() if term[1])
        return Count(terms, self.offset + other.offset) if terms else self.offset + other.offset

    def __mul__(self, factor: int) -> "Dim":
        return factor and Count(frozenset((each, old * factor) for each, old in self.terms), self.offset * factor)

    def __sub__(self, other: "Dim") -> "Dim":
        return self + other * -1

    def __rsub__(self, other: int) -> "Dim":
        return self * -1 + other

    __radd__, __rmul__ = __add__, __mul__

    def divided(self, divisor: int) -> "Count | None":
        """The quotient, if there is never a remainder."""
        if self.offset % divisor or any(factor % divisor for _, factor in self.terms):
            return None
        return Count(frozenset((each, factor // divisor) for each, factor in self.terms), self.offset // divisor)


Dim = int | Count


def high(size: Dim) -> int:
    if isinstance(size, int):
        return size
    return size.offset + sum(max(each.low * factor, each.high * factor) for each, factor in size.terms)


def low(size: Dim) -> int:
    return -high(size * -1)
