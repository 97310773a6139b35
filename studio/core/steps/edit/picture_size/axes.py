"""What a tensor's axes are made of, so that heights and widths can be followed through Reshape, Concat and Slice.

An axis is a product of factors, the slowest first: a flattened YOLO head is 3 anchors x 20 rows x 20 columns. Sizes are
never compared to find the height, so it is told from a width or a channel count that happens to be equal.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal

Direction = Literal["y", "x", "unknown"]


class CannotAdapt(Exception):
    """The text completes a sentence about a node. `is_final` says that no other new size would help."""

    def __init__(self, reason: str, is_final: bool = False) -> None:
        super().__init__(reason)
        self.is_final = is_final


@dataclass(frozen=True)
class Factor:
    old: int
    new: int
    direction: Direction | None = None  # None: it does not depend on the picture's size
    parts: tuple["Axis", ...] = ()  # of a concatenation, such as a detector's levels


Axis = tuple[Factor, ...]


def plain_axis(old: int, new: int, direction: Direction | None = None) -> Axis:
    return () if old == new == 1 else (Factor(old, new, direction or (None if old == new else "unknown")),)


def sizes_of(axis: Iterable[Factor]) -> tuple[int, int]:
    factors = list(axis)
    return math.prod(factor.old for factor in factors), math.prod(factor.new for factor in factors)


def leaves(axis: Iterable[Factor]) -> Iterator[Factor]:
    for factor in axis:
        yield from (leaf for part in factor.parts for leaf in leaves(part)) if factor.parts else (factor,)


def is_spatial(axis: Axis) -> bool:
    return any(factor.direction for factor in axis)


def changes(axis: Iterable[Factor]) -> bool:
    return any(factor.old != factor.new for factor in leaves(axis))


def direction_of(axis: Axis) -> Direction | None:
    directions = {factor.direction for factor in leaves(axis) if factor.direction}
    return "unknown" if len(directions) > 1 else next(iter(directions), None)


def concatenated(parts: Sequence[Axis]) -> Axis:
    if len(parts) == 1:
        return parts[0]
    old, new = map(sum, zip(*map(sizes_of, parts), strict=True))
    flat = tuple(inner for part in parts for inner in parts_of(part))
    direction = direction_of(sum(flat, ()))
    return (Factor(old, new, direction, flat),) if direction == "unknown" else plain_axis(old, new, direction)


def parts_of(axis: Axis) -> tuple[Axis, ...]:
    return axis[0].parts if len(axis) == 1 and axis[0].parts else (axis,)


def part_bounds(axis: Axis) -> list[tuple[int, int]]:
    """The old and the new position at which each part starts, and those of the end."""
    olds, news = zip(*map(sizes_of, parts_of(axis)), strict=True)
    return list(zip(accumulate(olds, initial=0), accumulate(news, initial=0), strict=True))


def moved_bound(axis: Axis, bound: int) -> int:
    """Where a position between two elements is at the new size."""
    old, new = sizes_of(axis)
    if bound in (known := dict(part_bounds(axis))):
        return known[bound]
    if direction_of(axis) != "unknown":
        if 2 * bound == old and old > 2:
            return _whole(new, 2)
        if 3 * min(bound, old - bound) <= old or old == 2:  # a margin
            return bound if 2 * bound <= old else new - (old - bound)
    raise CannotAdapt(f"cuts at {bound} of {old}, and nothing tells where that is at another size", is_final=True)


def regrouped(source: Sequence[Axis], target: Sequence[int], open_axes: Collection[int] = ()) -> list[Axis]:
    """The axes after a Reshape to the old sizes `target`. The model itself works out the sizes of `open_axes`.

    A height that is cut into pieces, as for windows or patches, gets more pieces of the same size.
    """
    factors = _merged(factor for axis in source for factor in axis)
    result: list[list[Factor]] = [[] for _ in target]
    lacking, at = list(target), 0
    first_free = 0 if source and is_spatial(source[0]) else 1  # the batch axis takes no rows
    while factors:
        if factors[0].old == 1:
            units = [factors.pop(0)]
            while factors and factors[0].old == 1:
                units.append(factors.pop(0))
            _place_units(units, result, lacking, at if result[at] else max(at, first_free), open_axes)
            continue
        factor, pieces = factors.pop(0), {}
        left = factor.old
        while left > 1:
            at = next(index for index in range(at, len(target)) if lacking[index] > 1)
            pieces[at] = min(left, lacking[at])
            if max(left, lacking[at]) % pieces[at]:
                raise CannotAdapt("mixes the picture's rows or columns with other axes", is_final=True)
            left, lacking[at] = left // pieces[at], lacking[at] // pieces[at]
        growing = next((index for index in pieces if index in open_axes), next(iter(pieces)))
        for index, piece in zip(pieces, _cut(factor, pieces, growing), strict=True):
            result[index].append(piece)
    axes = [tuple(axis) for axis in result]
    _refuse_single_window(axes)
    return axes


def _merged(factors: Iterable[Factor]) -> list[Factor]:
    """Neighbours that do not depend on the picture can be regrouped in any way, as one."""
    merged: list[Factor] = []
    for factor in factors:
        if merged and not factor.direction and not merged[-1].direction:
            merged[-1] = Factor(*sizes_of((merged[-1], factor)))
        else:
            merged.append(factor)
    return merged


def _place_units(
    units: list[Factor], result: list[list[Factor]], lacking: list[int], at: int, open_axes: Collection[int]
) -> None:
    """A map of one row has no size to match: it takes the spare axes of size 1, or else joins an open or last axis."""
    following = next((index for index in range(at, len(result)) if lacking[index] > 1), len(result))
    spare = [index for index in range(at, following) if not result[index]]
    if len(spare) >= len(units):
        for index, unit in zip(spare[-len(units) :], units, strict=True):
            result[index].append(unit)
    elif spare or following in open_axes or following >= len(result) - 1:
        result[spare[-1] if spare else min(following, len(result) - 1)] += units
    elif changes(units):
        raise CannotAdapt("reshapes a map of one pixel, which does not show where more pixels go", is_final=True)


def _cut(factor: Factor, pieces: dict[int, int], growing: int) -> list[Factor]:
    if len(pieces) == 1:
        return [factor]
    if factor.parts:  # levels that were flattened with their coordinates, which now get an axis again
        outer, *inner = pieces.values()
        parts = [regrouped([part], [_whole(sizes_of(part)[0], math.prod(inner)), *inner]) for part in factor.parts]
        if any(is_spatial(axis) for part in parts for axis in part[1:]):
            raise CannotAdapt("mixes the positions of several maps", is_final=True)
        new = _whole(factor.new, math.prod(inner))
        return [Factor(outer, new, "unknown", tuple(part[0] for part in parts)), *(Factor(n, n) for n in inner)]
    grown = replace(factor, old=pieces[growing], new=_whole(factor.new, factor.old // pieces[growing]))
    return [grown if index == growing else Factor(size, size) for index, size in pieces.items()]


def _refuse_single_window(axes: Sequence[Axis]) -> None:
    """1 x 7 x 1 x 7 is a map of one window, and later Reshapes do not show which axis counts the windows.

    7 x 1 x 7 x 1 is not: it is about to be enlarged by repeating its pixels.
    """
    for at in range(len(axes) - 2):
        rows, between, columns, *rest = axes[at:]
        is_map = (direction_of(rows), direction_of(columns)) == ("y", "x") and changes((*rows, *columns))
        if is_map and not between and (not rest or rest[0]):
            raise CannotAdapt("cuts its map into one window, which does not show how to treat several", is_final=True)


def _whole(size: int, divisor: int) -> int:
    if size % divisor:
        raise CannotAdapt(f"would have to divide {size} by {divisor}")
    return size // divisor
