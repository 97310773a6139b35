"""Compares two open engines: the outputs first, then the layers if the outputs leave doubt."""

import dataclasses
import math
from functools import cached_property

from studio.core.compare.answers import Judgement
from studio.core.compare.further_runs import FurtherRuns
from studio.core.compare.layerwise.findings import LayerFindings
from studio.core.compare.metrics import DRIFT, FAR_OFF, MAX_NOISE, Criteria, Tolerance
from studio.core.compare.output_runs import OutputRuns
from studio.core.compare.outputs import worst_error
from studio.core.compare.report.messages import VerdictMessages
from studio.core.compare.result import CompareSettings, Comparison, Row
from studio.core.compare.structure import are_identical
from studio.core.compare.verdict import Effect, Evidence, Verdict, decide
from studio.core.data import SampleOptions, Samples
from studio.core.runtime.engine import Engine
from studio.core.runtime.ort.layers import OnnxModelEngine
from studio.core.tasks.comparing import TaskAllowances


def _differ_in_precision(a: Engine, b: Engine) -> bool:
    return a.quantized != b.quantized or a.narrowest_float != b.narrowest_float


def criteria_for(a: Engine, b: Engine, effect: Effect | None, settings: CompareSettings) -> Criteria:
    lossy = effect == "loses precision" or (effect is None and _differ_in_precision(a, b))
    one_runtime = isinstance(a, OnnxModelEngine) and isinstance(b, OnnxModelEngine)
    # A source in its own framework seldom says that it computes in halves, but its conversion shows it.
    narrowest = a.narrowest_float if one_runtime or lossy or a.narrowest_float != "float32" else b.narrowest_float
    tolerance = Tolerance(settings.mean_allowed, settings.largest_allowed, narrowest)
    allowances = TaskAllowances(a.task or b.task)
    return Criteria(tolerance, lossy, a.quantized, one_runtime, effect is not None, allowances=allowances)


def _is_not_finite(row: Row) -> bool:
    return row.stats is not None and (row.stats.has_nan or (row.stats.mismatches > 0 and not row.stats.discrete))


