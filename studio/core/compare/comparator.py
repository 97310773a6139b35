"""Compares two open engines: the outputs first, then the layers if the outputs leave doubt."""

import dataclasses
import math
from functools import cached_property

from studio.core.compare.layerwise.root_cause import find_root_cause
from studio.core.compare.layerwise.runner import SIZE_FOLLOWS_VALUES, LayerwiseRun
from studio.core.compare.metrics import CLOSE, DRIFT, SCORE_ROUNDING, WORTH_ADVICE, Criteria, Tolerance
from studio.core.compare.output_runs import OutputRuns
from studio.core.compare.outputs import worst_error
from studio.core.compare.pairing.fingerprints import pair_by_value
from studio.core.compare.pairing.layers import Pair, Pairing
from studio.core.compare.report.messages import VerdictMessages
from studio.core.compare.result import CompareSettings, Comparison, Row
from studio.core.compare.spectral import SpectralDiff, spectral_diff
from studio.core.compare.verdict import Effect, Verdict
from studio.core.data import SampleOptions, Samples
from studio.core.jobs import StudioError, log
from studio.core.runtime.engine import Engine
from studio.core.runtime.ort.layers import OnnxModelEngine

_PURE_ROUNDING = 1e-5


def criteria_for(a: Engine, b: Engine, effect: Effect | None, settings: CompareSettings) -> Criteria:
    other_precision = a.quantized != b.quantized or a.narrowest_float != b.narrowest_float
    lossy = effect == "loses precision" or (effect is None and other_precision)
    one_runtime = isinstance(a, OnnxModelEngine) and isinstance(b, OnnxModelEngine)
    # A source in its own framework seldom says that it computes in halves, but its conversion shows it.
    narrowest = a.narrowest_float if one_runtime or lossy or a.narrowest_float != "float32" else b.narrowest_float
    tolerance = Tolerance(settings.mean_allowed, settings.largest_allowed, narrowest)
    return Criteria(tolerance, lossy, a.quantized, one_runtime, a_is_source=effect is not None)


