"""What every metric accumulates and reports."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from studio.core.data import Sample
from studio.core.jobs import StudioError
from studio.core.tasks.classes import LabelMap
from studio.core.tasks.metrics.uncertainty import Interval, interval_around, paired_interval, wilson_interval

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
    interval: Interval | None = None  # 95% confidence, from `hits` or `partials`; None if the samples are too few
    unit: str = ""  # "dB"
    lower_is_better: bool = False
    others: dict[str, float] = field(default_factory=dict)  # "top-5", "mAP at IoU 0.5"
    classes: list[ClassScore] = field(default_factory=list)
    confusion: dict[tuple[str, str], int] = field(default_factory=dict)  # by true and predicted class; sparse
    notes: list[str] = field(default_factory=list)
    counted: str = "samples"  # what the counts of `classes` and `confusion` are of
    hits: np.ndarray | None = field(default=None, repr=False)  # of a proportion: whether each sample was right
    partials: tuple[float, ...] = field(default=(), repr=False)  # of any other figure: what `jackknife` gave

    def __post_init__(self) -> None:
        if self.hits is not None:
            object.__setattr__(self, "interval", wilson_interval(int(self.hits.sum()), len(self.hits)))
        elif self.partials:
            bounds = (0.0, math.inf if self.unit or self.lower_is_better else 1.0)
            object.__setattr__(self, "interval", interval_around(self.value, self.partials, bounds))


@dataclass(frozen=True)
class Difference:
    """The second of two scores minus the first."""

    value: float
    interval: Interval | None

    @classmethod
    def between(cls, first: Score, second: Score, same_samples: bool = True) -> "Difference":
        """On the same samples the two move together, so their difference is far surer than either."""
        value = second.value - first.value
        if same_samples and first.hits is not None and second.hits is not None:
            return cls(value, paired_interval(first.hits, second.hits))
        if same_samples and first.partials and len(first.partials) == len(second.partials):
            changes = np.subtract(second.partials, first.partials).tolist()
            return cls(value, interval_around(value, changes, (-math.inf, math.inf)))
        if first.interval is None or second.interval is None:
            return cls(value, None)
        half = math.hypot(*(high - low for low, high in (first.interval, second.interval))) / 2
        return cls(value, (value - half, value + half))

    @property
    def is_clear(self) -> bool:
        """Whether chance in the choice of samples cannot explain it."""
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]


class Metric(ABC, Generic[P]):
    """Keeps a few numbers for each sample, and never its image or its outputs."""

    @abstractmethod
    def add(self, prediction: P, sample: Sample) -> float | None:
        """Count one sample, and return how good its answer is, for ranking. None if it has no ground truth."""

    @abstractmethod
    def score(self) -> Score:
        """Raises `StudioError` if no sample had the ground truth that this metric needs."""

    def label_map(self) -> LabelMap | None:
        """The one that it scores with, where that is not the usual one."""
        return None

    def late_answers(self) -> dict[int, tuple[float, str]]:
        """Where that depends on the other samples: how good each answer is, and any remark, in the order of adding."""
        return {}


def no_ground_truth(needed: str, advice: str) -> StudioError:
    return StudioError(f"The data set has no {needed}, which this model's metric needs.", advice)


def figure_text(value: float, unit: str = "") -> str:
    return f"{value:.2f} {unit}" if unit else f"{value:.1%}"
