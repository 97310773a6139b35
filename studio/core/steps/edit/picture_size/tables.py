"""Makes a detector's grids, anchor tables, stride tables and priors again for another picture size.

A rule is read from the table, and is used only if it gives the old table back exactly.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from studio.core.steps.edit.picture_size.axes import Axis, CannotAdapt, Factor, leaves, part_bounds, sizes_of

Size = tuple[int, int]  # height and width


class _NoRule(Exception):
    pass


@dataclass(frozen=True)
class _Level:
    """The part of a table that belongs to one feature map, with an axis for each factor."""

    values: np.ndarray
    positions: np.ndarray  # of the values in the flattened table
    factors: Sequence[Factor]

    def first(self, array: np.ndarray) -> np.ndarray:
        """The entries for the top left cell."""
        return array[tuple(slice(1 if factor.direction else None) for factor in self.factors)]

    def steps(self) -> Iterator[tuple[Factor, np.ndarray, np.ndarray]]:
        """For rows and for columns: what the entries grow by from cell to cell, and the new cells' numbers."""
        for at, factor in enumerate(self.factors):
            if factor.direction:
                second = self.first(self.values.take([min(1, factor.old - 1)], at))
                cells = np.arange(factor.new).reshape(-1, *[1] * (len(self.factors) - at - 1))
                yield factor, second - self.first(self.values), cells


_Rule = Callable[[_Level, Size], np.ndarray]


def regenerated(table: np.ndarray, axes: Sequence[Axis], old: Size, new: Size) -> np.ndarray:
    """`axes` says what each axis of the table is made of."""
    values, unchanged = table.astype(np.float64), [_at_old_size(axis) for axis in axes]
    whole = _Level(values, np.arange(table.size).reshape(table.shape), ())
    results = []
    for rule in _rules(values, axes, old):
        with suppress(_NoRule):
            if np.array_equal(_built(whole, unchanged, rule, old).astype(table.dtype), table):
                results.append(_built(whole, axes, rule, new).astype(table.dtype))
    if not results:
        raise CannotAdapt(
            "reads a table with an entry for each position, such as learned position embeddings, "
            "and the entries follow no rule that could be continued",
            is_final=True,
        )
    if not all(np.array_equal(results[0], other) for other in results[1:]):
        raise CannotAdapt("reads a table of priors that could be continued to this size in more than one way")
    return results[0]


def _at_old_size(axis: Axis) -> Axis:
    return tuple(replace(factor, new=factor.old, parts=tuple(map(_at_old_size, factor.parts))) for factor in axis)


def _built(table: _Level, axes: Sequence[Axis], rule: _Rule, size: Size) -> np.ndarray:
    """Apply the rule to each level, and join the results."""
    factors = [factor for axis in axes for factor in axis]
    shape = [factor.old for factor in factors]
    level = _Level(table.values.reshape(shape), table.positions.reshape(shape), factors)
    at = next((index for index, factor in enumerate(factors) if factor.parts), None)
    if at is None:
        result = np.broadcast_to(rule(level, size), [factor.new for factor in factors])
    else:
        cuts = [start for start, _ in part_bounds((factors[at],))[1:-1]]
        pieces = zip(
            factors[at].parts, np.split(level.values, cuts, at), np.split(level.positions, cuts, at), strict=True
        )
        before, after = ([(factor,) for factor in side] for side in (factors[:at], factors[at + 1 :]))
        built = [_built(_Level(own, places, ()), [*before, part, *after], rule, size) for part, own, places in pieces]
        result = np.concatenate(built, at)
    return result.reshape([sizes_of(axis)[1] for axis in axes])


def _rules(values: np.ndarray, axes: Sequence[Axis], old: Size) -> list[_Rule]:
    pairs = [at for at, axis in enumerate(axes) if values.shape[at] in (2, 4) and not any(f.direction for f in axis)]
    if not _holds_fractions(values, axes, pairs[-1] if pairs else None):
        has_single_cell = any(f.direction and f.old == 1 < f.new for axis in axes for f in leaves(axis))
        return [partial(_in_pixels, may_grow=not has_single_cell)]
    readings = []
    if pairs:  # x, y or x, y, width, height
        is_x = np.indices(values.shape)[pairs[-1]] % 2 == 0
        pixels = np.round(values * np.where(is_x, old[1], old[0]))
        partner = pixels.take(np.arange(values.shape[pairs[-1]]) ^ 1, pairs[-1])
        clipped = (values == 1) & (partner > pixels)  # a square prior that is larger than the picture
        readings.append((is_x, np.where(clipped, partner, pixels), 1 if clipped.any() else np.inf))
    else:
        readings += [(np.full(values.shape, bool(x)), np.round(values * old[x]), np.inf) for x in (0, 1)]
    return [
        partial(_in_fractions, old=old, by_stride=by_stride, is_x=is_x, pixels=pixels, limit=limit)
        for is_x, pixels, limit in readings
        for by_stride in (False, True)
    ]


def _holds_fractions(values: np.ndarray, axes: Sequence[Axis], pair_axis: int | None) -> bool:
    """Whether it looks like positions or sizes as shares of the picture, which change with the picture."""
    if not (values.min() >= 0 and values.max() <= 4 and ((values > 0) & (values < 0.5)).any()):
        return False
    spatial = [at for at, axis in enumerate(axes) if any(factor.direction for factor in axis)]
    if pair_axis is None and (np.frexp(values)[0] == 0.5).all():  # the reciprocals of strides
        return False
    along = spatial if pair_axis is None else [at for at in range(values.ndim) if at != pair_axis]
    return any(np.ptp(values, at).any() for at in along)


def _in_pixels(level: _Level, size: Size, may_grow: bool) -> np.ndarray:
    """Each entry is the same in every cell, or grows by a whole number with the row or with the column."""
    first = result = level.first(level.values)
    taken = np.zeros(first.shape, bool)
    for factor, step, cells in level.steps():
        step = np.round(step)
        grows = step != 0
        # These would start elsewhere, or step further, in a map of another size.
        is_centred = (factor.old > 2) & np.isin(-2 * first / np.where(grows, step, 1), (factor.old - 1, factor.old))
        if (grows & ((step < 0) | taken | is_centred | (not may_grow))).any():
            raise _NoRule
        result, taken = result + step * cells, taken | grows
    return result


def _in_fractions(
    level: _Level, size: Size, old: Size, by_stride: bool, is_x: np.ndarray, pixels: np.ndarray, limit: float
) -> np.ndarray:
    """Centres are shares of the map or of the picture. Sizes are whole pixels, as shares of the picture."""
    first, at = level.first(level.values), level.first(level.positions)
    result = pixels.flat[at] / np.where(is_x.flat[at], size[1], size[0])
    steps = list(level.steps())
    if not steps or any(factor.old == 1 or factor.direction == "unknown" for factor, _, _ in steps):
        raise _NoRule
    for factor, step, cells in steps:
        side = int(factor.direction == "x")
        centres = cells + np.round(2 * first / np.where(step, step, 1)) / 2
        strides = np.round(step * old[side])
        if by_stride and not np.isin(np.frexp(strides)[0], (0, 0.5)).all():  # strides are powers of two
            raise _NoRule
        shares = centres * strides / size[side] if by_stride else centres / factor.new
        result = np.where(step != 0, shares, result)
    return np.asarray(np.minimum(result, limit))
