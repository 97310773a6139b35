"""Pairs the outputs of two engines, and accumulates their differences over the samples."""

import dataclasses
from collections import defaultdict
from contextlib import suppress
from functools import cached_property

import numpy as np

from studio.core.compare.answers import AnswerStats
from studio.core.compare.inputs.adapter import EngineFailure, InputAdapter, run_side
from studio.core.compare.metrics import (
    DRIFT,
    Criteria,
    DiffStats,
    diff_stats,
    is_discrete,
    is_sigmoid_rounding,
    small_value_stats,
)
from studio.core.compare.pairing.layers import LayerGraph, Pair, by_origin
from studio.core.compare.pairing.layouts import channel_permutations, find_permutation, to_output_layout
from studio.core.compare.pairing.names import by_name
from studio.core.compare.parts import Variation, mismatched_part
from studio.core.compare.result import Row
from studio.core.data import Sample
from studio.core.jobs import StudioError
from studio.core.runtime.engine import Arrays, Engine
from studio.core.runtime.qparams import dequantized, needs_requantization

SCORES_DIFFER = "its small values, such as scores, differ"
_FULL_FLOATS = {"float32", "float64"}


def pair_outputs(a: Engine, b: Engine) -> list[Pair]:
    """Pair outputs by name, then with the layer at which the other side was cut, then by position."""
    pairs = [Pair(mine, theirs, "name") for mine, theirs in by_name(a.outputs, b.outputs).items()]

    def add(candidates: list[Pair]) -> tuple[list[str], list[str]]:
        for pair in candidates:
            if (pair.a in a.outputs or pair.b in b.outputs) and not any(pair.a == p.a or pair.b == p.b for p in pairs):
                pairs.append(pair)
        taken_a, taken_b = {pair.a for pair in pairs}, {pair.b for pair in pairs}
        return [name for name in a.outputs if name not in taken_a], [name for name in b.outputs if name not in taken_b]

    mine, theirs = add([])
    if theirs or (mine and not pairs):
        graphs = LayerGraph(a), LayerGraph(b)
        layers_a, layers_b = (graph.layers for graph in graphs)
        merely_renamed = {name for graph in graphs for end in graph.outputs for name in graph.pass_through_sources(end)}
        traced = [
            pair
            for pair in by_origin(layers_a.values(), layers_b.values())
            if pair.a in layers_a and pair.b in layers_b
        ]
        named = [
            Pair(name, name, "name")
            for name in layers_a.keys() & layers_b.keys()
            if not (name.isdigit() or name in merely_renamed) or len(mine) != len(theirs)
        ]
        ends = [pair for pair in traced if pair.a in a.outputs and pair.b in b.outputs]
        mine, theirs = add(ends + (named + traced if len(mine) != len(theirs) else named))
    if len(mine) == len(theirs):
        add([Pair(*names, "place") for names in zip(mine, theirs, strict=True)])
    return sorted(pairs, key=lambda pair: a.outputs.index(pair.a) if pair.a in a.outputs else len(a.outputs))


def find_missing_outputs(a: Engine, b: Engine, pairs: list[Pair]) -> list[str]:
    """A's outputs that B does not give. Recorded results may hold any subset, and lack none."""
    given = {pair.a for pair in pairs if pair.b in b.outputs}
    return [] if a.recorded or b.recorded else [name for name in a.outputs if name not in given]


def results_of(engine: Engine, feeds: Arrays, names: list[str], by_layer: bool = False) -> Arrays:
    """The outputs, and any inner layers among `names`. With `by_layer`, without the runtime's optimizations."""
    traced = {layer.name for layer in engine.layers()} if by_layer else set()
    results = {name: value for name, value in run_side(engine, feeds).items() if name not in traced}
    try:
        if inner := [name for name in names if name not in results]:
            results |= {name: np.asarray(value) for name, value in engine.trace(feeds, inner)}
        if missing := [name for name in names if name not in results]:
            raise StudioError(f"It gives no output {missing[0]!r}.")
    except StudioError as error:
        raise EngineFailure(engine, error) from error
    return {name: results[name] for name in names}