class Comparator:
    """Gathers the evidence, as little as the verdict needs, and has it put into words."""

    def __init__(
        self, a: Engine, b: Engine, effect: Effect | None, data: SampleOptions | Samples, settings: CompareSettings
    ) -> None:
        self.effect, self.settings = effect, settings
        self.criteria = criteria_for(a, b, effect, settings)
        self.runs = OutputRuns(a, b, self.criteria, data, settings)
        self._further = FurtherRuns(self.runs)
        self._further.run()
        self._unreacting = self._further.unreacting
        self.outputs = self.runs.output_stats.rows
        self.error = worst_error(self.outputs)
        self.inside, self._said = LayerFindings(self.runs, settings), VerdictMessages(self.runs)
        self._needed_noise = False  # to explain the outputs

    def run(self) -> Comparison:
        verdict, root_cause = self._judge()
        runs, inside = self.runs, self.inside
        return Comparison(
            verdict,
            titles=(runs.a.title, runs.b.title),
            outputs=self.outputs,
            rows=[*inside.layers, *inside.parameters],
            first_difference=root_cause,
            unpaired_a=inside.unpaired("a"),
            unpaired_b=inside.unpaired("b"),
            differences=inside.differences,
            agreement=runs.output_stats.answers.summary(),
            sample_count=len(runs.samples) - len(runs.nan_samples),
            synthetic=runs.samples.synthetic,
            notes=[*runs.samples.notes, *runs.notes, *inside.notes],
            sample_key=runs.worst.sample_key,
            scores=runs.output_stats.answers.scores,
            result_fails=runs.failure is not None,
        )

    def _judge(self) -> tuple[Verdict, Row | None]:
        runs, said = self.runs, self._said
        if runs.failure:
            root_cause = None if self.effect == "changes" else self.inside.compare(set())
            return said.fails(runs.failure, root_cause), root_cause
        if self.effect == "changes":
            return self._judge_edit(), None
        if runs.gives_only_nan:
            return self._judge_nan_in_source(), None
        evidence, culprit = self._gather_evidence()
        kind, rule = decide(evidence)
        if kind == "different":
            return self._explain_difference(evidence, culprit)
        for row in self.outputs:
            row.status = "same" if row.passes or kind == "same" else "close" if kind == "close" else "differs"
        if kind == "same":
            layers, tolerance = self.inside.layers, self.criteria.tolerance
            is_exact = self.error <= tolerance.rounding("float32") or tolerance.absolute
            return said.same(len(layers), is_exact or not self._needed_noise, said.inner_nan(layers)), None
        if kind == "close":
            return said.close(evidence.error, self._answers), None
        if rule == "unreached" and self._further.unentered:
            return said.not_entered(self._further.unentered), None
        unreached = culprit if rule == "unreached" else None
        return said.not_checked(rule, evidence.error, self._answers, unreached), unreached

    def _gather_evidence(self) -> tuple[Evidence, Row | None]:
        """With the layer that is at fault, or that no input reached."""
        criteria, inside, evidence = self.criteria, self.inside, self._output_evidence()
        weak = set() if criteria.lossy else self._unreacting | self.runs.output_stats.saturated
        if self.settings.every_layer or weak or not self.outputs or decide(evidence)[0] not in ("same", "close"):
            inside.compare(weak | {row.a for row in self.outputs if row.reason})
            evidence = self._with_layers(evidence)
        if self._rounds_otherwise and not evidence.fault and decide(evidence)[0] == "different":
            evidence = dataclasses.replace(evidence, own_noise=self._further.is_requantization_noise())
        # Our own steps are tested to change only what they say, and a user's own limits are all that the user asks.
        if criteria.a_is_source or criteria.tolerance.absolute:
            return evidence, inside.root_cause
        if criteria.approximate and (changed := inside.changed_layer()):
            return dataclasses.replace(evidence, fault=True), changed
        if decide(evidence)[1] in ("rounding", "blank") and (unreached := inside.unreached()):
            return dataclasses.replace(evidence, unreached=True), unreached
        return evidence, inside.root_cause

    def _output_evidence(self) -> Evidence:
        runs, stats, approximate = self.runs, self.runs.output_stats, self.criteria.approximate
        agree = all(row.passes for row in self.outputs)
        if not (agree or approximate) and self.error <= MAX_NOISE and not self.settings.every_layer:
            agree = self._needed_noise = runs.is_noise()
        is_known = not (runs.a.recorded or runs.b.recorded)  # saved outputs do not say in what precision they were made
        if self.criteria.lossy and approximate and is_known and _differ_in_precision(runs.a, runs.b):
            agree = False  # equal outputs, such as a few class numbers, do not show that nothing was lost
        error = stats.error_beside_variation() if approximate else 0.0
        is_broken = any(_is_not_finite(row) if row.stats else error is not None for row in self.outputs)
        found_nothing = approximate and not runs.samples.synthetic and stats.answers.is_blank
        return Evidence(
            approximate=approximate,
            fault=is_broken or bool(self._reordered) or bool(runs.missing_outputs and self.outputs),
            within_rounding=agree and (error or 0) <= MAX_NOISE,  # beside a large offset, rounding is a lot
            blank=found_nothing or stats.is_too_faint or self._unreacting == {row.a for row in self.outputs},
            unreached=bool(self._further.unentered),
            real_data=not runs.samples.synthetic,
            far_off=self.error > FAR_OFF,
            answers_kept=self._answers.kept if self._answers else None,
            one_answer=stats.answers.is_uniform,
            error=error,
        )

    def _with_layers(self, evidence: Evidence) -> Evidence:
        criteria, inside, root_cause = self.criteria, self.inside, self.inside.root_cause
        is_verified = inside.each_is_verified and self.error < math.inf
        if not self.outputs:  # a cut model, whose shared layers are all there is to go by
            lacks = bool(self.runs.missing_outputs and inside.layers)
            return dataclasses.replace(evidence, fault=root_cause is not None or lacks, blank=not inside.layers)
        blank = evidence.blank and not are_identical(self.runs.a, self.runs.b)
        if criteria.approximate:
            # Between integer kernels, only a layer that was run alone can be blamed.
            is_fault = bool(root_cause and root_cause.status == "causes" and inside.has_inner_layers)
            is_exact = all(row.status in ("same", "rearranged") for row in inside.layers)
            return dataclasses.replace(
                evidence,
                fault=evidence.fault or (is_fault and not criteria.lossy),
                within_rounding=evidence.within_rounding and is_exact,
                layers_verified=is_verified and self._rounds_otherwise,
                blank=blank,
            )
        return dataclasses.replace(
            evidence,
            fault=evidence.fault or root_cause is not None,
            within_rounding=evidence.within_rounding or (root_cause is None and self._is_accumulated_rounding()),
            layers_verified=is_verified and not (criteria.tolerance.absolute or inside.ends_agree),
            blank=blank,
        )

    def _is_accumulated_rounding(self) -> bool:
        """Whether outputs that are over the tolerance, with no layer at fault, are still within rounding."""
        if self.criteria.tolerance.absolute or not self.error <= MAX_NOISE:
            return False
        if self.error <= DRIFT and self.inside.each_is_verified and not self.inside.ends_agree:
            return True
        self._needed_noise = self.runs.is_noise()
        return self._needed_noise

    def _explain_difference(self, evidence: Evidence, root_cause: Row | None) -> tuple[Verdict, Row | None]:
        runs, said, inside = self.runs, self._said, self.inside
        if evidence.approximate and not evidence.fault:
            root_cause = inside.least_precise() or root_cause or max(self.outputs, key=lambda row: row.relative)
            return said.loses_too_much(root_cause, evidence.error, self._answers), root_cause
        root_cause = root_cause or (inside.first_resized() if evidence.approximate else None)
        if root_cause:
            return said.differs(root_cause), root_cause
        is_rest_sound = evidence.within_rounding or (evidence.approximate and self.error < math.inf)
        if runs.missing_outputs and is_rest_sound:
            lack = Row("output", runs.missing_outputs[0], "", status="differs", reason="B does not give it")
            return said.lacks(len(inside.layers)), lack
        if self._reordered and is_rest_sound:
            return said.reordered(self._reordered), None
        drifts = next((row for row in inside.layers if not row.passes), None)
        worst = max(self.outputs, key=lambda row: (not row.passes, worst_error([row])))
        return said.outputs_differ(worst, drifts, inside.ends_agree), drifts or worst

    @property
    def _rounds_otherwise(self) -> bool:
        """Whether B is meant to be A's integer arithmetic in other kernels. A user's two ONNX files share theirs."""
        criteria = self.criteria
        return criteria.approximate and not criteria.lossy and (criteria.a_is_source or not criteria.one_runtime)

    @cached_property
    def _answers(self) -> Judgement | None:
        """Synthetic inputs have no answers worth keeping."""
        is_telling = self.criteria.approximate and not self.runs.samples.synthetic
        return self.runs.output_stats.answers.judge(self.settings.max_drop) if is_telling else None

    @cached_property
    def _reordered(self) -> str:
        """A program that goes by position would mix them up. Other formats have orders of their own."""
        return self.runs.reordered() if self.criteria.one_runtime and not self.criteria.a_is_source else ""

    def _judge_edit(self) -> Verdict:
        runs, said = self.runs, self._said
        agree = not runs.missing_outputs and all(row.passes for row in self.outputs)
        agree = agree and not (runs.output_stats.saturated or self._unreacting)
        return said.same(0, True, "") if agree and self.inside.graphs_are_equal() else said.edited(agree)

    def _judge_nan_in_source(self) -> Verdict:
        if root_cause := self.inside.compare(set()):
            root_cause.status = "causes"
        first = next((row for row in self.inside.layers if row.stats and row.stats.nans_a), None)
        parameters = [row for row in self.inside.parameters if first and row.layer == first.a]
        return self._said.source_gives_nan(first, any(row.stats and row.stats.nans_a for row in parameters))
