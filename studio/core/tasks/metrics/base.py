"""What every metric accumulates and reports."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from studio.core.data import Sample
from studio.core.jobs import StudioError

P = TypeVar("P")  # the task's kind of prediction


@dataclass(frozen=True)
class ClassScore:
    name: str
    value: float
    count: int  # of its samples, objects or pixels in the data set
    precision: np.ndarray | None = None  # at evenly spaced recalls from 0 to 1


@dataclass(frozen=True)
class Score:
    metric: str  # "top-1", "mAP"
    value: float  # from 0 to 1, unless it has a unit
    samples: int
    interval: tuple[float, float] | None = None  # 95% confidence; None if the samples are too few
    unit: str = ""  # "dB"
    lower_is_better: bool = False
    others: dict[str, float] = field(default_factory=dict)  # "top-5", "mAP at IoU 0.5"
    classes: list[ClassScore] = field(default_factory=list)
    confusion: dict[tuple[str, str], int] = field(default_factory=dict)  # by true and predicted class; sparse
    notes: list[str] = field(default_factory=list)


class Metric(ABC, Generic[P]):
    """Keeps a few numbers for each sample, and never its image or its outputs."""

    @abstractmethod
    def add(self, prediction: P, sample: Sample) -> float | None:
        """Count one sample, and return how good its answer is, for ranking. None if it has no ground truth."""

    @abstractmethod
    def score(self) -> Score:
        """Raises `StudioError` if no sample had the ground truth that this metric needs."""


def no_ground_truth(needed: str, advice: str) -> StudioError:
    return StudioError(f"The data set has no {needed}, which this model's metric needs.", advice)
