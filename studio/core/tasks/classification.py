"""Classification of images, text or sound, with one label or several."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from studio.core.data import Preprocessing, Sample
from studio.core.data.task_spec import TaskSpec
from studio.core.jobs import StudioError
from studio.core.runtime import Arrays
from studio.core.tasks.activations import missing_activation, probabilities
from studio.core.tasks.agreement import Agreement
from studio.core.tasks.base import SCORE_THRESHOLD, Prediction, Task
from studio.core.tasks.classes import ClassNames, LabelMap
from studio.core.tasks.drift import binary_drift, class_drift
from studio.core.tasks.facts import ModelFacts, Output
from studio.core.tasks.metrics.base import ClassScore, Metric, Score, no_ground_truth
from studio.core.tasks.metrics.numbering import with_best_numbering
from studio.core.tasks.metrics.uncertainty import jackknife

_SHOWN_CLASSES = 5
_CLASS_WORDS = {"logits", "prob", "probs", "probabilities", "class", "classes", "cls"}  # in an output's name
_FAMOUS_COUNTS = {1000: "ImageNet", 1001: "ImageNet", 21841: "ImageNet-21k", 21843: "ImageNet-21k", 365: "Places365"}
# Ten numbers are also five landmarks, so these count only with the data set's own size of picture.
_FAMOUS_SHAPES = {(10, (28, 28)): "MNIST", (10, (32, 32)): "CIFAR-10", (100, (32, 32)): "CIFAR-100"}
_MAX_UNKNOWN_SHARE = 0.1  # of class numbers beyond the model's; with more, the rest mean other classes too


@dataclass(frozen=True)
class Classes(Prediction):
    probabilities: np.ndarray
    scores: np.ndarray  # the model's own, which rank classes whose probabilities round to the same
    multi_label: bool = False

    def best(self, count: int) -> np.ndarray:
        return np.argsort(-self.scores.astype(np.float64), kind="stable")[:count]

    def ranking(self, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> list[tuple[str, float]]:
        found = int(np.count_nonzero(self.probabilities >= 0.5)) if self.multi_label else 0
        return [(names[number], float(self.probabilities[number])) for number in self.best(max(found, _SHOWN_CLASSES))]

    def count_agreement(self, other: Prediction, agreement: Agreement) -> None:
        if not isinstance(other, Classes) or other.scores.shape != self.scores.shape:
            return
        if self.multi_label:
            agreement.count("labels", np.array_equal(self.probabilities >= 0.5, other.probabilities >= 0.5))
            return
        agreement.count("top1", self.best(1) == other.best(1))
        if len(self.scores) > 5:
            agreement.count("top5", self.best(1)[0] in other.best(5))


class Classification(Task):
    kind = "classification"
    title = "Classifies"
    settings = ("output", "multi_label")
    needs = "an output with one score for each class"

    @classmethod
    def recognise(cls, facts: ModelFacts) -> TaskSpec | None:
        outputs = [output for output in facts.outputs if _class_count(output) > 1]
        is_alone = len(facts.outputs) == 1
        if is_alone and _class_count(facts.outputs[0]) == 1 and len(facts.class_names) == 2:
            return cls.fit(TaskSpec(kind=cls.kind, evidence="its class names"), facts)
        for output in outputs:
            if _class_count(output) == len(facts.class_names):
                return cls.fit(TaskSpec(kind=cls.kind, evidence="its class names", output=output.name), facts)
            if output.last_operator in ("Softmax", "LogSoftmax"):
                return cls.fit(TaskSpec(kind=cls.kind, evidence="the Softmax that ends it", output=output.name), facts)
        evidence = outputs and is_alone and _sign_of_logits(outputs[0], facts)
        return cls.fit(TaskSpec(kind=cls.kind, evidence=evidence), facts) if evidence else None

    @classmethod
    def if_told(cls, evidence: str, facts: ModelFacts) -> TaskSpec | None:
        """The task of a model that does not show it, where something else speaks of classes. None if it cannot be."""
        is_list = len(facts.outputs) == 1 and _class_count(facts.outputs[0]) > 1
        return cls.fit(TaskSpec(kind=cls.kind, evidence=evidence), facts) if is_list else None

    @classmethod
    def fit(cls, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        output = next((output for output in facts.candidates(spec.output) if _class_count(output)), None)
        if output is None or not cls.keeps_classes(spec, max(count := _class_count(output), 2)):
            return None
        is_open = spec.activation is None  # once it has been fitted, only the user changes this
        multi_label = count > 1 and (spec.multi_label or (is_open and output.last_operator == "Sigmoid"))
        activation = missing_activation(output, "sigmoid" if multi_label or count == 1 else "softmax", spec.activation)
        return spec.replace(
            output=output.name, class_count=max(count, 2), activation=activation, multi_label=multi_label
        )

    @classmethod
    def conventional_preprocessing(cls, spec: TaskSpec, facts: ModelFacts) -> Preprocessing | None:
        is_ultralytics = facts.metadata.get("task") == "classify" and facts.metadata.get("author") == "Ultralytics"
        return Preprocessing(crop=1.0) if is_ultralytics else None

    def predict(self, outputs: Arrays, sample: Sample) -> Classes:
        output = outputs[self.spec.output or ""]
        scores = output[0].ravel() if output.ndim > 1 else output
        found = probabilities(scores, self.spec.activation)
        if len(scores) == 1:  # the probability of the second of two classes
            found = scores = np.array([1 - found[0], found[0]])
        return Classes(found, scores, self.spec.multi_label)

    def drift(self, expected: Arrays, actual: Arrays) -> float:
        p, q = (self.predict(outputs, Sample("", {})).probabilities for outputs in (expected, actual))
        return float(binary_drift(p, q).sum() / max(p.sum(), 1) if self.spec.multi_label else class_drift(p, q))

    def metric(self, data_classes: Sequence[str]) -> Metric:
        labels = LabelMap(self.names, data_classes, self.spec.class_count)
        return MeanAveragePrecision(labels) if self.spec.multi_label else with_best_numbering(TopK, labels)


class TopK(Metric[Classes]):
    def __init__(self, labels: LabelMap) -> None:
        self._labels = labels
        self._confusion: Counter[tuple[int, int]] = Counter()
        self._hits: list[bool] = []
        self._top5: int | None = None
        self._unknown_numbers = 0

    def add(self, prediction: Classes, sample: Sample) -> float | None:
        truth = _true_classes(sample, self._labels)
        if not truth:
            self._unknown_numbers += isinstance(sample.label, int)
            return None
        best = prediction.best(5).tolist()
        self._confusion[best[0] if best[0] in truth else truth[0], best[0]] += 1
        self._hits.append(best[0] in truth)
        if len(prediction.scores) > 5:
            self._top5 = (self._top5 or 0) + any(number in truth for number in best)
        return float(np.nan_to_num(prediction.probabilities[truth].max()) + (best[0] in truth)) / 2

    def score(self) -> Score:
        total = self._confusion.total()
        if not total or self._unknown_numbers > _MAX_UNKNOWN_SHARE * (total + self._unknown_numbers):
            raise _no_labels(self._labels)
        names, counts = self._labels.names, Counter[int]()
        for (truth, _), count in self._confusion.items():
            counts[truth] += count
        confusion: Counter[tuple[str, str]] = Counter()
        for (truth, predicted), count in sorted(self._confusion.items()):
            confusion[names[truth], names[predicted]] += count
        return Score(
            "top-1",
            sum(self._hits) / total,
            total,
            hits=np.array(self._hits),
            others={} if self._top5 is None else {"top-5": self._top5 / total},
            classes=[ClassScore(names[at], self._confusion[at, at] / counts[at], counts[at]) for at in sorted(counts)],
            confusion=dict(confusion),
            notes=self._labels.notes(),
        )


class MeanAveragePrecision(Metric[Classes]):
    """For several labels at once: the mean over the classes of how well each one's scores rank the samples."""

    def __init__(self, labels: LabelMap) -> None:
        self._labels = labels
        self._scores: list[np.ndarray] = []
        self._truths: list[np.ndarray] = []

    def add(self, prediction: Classes, sample: Sample) -> float | None:
        if (truth := _true_classes(sample, self._labels)) is None:
            return None
        is_true = np.isin(np.arange(len(prediction.scores)), truth)
        self._scores.append(prediction.scores.astype(np.float32))
        self._truths.append(is_true)
        return 1 - float(np.abs(prediction.probabilities - is_true).max())

    def score(self) -> Score:
        scores, truths = np.array(self._scores), np.array(self._truths)
        if not truths.any():
            raise _no_labels(self._labels)

        def curves(kept: np.ndarray | slice) -> dict[int, tuple[float, np.ndarray]]:
            present = np.flatnonzero(truths[kept].any(0)).tolist()
            return {number: _average_precision(scores[kept, number], truths[kept, number]) for number in present}

        def mean(kept: np.ndarray | slice) -> float:
            return float(np.mean([value for value, _ in curves(kept).values()] or [np.nan]))

        names, value = self._labels.names, mean(slice(None))
        classes = [
            ClassScore(names[number], precision, int(truths[:, number].sum()), curve)
            for number, (precision, curve) in curves(slice(None)).items()
        ]
        partials = jackknife(mean, len(scores))
        return Score("mAP", value, len(scores), partials=partials, classes=classes, notes=self._labels.notes())


