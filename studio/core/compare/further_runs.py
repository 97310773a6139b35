"""Runs beyond the test data: other sizes, scales, masks and branches, and inputs that make the outputs react."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np

from studio.core.compare.coverage import BranchCoverage, has_control_flow
from studio.core.compare.inputs.adapter import EngineFailure
from studio.core.compare.inputs.extra import ExtraInputs, feeds_of_sizes
from studio.core.compare.inputs.variants import nudged
from studio.core.compare.metrics import DRIFT, MAX_NOISE, WORTH_ADVICE
from studio.core.compare.output_runs import OutputRuns, Run
from studio.core.compare.outputs import OutputStats, worst_error
from studio.core.compare.parts import Variation
from studio.core.compare.result import Row, SampleKey
from studio.core.compare.structure import are_written_alike, differ_only_in_weights
from studio.core.data import DynamicSizes, Sample
from studio.core.jobs import report
from studio.core.model.specs import format_shape
from studio.core.runtime.engine import Arrays, Engine
from studio.core.runtime.ort.layers import OnnxModelEngine
from studio.core.runtime.qparams import dequantized

_FLOAT16_RUNS = 3
_RUNS_PER_BRANCH = 8  # one input may leave most of a branch idle
_NOISE_RUNS, _NOISE_FACTOR = 8, 2
_FEW_SAMPLES = 8  # an engine that may run no more than these is too slow for many more


class FurtherRuns:
    """What `run` finds goes into `runs`, and into `unreacting` and `unentered`."""

    def __init__(self, runs: OutputRuns) -> None:
        self._runs, self._criteria, first = runs, runs.criteria, runs.first
        self._extra = ExtraInputs(runs.adapter, runs.options, first.sample_key.sizes, first.feeds)
        self._is_quick = runs.max_samples is None or runs.max_samples > _FEW_SAMPLES
        self._is_free = not (runs.a.recorded or runs.b.recorded or runs.a.loop_settings or runs.gives_only_nan)
        self.unreacting: set[str] = set()  # the outputs that did not change when the input did
        self.unentered: list[str] = []  # the branches that no input led into, in words

    def run(self) -> None:
        if self._runs.failure or self._runs.gives_only_nan:
            return
        with self._runs.noting_failure():
            if self._criteria.approximate:
                self._measure_variation()
                self._run_in_float16()
            self._run_other_sizes()
            self._run_variants()
            self.unreacting = self._find_unreacting()
            self.unentered = self._find_unentered()

    def is_requantization_noise(self) -> bool:
        """Whether a quantized A differs about as much from itself when a few of its input's values move by a step."""
        runs, stats = self._runs, self._stats
        if not self._is_free or any(row.stats is None for row in stats.rows) or self._criteria.allowances.any_row_order:
            return False
        report("Measuring the model's own noise")
        inputs: Iterator[Arrays] = (sample.feeds for sample in runs.samples.spread(_NOISE_RUNS))
        if runs.samples.synthetic:
            inputs = chain(inputs, (feeds for _, feeds in self._extra.synthetic()))
        noise: dict[str, Variation] = defaultdict(Variation)
        with suppress(EngineFailure):
            for feeds in islice(inputs, _NOISE_RUNS):
                first, second = stats.run_a(feeds), stats.run_a(nudged(feeds, runs.adapter.hints.values))
                for name in stats.variations:
                    noise[name].add(*(dequantized(each[name], runs.a.scales.get(name)) for each in (first, second)))
        errors = {row.a: stats.variations[row.a] for row in stats.rows if not row.passes and row.a in noise}
        is_whole = len(errors) == sum(not row.passes for row in stats.rows)
        return is_whole and all(each.is_within(noise[name], _NOISE_FACTOR) for name, each in errors.items())

    @property
    def _stats(self) -> OutputStats:
        return self._runs.output_stats

    @property
    def _can_show_a_fault(self) -> bool:
        return self._is_free and self._agrees_exactly

    @property
    def _agrees_exactly(self) -> bool:
        """Whether all agrees so far, and further inputs could show a fault and not merely lost precision."""
        is_exact = not (self._criteria.approximate or self._criteria.tolerance.absolute)
        return is_exact and worst_error(self._stats.rows) <= MAX_NOISE

    @cached_property
    def _graphs_tell_all(self) -> bool:
        """Whether no input could show more than the graphs do. A user's two models get their weights compared."""
        a, b = self._runs.a, self._runs.b
        return (not self._criteria.a_is_source and differ_only_in_weights(a, b)) or are_written_alike(a, b)

    def _measure_variation(self, by_layer: bool = False) -> None:
        """One sample does not show how much an output varies."""
        runs, stats = self._runs, self._stats
        if len(runs.samples) - len(runs.nan_samples) > 1 or (runs.a.recorded and runs.b.recorded):
            return
        report("Measuring how much the outputs vary")
        if runs.samples.synthetic and self._is_free:
            for description, feeds in islice(self._extra.synthetic(), None if self._is_quick else 2):
                self._count(description, feeds, by_layer)
        else:  # these lie outside a quantized model's calibration, so its error on them does not count
            for _, feeds in self._extra.varied():
                stats.note_variation(self._run_one_side(feeds))

    def _run_in_float16(self) -> None:
        """Round every layer to float16. On a CPU the runtime computes in float32, and hides a GPU's overflows."""
        runs = self._runs
        if not (self._criteria.lossy and isinstance(runs.b, OnnxModelEngine) and runs.b.narrowest_float == "float16"):
            return
        count, errors = min(len(runs.samples), _FLOAT16_RUNS), []
        for index in (number * len(runs.samples) // count for number in range(count)):
            if (sample := runs.samples[index]).name in runs.nan_samples:
                continue
            report("Running in float16 throughout")
            run = runs.run_a(dataclasses.replace(runs.first.sample_key, name=sample.name, index=index), sample.feeds)
            theirs = self._stats.run_b(sample.feeds, by_layer=True)
            run.rows = self._stats.rows_for(run.outputs, theirs)
            if any(row.stats and row.relative == math.inf for row in run.rows):
                runs.blame(run)
                return
            errors.append(self._stats.error_of_run(run.rows, run.outputs, theirs))
        if max(errors) > max(WORTH_ADVICE, 1.5 * (self._stats.error_beside_variation() or 0)):
            runs.notes.append("It was judged with every result rounded to float16, as on a GPU, where it does worse.")
            runs.repeat_by_layer()
            self._measure_variation(by_layer=True)
        elif max(errors) <= WORTH_ADVICE:
            runs.notes.append(
                f"With every result rounded to float16, as on a GPU, the error is {max(errors):.2%} of how much the "
                "outputs vary."
            )

    def _run_other_sizes(self) -> None:
        runs, adapter = self._runs, self._runs.adapter
        is_fixed = all(spec.is_static for spec in adapter.inputs)
        if is_fixed or not self._is_free or worst_error(self._stats.rows) > runs.tolerable:
            return
        feeds, sizes = runs.first.feeds, runs.first.sample_key.sizes or DynamicSizes()
        report("Running both at a second size")
        if run := next(filter(None, map(self._run_at, adapter.second_sizes(runs.options, sizes, feeds))), None):
            runs.notes.append(f"Also run at a second size ({run.sample_key.name}).")
        else:
            runs.notes.append(f"{runs.a.title} ran at no other size that was tried, so only one was checked.")
        for odd in adapter.odd_sizes(sizes, feeds) if run and self._is_quick and self._can_show_a_fault else ():
            self._run_at(odd)

    def _run_at(self, sizes: DynamicSizes) -> Run | None:
        """Run both on synthetic inputs of those sizes. None if A does not take them."""
        runs = self._runs
        feeds = feeds_of_sizes(runs.adapter, runs.options, sizes)
        name = ", ".join(format_shape(feed.shape) for feed in feeds.values() if feed.size > 1)
        try:
            run = runs.run_a(SampleKey(name, None, sizes, form=runs.first.sample_key.form), feeds)
        except EngineFailure:
            return None
        run.rows = self._stats.rows_for(run.outputs, self._stats.run_b(feeds))
        if any(map(self._fails_on_synthetic_inputs, run.rows)) and run.badness > runs.worst.badness:
            runs.blame(run)
        return run

    def _fails_on_synthetic_inputs(self, row: Row) -> bool:
        """Synthetic inputs lie outside a quantized model's calibration, so only its shapes must match."""
        if row.stats is None:
            return not self._criteria.approximate or self._stats.error_beside_variation() is not None
        return not (row.passes or self._criteria.approximate or row.stats.nans_a)

    def _run_variants(self) -> None:
        if not (self._is_quick and self._can_show_a_fault) or self._graphs_tell_all:
            return
        # Outputs whose size follows the values hide the scores that chose them, until those cross the threshold.
        if self._try_each(self._extra.variants()):
            self._try_each(self._extra.fading())

    def _try_each(self, inputs: Iterable[tuple[str, Arrays]]) -> bool:
        """Stop at a fault. Return whether there was none, and the size of an output changed."""
        is_resized, first = False, self._runs.first.outputs
        for description, feeds in inputs:
            report("Running both on variants of the test data")
            if run := self._compare(description, feeds):
                if self._shows_a_fault(run):
                    return False
                is_resized |= any(output.shape != first[name].shape for name, output in run.outputs.items())
        return is_resized

    def _shows_a_fault(self, run: Run) -> bool:
        """Far from its data a model may magnify rounding, so only a difference beyond its own noise counts."""
        self._stats.note_reaction(run.outputs)
        least = max(DRIFT, 10 * self._criteria.tolerance.rounding("float32"))
        if worst_error([row for row in run.rows if not row.passes]) <= least or self._runs.is_noise(run):
            return False
        self._runs.blame(run)
        return True

    def _find_unreacting(self) -> set[str]:
        """An input counts as one that the outputs react to only if both sides were compared on it, where they can."""
        runs, stats = self._runs, self._stats
        names = {pair.a for pair in runs.pairs}
        if (runs.a.recorded and runs.b.recorded) or not runs.adapter.inputs:
            return set()
        if self._criteria.approximate and not runs.samples.synthetic:
            return stats.flat | (names - stats.reacting)
        inputs = self._extra.unlike_the_first() if self._is_free and self._is_quick else self._extra.varied()
        for description, feeds in inputs if names - stats.reacting else ():
            report("Checking that the outputs react to the input")
            if self._is_free and self._criteria.approximate:
                self._count(description, feeds)
            elif not (self._can_show_a_fault and (self._is_quick or stats.flat)) or self._graphs_tell_all:
                stats.note_reaction(self._run_one_side(feeds))
            elif (run := self._compare(description, feeds)) and self._shows_a_fault(run):
                break
            if stats.reacting:  # the other outputs may be constant by design
                break
        return (names - stats.reacting) | (set() if self._is_free else stats.flat)

    def _find_unentered(self) -> list[str]:
        """Only running a branch can tell that it is right, where one side shows no graph or it has lost precision."""
        runs, criteria = self._runs, self._criteria
        is_rounded = criteria.lossy or (criteria.approximate and not all(row.passes for row in self._stats.rows))
        if (
            criteria.tolerance.absolute
            or runs.a.recorded
            or runs.b.recorded
            or (criteria.one_runtime and not is_rounded)
        ):
            return []
        return next(filter(None, map(self._unentered_in, filter(has_control_flow, (runs.b, runs.a)))), [])

    def _unentered_in(self, side: Engine) -> list[str]:
        runs = self._runs
        report("Looking for inputs that lead into each branch")
        with closing(BranchCoverage(runs.adapter, side)) as coverage:
            left = {key for key, body in coverage.bodies.items() if body.is_rounded or not self._criteria.one_runtime}
            for index in range(len(runs.samples)):
                if left and (sample := runs.samples[index]).name not in runs.nan_samples:
                    left -= coverage.entered(sample.feeds, is_known_to_end=True)
            if left and self._agrees_exactly:
                left -= self._try_to_enter(left, coverage)
            return [body.words for key, body in coverage.bodies.items() if key in left]

    def _try_to_enter(self, wanted: set[str], coverage: BranchCoverage) -> set[str]:
        """Compare the two on other inputs that lead into the `wanted` bodies. Return those in which they agreed."""
        tried: Counter[str] = Counter()
        for feeds, compare in self._inputs_for_branches():
            report("Looking for inputs that lead into each branch")
            entered = coverage.entered(feeds) & wanted
            if any(tried[key] < (_RUNS_PER_BRANCH if self._is_quick else 1) for key in entered) and (run := compare()):
                if run is self._runs.worst or (run.sample_key.variant and self._shows_a_fault(run)):
                    break
                tried.update(entered if worst_error(run.rows) <= MAX_NOISE else ())
        return set(tried)

    def _inputs_for_branches(self) -> Iterator[tuple[Arrays, Callable[[], Run | None]]]:
        """Each with the way to compare the two sides on it."""
        runs, adapter = self._runs, self._runs.adapter
        if self._is_free and not all(spec.is_static for spec in adapter.inputs):
            first = runs.first.sample_key.sizes or DynamicSizes(), runs.first.feeds
            for sizes in chain(adapter.odd_sizes(*first), adapter.second_sizes(runs.options, *first)):
                yield feeds_of_sizes(adapter, runs.options, sizes), partial(self._run_at, sizes)
        for description, feeds in self._extra.for_branches():
            yield feeds, partial(self._compare, description, feeds)

    def _count(self, description: str, feeds: Arrays, by_layer: bool = False) -> None:
        """Run both, and add the input to the statistics as one more sample."""
        if run := self._run_a(description, feeds):
            self._runs.count(run, Sample(description, feeds), self._stats.run_b(feeds, by_layer))

    def _compare(self, description: str, feeds: Arrays) -> Run | None:
        """Run both, and leave the statistics as they are."""
        if run := self._run_a(description, feeds):
            run.rows = self._stats.rows_for(run.outputs, self._stats.run_b(feeds))
        return run

    def _run_a(self, description: str, feeds: Arrays) -> Run | None:
        """None if A does not take the input, or gives no finite results for it."""
        try:
            run = self._runs.run_a(dataclasses.replace(self._runs.first.sample_key, variant=description), feeds)
        except EngineFailure:
            return None
        return run if all(np.isfinite(x).all() for x in run.outputs.values() if x.dtype.kind == "f") else None

    def _run_one_side(self, feeds: Arrays) -> Arrays:
        """The outputs of a side that is not a recording. Empty if it fails."""
        with suppress(EngineFailure):
            return self._stats.run_b(feeds) if self._runs.a.recorded else self._stats.run_a(feeds)
        return {}
