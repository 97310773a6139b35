"""What an evaluation found."""

from dataclasses import dataclass, field
from typing import Any

from studio.core.data.task_spec import TaskSpec
from studio.core.tasks.metrics.base import Difference, Score


@dataclass(frozen=True)
class ModelScore:
    title: str
    task: TaskSpec
    score: Score
    # Where the model did not say: the options of the step set-preprocessing, with those that the labels showed.
    found_preprocessing: dict[str, Any] = field(default_factory=dict)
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

    @property
    def is_side_by_side(self) -> bool:
        """Whether the answers have pictures of their own."""
        return any(panel.picture for panel in self.panels[1:])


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
