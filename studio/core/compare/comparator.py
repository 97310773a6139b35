"""Compares two open engines: the outputs first, then the layers if the outputs leave doubt."""

import dataclasses
import math
from functools import cached_property

from studio.core.compare.answers import Judgement
from studio.core.compare.layerwise.root_cause import find_root_cause
from studio.core.compare.layerwise.runner import SIZE_FOLLOWS_VALUES, LayerwiseRun
from studio.core.compare.layerwise.unreached import find_unreached
from studio.core.compare.metrics import DRIFT, FAR_OFF, MAX_NOISE, Criteria, Tolerance
from studio.core.compare.output_runs import OutputRuns
from studio.core.compare.outputs import worst_error
from studio.core.compare.pairing.fingerprints import pair_by_value
from studio.core.compare.pairing.layers import Pair, Pairing
from studio.core.compare.report.messages import VerdictMessages
from studio.core.compare.result import CompareSettings, Comparison, Row
from studio.core.compare.structure import Structure
from studio.core.compare.verdict import Effect, Evidence, Verdict, decide
from studio.core.data import SampleOptions, Samples
from studio.core.jobs import StudioError, log
from studio.core.runtime.engine import Engine
from studio.core.runtime.ort.layers import OnnxModelEngine


def criteria_for(a: Engine, b: Engine, effect: Effect | None, settings: CompareSettings) -> Criteria:
    other_precision = a.quantized != b.quantized or a.narrowest_float != b.narrowest_float
    lossy = effect == "loses precision" or (effect is None and other_precision)
    one_runtime = isinstance(a, OnnxModelEngine) and isinstance(b, OnnxModelEngine)
    # A source in its own framework seldom says that it computes in halves, but its conversion shows it.
    narrowest = a.narrowest_float if one_runtime or lossy or a.narrowest_float != "float32" else b.narrowest_float
    tolerance = Tolerance(settings.mean_allowed, settings.largest_allowed, narrowest)
    return Criteria(tolerance, lossy, a.quantized, one_runtime, a_is_source=effect is not None)


def _is_not_finite(row: Row) -> bool:
    return row.stats is not None and (row.stats.has_nan or (row.stats.mismatches > 0 and not row.stats.discrete))


