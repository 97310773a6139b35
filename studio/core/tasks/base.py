"""What every task provides: recognising its models, decoding their outputs, and scoring the answers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import onnx_ir as ir

from studio.core.data import ImageInput, InputHints, Preprocessing, Sample
from studio.core.data.task_spec import TaskKind, TaskSpec
from studio.core.jobs import StudioError
from studio.core.runtime import Arrays
from studio.core.tasks.agreement import Agreement
from studio.core.tasks.classes import ClassNames
from studio.core.tasks.facts import ModelFacts, Output
from studio.core.tasks.metrics.base import Metric

if TYPE_CHECKING:
    from PIL.Image import Image

SCORE_THRESHOLD = 0.3  # the lowest score of a detection that is shown or counted, unless the user sets another


class Prediction(ABC):  # noqa: B024 - each way to show one is optional
    """A model's answer to one sample. Positions are in the pixels of the sample's own image."""

    has_scores: ClassVar[bool] = False  # whether a threshold changes what is shown

    def ranking(self, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> list[tuple[str, float]]:
        """Named fractions from 0 to 1, the largest first: classes, objects, or the areas of a mask."""
        return []

    def lines(self, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> list[str]:
        """The answer in words."""
        return [f"{fraction:6.1%}  {name}" for name, fraction in self.ranking(names, threshold)]

    def draw(self, image: Image | None, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> Image | None:
        """The answer as a picture. `image` is the sample's at any scale, and is not changed."""
        return image

    def legend(self, names: ClassNames) -> dict[str, str]:
        """The colour in which `draw` shows each name of the ranking."""
        return {}

    def count_agreement(self, other: Prediction, agreement: Agreement) -> None:  # noqa: B027
        """Count in how much another model's answer to the same sample is the same."""


class Task(ABC):
    kind: ClassVar[TaskKind]
    title: ClassVar[str]  # "Detects objects"
    settings: ClassVar[tuple[str, ...]] = ()  # the fields of TaskSpec that the user may correct
    outputs_are_comparable: ClassVar[bool] = True  # whether equal answers imply similar tensors
    needs: ClassVar[str] = ""  # completes "It needs ...", for a model that does not fit

    def __init__(self, spec: TaskSpec, names: ClassNames, hints: InputHints, image: ImageInput | None) -> None:
        self.spec, self.names, self.hints, self.image = spec, names, hints, image

    @classmethod
    def recognise(cls, facts: ModelFacts) -> TaskSpec | None:
        """The task, if the model's metadata or structure shows that it is of this kind. In doubt, None."""
        return None

    @classmethod
    @abstractmethod
    def fit(cls, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        """Complete `spec` for a model that is said to be of this kind. None if its outputs cannot be."""

    @classmethod
    def conventional_preprocessing(cls, spec: TaskSpec, facts: ModelFacts) -> Preprocessing | None:
        """How the model's family prepares an image, where it has one way."""
        return None

    @staticmethod
    def keeps_classes(spec: TaskSpec, count: int | None) -> bool:
        """Whether an output of `count` classes can be the recorded one. If not, an edit has cut or changed the head."""
        return not (spec.class_count and count) or spec.class_count == count

    def decoder(self, outputs: Sequence[Output], input_size: tuple[int, int] | None) -> ir.Model | None:
        """An ONNX graph from outputs of these concrete shapes to what `predict` reads. None if it needs none."""
        return None

    @abstractmethod
    def predict(self, outputs: Arrays, sample: Sample) -> Prediction:
        """The answer for the first row of the batch, from dequantized and decoded outputs."""

    def drift_decoder(self, outputs: Sequence[Output], input_size: tuple[int, int] | None) -> ir.Model | None:
        """As `decoder`, to what `drift` reads."""
        return None

    def drift(self, expected: Arrays, actual: Arrays) -> float | None:
        """An estimate, from 0 to 1, of what the metric loses when the outputs move so. None if there is none."""
        return None

    def metric(self, data_classes: Sequence[str]) -> Metric:
        """A new accumulator of the field's usual metric. `data_classes` are the data set's class names, if any."""
        raise StudioError(
            f"There is no metric for a model whose task is “{self.title}”.",
            "If it does something else, correct its task in the inspector, or with the step set-task.",
        )
