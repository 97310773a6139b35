"""A comparison's verdict, in words."""

import numpy as np

from studio.core.compare.metrics import CLOSE, WORTH_ADVICE
from studio.core.compare.output_runs import OutputRuns
from studio.core.compare.outputs import worst_error
from studio.core.compare.result import Row
from studio.core.compare.spectral import SpectralDiff
from studio.core.compare.verdict import Verdict, VerdictKind
from studio.core.jobs import StudioError
from studio.core.model.formatting import plural
from studio.core.model.specs import format_shape

EDITED = "The results were changed on purpose; the model runs."
_FAIR_AGREEMENT = 0.9


def percent_text(error: float) -> str:
    return f"{error:.{1 if error >= 0.001 else 2}%}" if 1e-4 <= error < 100 else short(error)


def short(number: float) -> str:
    """Format a number with few digits, as in 3e-6, 0.02 or 14."""
    return f"{number:.{1 if number < 0.001 else 2 if number < 10 else 3}g}".replace("e-0", "e-")


class VerdictMessages:
    def __init__(self, runs: OutputRuns) -> None:
        self._runs, self._source, self._outputs = runs, runs.a.title, runs.output_stats.rows

    def same(self, layers: int, within_rounding: bool, caveat: str) -> Verdict:
        if not self._outputs:
            return self._verdict("same", f"The {layers} layers that the two share are the same.", caveat)
        largest = short(max(row.largest for row in self._outputs))
        noise = "" if within_rounding else ", within the model's own noise"
        paired = f"All {layers:,} paired layers agree." if layers > len(self._outputs) and not caveat else ""
        said = f"Same results as {self._source}{noise} (largest difference {largest})."
        return self._verdict("same", said, paired, caveat)

    def close(self, layers: list[Row], caveat: str) -> Verdict:
        error, runs = worst_error(self._outputs), self._runs
        data = " on made-up values" if runs.samples.synthetic else ""
        said = [f"Close to {self._source} (relative error {percent_text(error)}{data})."]
        if not runs.criteria.lossy and layers and all(row.own or row.status != "close" for row in layers):
            said.append("Given the same input, each layer agrees as closely as integer arithmetic allows.")
        elif error > WORTH_ADVICE and runs.samples.synthetic:
            said.append("That is a lot: check it on real test data.")
        elif error > WORTH_ADVICE and runs.criteria.lossy:
            said.append("That is a lot: try more bits, more samples, or the most sensitive layers left in float.")
        agreement = runs.output_stats.agreement
        if (
            min(each for each in (*map(agreement.share, ("top1", "tokens", "boxes")), 1.0) if each is not None)
            < _FAIR_AGREEMENT
        ):
            said += [] if runs.samples.synthetic else agreement.sentences()[:1]
        return self._verdict("close", *said, caveat)

    def lacks(self, layers: int) -> Verdict:
        b, names = self._runs.b, ", ".join(self._runs.missing_outputs[:3])
        shared = f"The {plural(layers, 'layer')} that they share agree." if layers else "What they share agrees."
        return self._verdict("different", f"Differs in its outputs: {b.title} does not give {names}.", shared)

    def inner_nan(self, layers: list[Row]) -> str:
        row = next((row for row in layers if row.stats and row.stats.has_nan), None)
        return f"Both give NaN at {row.label}, which does not reach the outputs." if row else ""

    def edited(self, outputs_agree: bool) -> Verdict:
        said = EDITED
        if self._runs.missing_outputs and self._outputs and all(row.passes for row in self._outputs):
            lost = ", ".join(self._runs.missing_outputs[:3])
            said = f"Edited: it no longer gives {lost}, and on the test data what it does give is as it was."
        elif outputs_agree and self._outputs:
            largest = short(max(row.largest for row in self._outputs))
            said = f"Edited, and on the test data its outputs are still the same (largest difference {largest})."
        return Verdict("edited", f"{said} {self._runs.b.remark}".strip())

    def input_independent(self, layers: int) -> str:
        if not self._outputs:
            return "They have no output in common."
        return f"The outputs did not react to the input, so this rests on the {layers} inner layers alone."

    def uninformative(self) -> Verdict:
        if not self._outputs:
            return self._verdict(
                "not checked",
                "Not checked: the two have no output or layer that could be paired.",
                "Pair some by hand.",
            )
        return self._verdict(
            "not checked",
            "Not checked: the outputs agree, but they did not react to the input, so that proves little.",
            "Give test data in which the model finds something.",
        )

    def source_gives_nan(self, first: Row | None, is_in_weights: bool) -> Verdict:
        runs = self._runs
        data = runs.worst.sample_key.name if len(runs.samples) == 1 else "every sample"
        place = f", from {first.label} on" if first else ""
        if is_in_weights:
            advice = "That layer's weights hold NaN, as after training that went wrong. Take an earlier checkpoint."
        elif runs.samples.synthetic:
            advice = "Give it real test data."
        elif any(feed.dtype.kind == "f" and not np.isfinite(feed).all() for feed in runs.worst.feeds.values()):
            advice = "The test data holds NaN or infinity. Give other data."
        else:
            advice = "Check that the data is prepared as in training (its mean and deviation), or give other data."
        return self._verdict("not checked", f"Not checked: {self._source} itself gives NaN on {data}{place}.", advice)

    def sounds(self, spectral: SpectralDiff, root_cause: Row | None) -> Verdict:
        runs = self._runs
        data = "made-up values" if runs.samples.synthetic else runs.worst.sample_key.name
        figure = f"its spectrum is off by {percent_text(spectral.error)} on {data}"
        timing = f"Its timing, which was held to the source's for that, is off by {percent_text(spectral.timing)}."
        said = [timing if spectral.timing else "", "The waves differ value by value, so listen to both."]
        if root_cause is None:
            return self._verdict("close", f"Close to {self._source} as a sound: {figure}.", *said)
        blame = f"At {root_cause.label} {root_cause.reason}." if root_cause.kind == "layer" else ""
        return self._verdict("different", f"Differs from {self._source} as a sound: {figure}.", said[0], blame)

    def differs(self, root_cause: Row) -> Verdict:
        return self._verdict("different", f"Differs from {root_cause.label} on: {root_cause.reason}.", self._effect())

    def fails(self, error: StudioError, root_cause: Row | None) -> Verdict:
        sample_key = self._runs.worst.sample_key
        size = f" at a second size ({sample_key.name})" if sample_key.index is None else ""
        failure = f"{self._runs.b.title} does not run{size}."
        if root_cause is None:
            return self._verdict("different", failure, str(error))
        return self._verdict("different", f"Differs from {root_cause.label} on: {root_cause.reason}.", failure)

    def outputs_differ(self, worst: Row, drifts: Row | None, only_when_optimized: bool) -> Verdict:
        if drifts and drifts.a != worst.a:
            drifts.reason = drifts.reason or "small errors have added up there"
            return self.differs(drifts)
        if worst.stats is None:
            worst.reason = f"its shape is {format_shape(worst.shape_a)} in A and {format_shape(worst.shape_b)} in B"
        elif worst.stats.has_nan:
            worst.reason = "it holds NaN"
        elif not worst.reason:
            worst.reason = f"it is off by {percent_text(worst.relative)} (largest difference {short(worst.largest)})"
        hint = ""
        if only_when_optimized and self._runs.criteria.one_runtime:
            hint = "Layer by layer the two agree: the difference comes with the runtime's optimizations."
        elif self._runs.criteria.approximate and worst.stats:
            hint = f"The limit is {CLOSE:.0%}."
        return self._verdict("different", f"Differs from {self._source} in the output {worst.a}: {worst.reason}.", hint)

    def _effect(self) -> str:
        error, sample_key = worst_error(self._outputs), self._runs.worst.sample_key
        if any(row.reason for row in self._outputs):
            return "It shows in the small values of the outputs, such as scores."
        if sample_key.index is None:
            return f"It shows at a second size ({sample_key.name})."
        if all(row.passes for row in self._outputs):
            return "On this test data the outputs still agree." if self._outputs else ""
        return f"The outputs are off by {percent_text(error)}." if error < float("inf") else ""

    def _verdict(self, kind: VerdictKind, *said: str) -> Verdict:
        a, b, pairs = self._runs.a, self._runs.b, self._runs.pairs
        missing = [name for name in a.outputs if all(pair.a != name for pair in pairs)]
        extra = [name for name in b.outputs if all(pair.b != name for pair in pairs)]
        ends = [
            f"Only {side.title} gives {', '.join(names[:3])}."
            for side, names in ((a, missing), (b, extra))
            if names and kind in ("same", "close")
        ]
        if (nan_samples := self._runs.nan_samples) and not self._runs.gives_only_nan:
            ends.append(
                f"{a.title} itself gives NaN on {plural(len(nan_samples), 'more sample')}, such as {nan_samples[0]}."
            )
        if kind == "different" and self._runs.criteria.lossy and self._runs.samples.synthetic and self._outputs:
            ends.append("That was on made-up values, which may suit the model badly: check it on real test data.")
        return Verdict(kind, " ".join(filter(None, dict.fromkeys((*said, *ends, a.remark, b.remark)))))
