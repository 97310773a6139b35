"""Runs two engines on the test data, and remembers the sample on which they differ most."""

import dataclasses
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from studio.core.compare.inputs.adapter import EngineFailure, InputAdapter, disturbed, in_types_of, varied, ways_to_feed
from studio.core.compare.layerwise.runner import INPUT_NOISE, NOISE_FACTOR, Standard
from studio.core.compare.metrics import CLOSE, DRIFT, WORTH_ADVICE
from studio.core.compare.outputs import OutputTally, lacking_outputs, pair_outputs, worst_error
from studio.core.compare.result import CompareSettings, Row, SampleKey
from studio.core.data import DynamicSizes, Sample, SampleOptions, Samples
from studio.core.jobs import StudioError, report
from studio.core.model.specs import format_shape
from studio.core.runtime.engine import Arrays, CannotRun, Engine
from studio.core.runtime.ort.layers import OnnxModelEngine

_RUNS_IN_HALVES = 3


@dataclasses.dataclass
class Run:
    """One sample, with A's outputs and how B's compared."""

    trial: SampleKey
    feeds: Arrays
    outputs: Arrays
    rows: list[Row] = dataclasses.field(default_factory=list)

    @property
    def badness(self) -> tuple[bool, float]:
        return not all(row.passes for row in self.rows), worst_error(self.rows)


def samples_of(feeding: InputAdapter, data: SampleOptions | Samples, sizes: DynamicSizes | None) -> Samples:
    """Load the samples as A takes them. A side that replays recorded results dictates them."""
    a, b = feeding.a, feeding.b
    if a.recorded and a.inputs:
        return a.recorded
    if b.recorded and b.inputs:
        return b.recorded.changed(feeding.reversed.for_b)
    samples = data.changed(partial(in_types_of, a)) if isinstance(data, Samples) else feeding.load_at(data, sizes)
    if (stored := a if a.recorded else b if b.recorded else None) and (samples.made_up or len(samples) > 1):
        raise StudioError(
            f"{stored.title} holds the outputs of one run, but not its inputs.",
            "Give the picture or file that it was run on as the test data (--inputs).",
        )
    return samples


def _fed_as(feeding: InputAdapter) -> str:
    return feeding.picture_b.record.sentence() if feeding.picture_b else "as the other is"


