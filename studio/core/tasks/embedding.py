"""Embeddings: one vector for each image or text, whose angle to another tells how alike the two are."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from studio.core.data import Sample
from studio.core.data.array_summary import tensor_text
from studio.core.data.task_spec import TaskSpec
from studio.core.jobs import check_cancelled
from studio.core.runtime import Arrays
from studio.core.tasks.base import SCORE_THRESHOLD, Prediction, Task
from studio.core.tasks.classes import ClassNames
from studio.core.tasks.facts import ModelFacts, Output
from studio.core.tasks.metrics.base import ClassScore, Metric, Score, no_ground_truth

# The outputs of Hugging Face's and sentence-transformers' encoders, the most finished first.
_OUTPUT_NAMES = (
    "sentence_embedding",
    "image_embeds",
    "text_embeds",
    "embeddings",
    "embedding",
    "last_hidden_state",
    "pooler_output",
)
_USUAL_WIDTHS = (128, 192, 256, 384, 512, 768, 1024, 1280, 1536, 2048, 4096)
_MIN_WIDTH = 16
_BLOCK = 512  # vectors whose similarities to all others are held at once


@dataclass(frozen=True)
class Vector(Prediction):
    values: np.ndarray

    def similarity(self, other: "Vector") -> float:
        """The cosine of the angle between the two."""
        lengths = np.linalg.norm(self.values) * np.linalg.norm(other.values)
        return float(self.values @ other.values / lengths) if lengths else 0.0

    def lines(self, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> list[str]:
        return [f"An embedding: {tensor_text(self.values)}"]


class Embedding(Task):
    kind = "embedding"
    title = "Gives an embedding"
    settings = ("output", "pooling")
    needs = "an output with one vector for each sample, or for each token"

    @classmethod
    def recognise(cls, facts: ModelFacts) -> TaskSpec | None:
        names = [output.name for output in facts.outputs]
        if facts.class_names or "logits" in names or not (facts.image or facts.takes_tokens):
            return None
        for name in filter(names.__contains__, _OUTPUT_NAMES):
            if spec := cls.fit(TaskSpec(kind=cls.kind, evidence="the name of its output", output=name), facts):
                return spec
        output = facts.outputs[0] if len(names) == 1 else None
        is_vector = output and len(output.shape) == 2 and output.shape[1] in _USUAL_WIDTHS
        if output and is_vector and output.last_operator != "Sigmoid":
            return cls.fit(TaskSpec(kind=cls.kind, evidence="the shape of its output"), facts)
        return None

    @classmethod
    def fit(cls, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        fitting = [output for output in facts.candidates(spec.output) if _is_vector(output) or _is_sequence(output)]
        fitting = [output for output in fitting if output.last_operator not in ("Softmax", "LogSoftmax")]
        if not fitting:
            return None
        output = min(fitting, key=lambda each: (*_OUTPUT_NAMES, each.name).index(each.name))
        pooling = spec.pooling or ("first" if facts.image else "mean") if _is_sequence(output) else None
        return spec.replace(output=output.name, pooling=pooling)

    def predict(self, outputs: Arrays, sample: Sample) -> Vector:
        values = outputs[self.spec.output or ""][0].astype(np.float32)
        if self.spec.pooling == "mean":
            masks = [feed[0] for name, feed in sample.feeds.items() if "mask" in name.lower() and feed.ndim == 2]
            is_token = masks[0] != 0 if masks and len(masks[0]) == len(values) and masks[0].any() else slice(None)
            return Vector(values[is_token].mean(0))
        return Vector(values[0] if self.spec.pooling else values.ravel())

    def drift(self, expected: Arrays, actual: Arrays) -> float:
        """The squared distance between the two directions, so that a move of 10% counts as one point."""
        first, second = (self.predict(outputs, Sample("", {})) for outputs in (expected, actual))
        return min(2 * (1 - first.similarity(second)), 1.0) if first.values.any() else 0.0

    def metric(self, data_classes: Sequence[str]) -> Metric:
        return NearestNeighbour()


class NearestNeighbour(Metric[Vector]):
    """Recall at 1: how often the most similar other sample has the same label."""

    def __init__(self) -> None:
        self._added = 0
        self._known: list[_Labelled] = []

    def add(self, prediction: Vector, sample: Sample) -> float | None:
        if sample.label is not None:
            direction = np.nan_to_num(prediction.values / (np.linalg.norm(prediction.values) or 1))
            self._known.append(_Labelled(self._added, sample.name, str(sample.label), direction))
        self._added += 1
        return None  # a sample's neighbours are not known yet

    def score(self) -> Score:
        pairs = [(query.label, nearest.label) for query, nearest, _ in self._neighbours()]
        if not pairs:
            raise no_ground_truth("two samples of one class", "Put each class in a folder of its own.")
        confusion, counts = Counter(pairs), Counter(truth for truth, _ in pairs)
        hits = np.array([truth == found for truth, found in pairs])
        classes = [ClassScore(name, confusion[name, name] / count, count) for name, count in sorted(counts.items())]
        return Score(
            "recall at 1", float(hits.mean()), len(hits), hits=hits, classes=classes, confusion=dict(confusion)
        )

    def late_answers(self) -> dict[int, tuple[float, str]]:
        return {
            query.position: (
                float(query.label == nearest.label),
                f"Most like {nearest.name} ({nearest.label}): {alike:.2f}",
            )
            for query, nearest, alike in self._neighbours()
        }

    def _neighbours(self) -> Iterator[tuple["_Labelled", "_Labelled", float]]:
        """For each sample that shares its label with another: the most similar sample, and the cosine between them."""
        known, counts = self._known, Counter(each.label for each in self._known)
        queries = [at for at, each in enumerate(known) if counts[each.label] > 1]
        vectors = np.array([each.direction for each in known])
        for start in range(0, len(queries), _BLOCK):
            check_cancelled()
            block = queries[start : start + _BLOCK]
            similarities = vectors[block] @ vectors.T
            similarities[np.arange(len(block)), block] = -np.inf
            for query, row in zip(block, similarities, strict=True):
                yield known[query], known[row.argmax()], float(row.max())


class _Labelled(NamedTuple):
    position: int  # among all the samples that were added
    name: str
    label: str
    direction: np.ndarray


def _is_vector(output: Output) -> bool:
    sizes = [size for size in output.shape[1:] if size != 1]
    return output.is_real and len(sizes) == 1 and (sizes[0] or _MIN_WIDTH) >= _MIN_WIDTH and len(output.shape) != 3


def _is_sequence(output: Output) -> bool:
    return output.is_real and len(output.shape) == 3 and (output.shape[2] or _MIN_WIDTH) >= _MIN_WIDTH
