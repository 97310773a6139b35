"""What an evaluation found."""

from dataclasses import dataclass, field

from studio.core.data import PreprocessingOptions
from studio.core.data.task_spec import TaskSpec
from studio.core.tasks.metrics.base import Difference, Score


@dataclass(frozen=True)
class ModelScore:
    title: str
    task: TaskSpec
    score: Score
    found_preprocessing: PreprocessingOptions | None = None  # that the labels showed, where the model did not say
    found_task: bool = False  # whether the task was taken from the labels
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Panel:
    """The truth about a sample, or one model's answer to it."""

    title: str
    text: str
    picture: bytes | None = field(default=None, repr=False)  # a JPEG file


@dataclass(frozen=True)
class GalleryItem:
    name: str
    panels: list[Panel] = field(default_factory=list)  # the truth, then each model's answer


@dataclass(frozen=True)
class Evaluation:
    dataset: str
    models: list[ModelScore]  # one, or two
    gallery: list[GalleryItem]  # the worst samples; for two models, those whose answers changed most
    difference: Difference | None = None
    changed: int = 0  # how many answers differ between two models
    left_out: list[str] = field(default_factory=list)  # why, for each sample that could not be read
    notes: list[str] = field(default_factory=list)

    @property
    def score(self) -> Score:
        """Of the first model."""
        return self.models[0].score