class Trials:
    """Runs both sides on every sample. Raises `EngineFailure` if A fails, or if nothing here can run B."""

    def __init__(
        self, a: Engine, b: Engine, standard: Standard, data: SampleOptions | Samples, settings: CompareSettings
    ) -> None:
        self.a, self.b, self.standard = a, b, standard
        self.pairs = pair_outputs(a, b)
        self.lacking = lacking_outputs(a, b, self.pairs)
        self.notes: list[str] = []
        self.spoilt: list[str] = []  # the samples that were left out, since A itself gives NaN on them
        self.failure: StudioError | None = None  # of B, on the sample `worst`
        self._data, self._most = data, settings.most
        self._options = data if isinstance(data, SampleOptions) else SampleOptions()
        self._ways = ways_to_feed(a, b, settings.swap_channels)
        self._tolerable = CLOSE if standard.approximate else DRIFT
        self._start(0)
        try:
            self._run_samples()
            self._run_in_halves()
            self._run_second_size()
        except EngineFailure as failure:
            if failure.engine is a or isinstance(failure.error, CannotRun):
                raise
            self.failure, self.worst = failure.error, self._latest

    @property
    def feeding(self) -> InputAdapter:
        return self.tally.feeding

    @property
    def gives_only_nan(self) -> bool:
        return len(self.spoilt) == len(self.samples)

    def numb_outputs(self) -> set[str]:
        """The outputs that do not change when the input does."""
        names = {pair.a for pair in self.pairs}
        if (self.a.recorded and self.b.recorded) or not self.feeding.inputs:
            return set()
        if names - self.tally.reacting:
            report("Checking that the outputs react to the input")
            other = varied(self.worst.feeds, self.feeding.hints.values)
            with suppress(EngineFailure):
                self.tally.note_reaction(self.tally.run_b(other) if self.a.recorded else self.tally.run_a(other))
        return names - self.tally.reacting

    def is_noise(self) -> bool:
        """Whether A differs as much from itself, with a perturbed input or without the runtime's optimizations."""
        if self.standard.limits.absolute or self.a.recorded:
            return False
        report("Measuring the model's own noise")
        worst = self.worst
        reruns: list[Callable[[], Arrays]] = [lambda: self.tally.run_a(disturbed(worst.feeds, INPUT_NOISE))]
        if isinstance(self.a, OnnxModelEngine):
            reruns.append(lambda: worst.outputs | dict(self.a.trace(worst.feeds, list(worst.outputs))))
        unexplained = {row.a: row.relative for row in worst.rows if not row.passes}
        for rerun in reruns:
            try:
                noise = {row.a: row.relative for row in self.tally.rows_for(worst.outputs, rerun())}
            except (EngineFailure, StudioError):
                continue
            explained = [name for name, error in unexplained.items() if error <= NOISE_FACTOR * noise[name] < math.inf]
            unexplained = {name: error for name, error in unexplained.items() if name not in explained}
            if not unexplained:
                return True
        return False

    def _start(self, form: int) -> None:
        """Finds sizes at which A runs, and runs its first sample."""
        report(f"Running {self.a.title}")
        self.tally = OutputTally(self._ways[form], self.pairs, self.standard)
        ran: list[tuple[Sample, Arrays]] = []

        def try_out(sample: Sample) -> None:
            ran.append((sample, self.tally.run_a(sample.feeds)))

        sizes = None
        if isinstance(self._data, SampleOptions) and not (self.a.recorded or self.b.recorded):
            self._all, sizes = self.feeding.load(self._data, try_out)
        else:
            self._all = samples_of(self.feeding, self._data, None)
            try_out(self._all[0])
        self.samples = self._all.spread(self._most or len(self._all))
        self.tally.label_names = self._all.label_names
        self._sample, outputs = ran[0]
        self.worst = self._first = self._latest = Run(
            SampleKey(self._sample.name, 0, sizes, form), ran[0][0].feeds, outputs
        )

    def _run_samples(self) -> None:
        report(f"Running {self.b.title}")
        theirs = self.tally.run_b(self._first.feeds)
        if len(self._ways) > 1 and (form := self._better_form(theirs)):
            self.notes.append(f"{self.b.title} agrees when its pictures are given so: {_fed_as(self._ways[form])}.")
            self._start(form)
            theirs = self.tally.run_b(self._first.feeds)
        self._count(self._first, self._sample, theirs)
        for index in range(1, len(self.samples)):
            report("Running both on the test data", index / len(self.samples))
            sample = self.samples[index]
            trial = dataclasses.replace(self._first.trial, name=sample.name, index=index)
            run = self._latest = Run(trial, sample.feeds, self.tally.run_a(sample.feeds))
            self._count(run, sample, self.tally.run_b(sample.feeds))
        if self.gives_only_nan:
            self.tally.rows = self._first.rows
        if len(self.samples) < len(self._all):
            self.notes.append(f"{len(self.samples)} of the {len(self._all):,} samples were used for the comparison.")

    def _count(self, run: Run, sample: Sample, theirs: Arrays) -> None:
        run.rows = self.tally.rows_for(run.outputs, theirs)
        if self._is_spoilt(run.rows):
            self.spoilt.append(sample.name)
            return
        self.worst = max(self.worst, run, key=lambda each: each.badness) if self.tally.rows else run
        self.tally.add(sample, run.rows, run.outputs, theirs)

    def _is_spoilt(self, rows: list[Row]) -> bool:
        """Whether A gives NaN and nothing else shows B to be wrong. Runtimes propagate NaN differently."""
        figures = [row.figures for row in rows if row.figures]
        if not any(each.nans_a for each in figures):
            return False
        if self.samples.made_up or any(each.mismatches for each in figures):
            return self.samples.made_up or self.standard.a_is_source
        return len(figures) == len(rows) and all(each.relative <= self._tolerable for each in figures)

    def _better_form(self, theirs: Arrays) -> int:
        """The index of an input adapter under which B agrees, if it does not under the recorded preprocessing."""
        first = self._first
        error = worst_error(self.tally.rows_for(first.outputs, theirs))
        for form, way in enumerate(self._ways[1:] if error > DRIFT else [], 1):
            tally = OutputTally(way, self.pairs, self.standard)
            if worst_error(tally.rows_for(first.outputs, tally.run_b(first.feeds))) < min(error / 4, self._tolerable):
                return form
        return 0

    def _run_in_halves(self) -> None:
        """Round every layer to float16. On a CPU the runtime computes in float32, and hides a GPU's overflows."""
        if not (self.standard.lossy and isinstance(self.b, OnnxModelEngine) and self.b.narrowest_float == "float16"):
            return
        count, errors = min(len(self.samples), _RUNS_IN_HALVES), []
        for index in (number * len(self.samples) // count for number in range(count)):
            if (sample := self.samples[index]).name in self.spoilt:
                continue
            report("Running in float16 throughout")
            trial = dataclasses.replace(self._first.trial, name=sample.name, index=index)
            run = self._latest = Run(trial, sample.feeds, self.tally.run_a(sample.feeds))
            run.rows = self.tally.rows_for(run.outputs, self.tally.run_b(sample.feeds, by_layer=True))
            errors.append(worst_error(run.rows))
            if errors[-1] > max(WORTH_ADVICE, worst_error(self.worst.rows)):
                self.worst, self.tally.rows = run, run.rows
        if errors and max(errors) <= WORTH_ADVICE:
            self.notes.append(f"With every result rounded to float16, as on a GPU, the error is {max(errors):.2%}.")

    def _run_second_size(self) -> None:
        is_fixed = self.a.recorded or self.b.recorded or all(spec.is_static for spec in self.feeding.inputs)
        if is_fixed or self.a.loop_settings or worst_error(self.tally.rows) > self._tolerable:
            return
        first = self._first
        for sizes in self.feeding.second_sizes(self._options, first.trial.sizes or DynamicSizes(), first.feeds):
            report("Running both at a second size")
            feeds = self.feeding.feeder(self._options, sizes).made_up(seed=1).feeds
            name = ", ".join(format_shape(feed.shape) for feed in feeds.values() if feed.size > 1)
            try:
                run = self._latest = Run(SampleKey(name, None, sizes, first.trial.form), feeds, self.tally.run_a(feeds))
            except EngineFailure:
                continue
            self.notes.append(f"Also run at a second size ({name}).")
            run.rows = self.tally.rows_for(run.outputs, self.tally.run_b(feeds))
            if any(map(self._fails_on_made_up_values, run.rows)) and run.badness > self.worst.badness:
                self.worst, self.tally.rows = run, run.rows
            return
        self.notes.append(f"{self.a.title} ran at no other size that was tried, so only one was checked.")

    def _fails_on_made_up_values(self, row: Row) -> bool:
        """Synthetic inputs lie outside a quantized model's calibration, so only its shapes must match."""
        return row.figures is None or not (row.passes or self.standard.approximate or row.figures.nans_a)
