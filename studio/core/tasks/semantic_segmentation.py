"""Semantic segmentation: a class for every pixel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from studio.core.data import Sample
from studio.core.data.masks import read_mask
from studio.core.data.placement import Placement
from studio.core.data.task_spec import TaskSpec
from studio.core.runtime import Arrays
from studio.core.tasks.activations import are_probabilities, missing_activation, probabilities
from studio.core.tasks.agreement import Agreement
from studio.core.tasks.base import SCORE_THRESHOLD, Prediction, Task
from studio.core.tasks.classes import ClassNames, LabelMap
from studio.core.tasks.drawing import class_colour, fitted_size, tint_classes
from studio.core.tasks.drift import class_drift
from studio.core.tasks.facts import ModelFacts, Output
from studio.core.tasks.maps import map_layout, planes_of
from studio.core.tasks.metrics.base import ClassScore, Metric, Score, no_ground_truth
from studio.core.tasks.metrics.numbering import with_best_numbering
from studio.core.tasks.metrics.uncertainty import JACKKNIFE_GROUPS, jackknife

if TYPE_CHECKING:
    from PIL.Image import Image

_MAX_UNNAMED_CLASSES = 200  # more channels than that are features
_SHOWN_CLASSES = 5
_SHOWN_SIDE = 2048

_MIN_FOREGROUND = 0.05  # of a picture


@dataclass(frozen=True)
class ClassMap(Prediction):
    """Kept as the model gives it, since a photo can have fifty times as many pixels."""

    planes: np.ndarray  # a score for each class, or one plane of class numbers
    placement: Placement
    _in_image: dict[Placement, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def classes(self) -> np.ndarray:
        """At the model's own resolution, with any letterbox."""
        return self.planes.argmax(0) if len(self.planes) > 1 else self.planes[0].astype(np.int64)

    def in_image(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """Each pixel's class in the image, resized to `size` (width, height) if given. -1 where a crop hid it."""
        placement = self.placement.resized(size) if size else self.placement
        if placement not in self._in_image:
            self._in_image[placement] = self._resampled(placement)
        return self._in_image[placement]

    def _resampled(self, placement: Placement) -> np.ndarray:
        shape = placement.image_size[::-1]
        best, found = np.full(shape, -np.inf, np.float32), np.full(shape, -1, np.int32)
        for number in np.unique(self.classes):  # scores are interpolated, as in training
            plane = self.planes[number] if len(self.planes) > 1 else self.classes == number
            scores = placement.map_to_image(plane, -np.inf)
            found[scores > best], best = number, np.maximum(best, scores)
        return found

    def ranking(self, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> list[tuple[str, float]]:
        seen = self.in_image((256, 256))
        numbers, counts = np.unique(seen[seen >= 0], return_counts=True)
        return [(names[numbers[at]], float(counts[at] / counts.sum())) for at in np.argsort(-counts)[:_SHOWN_CLASSES]]

    def draw(self, image: Image | None, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> Image | None:
        if image is None:
            return None
        return draw_classes(image, self.in_image(fitted_size(image.size, _SHOWN_SIDE)), names)

    def legend(self, names: ClassNames) -> dict[str, str]:
        numbers = np.unique(self.classes).tolist()
        return {names[number]: class_colour(number) for number in numbers if number or not has_background(names)}

    def count_agreement(self, other: Prediction, agreement: Agreement) -> None:
        if isinstance(other, ClassMap) and other.classes.shape == self.classes.shape:
            equal = self.classes == other.classes
            agreement.count("masks", equal)
            agreement.count("overlap", equal[(self.classes != 0) | (other.classes != 0)])


def draw_classes(image: Image, classes: np.ndarray, names: ClassNames) -> Image:
    """Tint every class but the background."""
    return tint_classes(image, np.where(classes == 0, -1, classes) if has_background(names) else classes)


def has_background(names: ClassNames) -> bool:
    return not names.are_real or names[0].lower().strip("_ ") in ("background", "unlabeled", "unlabelled")


def true_classes(sample: Sample, image_size: tuple[int, int], labels: LabelMap, is_binary: bool) -> np.ndarray | None:
    """The sample's mask in the model's classes, with -1 for pixels that do not count."""
    if (mask := read_mask(sample.annotation, image_size, is_binary)) is None:
        return None
    numbers = [None if label is None else labels(label) for label in mask.labels]
    return np.asarray(np.array([-1 if number is None else number for number in numbers])[mask.indices])


class SemanticSegmentation(Task):
    kind = "semantic-segmentation"
    title = "Gives each pixel a class"
    settings = ("output",)
    needs = "a picture as input, and an output that is a map of the same proportions"

    @classmethod
    def recognise(cls, facts: ModelFacts) -> TaskSpec | None:
        output = facts.outputs[0] if 0 < len(facts.outputs) <= 2 else None  # the second is an auxiliary head
        layout = output and map_layout(output, facts)
        if not (output and layout and facts.image) or any(each.shape != output.shape for each in facts.outputs):
            return None
        is_fine, is_full_size = (layout.scale or 1) >= 1 / 8, 0.9 <= (layout.scale or 0) <= 1
        if is_fine and layout.channels == len(facts.class_names):
            evidence = "its class names"
        elif (is_full_size or layout.scale is None) and _ends_in_classes(output, layout.channels):
            evidence = f"the {output.last_operator} that ends it"
        elif is_full_size and 1 < layout.channels <= _MAX_UNNAMED_CLASSES and layout.channels not in (3, 4):
            if output.last_operator not in ("Conv", "ConvTranspose", "Resize", "Upsample", "Slice"):
                return None
            evidence = "the shape of its output"
        else:
            return None
        return cls.fit(TaskSpec(kind=cls.kind, evidence=evidence), facts)

    @classmethod
    def fit(cls, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        for output in facts.candidates(spec.output):
            if layout := map_layout(output, facts):
                is_numbered = layout.channels == 1 and _holds_class_numbers(output, spec)
                if not (is_numbered or (output.is_real and cls.keeps_classes(spec, max(layout.channels, 2)))):
                    continue
                return spec.replace(
                    output=output.name,
                    channels_last=layout.channels_last,
                    class_count=None if is_numbered else max(layout.channels, 2),
                    activation=None if is_numbered else missing_activation(output, "sigmoid", spec.activation),
                )
        return None

    def predict(self, outputs: Arrays, sample: Sample) -> ClassMap:
        assert sample.placement
        planes = planes_of(outputs[self.spec.output or ""], self.spec.channels_last)
        if len(planes) == 1 and self.spec.class_count:  # the score of the foreground
            is_logit = self.spec.activation != "none" and not are_probabilities(planes)  # a sigmoid may be spelt out
            planes = np.concatenate([np.full_like(planes, 0 if is_logit else 0.5), planes])
        return ClassMap(planes, sample.placement)

    def drift(self, expected: Arrays, actual: Arrays) -> float | None:
        """A wrong pixel costs two classes some IoU, and counts for more the less of the picture they cover."""
        if not self.spec.class_count:
            return None
        planes = [planes_of(outputs[self.spec.output or ""], self.spec.channels_last) for outputs in (expected, actual)]
        is_logit = self.spec.activation != "none" and not are_probabilities(planes[0])
        p, q = (probabilities(each, "softmax" if is_logit else "none", 0) for each in planes)
        p, q = (np.concatenate([1 - each, each]) if len(each) == 1 else each for each in (p, q))
        foreground = 1 - float(p.mean((1, 2)).max())
        return min(float(class_drift(p, q, 0).mean()) / max(foreground, _MIN_FOREGROUND), 1.0)

    def metric(self, data_classes: Sequence[str]) -> Metric:
        count = self.spec.class_count or len(self.names) or None
        labels = LabelMap(self.names, data_classes, count, has_background=True)
        return MeanIou(labels, True) if count == 2 else with_best_numbering(MeanIou, labels, of_masks=True)


Confusion = Counter[tuple[int, int]]  # pixels, by their true and their predicted class


class MeanIou(Metric[ClassMap]):
    """The mean over the classes of intersection over union, with the pixels of all images counted together."""

    def __init__(self, labels: LabelMap, is_binary: bool = False) -> None:
        self._labels, self._is_binary, self._count = labels, is_binary, 0
        self._groups = [Confusion() for _ in range(JACKKNIFE_GROUPS)]

    def add(self, prediction: ClassMap, sample: Sample) -> float | None:
        if (truth := true_classes(sample, prediction.placement.image_size, self._labels, self._is_binary)) is None:
            return None
        predicted = prediction.in_image(truth.shape[::-1])
        counted = (truth >= 0) & (predicted >= 0)
        if not counted.any():
            return None
        base = int(predicted.max()) + 1
        counts = np.bincount(truth[counted] * base + predicted[counted])
        confusion = Confusion({divmod(int(pair), base): int(counts[pair]) for pair in np.flatnonzero(counts)})
        self._groups[self._count % JACKKNIFE_GROUPS].update(confusion)
        self._count += 1
        return _mean_iou(confusion)

    def label_map(self) -> LabelMap:
        return self._labels

    def score(self) -> Score:
        if not self._count:
            self._labels.refuse_unmatched()
            raise no_ground_truth("masks", "Give a folder with the subfolders “images” and “masks”.")
        groups, names = self._groups[: self._count], self._labels.names
        total = sum(groups, Confusion())
        return Score(
            "mean IoU",
            _mean_iou(total),
            self._count,
            partials=jackknife(lambda kept: _mean_iou(sum(compress(groups, kept), Confusion())), len(groups)),
            counted="pixels",
            others={"pixel accuracy": sum(n for (truth, found), n in total.items() if truth == found) / total.total()},
            classes=[ClassScore(names[number], *scored) for number, scored in sorted(_class_ious(total).items())],
            confusion={(names[truth], names[found]): count for (truth, found), count in sorted(total.items())},
            notes=self._labels.notes(),
        )


def _class_ious(confusion: Confusion) -> dict[int, tuple[float, int]]:
    """The IoU and the true pixels of each class that occurs on either side."""
    true, predicted = Counter[int](), Counter[int]()
    for (truth, found), count in confusion.items():
        true[truth] += count
        predicted[found] += count
    return {at: (confusion[at, at] / (both - confusion[at, at]), true[at]) for at, both in (true + predicted).items()}


def _mean_iou(confusion: Confusion) -> float:
    return float(np.mean([iou for iou, _ in _class_ious(confusion).values()]))


def _holds_class_numbers(output: Output, spec: TaskSpec) -> bool:
    if output.value is not None:
        return output.last_operator == "ArgMax" or not output.is_real
    was_so_in_its_graph = spec.channels_last is not None and spec.class_count is None and spec.activation is None
    return was_so_in_its_graph or "float" not in output.dtype  # without a graph, quantized outputs come as floats


def _ends_in_classes(output: Output, channels: int) -> bool:
    return output.last_operator in ("Softmax", "LogSoftmax", "ArgMax") or (
        output.last_operator == "Sigmoid" and channels == 1
    )
