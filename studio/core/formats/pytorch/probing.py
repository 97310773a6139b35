"""Looks for inputs on which a value that tracing froze makes an export wrong."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from studio.core.compare.inputs.variants import mixed_with_noise, variants
from studio.core.formats.pytorch.engine import TorchEngine
from studio.core.formats.pytorch.frozen_value import Dependence, FrozenValue
from studio.core.jobs import StudioError
from studio.core.runtime import Arrays

Sizes = dict[str, int]  # the open ones, by name

_MAX_SIZE = 1300  # of a probe, unless the example is itself large; a quarter past the usual limit of 1024
_SCALES = (32, 255, 1 / 255, -1)  # of the data, to reach more of the user's own branches
_MAX_GROWTH = 4
_MAX_BATCH = 64


@dataclass(frozen=True)
class Probes:
    feeds: list[Arrays]
    unproven: list[FrozenValue]  # those that are wrong for some input, though maybe for none of these


def plan_probes(engine: TorchEngine, example: Arrays, frozen: list[FrozenValue], stride: int) -> Probes:
    feeds: list[Arrays] = []
    unproven = [one for one in frozen if one.is_suspect and one.depends_on == Dependence.DATA]
    if any(one.depends_on == Dependence.DATA for one in frozen):
        feeds += [variant for _, variant in (*mixed_with_noise(example, {}, 1), *variants(example, {}, []))]
    floats = [name for name, feed in example.items() if feed.dtype.kind == "f"]
    for scale in _SCALES if unproven and floats else ():
        feeds.append(example | {name: example[name] * scale for name in floats})
    sizer = _Sizer(engine, example, stride)
    if frozen and sizer.sizes:
        wanted = list(sizer.odd_and_even())
        for names in sizer.groups:
            changed, beyond = sizer.follow(names, frozen)
            unproven += changed
            wanted += beyond
        distinct = {tuple(sizes.items()): sizes for sizes in wanted if sizes != sizer.sizes}
        feeds += map(sizer.resized, distinct.values())
    return Probes(feeds, unproven)


def _turning_point(before: FrozenValue, after: FrozenValue, factor: float) -> float | None:
    """The nearest factor on the sizes at which a comparison's sides meet, from its margins at 1 and at `factor`."""
    pairs = zip(before.margins, after.margins, strict=False)
    turns = (1 + (factor - 1) * first / (first - second) for first, second in pairs if first != second)
    return min(filter(math.isfinite, turns), key=lambda turn: abs(turn - 1), default=None)


class _Sizer:
    def __init__(self, engine: TorchEngine, example: Arrays, stride: int) -> None:
        self._engine, self._example, self._stride = engine, example, stride
        self._axes = [
            (spec.name, axis, name)
            for spec in engine.inputs
            for axis, name in enumerate(spec.shape or ())
            if isinstance(name, str)
        ]
        self.sizes = {name: example[feed].shape[axis] for feed, axis, name in self._axes}
        self._batch = [name for name, size in self.sizes.items() if size <= 2]
        self._sides = [name for name in self.sizes if name not in self._batch]
        self.groups = list(filter(None, (self._batch, self._sides)))

    def resized(self, sizes: Sizes) -> Arrays:
        """The example, cut or repeated."""
        feeds = dict(self._example)
        for feed, axis, name in self._axes:
            feeds[feed] = feeds[feed].take(np.arange(sizes[name]), axis, mode="wrap")
        return feeds

    def odd_and_even(self) -> Iterator[Sizes]:
        """One less stays odd through strides that round down, and one more through those that round up."""
        for sign in (1, -1):
            steps = {name: sign * (-1) ** index * self._stride for index, name in enumerate(self._sides)}
            yield {name: size + steps.get(name, -sign) for name, size in self.sizes.items()}

    def follow(self, names: list[str], frozen: list[FrozenValue]) -> tuple[list[FrozenValue], list[Sizes]]:
        """Trace again with those sizes doubled, to see which values follow them and where each comparison turns.

        Returns the values that no probe can clear, and the sizes at and beyond each turning point.
        """
        for factor in (2, 0.5):
            try:
                again = {one.site: one for one in self._engine.frozen_at(self.resized(self._scaled(names, factor)))}
                break
            except StudioError:
                continue
        else:
            return [], []
        unproven, wanted = [], []
        for before in frozen:
            after = again.get(before.site, before)
            if after.values != before.values:
                wanted.append(self._scaled(names, factor))
                if before.is_suspect and not before.is_branch:
                    unproven.append(before)
                    wanted.append(self._scaled(names, 1 / _MAX_GROWTH))
            if before.is_branch and (turn := _turning_point(before, after, factor)) is not None:
                near = [self._scaled(names, turn * past) for past in (1, 1.25 if turn > 1 else 0.75)]
                if all(map(self._is_affordable, near)):
                    wanted += near
                elif before.is_suspect:
                    unproven.append(before)
        return unproven, wanted

    def _scaled(self, names: list[str], factor: float) -> Sizes:
        step = 1 if names == self._batch else self._stride
        scaled = {name: max(round(self.sizes[name] * factor / step), 1) * step for name in names}
        return self.sizes | dict.fromkeys(self._batch if factor > 2 else (), 1) | scaled

    def _is_affordable(self, sizes: Sizes) -> bool:
        return all(
            size <= (_MAX_BATCH if name in self._batch else max(_MAX_SIZE, _MAX_GROWTH * self.sizes[name]))
            for name, size in sizes.items()
        )
