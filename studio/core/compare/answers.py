"""Counts how often the two sides give the same answer, as their task understands answers."""

from collections.abc import Sequence
from functools import cached_property

from studio.core.data import Sample
from studio.core.runtime import Arrays, Engine
from studio.core.tasks import Predictor
from studio.core.tasks.agreement import Agreement
from studio.core.tasks.classes import LabelMap
from studio.core.tasks.classification import Classes


class AnswerStats:
    def __init__(self, a: Engine, b: Engine, data_classes: Sequence[str]) -> None:
        a.task, a.class_names = a.task or b.task, a.class_names or b.class_names
        self._predictor, self._data_classes = Predictor(a), data_classes
        self.agreement = Agreement()

    def add(self, sample: Sample, mine: Arrays, theirs: Arrays) -> None:
        """`theirs` are B's outputs under A's names, in A's layout, and dequantized."""
        first, second = (self._predictor.predict(outputs, sample) for outputs in (mine, theirs))
        first.count_agreement(second, self.agreement)
        if isinstance(first, Classes) and isinstance(second, Classes) and not first.multi_label:
            truth = None if sample.label is None else self._labels(sample.label)
            for side, prediction in (("a", first), ("b", second)) if truth is not None else ():
                self.agreement.count(f"accuracy_{side}", prediction.best(1) == truth)

    @cached_property
    def _labels(self) -> LabelMap:
        task = self._predictor.task
        return LabelMap(task.names, self._data_classes, task.spec.class_count)
