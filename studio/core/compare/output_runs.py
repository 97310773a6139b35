"""Runs two engines on the test data, and remembers the sample on which they differ most."""

import dataclasses
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from studio.core.compare.inputs.adapter import (
    EngineFailure,
    InputAdapter,
    in_types_of,
    input_adapters,
)
from studio.core.compare.inputs.variants import perturbed, variants, varied
from studio.core.compare.metrics import DRIFT, FAR_OFF, INPUT_NOISE, MAX_NOISE, NOISE_FACTOR, WORTH_ADVICE, Criteria
from studio.core.compare.outputs import OutputStats, find_missing_outputs, pair_outputs, worst_error
from studio.core.compare.result import CompareSettings, Row, SampleKey
from studio.core.data import DynamicSizes, Sample, SampleOptions, Samples
from studio.core.jobs import StudioError, report
from studio.core.model.specs import format_shape
from studio.core.runtime.engine import Arrays, CannotRun, Engine
from studio.core.runtime.ort.layers import OnnxModelEngine
from studio.core.runtime.qparams import dequantized

_FLOAT16_RUNS = 3
_VARIED_RUNS = 3  # that show how an output varies, where the test data is one sample
_FEW_SAMPLES = 8  # an engine that may run no more than these is too slow for variants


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
        self._data, self._max_samples = data, settings.max_samples
        self._options = data if isinstance(data, SampleOptions) else SampleOptions()
        self._adapters = input_adapters(a, b, settings.swap_channels)
        self._tolerable = FAR_OFF if criteria.approximate else DRIFT
        self._varied: dict[int, Arrays] = {}
        self._float16_error = 0.0
        self._start(0)
        try:
            self._run_samples()
            self._run_in_float16()
            self._run_other_sizes()
            self._run_variants()
        except EngineFailure as failure:
            if failure.engine is a or isinstance(failure.error, CannotRun):
                raise
            self.failure, self.worst = failure.error, self._latest

    @property
    def adapter(self) -> InputAdapter:
        return self.output_stats.adapter

    @property
    def gives_only_nan(self) -> bool:
        return len(self.nan_samples) == len(self.samples)

    def input_independent_outputs(self) -> set[str]:
        """The outputs that do not change when the input does."""
        names = {pair.a for pair in self.pairs}
        if (self.a.recorded and self.b.recorded) or not self.adapter.inputs:
            return set()
        for seed in range(1, _VARIED_RUNS + 1):
            # One more try is enough while any output reacts, since others may be constant by design.
            if names <= self.output_stats.reacting or (seed > 1 and self.output_stats.reacting):
                break
            report("Checking that the outputs react to the input")
            self.output_stats.note_reaction(self._run_varied(seed))
        return names - self.output_stats.reacting

    def error_beside_variation(self) -> float | None:
        """The worst output's error over how much it varies. None where its task says that tensors cannot tell."""
        stats, task = self.output_stats, self.output_stats.answers.task
        if task and not task.outputs_are_comparable:
            return None
        if self.criteria.has_nms or stats.criteria.has_nms:  # the rows were aligned one sample at a time
            return None if task and task.kind != "numbers" else worst_error(stats.rows)
        if any(variation.count < 2 for variation in stats.variations.values()):
            report("Measuring how much the outputs vary")
            for seed in range(1, _VARIED_RUNS + 1):
                for name, array in self._run_varied(seed).items():
                    if name in stats.variations:
                        stats.variations[name].add(dequantized(array, self.a.scales.get(name)))
        errors = [stats.variations[row.a].error() if row.a in stats.variations else row.relative for row in stats.rows]
        return max([*errors, self._float16_error], default=0.0)

    def reordered(self) -> str:
        """Which of its inputs and outputs B has in another order than A; empty if neither."""
        inputs = [self.adapter.partners.get(spec.name) for spec in self.a.inputs]
        outputs = [pair.b for pair in self.pairs if pair.a in self.a.outputs]
        ends = (("inputs", inputs, [spec.name for spec in self.b.inputs]), ("outputs", outputs, self.b.outputs))
        return next((what for what, paired, own in ends if paired != own and set(paired) == set(own)), "")

    def _run_varied(self, seed: int) -> Arrays:
        """The outputs for another input, from a side that is not a recording. Empty if that fails."""
        if seed not in self._varied:
            self._varied[seed], stats = {}, self.output_stats
            feeds = varied(self._first.feeds, self.adapter.hints.values, seed)
            with suppress(EngineFailure):
                self._varied[seed] = stats.run_b(feeds) if self.a.recorded else stats.run_a(feeds)
        return self._varied[seed]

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
        self.samples = self._all.spread(self._max_samples or len(self._all))
        self.output_stats.label_names = self._all.label_names
        self._sample, outputs = ran[0]
        self.worst = self._first = self._latest = Run(
            SampleKey(self._sample.name, 0, sizes, form=form), ran[0][0].feeds, outputs
        )

    def _run_samples(self) -> None:
        report(f"Running {self.b.title}")
        theirs = self.output_stats.run_b(self._first.feeds)
        if len(self._adapters) > 1 and (form := self._better_adapter(theirs)):
            self.notes.append(f"{self.b.title} agrees when its pictures are given so: {_fed_as(self._adapters[form])}.")
            self._start(form)
            theirs = self.output_stats.run_b(self._first.feeds)
        self._count(self._first, self._sample, theirs)
        for index in range(1, len(self.samples)):
            report("Running both on the test data", index / len(self.samples))
            sample = self.samples[index]
            sample_key = dataclasses.replace(self._first.sample_key, name=sample.name, index=index)
            run = self._latest = Run(sample_key, sample.feeds, self.output_stats.run_a(sample.feeds))
            self._count(run, sample, self.output_stats.run_b(sample.feeds))
        if self.gives_only_nan:
            self.output_stats.rows = self._first.rows
        if len(self.samples) < len(self._all):
            self.notes.append(f"{len(self.samples)} of the {len(self._all):,} samples were used for the comparison.")

    def _count(self, run: Run, sample: Sample, theirs: Arrays) -> None:
        run.rows = self.output_stats.rows_for(run.outputs, theirs)
        if self._source_gives_nan(run.rows):
            self.nan_samples.append(sample.name)
            return
        self.worst = max(self.worst, run, key=lambda each: each.badness) if self.output_stats.rows else run
        self.output_stats.add(sample, run.rows, run.outputs, theirs)

    def _source_gives_nan(self, rows: list[Row]) -> bool:
        """Whether A gives NaN and nothing else shows B to be wrong. Runtimes propagate NaN differently."""
        stats = [row.stats for row in rows if row.stats]
        if not any(each.nans_a for each in stats):
            return False
        if self.samples.synthetic or any(each.mismatches for each in stats):
            return self.samples.synthetic or self.criteria.a_is_source
        return len(stats) == len(rows) and all(each.relative <= self._tolerable for each in stats)

    def _better_adapter(self, theirs: Arrays) -> int:
        """The index of an input adapter under which B agrees, if it does not under the recorded preprocessing."""
        first = self._first
        error = worst_error(self.output_stats.rows_for(first.outputs, theirs))
        for form, way in enumerate(self._adapters[1:] if error > DRIFT else [], 1):
            output_stats = OutputStats(way, self.pairs, self.criteria)
            if worst_error(output_stats.rows_for(first.outputs, output_stats.run_b(first.feeds))) < min(
                error / 4, self._tolerable
            ):
                return form
        return 0

    def _run_in_float16(self) -> None:
        """Round every layer to float16. On a CPU the runtime computes in float32, and hides a GPU's overflows."""
        if not (self.criteria.lossy and isinstance(self.b, OnnxModelEngine) and self.b.narrowest_float == "float16"):
            return
        count, errors = min(len(self.samples), _FLOAT16_RUNS), []
        for index in (number * len(self.samples) // count for number in range(count)):
            if (sample := self.samples[index]).name in self.nan_samples:
                continue
            report("Running in float16 throughout")
            sample_key = dataclasses.replace(self._first.sample_key, name=sample.name, index=index)
            run = self._latest = Run(sample_key, sample.feeds, self.output_stats.run_a(sample.feeds))
            run.rows = self.output_stats.rows_for(run.outputs, self.output_stats.run_b(sample.feeds, by_layer=True))
            errors.append(worst_error(run.rows))
            if errors[-1] > max(WORTH_ADVICE, worst_error(self.worst.rows)):
                self.worst, self.output_stats.rows, self._float16_error = run, run.rows, errors[-1]
        if errors and max(errors) <= WORTH_ADVICE:
            self.notes.append(f"With every result rounded to float16, as on a GPU, the error is {max(errors):.2%}.")

    def _run_other_sizes(self) -> None:
        is_fixed = self.a.recorded or self.b.recorded or all(spec.is_static for spec in self.adapter.inputs)
        if is_fixed or self.a.loop_settings or worst_error(self.output_stats.rows) > self._tolerable:
            return
        first, sizes = self._first, self._first.sample_key.sizes or DynamicSizes()
        report("Running both at a second size")
        if name := next(
            filter(None, map(self._run_at, self.adapter.second_sizes(self._options, sizes, first.feeds))), ""
        ):
            self.notes.append(f"Also run at a second size ({name}).")
        else:
            self.notes.append(f"{self.a.title} ran at no other size that was tried, so only one was checked.")
        for odd in self.adapter.odd_sizes(sizes, first.feeds) if name and self._may_run_more else ():
            self._run_at(odd)

    def _run_at(self, sizes: DynamicSizes) -> str:
        """Run both on synthetic inputs of those sizes, and return their shapes. Empty if A does not take them."""
        feeds = self.adapter.loader(self._options, sizes).synthetic(seed=1).feeds
        name = ", ".join(format_shape(feed.shape) for feed in feeds.values() if feed.size > 1)
        key = SampleKey(name, None, sizes, form=self._first.sample_key.form)
        try:
            run = self._latest = Run(key, feeds, self.output_stats.run_a(feeds))
        except EngineFailure:
            return ""
        run.rows = self.output_stats.rows_for(run.outputs, self.output_stats.run_b(feeds))
        if any(map(self._fails_on_synthetic_inputs, run.rows)) and run.badness > self.worst.badness:
            self.worst, self.output_stats.rows = run, run.rows
        return name

    @property
    def _may_run_more(self) -> bool:
        """Whether all agrees so far, and further inputs could show a fault and not merely lost precision."""
        is_exact = not (self.criteria.approximate or self.criteria.tolerance.absolute)
        is_free = not (self.a.recorded or self.b.recorded or self.a.loop_settings or self.gives_only_nan)
        is_quick = self._max_samples is None or self._max_samples > _FEW_SAMPLES
        return is_exact and is_free and is_quick and worst_error(self.output_stats.rows) <= MAX_NOISE

    def _run_variants(self) -> None:
        """Far from its data a model may magnify rounding, so only a clear difference counts."""
        first, stats = self._first, self.output_stats
        if not self._may_run_more or self._is_written_alike():
            return
        for description, feeds in variants(first.feeds, self.adapter.hints.values, (self.a, self.b)):
            report("Running both on variants of the test data")
            try:
                run = Run(dataclasses.replace(first.sample_key, variant=description), feeds, stats.run_a(feeds))
            except EngineFailure:
                continue
            if not all(np.isfinite(array).all() for array in run.outputs.values() if array.dtype.kind == "f"):
                continue
            self._latest = run
            run.rows = stats.rows_for(run.outputs, stats.run_b(feeds))
            stats.note_reaction(run.outputs)
            if worst_error(run.rows) > max(
                MAX_NOISE, 10 * self.criteria.tolerance.rounding("float32")
            ) and not self.is_noise(run):
                self.worst, stats.rows = run, run.rows
                return

    def _is_written_alike(self) -> bool:
        a, b = self.a, self.b
        is_onnx = isinstance(a, OnnxModelEngine) and isinstance(b, OnnxModelEngine)
        return is_onnx and [layer.signature for layer in a.layers()] == [layer.signature for layer in b.layers()]

    def _fails_on_synthetic_inputs(self, row: Row) -> bool:
        """Synthetic inputs lie outside a quantized model's calibration, so only its shapes must match."""
        return row.stats is None or not (row.passes or self.criteria.approximate or row.stats.nans_a)