class OutputStats:
    """Accumulates statistics over the samples. It keeps the tensors of the first sample only."""

    def __init__(self, adapter: InputAdapter, pairs: list[Pair], criteria: Criteria) -> None:
        self.adapter, self.pairs, self.criteria = adapter, pairs, criteria
        self.rows: list[Row] = []
        self.reacting: set[str] = set()
        self.saturated = {pair.a for pair in pairs}
        self.flat = {pair.a for pair in pairs}  # empty, or one value throughout, on every sample
        self._first: Arrays | None = None
        self.variations: dict[str, Variation] = defaultdict(Variation)
        self.label_names: list[str] = []

    @cached_property
    def answers(self) -> AnswerStats:
        return AnswerStats(self.adapter.a, self.adapter.b, self.label_names)

    def run_a(self, feeds: Arrays) -> Arrays:
        return results_of(self.adapter.a, feeds, [pair.a for pair in self.pairs])

    def run_b(self, feeds: Arrays, by_layer: bool = False) -> Arrays:
        """Run B on A's feeds, and return its outputs under A's names."""
        results = results_of(self.adapter.b, self.adapter.for_b(feeds), [pair.b for pair in self.pairs], by_layer)
        return {pair.a: results[pair.b] for pair in self.pairs}

    def rows_for(self, mine: Arrays, theirs: Arrays) -> list[Row]:
        rows = self._rows(mine, theirs)
        if not all(row.passes for row in rows) and self.criteria.allowances.any_row_order:
            sorted_rows = self._rows(*self.criteria.allowances.aligned(mine, theirs, self.criteria.approximate))
            for row in sorted_rows:
                row.shape_a, row.shape_b = mine[row.a].shape, theirs[row.a].shape
            return min(rows, sorted_rows, key=worst_error)
        return rows

    def add(self, sample: Sample, rows: list[Row], mine: Arrays, theirs: Arrays) -> None:
        self.rows = [_joined(*each) for each in zip(self.rows, rows, strict=True)] if self.rows else rows
        self.note_reaction(mine)
        self.saturated = {name for name in self.saturated if _is_saturated(mine[name])}
        self.flat = {name for name in self.flat if _is_flat(mine[name])}
        aligned = {row.a: self._as_a_gives_it(row, mine[row.a], theirs[row.a]) for row in rows}
        for name, array in aligned.items() if self.criteria.approximate else ():
            if array.shape == mine[name].shape and not is_discrete(mine[name].dtype.name):
                self.variations[name].add(dequantized(mine[name], self.adapter.a.scales.get(name)), array)
        if all(array.ndim == mine[name].ndim for name, array in aligned.items()):
            with suppress(StudioError):  # outputs that cannot be decoded are still compared as tensors
                self.answers.add(sample, mine, aligned)

    def note_variation(self, outputs: Arrays) -> None:
        """Count one side's outputs for an input on which the two are not compared."""
        side = self.adapter.b if self.adapter.a.recorded else self.adapter.a
        for pair in self.pairs:
            if pair.a in outputs and pair.a in self.variations:
                scale = side.scales.get(pair.a if side is self.adapter.a else pair.b)
                self.variations[pair.a].add(dequantized(outputs[pair.a], scale))
        self.note_reaction(outputs)

    def error_beside_variation(self) -> float | None:
        """The worst output's error over how much it varies. None where its task says that tensors cannot tell."""
        task = self.answers.task
        if self.criteria.allowances.any_row_order or (task and not task.outputs_are_comparable):
            return None
        errors = [
            self.variations[row.a].error() if row.stats and row.a in self.variations else row.relative
            for row in self.rows
        ]
        return max(errors, default=0.0)

    def error_of_run(self, rows: list[Row], mine: Arrays, theirs: Arrays) -> float:
        """The same for one run that was not counted."""
        errors = [
            self.variations[row.a].error_of(mine[row.a], self._as_a_gives_it(row, mine[row.a], theirs[row.a]))
            if row.stats and row.a in self.variations and not self.criteria.allowances.any_row_order
            else row.relative
            for row in rows
        ]
        return max(errors, default=0.0)

    @property
    def is_too_faint(self) -> bool:
        """Whether an output agrees only by being next to zero, and no task says that such values all mean the same."""
        faint = [row for row in self.rows if row.passes and not self.criteria.tolerance.allows(row.stats)]
        return any(map(self._is_faint, faint)) and not self.criteria.allowances.faint_scores

    def _as_a_gives_it(self, row: Row, mine: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        real = dequantized(theirs, self.adapter.b.scales.get(row.b))
        aligned = to_output_layout(real, row.axes, mine.shape)
        return real if aligned is None else aligned

    def note_reaction(self, mine: Arrays) -> None:
        self._first = first = self._first or mine
        for name in mine.keys() - self.reacting if mine is not first else ():
            change = diff_stats(first[name], mine[name]) if first[name].shape == mine[name].shape else None
            if change is None or change.relative > (0 if change.discrete else DRIFT) or _moves(first[name], mine[name]):
                self.reacting.add(name)

    def _rows(self, mine: Arrays, theirs: Arrays) -> list[Row]:
        rows = []
        for pair in self.pairs:
            first, second = dequantize_pair(self.adapter, pair.a, pair.b, mine[pair.a], theirs[pair.a])
            row = Row("output", pair.a, pair.b, first.shape, second.shape, paired_by=pair.how, axes=pair.axes)
            if self.adapter.moves_channels and not pair.axes:
                row.axes = find_permutation(first, second, channel_permutations(second.ndim))
            if (aligned := to_output_layout(second, row.axes, first.shape)) is not None:
                row.stats = _measure_output(first, aligned)
            holds = self.criteria.tolerance.allows(row.stats) and not (row.stats and row.stats.has_nan)
            if holds and aligned is not None and (scores := self._score_mismatch(row, first, aligned)):
                holds = False
                if not self.criteria.approximate:
                    row.stats, row.reason = scores, SCORES_DIFFER
            row.status = "same" if holds or self._is_faint(row) else "differs"
            rows.append(row)
        return rows

    def _is_faint(self, row: Row) -> bool:
        """Whether the two differ by less than runtimes can resolve in the operator that gives it."""
        if self.criteria.tolerance.absolute or not is_sigmoid_rounding(row.stats):
            return False
        return LayerGraph(self.adapter.a).is_sigmoid(row.a) or LayerGraph(self.adapter.b).is_sigmoid(row.b)

    def _score_mismatch(self, row: Row, mine: np.ndarray, theirs: np.ndarray) -> DiffStats | None:
        tolerance = self.criteria.tolerance
        if tolerance.absolute or not (row.stats and row.largest) or "float" not in row.stats.dtype:
            return None
        is_full = tolerance.narrowest_float == "float32" and {mine.dtype.name, theirs.dtype.name} <= _FULL_FLOATS
        small = small_value_stats(mine, theirs) if is_full and not self.criteria.approximate else None
        return small or mismatched_part(mine, theirs, 10 * tolerance.rounding(row.stats.dtype))


def dequantize_pair(adapter: InputAdapter, name_a: str, name_b: str, a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
    """Dequantize both outputs, unless they are quantized alike."""
    mine, theirs = adapter.a.scales.get(name_a), adapter.b.scales.get(name_b)
    return (
        [dequantized(a, mine), dequantized(b, theirs)]
        if needs_requantization(mine, a.dtype, theirs, b.dtype)
        else [a, b]
    )


def worst_error(rows: list[Row]) -> float:
    return max((np.inf if row.stats and row.stats.has_nan else row.relative for row in rows), default=0.0)


def _measure_output(a: np.ndarray, b: np.ndarray) -> DiffStats:
    if a.dtype == b.dtype == np.int8 and a.size and a.mean() < -64:  # quantized shares, whose zero is -128
        a, b = (side.view(np.uint8) ^ np.uint8(128) for side in (a, b))
    return diff_stats(a, b)


def _moves(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether a part of an output changed, such as the scores beside boxes that hardly did."""
    return before.dtype.kind == "f" and mismatched_part(before, after, 0.1) is not None


def _joined(total: Row, row: Row) -> Row:
    if total.stats is None or row.stats is None:
        return row if total.stats else total
    return dataclasses.replace(total if row.passes else row, stats=total.stats + row.stats)


def _is_saturated(output: np.ndarray) -> bool:
    """Whether it holds a few ids or only whole numbers, which wrong layers could well give too."""
    if output.dtype.kind != "f":
        return (output.size < 16 and output.dtype.itemsize > 2) or output.dtype.kind == "b"
    return bool(np.all(np.abs(output - output.round()) < 1e-3)) and np.abs(output).max(initial=0) < 1e3


def _is_flat(output: np.ndarray) -> bool:
    return not output.size or (output.size > 1 and bool(np.all(output == output.flat[0])))
