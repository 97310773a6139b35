"""Finds out how a data set's class numbers stand for a model's classes, from the model's answers."""

from collections.abc import Callable

import numpy as np

from studio.core.data import Sample
from studio.core.tasks.classes import LabelMap
from studio.core.tasks.metrics.base import Metric, P, Score
from studio.core.tasks.metrics.uncertainty import is_clearly_better

_FEWEST_CLASSES = 3  # with fewer, a model that is simply wrong looks like one that is numbered otherwise


class BestNumbering(Metric[P]):
    """Scores under each of several label maps. The first holds, unless another fits all labels and does better."""

    def __init__(self, metric_for: Callable[[LabelMap], Metric[P]], maps: list[LabelMap]) -> None:
        self._maps, self._metrics = maps, [metric_for(labels) for labels in maps]
        self._qualities: list[list[float]] = [[] for _ in maps]

    def add(self, prediction: P, sample: Sample) -> float | None:
        for at, (labels, metric) in enumerate(zip(self._maps, self._metrics, strict=True)):
            if not (at and labels.unknown):
                quality = metric.add(prediction, sample)
                self._qualities[at].append(np.nan if quality is None else quality)
        return None

    def score(self) -> Score:
        return self._metrics[self._best()].score()

    def label_map(self) -> LabelMap:
        return self._maps[self._best()]

    def late_answers(self) -> dict[int, tuple[float, str]]:
        return {at: (quality, "") for at, quality in enumerate(self._qualities[self._best()]) if not np.isnan(quality)}

    def _best(self) -> int:
        usual = self._maps[0]
        fitting = {
            at: np.nan_to_num(self._qualities[at]) for at, each in enumerate(self._maps) if not (at and each.unknown)
        }
        best = max(fitting, key=lambda at: fitting[at].sum())
        is_shown = len(usual.met) >= _FEWEST_CLASSES and is_clearly_better(fitting[best], fitting[0])
        return best if usual.unknown or is_shown else 0


def with_best_numbering(
    metric_for: Callable[[LabelMap], Metric[P]], labels: LabelMap, of_masks: bool = False
) -> Metric[P]:
    others = labels.renumbered(of_masks)
    return BestNumbering(metric_for, [labels, *others]) if others else metric_for(labels)
