"""Counts one model's answers, and how those of two models differ."""

import math

import numpy as np

from studio.core.compare.scoring.runner import Answer, Runner
from studio.core.jobs import StudioError
from studio.core.tasks.agreement import Agreement

_SMALLEST_CHANGE = 0.02  # of the pixels, boxes or words; rounding alone moves the edge of a mask


class Tally:
    """Keeps a few numbers for each sample."""

    def __init__(self, runner: Runner) -> None:
        self.metric = runner.metric()
        self._added: list[int] = []
        self._qualities: dict[int, float] = {}

    def add(self, index: int, answer: Answer) -> None:
        """Raises `StudioError`, having counted nothing, if the sample's mask or target cannot be read."""
        quality = self.metric.add(answer.prediction, answer.sample)
        self._added.append(index)
        if quality is not None:
            self._qualities[index] = quality if math.isfinite(quality) else 0.0

    def late_answers(self) -> dict[int, tuple[float, str]]:
        return {self._added[at]: answer for at, answer in self.metric.late_answers().items()}

    def qualities(self) -> dict[int, float]:
        """How good the answer to each scored sample is, from 0 to 1, by the sample's index."""
        return self._qualities | {index: quality for index, (quality, _) in self.late_answers().items()}


def count(tallies: list[Tally], index: int, answers: list[Answer | StudioError]) -> list[Answer]:
    """Add each model's answer to its tally. Raises why the sample cannot be used, if it cannot."""
    usable = [answer for answer in answers if isinstance(answer, Answer)]
    for answer in answers:
        if isinstance(answer, StudioError):
            raise answer
    for tally, answer in zip(tallies, usable, strict=True):
        tally.add(index, answer)
    return usable


def change_between(runners: list[Runner], answers: list[Answer]) -> float | None:
    """How much of two models' answers differs, from 0 to 1. None if the task cannot count that."""
    (first, second), names = (answer.prediction for answer in answers), [runner.task.names for runner in runners]
    agreement = Agreement()
    if not all(names) or list(names[0].names) == list(names[1].names):
        first.count_agreement(second, agreement)
    if agreement.counts:
        change = 1 - float(np.mean([hits / total for hits, total in agreement.counts.values() if total] or [1]))
        return change if change >= _SMALLEST_CHANGE else 0.0
    # Two models that number their classes differently can still name the same one.
    best = [[name for name, _ in each.ranking(own)[:1]] for each, own in zip((first, second), names, strict=True)]
    return float(best[0] != best[1]) if all(names) and any(best) else None
