"""Runs two engines in lockstep, one pair of layers at a time, and keeps only the statistics."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import numpy as np

from studio.core.compare.inputs.variants import perturbed
from studio.core.compare.layerwise.parameters import gather_parameters, paired_parameters, parameter_row
from studio.core.compare.metrics import (
    FAR_OFF,
    INPUT_NOISE,
    NOISE_FACTOR,
    Criteria,
    DiffStats,
    diff_stats,
    is_sigmoid_rounding,
    within_a_step,
)
from studio.core.compare.pairing.layers import Pair, Pairing
from studio.core.compare.pairing.layouts import (
    all_permutations,
    channel_permutations,
    find_permutation,
    from_layout,
    squeezed,
    to_layout,
    to_output_layout,
)
from studio.core.compare.result import Row
from studio.core.jobs import StudioError, log, report
from studio.core.runtime.engine import Arrays, Engine

SIZE_FOLLOWS_VALUES = "its size depends on the values before it, which the lost precision has moved"
_LAYER_NOISE = 1e-6
_KEPT_VALUES = 2048
_RECURRENT = re.compile(r"lstm|gru|rnn", re.IGNORECASE)
_OTHER_KERNELS = 0.05  # allowed where a runtime quantizes on the fly, or keeps a state in integers


class LayerwiseRun:
    def __init__(
        self, a: Engine, feeds_a: Arrays, b: Engine, feeds_b: Arrays, pairing: Pairing, criteria: Criteria
    ) -> None:
        self.a, self.b, self.feeds_a, self.feeds_b = a, b, feeds_a, feeds_b
        self.pairing, self.criteria = pairing, criteria
        self.layers: list[Row] = []
        self.parameters: list[Row] = []
        self.notes: list[str] = []
        self.unverified: set[str] = set()  # layers that are not blamed, though not shown to be within rounding either
        # One side runs each doubtful layer again, on the other's values of the layers just before it.
        self._isolated = "b" if b.isolates else "a" if a.isolates else ""
        side = pairing.a if self._isolated == "a" else pairing.b
        self._needs = {
            pair.a: side.frontier(getattr(pair, self._isolated))[0] for pair in pairing.pairs if self._isolated
        }
        self._readers = Counter(name for names in self._needs.values() for name in names)
        self._given: Arrays = {}
        self._subsamples: Arrays = {}
        self._depths = {name: depth for depth, name in enumerate(pairing.a.layers)}

    def run(self) -> None:
        pairs = {pair.a: pair for pair in self.pairing.pairs}
        arrived: Arrays = {}
        with ExitStack() as traces:
            trace_a = _closed_with(traces, self.a.trace(self.feeds_a, list(pairs)))
            names_b = [name for name in self.pairing.b.layers if name in self.pairing.b.partner]
            trace_b = _closed_with(traces, self.b.trace(self.feeds_b, names_b))
            for name, mine in self._until_failure(trace_a):
                if name not in pairs:
                    continue
                report("Comparing layers", len(self.layers) / len(pairs))
                pair = pairs[name]
                try:
                    while pair.b not in arrived and (entry := next(trace_b, None)):
                        arrived[entry[0]] = np.asarray(entry[1])
                except StudioError as error:
                    row = self._row(pair, np.shape(mine), None)
                    row.status, row.reason = "causes", f"B fails there. {error.message.rstrip('.')}"
                    self.layers.append(row)
                    break
                if pair.b in arrived:
                    self._compare(pair, np.asarray(mine), arrived.pop(pair.b))
        self._allow_for_noise()

    def _until_failure(self, trace: Iterator[tuple[str, np.ndarray]]) -> Iterator[tuple[str, np.ndarray]]:
        try:
            yield from trace
        except StudioError as error:
            self.notes.append(f"Only {len(self.layers)} layers of {self.a.title} could be looked at. {error.message}")

    def _row(self, pair: Pair, shape_a: tuple[int, ...], shape_b: tuple[int, ...] | None) -> Row:
        layer = self.pairing.a.layers[pair.a]
        row = Row("layer", pair.a, pair.b, shape_a, shape_b, operator=layer.operator, node=layer.node)
        row.depth, row.paired_by = self._depths[pair.a], pair.how
        return row

    def _compare(self, pair: Pair, mine: np.ndarray, theirs: np.ndarray) -> None:
        row = self._row(pair, mine.shape, theirs.shape)
        moves = all_permutations(theirs.ndim) if pair.how in ("value", "hand") else channel_permutations(theirs.ndim)
        row.axes = pair.axes if pair.axes and len(pair.axes) == theirs.ndim else None
        if row.axes is None and not self._is_end(row):
            row.axes = find_permutation(mine, theirs, moves)
        row.stats = self._measure(row, mine, theirs)
        holds = self.criteria.tolerance.allows(row.stats) or self._is_faint_score(row)
        if pair.how == "value" and not holds:
            self._release(pair)
            return
        if not holds and (row.stats or self._sizes_may_follow_values):
            row.own = self._own_error(row, mine, theirs)
        if not holds and row.status == "same":
            row.status = "causes" if row.own else "differs"
            if row.stats is None and row.own:
                row.status, row.reason = "inherits", SIZE_FOLLOWS_VALUES
            elif self._is_close(row):
                row.status = "close"
            elif self.criteria.tolerance.allows(row.own):
                row.status = "inherits"
        if row.status == "differs" and mine.dtype.kind == "f":
            self._subsamples[row.a] = _subsample(mine)
        self.layers.append(row)
        self._compare_parameters(row)
        self._release(pair)
        self._keep(row, mine, theirs)

    def _is_faint_score(self, row: Row) -> bool:
        is_sigmoid = self.pairing.a.is_sigmoid(row.a) or self.pairing.b.is_sigmoid(row.b)
        return is_sigmoid and is_sigmoid_rounding(row.stats) and not self.criteria.tolerance.absolute

    @property
    def _sizes_may_follow_values(self) -> bool:
        """Lost precision can tip a count, and a layer whose size differs for that reason alone is not at fault."""
        return self.criteria.lossy and self.criteria.one_runtime

    def _is_end(self, row: Row) -> bool:
        """Inside a model any layout will do, but its users rely on that of an output."""
        return row.a in self.pairing.a.outputs and row.b in self.pairing.b.outputs

    def _measure(self, row: Row, mine: np.ndarray, theirs: np.ndarray) -> DiffStats | None:
        aligned = (to_output_layout if self._is_end(row) else to_layout)(theirs, row.axes, mine.shape)
        stats = None if aligned is None else diff_stats(mine, aligned)
        if row.a in self.pairing.a.outputs and not self.criteria.tolerance.allows(stats):
            first, second = (side[""] for side in self.criteria.allowances.aligned({"": mine}, {"": theirs}))
            if first is not mine:
                return diff_stats(first, second)
        return stats

    def _own_error(self, row: Row, mine: np.ndarray, theirs: np.ndarray) -> DiffStats | None:
        """The layer's own error: its difference when both sides are given the same input."""
        needs = self._needs.get(row.a)
        if needs is None or any(name not in self._given for name in needs):
            return None
        engine, feeds = (self.b, self.feeds_b) if self._isolated == "b" else (self.a, self.feeds_a)
        name, values = getattr(row, self._isolated), feeds | {name: self._given[name] for name in needs}
        try:
            alone = engine.run_from(name, values)
            if alone is None:
                return None
            own = self._measure(row, mine, alone) if self._isolated == "b" else self._measure(row, alone, theirs)
            tolerance = self.criteria.tolerance
            is_strict = tolerance.absolute or self.criteria.approximate or self._is_set_differently(row)
            if own and not (tolerance.allows(own) or is_strict or own.discrete):
                again = engine.run_from(name, perturbed(values, _LAYER_NOISE))
                noise = diff_stats(alone, again).relative if again is not None and again.shape == alone.shape else 0
                if own.relative <= NOISE_FACTOR * noise < np.inf:
                    row.status, row.reason = "inherits", "it magnifies rounding"
        except StudioError as error:
            log(f"{name} could not be run by itself: {error}")
            return None
        return own

    def _is_set_differently(self, row: Row) -> bool:
        """Whether it is one ONNX operator with other attributes, which no noise excuses."""
        mine, theirs = self.pairing.a.layers[row.a], self.pairing.b.layers[row.b]
        is_one_operator = bool(mine.signature and theirs.signature) and mine.operator == theirs.operator
        return is_one_operator and mine.attributes != theirs.attributes

    def _is_close(self, row: Row) -> bool:
        stats = row.own or row.stats
        if stats is None or not self.criteria.approximate:
            return False
        if self.criteria.lossy or row.own is None or self._spans_hidden_layers(row):
            self.unverified.add(row.a)
            return stats.relative < FAR_OFF
        mine, theirs = self.pairing.a.layers[row.a], self.pairing.b.layers[row.b]
        step = max(mine.step, theirs.step)
        if self.criteria.tolerance.allows(stats) or within_a_step(stats, step):
            return True
        if stats.largest <= 1.05 * step and stats.mean < 0.9 * step:  # many ties, or a zero point that is off by one
            self.unverified.add(row.a)
            return True
        if _RECURRENT.search(mine.operator + theirs.operator):
            self.unverified.add(row.a)
            return stats.relative < 2 * _OTHER_KERNELS
        return not (step or self.criteria.one_runtime) and stats.relative < _OTHER_KERNELS

    def _spans_hidden_layers(self, row: Row) -> bool:
        """A side that shows only its outputs has rounded in every layer on the way to them, and not just once."""
        a, b = self.pairing.a, self.pairing.b
        if set(a.layers) <= set(a.outputs):
            return bool(b.frontier(row.b)[1])
        return set(b.layers) <= set(b.outputs) and bool(a.frontier(row.a)[1])

    def _keep(self, row: Row, mine: np.ndarray, theirs: np.ndarray) -> None:
        name = getattr(row, self._isolated or "b")
        if not self._readers[name]:
            return
        if mine.size != theirs.size:
            if row.own:
                self._given[name] = mine if self._isolated == "b" else theirs
            return
        if self._isolated == "b":
            given, like = from_layout(mine, row.axes, theirs.shape), theirs
        else:
            given, like = to_layout(theirs, row.axes, mine.shape), mine  # type: ignore[assignment]
        is_reshaped = row.axes is None and squeezed(mine.shape) != squeezed(theirs.shape)
        if not is_reshaped or row.relative < FAR_OFF:
            self._given[name] = np.asarray(given, like.dtype, order="C")

    def _release(self, pair: Pair) -> None:
        for name in self._needs.get(pair.a, ()):
            self._readers[name] -= 1
            if not self._readers[name]:
                self._given.pop(name, None)

    def _compare_parameters(self, row: Row) -> None:
        criteria = self.criteria
        with suppress(StudioError):  # the layers themselves tell of weights that cannot be had
            mine = gather_parameters(self.a, self.pairing.a, row.a)
            if mine[0]:
                for entry in paired_parameters(
                    mine, gather_parameters(self.b, self.pairing.b, row.b), criteria.swaps_colours
                ):
                    self.parameters.append(parameter_row(row, *entry, criteria.tolerance, criteria.lossy))

    def _allow_for_noise(self) -> None:
        """A layer that could not be run alone passes if A differs from itself as much when its input is perturbed."""
        if not self._subsamples or self.criteria.tolerance.absolute or self.a.recorded:
            return
        report("Measuring the model's own noise")
        rows = {row.a: row for row in self.layers}
        with suppress(StudioError):
            for name, value in self.a.trace(perturbed(self.feeds_a, INPUT_NOISE), list(self._subsamples)):
                if name in self._subsamples and np.shape(value) == rows[name].shape_a:
                    noise = diff_stats(self._subsamples[name], _subsample(np.asarray(value))).relative
                    if rows[name].relative <= NOISE_FACTOR * noise < FAR_OFF:
                        rows[name].status, rows[name].reason = "same", "within the model's own noise"


def _subsample(array: np.ndarray) -> np.ndarray:
    return array.flat[:: array.size // _KEPT_VALUES | 1]


def _closed_with(stack: ExitStack, trace: Iterator[tuple[str, np.ndarray]]) -> Iterator[tuple[str, np.ndarray]]:
    trace = iter(trace)
    stack.callback(getattr(trace, "close", lambda: None))
    return trace
