"""Language models: a score for every token of the vocabulary, at every position of a text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from studio.core.data import Sample
from studio.core.data.task_spec import TaskSpec
from studio.core.data.text import token_names
from studio.core.jobs import StudioError
from studio.core.runtime import Arrays
from studio.core.tasks.activations import probabilities
from studio.core.tasks.agreement import Agreement
from studio.core.tasks.base import SCORE_THRESHOLD, Prediction, Task
from studio.core.tasks.classes import ClassNames
from studio.core.tasks.drift import class_drift
from studio.core.tasks.facts import ModelFacts
from studio.core.tasks.metrics.base import Metric, Score, no_ground_truth
from studio.core.tasks.metrics.uncertainty import ratio_jackknife

_MIN_VOCABULARY = 8000  # above the width of any encoder's hidden states
_SHOWN_TOKENS = 5
_MASK_TOKENS = ("[MASK]", "<mask>")


@dataclass(frozen=True)
class Tokens(Prediction):
    given: np.ndarray  # the text's own tokens, without padding
    likeliest: np.ndarray  # at each of its positions
    candidates: list[tuple[str, float]]  # for the token that follows the text, or that is masked

    def ranking(self, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> list[tuple[str, float]]:
        return self.candidates

    def count_agreement(self, other: Prediction, agreement: Agreement) -> None:
        if isinstance(other, Tokens) and other.likeliest.shape == self.likeliest.shape:
            agreement.count("tokens", self.likeliest == other.likeliest)


class NextToken(Task):
    kind = "next-token"
    title = "Predicts the next token"
    settings = ("output", "masked")
    needs = "token ids as input, and an output of batch × positions × vocabulary"

    @classmethod
    def recognise(cls, facts: ModelFacts) -> TaskSpec | None:
        masked = any("token_type" in spec.name for spec in facts.inputs)
        spec = cls.fit(TaskSpec(kind=cls.kind, evidence="the shape of its output", masked=masked), facts)
        return spec if spec and (spec.class_count or 0) >= _MIN_VOCABULARY else None

    @classmethod
    def fit(cls, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        fitting = [output for output in facts.candidates(spec.output) if output.is_real and len(output.shape) == 3]
        if not (fitting and facts.takes_tokens):
            return None
        output = max(fitting, key=lambda each: each.shape[2] or 0)
        fits = cls.keeps_classes(spec, output.shape[2])
        return spec.replace(output=output.name, class_count=output.shape[2] or spec.class_count) if fits else None

    def predict(self, outputs: Arrays, sample: Sample) -> Tokens:
        logits = outputs[self.spec.output or ""][0].astype(np.float32, copy=False)
        rows = {name.lower(): feed[0] for name, feed in sample.feeds.items() if feed.shape[1:] == logits.shape[:1]}
        is_token = next((row != 0 for name, row in rows.items() if "mask" in name and row.any()), slice(None))
        ids = [row for name, row in rows.items() if not any(word in name for word in ("mask", "type", "position"))]
        given, logits = ids[-1][is_token] if ids else np.zeros(0, np.int64), logits[is_token]
        masks = [at for at, name in enumerate(token_names(self.hints, given)) if name.strip() in _MASK_TOKENS]
        scores = logits[masks[0] if masks else -1]
        best = np.argsort(-scores, kind="stable")[:_SHOWN_TOKENS]
        chances = probabilities(scores, "softmax")[best].tolist()
        return Tokens(given, logits.argmax(1), list(zip(token_names(self.hints, best), chances, strict=True)))

    def drift(self, expected: Arrays, actual: Arrays) -> float:
        p, q = (probabilities(outputs[self.spec.output or ""], "softmax") for outputs in (expected, actual))
        return float(class_drift(p, q).mean())

    def metric(self, data_classes: Sequence[str]) -> Metric:
        if self.spec.masked:
            raise StudioError(
                "This model fills in masked words, so it sees each next token, and guessing that one measures nothing.",
                "Compare it with another model on your texts instead.",
            )
        return TokenAccuracy()


class TokenAccuracy(Metric[Tokens]):
    """How often the likeliest token is the one that really follows. The text is its own ground truth."""

    def __init__(self) -> None:
        self._counts: list[tuple[int, int]] = []

    def add(self, prediction: Tokens, sample: Sample) -> float | None:
        if len(prediction.given) < 2:
            return None
        hits = prediction.likeliest[:-1] == prediction.given[1:]
        self._counts.append((int(hits.sum()), hits.size))
        return float(hits.mean())

    def score(self) -> Score:
        if not self._counts:
            raise no_ground_truth("text of two or more tokens", "Give a file with a sentence on each line.")
        hits, totals = np.array(self._counts).T
        value = float(hits.sum() / totals.sum())
        return Score("next-token accuracy", value, len(hits), partials=ratio_jackknife(hits, totals))
