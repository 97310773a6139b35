"""Compares two open engines: the outputs first, then the layers if the outputs leave doubt."""

import dataclasses
import math
from functools import cached_property

from studio.core.compare.layerwise.root_cause import first_fault
from studio.core.compare.layerwise.runner import SIZE_FOLLOWS_VALUES, Standard, Walk
from studio.core.compare.metrics import CLOSE, DRIFT, SCORE_ROUNDING, WORTH_ADVICE, Limits
from studio.core.compare.output_runs import Trials
from studio.core.compare.outputs import worst_error
from studio.core.compare.pairing.fingerprints import pair_by_value
from studio.core.compare.pairing.layers import Pair, Pairing
from studio.core.compare.report.messages import Sentences
from studio.core.compare.result import CompareSettings, Comparison, Row
from studio.core.compare.spectral import Hearing, hear
from studio.core.compare.verdict import Effect, Verdict
from studio.core.data import SampleOptions, Samples
from studio.core.jobs import StudioError, log
from studio.core.runtime.engine import Engine
from studio.core.runtime.ort.layers import OnnxModelEngine

_PURE_ROUNDING = 1e-5


def standard_for(a: Engine, b: Engine, effect: Effect | None, settings: CompareSettings) -> Standard:
    other_precision = a.quantized != b.quantized or a.narrowest_float != b.narrowest_float
    lossy = effect == "loses precision" or (effect is None and other_precision)
    one_runtime = isinstance(a, OnnxModelEngine) and isinstance(b, OnnxModelEngine)
    # A source in its own framework seldom says that it computes in halves, but its conversion shows it.
    narrowest = a.narrowest_float if one_runtime or lossy or a.narrowest_float != "float32" else b.narrowest_float
    limits = Limits(settings.mean_allowed, settings.largest_allowed, narrowest)
    return Standard(limits, lossy, a.quantized, one_runtime, a_is_source=effect is not None)


def _is_score_rounding(row: Row) -> bool:
    return row.figures is not None and not row.figures.mismatches and row.figures.largest <= SCORE_ROUNDING


