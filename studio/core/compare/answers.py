"""Whether B keeps A's answers, by their task's own agreement and metric."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from studio.core.compare.verdict import MAX_CHANGED_ANSWERS
from studio.core.data import Sample
from studio.core.jobs import StudioError
from studio.core.model.formatting import plural
from studio.core.runtime import Arrays, Engine
from studio.core.tasks import Predictor, Task
from studio.core.tasks.agreement import ANSWERS, Agreement
from studio.core.tasks.metrics.base import Difference, Metric, Score
from studio.core.tasks.metrics.uncertainty import wilson_interval

_MIN_LABELLED = 20


@dataclass(frozen=True)
class Judgement:
    kept: bool
    sentence: str


class AnswerStats:
    def __init__(self, a: Engine, b: Engine, data_classes: Sequence[str]) -> None:
        a.task, a.class_names = a.task or b.task, a.class_names or b.class_names
        self._predictor, self._data_classes = Predictor(a), data_classes
        self._metrics: list[Metric] | None = None
        self._samples = 0
        self._best_classes: set[str] = set()  # of A
        self.agreement = Agreement()

    @property
    def task(self) -> Task | None:
        return self._predictor.task if self._samples else None

    @property
    def is_blank(self) -> bool:
        """Whether the task's answers are things to find, and neither side found any."""
        counts = [self.agreement.counts[what] for what in ANSWERS if what in self.agreement.counts]
        return bool(counts) and not any(total for _, total in counts)

    @property
    def is_uniform(self) -> bool:
        """Whether A gives one best class throughout, as a regressor that is taken for a classifier does."""
        return len(self._best_classes) == 1

    def add(self, sample: Sample, mine: Arrays, theirs: Arrays) -> None:
        """`theirs` are B's outputs under A's names, in A's layout, and dequantized."""
        first, second = (self._predictor.predict(outputs, sample) for outputs in (mine, theirs))
        first.count_agreement(second, self.agreement)
        self._samples += 1
        if "top1" in self.agreement.counts:
            self._best_classes.update(name for name, _ in first.ranking(self._predictor.task.names)[:1])
        if any(part is not None for part in vars(sample.annotation).values()):
            for metric, prediction in zip(self._open_metrics(), (first, second), strict=False):
                metric.add(prediction, sample)

    @cached_property
    def scores(self) -> list[Score]:
        """A's and B's, if the samples have the labels that the task's metric needs. Ask after the last sample."""
        with suppress(StudioError):
            return [metric.score() for metric in self._metrics or ()]
        return []

    def summary(self) -> Agreement:
        """The agreement, with each side's accuracy where the metric is one."""
        hits = [score.hits for score in self.scores if score.hits is not None]
        accuracy = {f"accuracy_{side}": (int(each.sum()), len(each)) for side, each in zip("ab", hits, strict=False)}
        return Agreement(self.agreement.counts | accuracy)

    def judge(self, max_drop: float) -> Judgement | None:
        """None if the task has no answers that can be counted."""
        changes, scores = self._judge_changes(), self.scores
        if not scores or scores[0].unit:
            return changes
        before, after = scores
        sign, difference = (100 if before.lower_is_better else -100), Difference.between(before, after)
        drop, bounds = sign * difference.value, sorted(sign * end for end in difference.interval or ())
        span = f" (a change of {-bounds[1]:+.1f} to {-bounds[0]:+.1f} points, with 95% confidence)" if bounds else ""
        samples = plural(before.samples, "sample")
        sentence = f"Its {before.metric} goes from {before.value:.1%} to {after.value:.1%} on {samples}{span}."
        if drop > max_drop and (changes is None or (bounds and bounds[0] > max_drop)):
            return Judgement(False, f"{sentence} The limit is {max_drop:g} points.")
        # Too few samples leave a drop in doubt, and so does a source that is itself seldom right.
        is_shown = drop <= max_drop and before.samples >= _MIN_LABELLED
        is_skilled = before.value < 0.8 if before.lower_is_better else before.value > 0.2
        if changes is None or (is_shown and is_skilled):
            return Judgement(True, sentence)
        return Judgement(changes.kept, f"{sentence} {changes.sentence}") if before.samples > 1 else changes

    def _judge_changes(self) -> Judgement | None:
        shares = self.agreement.shares_kept()
        if not shares:
            return None
        what = min(shares, key=shares.__getitem__)
        hits, total = self.agreement.counts[what]
        changed = total - hits
        independent = min(total, self._samples)  # the answers within one sample move together
        low, high = wilson_interval(changed / total * independent, independent)
        kept = changed <= MAX_CHANGED_ANSWERS * total
        sentence = (
            f"{changed:,} of {total:,} {ANSWERS[what]} changed on {plural(self._samples, 'sample')} "
            f"({low:.0%} to {high:.0%}, with 95% confidence)."
        )
        return Judgement(kept, sentence if kept else f"{sentence} The limit is one in ten.")

    def _open_metrics(self) -> list[Metric]:
        if self._metrics is None:
            self._metrics = []
            with suppress(StudioError):  # the task has no metric
                self._metrics = [self._predictor.task.metric(self._data_classes) for _ in "ab"]
        return self._metrics
