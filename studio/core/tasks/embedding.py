"""Embeddings: one vector for each image or text, whose angle to another tells how alike the two are."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from studio.core.data import Sample
from studio.core.data.array_summary import tensor_text
from studio.core.data.task_spec import TaskSpec
from studio.core.runtime import Arrays
from studio.core.tasks.base import SCORE_THRESHOLD, Prediction, Task
from studio.core.tasks.classes import ClassNames
from studio.core.tasks.facts import ModelFacts, Output
from studio.core.tasks.metrics.base import ClassScore, Metric, Score, no_ground_truth
from studio.core.tasks.metrics.uncertainty import wilson_interval

# The outputs of Hugging Face's and sentence-transformers' encoders, the most finished first.
_OUTPUT_NAMES = ("sentence_embedding", "image_embeds", "text_embeds", "embeddings", "embedding", "last_hidden_state")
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
        if name := next((name for name in _OUTPUT_NAMES if name in names), None):
            return cls.fit(TaskSpec(kind=cls.kind, evidence="the name of its output", output=name), facts)
        output = facts.outputs[0] if len(names) == 1 else None
        is_vector = output and len(output.shape) == 2 and output.shape[1] in _USUAL_WIDTHS
        if output and is_vector and output.last_operator not in ("Softmax", "LogSoftmax", "Sigmoid"):
            return cls.fit(TaskSpec(kind=cls.kind, evidence="the shape of its output"), facts)
        return None

    @classmethod
    def fit(cls, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        fitting = [output for output in facts.candidates(spec.output) if _is_vector(output) or _is_sequence(output)]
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

    def metric(self, data_classes: Sequence[str]) -> Metric:
        return NearestNeighbour()


class NearestNeighbour(Metric[Vector]):
    """Recall at 1: how often the most similar other sample has the same label."""

    def __init__(self) -> None:
        self._vectors: list[np.ndarray] = []
        self._labels: list[str] = []

    def add(self, prediction: Vector, sample: Sample) -> float | None:
        if sample.annotation.labels:
            self._vectors.append(prediction.values / (np.linalg.norm(prediction.values) or 1))
            self._labels.append(str(sample.annotation.labels[0]))
        return None  # a sample's neighbours are not known yet

    def score(self) -> Score:
        counts = Counter(self._labels)
        queries = [at for at, label in enumerate(self._labels) if counts[label] > 1]
        if not queries:
            raise no_ground_truth("two samples of one class", "Put each class in a folder of its own.")
        vectors, confusion = np.array(self._vectors), Counter[tuple[str, str]]()
        for start in range(0, len(queries), _BLOCK):
            block = queries[start : start + _BLOCK]
            similarities = vectors[block] @ vectors.T
            similarities[np.arange(len(block)), block] = -np.inf
            pairs = zip(block, similarities.argmax(1), strict=True)
            confusion.update((self._labels[query], self._labels[nearest]) for query, nearest in pairs)
        hits = sum(confusion[label, label] for label in counts)
        classes = [ClassScore(name, confusion[name, name] / n, n) for name, n in sorted(counts.items()) if n > 1]
        interval = wilson_interval(hits, len(queries))
        return Score(
            "recall at 1", hits / len(queries), len(queries), interval, classes=classes, confusion=dict(confusion)
        )


def _is_vector(output: Output) -> bool:
    sizes = [size for size in output.shape[1:] if size != 1]
    return output.is_real and len(sizes) == 1 and (sizes[0] or _MIN_WIDTH) >= _MIN_WIDTH and len(output.shape) != 3


def _is_sequence(output: Output) -> bool:
    return output.is_real and len(output.shape) == 3 and (output.shape[2] or _MIN_WIDTH) >= _MIN_WIDTH