def _average_precision(scores: np.ndarray, is_true: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean precision at the true samples' scores, and the best precision at each of 101 recalls."""
    true_scores = np.sort(scores[is_true])
    found, true = (len(each) - np.searchsorted(each, true_scores) for each in (np.sort(scores), true_scores))
    precision = true / found  # by falling recall
    at_recall = np.maximum.accumulate(precision)[::-1][np.ceil(np.linspace(0, len(true), 101)).clip(1).astype(int) - 1]
    return float(precision.mean()), at_recall


def _true_classes(sample: Sample, labels: LabelMap) -> list[int] | None:
    given = sample.annotation.labels
    return None if given is None else [number for number in map(labels, given) if number is not None]


def _no_labels(labels: LabelMap) -> StudioError:
    labels.refuse_unmatched()
    return no_ground_truth("class labels", "Put each class in a folder of its own, or give a list of files and labels.")


def _sign_of_logits(output: Output, facts: ModelFacts) -> str:
    """The evidence that an output holds logits, if there is any. A dense layer is none: a regressor ends in one too."""
    count = _class_count(output)
    if len(output.shape) == 1 and any(spec.shape and spec.shape[0] == count for spec in facts.inputs):
        return ""  # one number for each sample of a batch
    if _CLASS_WORDS & set(re.findall("[a-z]+", output.name.lower())):
        return "the name of its output"
    famous = facts.image and (_FAMOUS_COUNTS.get(count) or _FAMOUS_SHAPES.get((count, facts.image_size or (0, 0))))
    return f"its {count:,} outputs, as many as {famous} has classes" if famous else ""


def _class_count(output: Output) -> int:
    """The length of the one axis that follows the batch; 0 if the output is not such a list."""
    sizes = output.shape[1:] or output.shape
    if not output.is_real or not sizes or None in sizes or sum(size != 1 for size in sizes) > 1:
        return 0
    return max(size or 0 for size in sizes)