class Comparator:
    def __init__(
        self, a: Engine, b: Engine, effect: Effect | None, data: SampleOptions | Samples, settings: CompareSettings
    ) -> None:
        self.effect, self.settings = effect, settings
        self.criteria = criteria_for(a, b, effect, settings)
        self.runs = OutputRuns(a, b, self.criteria, data, settings)
        self.outputs = self.runs.output_stats.rows
        self.error = worst_error(self.outputs)
        self.layerwise: LayerwiseRun | None = None
        self._needed_noise = False  # to explain the outputs

    def run(self) -> Comparison:
        verdict, root_cause = self._judge()
        runs, layerwise = self.runs, self.layerwise
        compared = [{getattr(row, side) for row in self._layers} for side in "ab"]
        return Comparison(
            verdict,
            titles=(runs.a.title, runs.b.title),
            outputs=self.outputs,
            rows=[*layerwise.layers, *layerwise.parameters] if layerwise else [],
            first_difference=root_cause,
            unpaired_a=[name for name in layerwise.pairing.a.layers if name not in compared[0]] if layerwise else [],
            unpaired_b=[name for name in layerwise.pairing.b.layers if name not in compared[1]] if layerwise else [],
            agreement=runs.output_stats.answers.summary(),
            sample_count=len(runs.samples) - len(runs.nan_samples),
            synthetic=runs.samples.synthetic,
            notes=[*runs.samples.notes, *runs.notes, *(layerwise.notes if layerwise else [])],
            sample_key=runs.worst.sample_key,
            scores=runs.output_stats.answers.scores,
            result_fails=runs.failure is not None,
        )

    def _judge(self) -> tuple[Verdict, Row | None]:
        runs, said = self.runs, VerdictMessages(self.runs)
        if self.effect == "changes":
            return self._judge_edit(said), None
        if runs.failure:
            root_cause = self._compare_layers(set())
            return said.fails(runs.failure, root_cause), root_cause
        if runs.gives_only_nan:
            return self._judge_nan_in_source(said), None
        evidence, root_cause, unreached = self._output_evidence(), None, None
        weak = set() if self.criteria.lossy else self._input_independent | runs.output_stats.saturated
        if self.settings.every_layer or weak or not self.outputs or decide(evidence)[0] not in ("same", "close"):
            root_cause = self._compare_layers(weak | {row.a for row in self.outputs if row.reason})
            evidence = self._with_layers(evidence, root_cause)
        if decide(evidence)[1] in ("rounding", "blank") and (unreached := self._find_unreached()):
            evidence = dataclasses.replace(evidence, unreached=True)
        kind, rule = decide(evidence)
        if kind == "different":
            return self._explain_difference(said, evidence, root_cause)
        for row in self.outputs:
            row.status = "same" if row.passes or kind == "same" else "close" if kind == "close" else "differs"
        if kind == "same":
            is_exact = self.error <= self.criteria.tolerance.rounding("float32") or self.criteria.tolerance.absolute
            return said.same(len(self._layers), is_exact or not self._needed_noise, said.inner_nan(self._layers)), None
        if kind == "close":
            return said.close(rule, evidence.error, self._answers), None
        return said.not_checked(rule, evidence.error, self._answers, unreached), unreached

    def _output_evidence(self) -> Evidence:
        runs, approximate = self.runs, self.criteria.approximate
        agree = all(row.passes for row in self.outputs)
        if not (agree or approximate) and self.error <= MAX_NOISE and not self.settings.every_layer:
            agree = self._needed_noise = runs.is_noise()
        error = runs.error_beside_variation() if approximate else 0.0
        is_broken = any(_is_not_finite(row) if row.stats else error is not None for row in self.outputs)
        found_nothing = approximate and not runs.samples.synthetic and runs.output_stats.answers.is_blank
        return Evidence(
            approximate=approximate,
            fault=is_broken or bool(self._reordered) or bool(runs.missing_outputs and self.outputs),
            within_rounding=agree and (error or 0) <= MAX_NOISE,  # beside a large offset, rounding is a lot
            blank=found_nothing or self._outputs_are_uninformative,
            real_data=not runs.samples.synthetic,
            far_off=self.error > FAR_OFF,
            answers_kept=self._answers.kept if self._answers else None,
            error=error,
        )

    def _with_layers(self, evidence: Evidence, root_cause: Row | None) -> Evidence:
        criteria, inner = self.criteria, self._inner_layers
        is_exact = all(row.status in ("same", "rearranged") for row in self._layers)
        is_isolated = root_cause is None and self._each_layer_is_verified
        if not self.outputs:  # a cut model, whose shared layers are all there is to go by
            lacks = bool(self.runs.missing_outputs and self._layers)
            return dataclasses.replace(evidence, fault=root_cause is not None or lacks, blank=not self._layers)
        if criteria.approximate:
            # Between integer kernels, only a layer that was run alone can be blamed.
            is_fault = bool(root_cause and not criteria.lossy and inner and root_cause.status == "causes")
            return dataclasses.replace(
                evidence,
                fault=evidence.fault or is_fault,
                within_rounding=evidence.within_rounding and is_exact,
                layers_verified=is_isolated and not criteria.lossy,
            )
        is_rounding = evidence.within_rounding or (root_cause is None and self._is_accumulated_rounding())
        is_unstable = is_isolated and not (criteria.tolerance.absolute or self._ends_agree)
        return dataclasses.replace(
            evidence,
            fault=evidence.fault or root_cause is not None,
            within_rounding=is_rounding,
            layers_verified=is_unstable,
            blank=evidence.blank and not self._graphs_are_identical(),
        )

    def _explain_difference(
        self, said: VerdictMessages, evidence: Evidence, root_cause: Row | None
    ) -> tuple[Verdict, Row | None]:
        runs = self.runs
        if evidence.approximate and not evidence.fault:
            root_cause = self._least_precise_layer() or root_cause or max(self.outputs, key=lambda row: row.relative)
            return said.loses_too_much(root_cause, evidence.error, self._answers), root_cause
        root_cause = root_cause or (self._first_resized() if evidence.approximate else None)
        if root_cause:
            return said.differs(root_cause), root_cause
        is_rest_sound = evidence.within_rounding or (evidence.approximate and self.error < math.inf)
        if runs.missing_outputs and is_rest_sound:
            lack = Row("output", runs.missing_outputs[0], "", status="differs", reason="B does not give it")
            return said.lacks(len(self._layers)), lack
        if self._reordered and is_rest_sound:
            return said.reordered(self._reordered), None
        drifts = next((row for row in self._layers if not row.passes), None)
        worst = max(self.outputs, key=lambda row: (not row.passes, worst_error([row])))
        return said.outputs_differ(worst, drifts, self._ends_agree), drifts or worst

    @cached_property
    def _answers(self) -> Judgement | None:
        """Synthetic inputs have no answers worth keeping."""
        is_telling = self.criteria.approximate and not self.runs.samples.synthetic
        return self.runs.output_stats.answers.judge(self.settings.max_drop) if is_telling else None

    @cached_property
    def _reordered(self) -> str:
        """A program that goes by position would mix them up. Other formats have orders of their own."""
        return self.runs.reordered() if self.criteria.one_runtime and not self.criteria.a_is_source else ""

    def _find_unreached(self) -> Row | None:
        """Our own rewrites are known to change nothing, and other formats show no graph to compare."""
        a, b, criteria = self.runs.a, self.runs.b, self.criteria
        if self.layerwise is None or criteria.a_is_source or criteria.tolerance.absolute or criteria.lossy:
            return None
        if isinstance(a, OnnxModelEngine) and isinstance(b, OnnxModelEngine):
            return find_unreached(self.layerwise, a, b)
        return None

    def _graphs_are_identical(self) -> bool:
        a, b = self.runs.a, self.runs.b
        if not (isinstance(a, OnnxModelEngine) and isinstance(b, OnnxModelEngine)):
            return False
        return all(Structure(a.model, whole).whole() == Structure(b.model, whole).whole() for whole in (False, True))

    def _judge_edit(self, said: VerdictMessages) -> Verdict:
        runs = self.runs
        if runs.failure:
            return said.fails(runs.failure, None)
        agree = not runs.missing_outputs and all(row.passes for row in self.outputs)
        agree = agree and not (runs.output_stats.saturated or self._input_independent)
        return said.same(0, True, "") if agree and self._graphs_are_equal() else said.edited(agree)

    def _judge_nan_in_source(self, said: VerdictMessages) -> Verdict:
        if self.settings.every_layer or not self.runs.samples.synthetic:
            self._compare_layers(set())
        first = next((row for row in self._layers if row.stats and row.stats.nans_a), None)
        parameters = (
            [row for row in self.layerwise.parameters if row.layer == first.a] if self.layerwise and first else []
        )
        return said.source_gives_nan(first, any(row.stats and row.stats.nans_a for row in parameters))

    def _graphs_are_equal(self) -> bool:
        """Whether the graphs are structurally equal. An edit that the test data misses is still an edit."""
        if self._compare_layers(set()) or self.layerwise is None:
            return False
        sides = self.layerwise.pairing.a, self.layerwise.pairing.b
        is_bare = all(side.is_pass_through(layer.name) for side in sides for layer in side.unpaired)
        is_alike = is_bare and not any(row.changed for row in self._layers) and not self.runs.reordered()
        a, b = self.runs.a, self.runs.b
        if is_alike and isinstance(a, OnnxModelEngine) and isinstance(b, OnnxModelEngine):
            return find_unreached(self.layerwise, a, b) is None
        return is_alike

    @cached_property
    def _input_independent(self) -> set[str]:
        return self.runs.input_independent_outputs()

    @property
    def _outputs_are_uninformative(self) -> bool:
        return self._input_independent == {row.a for row in self.outputs}

    @property
    def _layers(self) -> list[Row]:
        return self.layerwise.layers if self.layerwise else []

    @property
    def _inner_layers(self) -> list[Row]:
        ends = {row.a for row in self.outputs}
        return [row for row in self._layers if row.a not in ends]

    @property
    def _ends_agree(self) -> bool:
        """Whether the outputs that differ with the runtime's optimizations agree when run layer by layer."""
        differing = {row.a for row in self.outputs if not row.passes}
        return differing <= {
            row.a for row in self._layers if row.status == "same" and not row.reason and row.relative <= DRIFT
        }

    @property
    def _each_layer_is_verified(self) -> bool:
        """Whether every layer that differs was run alone, on the other side's values, and then agreed."""
        walked = {row.a for row in self._layers}
        doubtful = [row for row in self._layers if row.status not in ("same", "rearranged")]
        is_whole = bool(self._inner_layers) and all(row.a in walked for row in self.outputs if not row.passes)
        return is_whole and self.error < math.inf and all(row.own for row in doubtful)

    def _is_accumulated_rounding(self) -> bool:
        """Whether outputs that are over the tolerance, with no layer at fault, are still within rounding."""
        if self.criteria.tolerance.absolute or not self.error <= MAX_NOISE:
            return False
        if self.error <= DRIFT and self._each_layer_is_verified and not self._ends_agree:
            return True
        self._needed_noise = self.runs.is_noise()
        return self._needed_noise

    def _first_resized(self) -> Row | None:
        is_resized = any(row.stats is None for row in self.outputs)
        return next((row for row in self._layers if is_resized and row.reason == SIZE_FOLLOWS_VALUES), None)

    def _least_precise_layer(self) -> Row | None:
        losses = [(row.own.relative, row) for row in self._layers if row.own and row.status in ("close", "causes")]
        if not losses:
            return None
        loss, row = max(losses, key=lambda entry: entry[0])
        row.reason = f"it loses the most precision ({loss:.1%} by itself)"
        return row

    def _compare_layers(self, weak: set[str]) -> Row | None:
        runs = self.runs
        a, b, adapter = runs.a, runs.b, runs.adapter
        feeds_a, feeds_b = runs.worst.feeds, adapter.for_b(runs.worst.feeds)

        def by_value(mine: list[str], theirs: list[str]) -> dict[str, str]:
            try:
                return {} if self.criteria.approximate else pair_by_value(a, feeds_a, mine, b, feeds_b, theirs)
            except StudioError:  # the walk meets the same failure, and tells of it
                return {}

        try:
            pairing = Pairing(a, b, adapter.partners)
        except StudioError as error:
            log(f"The layers could not be listed: {error}")
            return None
        ends = [Pair(row.a, row.b, row.paired_by, row.axes) for row in self.outputs]
        pairing.find(self.settings.pairs, ends or runs.pairs, by_value)
        criteria = dataclasses.replace(runs.output_stats.criteria, swaps_colours=adapter.swaps_colours)
        self.layerwise = LayerwiseRun(a, feeds_a, b, feeds_b, pairing, criteria)
        self.layerwise.run()
        with_nan = [row.stats for row in self.outputs if row.stats and row.stats.has_nan]
        return find_root_cause(self.layerwise, weak, runs.gives_only_nan or any(each.mismatches for each in with_nan))
