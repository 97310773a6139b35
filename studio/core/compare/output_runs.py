"""Runs two engines on the test data, and remembers the sample on which they differ most."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from studio.core.compare.inputs.adapter import EngineFailure, InputAdapter, in_types_of, input_adapters
from studio.core.compare.inputs.variants import perturbed
from studio.core.compare.metrics import DRIFT, FAR_OFF, INPUT_NOISE, NOISE_FACTOR, Criteria
from studio.core.compare.outputs import OutputStats, find_missing_outputs, pair_outputs, worst_error
from studio.core.compare.result import CompareSettings, Row, SampleKey
from studio.core.data import DynamicSizes, Sample, SampleOptions, Samples
from studio.core.jobs import StudioError, report
from studio.core.runtime.engine import Arrays, CannotRun, Engine
from studio.core.runtime.ort.layers import OnnxModelEngine


@dataclasses.dataclass
class Run:
    """One sample, with A's outputs and how B's compared."""

    sample_key: SampleKey
    feeds: Arrays
    outputs: Arrays
    rows: list[Row] = dataclasses.field(default_factory=list)

    @property
    def badness(self) -> tuple[bool, float]:
        return not all(row.passes for row in self.rows), worst_error(self.rows)


def samples_of(adapter: InputAdapter, data: SampleOptions | Samples, sizes: DynamicSizes | None) -> Samples:
    """Load the samples as A takes them. A side that replays recorded results dictates them."""
    a, b = adapter.a, adapter.b
    if a.recorded and a.inputs:
        return a.recorded
    if b.recorded and b.inputs:
        return b.recorded.changed(adapter.reversed.for_b)
    samples = data.changed(partial(in_types_of, a)) if isinstance(data, Samples) else adapter.load_at(data, sizes)
    if (stored := a if a.recorded else b if b.recorded else None) and (samples.synthetic or len(samples) > 1):
        raise StudioError(
            f"{stored.title} holds the outputs of one run, but not its inputs.",
            "Give the picture or file that it was run on as the test data (--inputs).",
        )
    return samples


def _fed_as(adapter: InputAdapter) -> str:
    return adapter.image_b.record.sentence() if adapter.image_b else "as the other is"


class OutputRuns:
    """Runs both sides on every sample. Raises `EngineFailure` if A fails, or if nothing here can run B."""

    def __init__(
        self, a: Engine, b: Engine, criteria: Criteria, data: SampleOptions | Samples, settings: CompareSettings
    ) -> None:
        self.a, self.b, self.criteria = a, b, criteria
        self.pairs = pair_outputs(a, b)
        self.missing_outputs = find_missing_outputs(a, b, self.pairs)
        self.notes: list[str] = []
        self.nan_samples: list[str] = []  # the samples that were left out, since A itself gives NaN on them
        self.failure: StudioError | None = None  # of B, on the sample `worst`
        self.options = data if isinstance(data, SampleOptions) else SampleOptions()
        self.max_samples = settings.max_samples
        self.tolerable = FAR_OFF if criteria.approximate else DRIFT  # beyond it, no further input is worth a run
        self._data, self._adapters = data, input_adapters(a, b, settings.swap_channels)
        self._start(0)
        with self.noting_failure():
            self._run_first()
            self._run_rest()
        if len(self.samples) < len(self._all):
            self.notes.append(f"{len(self.samples)} of the {len(self._all):,} samples were used for the comparison.")

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """Keep B's failure, with the input that it failed on."""
        try:
            yield
        except EngineFailure as failure:
            if failure.engine is self.a or isinstance(failure.error, CannotRun):
                raise
            self.failure, self.worst = failure.error, self._latest

    @property
    def adapter(self) -> InputAdapter:
        return self.output_stats.adapter

    @property
    def gives_only_nan(self) -> bool:
        return len(self.nan_samples) == len(self.samples)

    def run_a(self, sample_key: SampleKey, feeds: Arrays) -> Run:
        self._latest = Run(sample_key, feeds, self.output_stats.run_a(feeds))
        return self._latest

    def count(self, run: Run, sample: Sample, theirs: Arrays) -> None:
        """Add a sample to the statistics."""
        run.rows = self.output_stats.rows_for(run.outputs, theirs)
        if self._source_gives_nan(run.rows):
            self.nan_samples += [sample.name] if not run.sample_key.variant else []
            return
        self.worst = max(self.worst, run, key=lambda each: each.badness) if self.output_stats.rows else run
        self.output_stats.add(sample, run.rows, run.outputs, theirs)

    def blame(self, run: Run) -> None:
        """Let one run that shows a fault stand for all."""
        self.worst, self.output_stats.rows = run, run.rows

    def repeat_by_layer(self) -> None:
        """Start the statistics again, with B run node by node."""
        self.nan_samples = []
        self._start(self.first.sample_key.form)
        self.count(self.first, self._sample, self.output_stats.run_b(self.first.feeds, by_layer=True))
        self._run_rest(by_layer=True)

    def reordered(self) -> str:
        """Which of its inputs and outputs B has in another order than A; empty if neither."""
        inputs = [self.adapter.partners.get(spec.name) for spec in self.a.inputs]
        outputs = [pair.b for pair in self.pairs if pair.a in self.a.outputs]
        ends = (("inputs", inputs, [spec.name for spec in self.b.inputs]), ("outputs", outputs, self.b.outputs))
        return next((what for what, paired, own in ends if paired != own and set(paired) == set(own)), "")

    def is_noise(self, run: Run | None = None) -> bool:
        """Whether A differs as much from itself, with a perturbed input or without the runtime's optimizations."""
        if self.criteria.tolerance.absolute or self.a.recorded:
            return False
        report("Measuring the model's own noise")
        worst = run or self.worst
        reruns: list[Callable[[], Arrays]] = [lambda: self.output_stats.run_a(perturbed(worst.feeds, INPUT_NOISE))]
        if isinstance(self.a, OnnxModelEngine):
            reruns.append(lambda: worst.outputs | dict(self.a.trace(worst.feeds, list(worst.outputs))))
        unexplained = {row.a: row.relative for row in worst.rows if not row.passes}
        for rerun in reruns:
            try:
                noise = {row.a: row.relative for row in self.output_stats.rows_for(worst.outputs, rerun())}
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
        self.output_stats = OutputStats(self._adapters[form], self.pairs, self.criteria)
        ran: list[tuple[Sample, Arrays]] = []

        def try_out(sample: Sample) -> None:
            ran.append((sample, self.output_stats.run_a(sample.feeds)))

        sizes = None
        if isinstance(self._data, SampleOptions) and not (self.a.recorded or self.b.recorded):
            self._all, sizes = self.adapter.load(self._data, try_out)
        else:
            self._all = samples_of(self.adapter, self._data, None)
            try_out(self._all[0])
        self.samples = self._all.spread(self.max_samples or len(self._all))
        self.output_stats.label_names = self._all.label_names
        self._sample, outputs = ran[0]
        self.worst = self.first = self._latest = Run(
            SampleKey(self._sample.name, 0, sizes, form=form), ran[0][0].feeds, outputs
        )

    def _run_first(self) -> None:
        report(f"Running {self.b.title}")
        theirs = self.output_stats.run_b(self.first.feeds)
        if len(self._adapters) > 1 and (form := self._better_adapter(theirs)):
            self.notes.append(f"{self.b.title} agrees when its pictures are given so: {_fed_as(self._adapters[form])}.")
            self._start(form)
            theirs = self.output_stats.run_b(self.first.feeds)
        self.count(self.first, self._sample, theirs)

    def _run_rest(self, by_layer: bool = False) -> None:
        for index in range(1, len(self.samples)):
            report("Running both on the test data", index / len(self.samples))
            sample = self.samples[index]
            run = self.run_a(dataclasses.replace(self.first.sample_key, name=sample.name, index=index), sample.feeds)
            self.count(run, sample, self.output_stats.run_b(sample.feeds, by_layer))
        if self.gives_only_nan:
            self.output_stats.rows = self.first.rows

    def _source_gives_nan(self, rows: list[Row]) -> bool:
        """Whether A gives NaN and nothing else shows B to be wrong. Runtimes propagate NaN differently."""
        stats = [row.stats for row in rows if row.stats]
        if not any(each.nans_a for each in stats):
            return False
        if self.samples.synthetic or any(each.mismatches for each in stats):
            return self.samples.synthetic or self.criteria.a_is_source
        return len(stats) == len(rows) and all(each.relative <= self.tolerable for each in stats)

    def _better_adapter(self, theirs: Arrays) -> int:
        """The index of an input adapter under which B agrees, if it does not under the recorded preprocessing."""
        first = self.first
        error = worst_error(self.output_stats.rows_for(first.outputs, theirs))
        for form, way in enumerate(self._adapters[1:] if error > DRIFT else [], 1):
            output_stats = OutputStats(way, self.pairs, self.criteria)
            if worst_error(output_stats.rows_for(first.outputs, output_stats.run_b(first.feeds))) < min(
                error / 4, self.tolerable
            ):
                return form
        return 0