def _is_score_rounding(row: Row) -> bool:
    return row.stats is not None and not row.stats.mismatches and row.stats.largest <= SCORE_ROUNDING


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
            agreement=runs.output_stats.agreement,
            sample_count=len(runs.samples) - len(runs.nan_samples),
            synthetic=runs.samples.synthetic,
            notes=[*runs.samples.notes, *runs.notes, *(layerwise.notes if layerwise else [])],
            sample_key=runs.worst.sample_key,
        )

    def _judge(self) -> tuple[Verdict, Row | None]:
        runs, criteria, said = self.runs, self.criteria, VerdictMessages(self.runs)
        if self.effect == "changes":
            return self._judge_edit(said), None
        if runs.failure:
            root_cause = self._compare_layers(set())
            return said.fails(runs.failure, root_cause), root_cause
        if runs.gives_only_nan:
            return self._judge_nan_in_source(said), None
        on_purpose = criteria.lossy and criteria.approximate
        if on_purpose and self.error > WORTH_ADVICE and not runs.missing_outputs and (spectral := spectral_diff(runs)):
            return self._judge_sound(said, spectral)
        agree = all(row.passes for row in self.outputs)
        if not (agree or criteria.approximate or self.settings.every_layer) and self.error <= DRIFT:
            agree = runs.is_noise()
        fine = agree or (on_purpose and self.error < CLOSE)

        root_cause = None
        if self.settings.every_layer or not fine or not self.outputs:
            root_cause = self._compare_layers(
                runs.output_stats.saturated | {row.a for row in self.outputs if row.reason}
            )
        elif not on_purpose and (weak := self._input_independent | runs.output_stats.saturated):
            root_cause = self._compare_layers(weak)
        if on_purpose and self.outputs and not (root_cause and self._outputs_are_uninformative):
            root_cause = None if fine else root_cause or self._first_resized() or self._least_precise_layer()
        if root_cause:
            return said.differs(root_cause), root_cause
        if runs.missing_outputs and (self.outputs or self._layers) and (fine or self._is_accumulated_rounding()):
            lack = Row("output", runs.missing_outputs[0], "", status="differs", reason="B does not give it")
            return said.lacks(len(self._layers)), lack
        if not fine and not self._is_accumulated_rounding():
            drifts = next((row for row in self._layers if not row.passes), None)
            worst = max(self.outputs, key=lambda row: (not row.passes, worst_error([row])))
            return said.outputs_differ(worst, drifts, self._ends_agree), drifts or worst
        return self._accept(said, agree), None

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

    def _judge_sound(self, said: VerdictMessages, spectral: SpectralDiff) -> tuple[Verdict, Row | None]:
        is_close = max(spectral.error, spectral.timing) < CLOSE
        self.outputs = spectral.outputs
        for row in self.outputs:
            row.status = "close" if is_close else "differs"
        fault = self._compare_layers(set()) if self.settings.every_layer or not is_close else None
        root_cause = None if is_close else fault or self._least_precise_layer() or self.outputs[0]
        return said.sounds(spectral, root_cause), root_cause

    def _graphs_are_equal(self) -> bool:
        """Whether the graphs are structurally equal. An edit that the test data misses is still an edit."""
        if self._compare_layers(set()) or self.layerwise is None:
            return False
        sides = self.layerwise.pairing.a, self.layerwise.pairing.b
        is_bare = all(side.is_pass_through(layer.name) for side in sides for layer in side.unpaired)
        return is_bare and not any(row.changed for row in self._layers)

    def _accept(self, said: VerdictMessages, agree: bool) -> Verdict:
        for row in self.outputs:
            row.status = "same" if row.passes or not self.criteria.approximate else "close"
        if self._outputs_are_uninformative and not self._inner_layers:
            return said.uninformative()
        caveat = (
            said.input_independent(len(self._inner_layers))
            if self._outputs_are_uninformative
            else said.inner_nan(self._inner_layers)
        )
        is_exact = all(row.status in ("same", "rearranged") for row in self._layers)
        if self.criteria.approximate and not (agree and is_exact):
            return said.close(self._inner_layers, caveat)
        return said.same(len(self._layers), agree, caveat)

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
        return differing <= {row.a for row in self._layers if row.status == "same" and not row.reason}

    def _is_accumulated_rounding(self) -> bool:
        """Whether accumulated rounding explains outputs that exceed the tolerance though no layer is at fault."""
        criteria = self.criteria
        if (
            criteria.tolerance.absolute
            or criteria.lossy
            or any(row.stats and row.stats.has_nan for row in self.outputs)
        ):
            return False
        doubtful = [row for row in self._layers if row.status not in ("same", "rearranged")]
        walked = {row.a: row.relative for row in self._layers}
        differing = [row for row in self.runs.worst.rows if not row.passes]
        is_verified = bool(self._inner_layers) and all(row.own for row in doubtful)
        is_verified &= all(row.a in walked for row in differing)
        # The layers answer only for as much error as was seen among them.
        each_is_verified = is_verified and all(row.relative <= max(DRIFT, 10 * walked[row.a]) for row in differing)
        if criteria.quantized:
            return self.error < CLOSE or (each_is_verified and self.error < math.inf)
        only_rounding = all(row.own and (row.own.relative <= _PURE_ROUNDING or row.reason) for row in doubtful)
        is_drift = each_is_verified and not self._ends_agree and (self.error <= DRIFT or only_rounding)
        if is_drift and self.error < math.inf:
            return True
        # Great noise could hide a fault, unless the layers have shown that there is none, or it is in scores near 0.
        is_slight = all(row.relative <= 10 * DRIFT or _is_score_rounding(row) for row in self.outputs)
        return (is_verified or is_slight or (bool(self._inner_layers) and self.error <= CLOSE)) and self.runs.is_noise()

    def _first_resized(self) -> Row | None:
        is_resized = any(row.stats is None for row in self.outputs)
        return next((row for row in self._layers if is_resized and row.reason == SIZE_FOLLOWS_VALUES), None)

    def _least_precise_layer(self) -> Row | None:
        losses = [(row.own.relative, row) for row in self._layers if row.own and row.status == "close"]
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
