"""Runs a stretch of two ONNX graphs by itself, on noise at several scales."""

import math

import numpy as np

from studio.core.compare.inputs.variants import perturbed
from studio.core.compare.layerwise.runner import LayerwiseRun
from studio.core.compare.metrics import NOISE_FACTOR, diff_stats, is_sigmoid_rounding
from studio.core.compare.pairing.layers import LayerGraph
from studio.core.compare.pairing.layouts import from_layout, to_layout
from studio.core.compare.result import Row
from studio.core.jobs import StudioError
from studio.core.runtime.engine import Arrays

_SCALES = (1.0, 100.0, 1e6, 1e-3)
_SETTINGS = 8  # before an operator that makes sizes of values, a float tensor of so few keeps its real ones
_MAKES_SIZES = {"Resize", "Upsample", "Range", "Cast", "Loop"}


class Probe:
    """A row's stretch goes back to the nearest layers that both sides read and agree on."""

    def __init__(self, run: LayerwiseRun, rows: list[Row]) -> None:
        self._run, self._rows = run, {row.a: row for row in run.layers}
        self._sources = {row.a: self._common_sources(row) for row in rows}
        real = {name for row in rows for name in self._sources[row.a] if not self._takes_noise(row, name)}
        self._real: Arrays = dict(run.a.trace(run.feeds_a, sorted(real))) if real else {}

    def can_vary(self, row: Row) -> bool:
        """Whether the stretch reads anything that noise can stand in for."""
        read = self._run.pairing.a.layers[row.a].inputs
        return any(self._takes_noise(row, name) for name in (*self._sources[row.a], *read))

    def differs(self, row: Row) -> bool:
        for seed, scale in enumerate(_SCALES):
            mine, theirs = self._values(row, scale, np.random.default_rng(seed))
            try:
                expected = self._run.a.run_from(row.a, mine)
            except StudioError:
                continue
            if expected is not None and self._mismatch(row, expected, mine, theirs):
                return True
        return False

    def _common_sources(self, row: Row) -> list[str]:
        """Where one side reads from further back, the other's stretch is lengthened to match."""
        a, b = self._run.pairing.a, self._run.pairing.b
        mine, theirs = set(a.frontier(row.a)[0]), {b.partner[name] for name in b.frontier(row.b)[0]}
        passed = {row.a}
        while unusable := (mine ^ theirs) | {name for name in mine if not self._agrees(name) or name in passed}:
            name = max(sorted(unusable), key=lambda each: self._rows[each].depth if each in self._rows else math.inf)
            if name in mine:
                mine = mine - {name} | set(a.frontier(name)[0])
            if name in theirs:
                theirs = theirs - {name} | {b.partner[each] for each in b.frontier(a.partner[name])[0]}
            passed.add(name)
        return sorted(mine)

    def _agrees(self, name: str) -> bool:
        return name in self._rows and self._rows[name].status == "same"

    def _takes_noise(self, row: Row, name: str) -> bool:
        run = self._run
        if name in run.feeds_a:
            feed, other = run.feeds_a[name], run.feeds_b.get(run.pairing.a.partner.get(name, ""))
            is_float, size = feed.dtype.kind == "f" and other is not None and np.array_equal(feed, other), feed.size
        elif name in self._rows and (stats := self._rows[name].stats):
            is_float, size = stats.dtype in ("float16", "float32", "float64"), stats.count
            is_float = is_float and not (
                run.pairing.a.layers[name].step or run.pairing.b.layers[self._rows[name].b].step
            )
        else:
            return False
        operators = _operators(run.pairing.a, row.a) | _operators(run.pairing.b, row.b)
        return is_float and size > (_SETTINGS if operators & _MAKES_SIZES else 0)

    def _values(self, row: Row, scale: float, rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        """Each side's feeds, with noise in place of the stretch's inputs."""
        run = self._run
        mine, theirs = dict(run.feeds_a), dict(run.feeds_b)

        def noise(shape: tuple[int, ...], dtype: str) -> np.ndarray:
            size = min(scale, 1e3) if dtype == "float16" else scale
            return np.asarray(rng.standard_normal(shape, np.float32) * np.float32(size), dtype)

        for name, feed in run.feeds_a.items():
            if self._takes_noise(row, name):
                other = run.pairing.a.partner[name]
                mine[name] = noise(feed.shape, feed.dtype.name)
                theirs[other] = mine[name].astype(theirs[other].dtype, copy=False)
        for source in map(self._rows.__getitem__, self._sources[row.a]):
            assert source.stats and source.shape_a is not None and source.shape_b is not None
            is_noise = self._takes_noise(row, source.a)
            mine[source.a] = noise(source.shape_a, source.stats.dtype) if is_noise else self._real[source.a]
            moved = from_layout(mine[source.a], source.axes, source.shape_b)
            theirs[source.b] = np.ascontiguousarray(moved).reshape(source.shape_b)
        return mine, theirs

    def _mismatch(self, row: Row, expected: np.ndarray, mine: Arrays, theirs: Arrays) -> bool:
        run = self._run
        try:
            got = run.b.run_from(row.b, theirs)
        except StudioError:
            return True
        aligned = None if got is None else to_layout(got, row.axes, expected.shape)
        if aligned is None:
            return got is not None
        stats = diff_stats(expected, aligned)
        if stats.nans_a or stats.infinities_a or run.criteria.tolerance.allows(stats):
            return False
        if is_sigmoid_rounding(stats) and (run.pairing.a.is_sigmoid(row.a) or run.pairing.b.is_sigmoid(row.b)):
            return False
        again = run.a.run_from(row.a, perturbed(mine, 1e-6))
        noise = (
            diff_stats(expected, again).relative if again is not None and again.shape == expected.shape else math.inf
        )
        return stats.relative > NOISE_FACTOR * noise


def _operators(side: LayerGraph, name: str) -> set[str]:
    return {side.layers[each].operator for each in (name, *side.frontier(name)[1])}
