"""A model whose task is not known, or that simply gives numbers."""

from dataclasses import dataclass

from studio.core.data import Sample
from studio.core.data.array_summary import tensor_text
from studio.core.data.task_spec import TaskSpec
from studio.core.runtime import Arrays
from studio.core.tasks.base import SCORE_THRESHOLD, Prediction, Task
from studio.core.tasks.classes import ClassNames
from studio.core.tasks.facts import ModelFacts


@dataclass(frozen=True)
class Tensors(Prediction):
    outputs: Arrays

    def lines(self, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> list[str]:
        return [f"{name}: {tensor_text(array)}" for name, array in self.outputs.items()]


class PlainNumbers(Task):
    kind = "numbers"
    title = "Gives plain numbers"

    @classmethod
    def fit(cls, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        return spec if spec.evidence else None

    def predict(self, outputs: Arrays, sample: Sample) -> Tensors:
        return Tensors(outputs)