class Comparator:
    def __init__(
        self, a: Engine, b: Engine, effect: Effect | None, data: SampleOptions | Samples, settings: CompareSettings
    ) -> None:
        self.effect, self.settings = effect, settings
        self.standard = standard_for(a, b, effect, settings)
        self.trials = Trials(a, b, self.standard, data, settings)
        self.outputs = self.trials.tally.rows
        self.error = worst_error(self.outputs)
        self.walk: Walk | None = None

    def conclude(self) -> Comparison:
        verdict, culprit = self._judge()
        trials, walk = self.trials, self.walk
        compared = [{getattr(row, side) for row in self._layers} for side in "ab"]
        return Comparison(
            verdict,
            titles=(trials.a.title, trials.b.title),
            outputs=self.outputs,
            rows=[*walk.layers, *walk.parameters] if walk else [],
            first_difference=culprit,
            unpaired_a=[name for name in walk.pairing.a.layers if name not in compared[0]] if walk else [],
            unpaired_b=[name for name in walk.pairing.b.layers if name not in compared[1]] if walk else [],
            agreement=trials.tally.agreement,
            sample_count=len(trials.samples) - len(trials.spoilt),
            made_up=trials.samples.made_up,
            notes=[*trials.samples.notes, *trials.notes, *(walk.notes if walk else [])],
            trial=trials.worst.trial,
        )

    def _judge(self) -> tuple[Verdict, Row | None]:
        trials, standard, said = self.trials, self.standard, Sentences(self.trials)
        if self.effect == "changes":
            return self._judge_edit(said), None
        if trials.failure:
            culprit = self._look_at_layers(set())
            return said.fails(trials.failure, culprit), culprit
        if trials.gives_only_nan:
            return self._judge_nan_in_source(said), None
        on_purpose = standard.lossy and standard.approximate
        if on_purpose and self.error > WORTH_ADVICE and not trials.lacking and (hearing := hear(trials)):
            return self._judge_sound(said, hearing)
        agree = all(row.passes for row in self.outputs)
        if not (agree or standard.approximate or self.settings.every_layer) and self.error <= DRIFT:
            agree = trials.is_noise()
        fine = agree or (on_purpose and self.error < CLOSE)

        culprit = None
        if self.settings.every_layer or not fine or not self.outputs:
            culprit = self._look_at_layers(trials.tally.saturated | {row.a for row in self.outputs if row.reason})
        elif not on_purpose and (weak := self._numb | trials.tally.saturated):
            culprit = self._look_at_layers(weak)
        if on_purpose and self.outputs and not (culprit and self._says_nothing):
            culprit = None if fine else culprit or self._first_resized() or self._loses_most()
        if culprit:
            return said.differs(culprit), culprit
        if trials.lacking and (self.outputs or self._layers) and (fine or self._is_explained()):
            lack = Row("output", trials.lacking[0], "", status="differs", reason="B does not give it")
            return said.lacks(len(self._layers)), lack
        if not fine and not self._is_explained():
            drifts = next((row for row in self._layers if not row.passes), None)
            worst = max(self.outputs, key=lambda row: (not row.passes, worst_error([row])))
            return said.outputs_differ(worst, drifts, self._ends_agree), drifts or worst
        return self._accept(said, agree), None

    def _judge_edit(self, said: Sentences) -> Verdict:
        trials = self.trials
        if trials.failure:
            return said.fails(trials.failure, None)
        agree = not trials.lacking and all(row.passes for row in self.outputs)
        agree = agree and not (trials.tally.saturated or self._numb)
        return said.same(0, True, "") if agree and self._is_written_alike() else said.edited(agree)

    def _judge_nan_in_source(self, said: Sentences) -> Verdict:
        if self.settings.every_layer or not self.trials.samples.made_up:
            self._look_at_layers(set())
        first = next((row for row in self._layers if row.figures and row.figures.nans_a), None)
        parameters = [row for row in self.walk.parameters if row.layer == first.a] if self.walk and first else []
        return said.source_gives_nan(first, any(row.figures and row.figures.nans_a for row in parameters))

    def _judge_sound(self, said: Sentences, hearing: Hearing) -> tuple[Verdict, Row | None]:
        is_close = max(hearing.error, hearing.timing) < CLOSE
        self.outputs = hearing.outputs
        for row in self.outputs:
            row.status = "close" if is_close else "differs"
        fault = self._look_at_layers(set()) if self.settings.every_layer or not is_close else None
        culprit = None if is_close else fault or self._loses_most() or self.outputs[0]
        return said.sounds(hearing, culprit), culprit

    def _is_written_alike(self) -> bool:
        """Whether the graphs are structurally equal. An edit that the test data misses is still an edit."""
        if self._look_at_layers(set()) or self.walk is None:
            return False
        sides = self.walk.pairing.a, self.walk.pairing.b
        is_bare = all(side.passes_on(layer.name) for side in sides for layer in side.unpaired)
        return is_bare and not any(row.changed for row in self._layers)

    def _accept(self, said: Sentences, agree: bool) -> Verdict:
        for row in self.outputs:
            row.status = "same" if row.passes or not self.standard.approximate else "close"
        if self._says_nothing and not self._inner_layers:
            return said.says_nothing()
        caveat = said.numb(len(self._inner_layers)) if self._says_nothing else said.inner_nan(self._inner_layers)
        is_exact = all(row.status in ("same", "rearranged") for row in self._layers)
        if self.standard.approximate and not (agree and is_exact):
            return said.close(self._inner_layers, caveat)
        return said.same(len(self._layers), agree, caveat)

    @cached_property
    def _numb(self) -> set[str]:
        return self.trials.numb_outputs()

    @property
    def _says_nothing(self) -> bool:
        return self._numb == {row.a for row in self.outputs}

    @property
    def _layers(self) -> list[Row]:
        return self.walk.layers if self.walk else []

    @property
    def _inner_layers(self) -> list[Row]:
        ends = {row.a for row in self.outputs}
        return [row for row in self._layers if row.a not in ends]

    @property
    def _ends_agree(self) -> bool:
        """Whether the outputs that differ with the runtime's optimizations agree when run layer by layer."""
        differing = {row.a for row in self.outputs if not row.passes}
        return differing <= {row.a for row in self._layers if row.status == "same" and not row.reason}

    def _is_explained(self) -> bool:
        """Whether accumulated rounding explains outputs that exceed the tolerance though no layer is at fault."""
        standard = self.standard
        if (
            standard.limits.absolute
            or standard.lossy
            or any(row.figures and row.figures.has_nan for row in self.outputs)
        ):
            return False
        doubtful = [row for row in self._layers if row.status not in ("same", "rearranged")]
        walked = {row.a: row.relative for row in self._layers}
        differing = [row for row in self.trials.worst.rows if not row.passes]
        is_sound = bool(self._inner_layers) and all(row.own for row in doubtful)
        is_sound &= all(row.a in walked for row in differing)
        # The layers answer only for as much error as was seen among them.
        each_is_sound = is_sound and all(row.relative <= max(DRIFT, 10 * walked[row.a]) for row in differing)
        if standard.quantized:
            return self.error < CLOSE or (each_is_sound and self.error < math.inf)
        only_rounding = all(row.own and (row.own.relative <= _PURE_ROUNDING or row.reason) for row in doubtful)
        is_drift = each_is_sound and not self._ends_agree and (self.error <= DRIFT or only_rounding)
        if is_drift and self.error < math.inf:
            return True
        # Great noise could hide a fault, unless the layers have shown that there is none, or it is in scores near 0.
        is_slight = all(row.relative <= 10 * DRIFT or _is_score_rounding(row) for row in self.outputs)
        return (is_sound or is_slight or (bool(self._inner_layers) and self.error <= CLOSE)) and self.trials.is_noise()

    def _first_resized(self) -> Row | None:
        is_resized = any(row.figures is None for row in self.outputs)
        return next((row for row in self._layers if is_resized and row.reason == SIZE_FOLLOWS_VALUES), None)

    def _loses_most(self) -> Row | None:
        losses = [(row.own.relative, row) for row in self._layers if row.own and row.status == "close"]
        if not losses:
            return None
        loss, row = max(losses, key=lambda entry: entry[0])
        row.reason = f"it loses the most precision ({loss:.1%} by itself)"
        return row

    def _look_at_layers(self, weak: set[str]) -> Row | None:
        trials = self.trials
        a, b, feeding = trials.a, trials.b, trials.feeding
        feeds_a, feeds_b = trials.worst.feeds, feeding.for_b(trials.worst.feeds)

        def by_value(mine: list[str], theirs: list[str]) -> dict[str, str]:
            try:
                return {} if self.standard.approximate else pair_by_value(a, feeds_a, mine, b, feeds_b, theirs)
            except StudioError:  # the walk meets the same failure, and tells of it
                return {}

        try:
            pairing = Pairing(a, b, feeding.partners)
        except StudioError as error:
            log(f"The layers could not be listed: {error}")
            return None
        ends = [Pair(row.a, row.b, row.paired_by, row.axes) for row in self.outputs]
        pairing.find(self.settings.pairs, ends or trials.pairs, by_value)
        standard = dataclasses.replace(trials.tally.standard, swaps_colours=feeding.swaps_colours)
        self.walk = Walk(a, feeds_a, b, feeds_b, pairing, standard)
        self.walk.run()
        with_nan = [row.figures for row in self.outputs if row.figures and row.figures.has_nan]
        return first_fault(self.walk, weak, trials.gives_only_nan or any(each.mismatches for each in with_nan))
