"""Transcription with CTC, of speech or of a line of text in an image. The class names are its alphabet."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from studio.core.data import Sample
from studio.core.data.task_spec import TaskSpec
from studio.core.runtime import Arrays
from studio.core.tasks.activations import probabilities
from studio.core.tasks.agreement import Agreement
from studio.core.tasks.base import SCORE_THRESHOLD, Prediction, Task
from studio.core.tasks.classes import ClassNames
from studio.core.tasks.drift import class_drift
from studio.core.tasks.facts import ModelFacts
from studio.core.tasks.metrics.base import Metric, Score, no_ground_truth
from studio.core.tasks.metrics.uncertainty import ratio_jackknife

_BLANKS = ("<pad>", "[PAD]", "<blank>", "<blk>", "blank")
_SPECIAL_TOKEN = re.compile(r"</?(s|unk|pad|blank|blk)>|\[(PAD|UNK)\]")
_FRAMES_PER_WORD = 5  # that are not blank
_WORD_BREAK = re.compile(r"[|▁]|<space>")


@dataclass(frozen=True)
class Transcript(Prediction):
    text: str

    def lines(self, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> list[str]:
        return [self.text or "Nothing was recognised."]

    def count_agreement(self, other: Prediction, agreement: Agreement) -> None:
        if isinstance(other, Transcript):
            mine, theirs = self.text.split(), other.text.split()
            agreement.count("words", np.arange(max(len(mine), len(theirs))) >= edit_distance(mine, theirs))


class Transcription(Task):
    kind = "transcription"
    title = "Transcribes (CTC)"
    settings = ("output", "blank")
    needs = "an output of batch × frames × characters"

    @classmethod
    def recognise(cls, facts: ModelFacts) -> TaskSpec | None:
        spec = cls.fit(TaskSpec(kind=cls.kind, evidence="its alphabet"), facts)
        has_alphabet = spec and spec.class_count == len(facts.class_names) and set(_BLANKS) & set(facts.class_names)
        return spec if has_alphabet and not facts.takes_tokens else None

    @classmethod
    def fit(cls, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        output = next((each for each in facts.candidates(spec.output) if each.is_real and len(each.shape) == 3), None)
        if (
            output is None
            or not cls.keeps_classes(spec, count := output.shape[2])
            or (count and (spec.blank or 0) >= count)
        ):
            return None
        named = next((number for number, name in enumerate(facts.class_names) if name in _BLANKS), 0)
        blank = named if spec.blank is None else spec.blank
        return spec.replace(output=output.name, class_count=count or None, blank=blank)

    def predict(self, outputs: Arrays, sample: Sample) -> Transcript:
        """Greedy decoding: the best class of each frame, with repeats merged and blanks dropped."""
        scores = outputs[self.spec.output or ""]
        is_time_major = scores.shape[1] == 1
        best = (scores[:, 0] if is_time_major else scores[0]).argmax(1)
        kept = best[(np.diff(best, prepend=-1) != 0) & (best != self.spec.blank)]
        if not self.names:
            return Transcript(" ".join(map(str, kept)))
        text = "".join(self.names[number] for number in kept if not _SPECIAL_TOKEN.fullmatch(self.names[number]))
        return Transcript(" ".join(_WORD_BREAK.sub(" ", text).split()))

    def drift(self, expected: Arrays, actual: Arrays) -> float:
        """A wrong frame spoils its word."""
        p, q = (probabilities(outputs[self.spec.output or ""], None) for outputs in (expected, actual))
        words = np.count_nonzero(p.argmax(-1) != self.spec.blank) / _FRAMES_PER_WORD
        return min(float(class_drift(p, q).sum() / max(words, 1)), 1.0)

    def metric(self, data_classes: Sequence[str]) -> Metric:
        return WordErrorRate()


class WordErrorRate(Metric[Transcript]):
    """Letter case and punctuation are ignored, as is usual for speech."""

    def __init__(self) -> None:
        self._counts: list[tuple[int, int, int, int]] = []  # wrong words, words, wrong characters, characters

    def add(self, prediction: Transcript, sample: Sample) -> float | None:
        if sample.annotation.text is None:
            return None
        truth, found = _words(sample.annotation.text), _words(prediction.text)
        errors, spelt = edit_distance(truth, found), " ".join(truth)
        self._counts.append((errors, len(truth), edit_distance(spelt, " ".join(found)), len(spelt)))
        return max(1 - errors / max(len(truth), 1), 0.0)

    def score(self) -> Score:
        if not any(counts[1] for counts in self._counts):
            raise no_ground_truth("transcripts", "Give a CSV file with a column of files and a column of texts.")
        errors, words, misspelt, characters = np.array(self._counts).T
        return Score(
            "word error rate",
            float(errors.sum() / words.sum()),
            len(errors),
            partials=ratio_jackknife(errors, words),
            lower_is_better=True,
            others={"character error rate": float(misspelt.sum() / characters.sum())},
        )


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    """Levenshtein's: the fewest insertions, deletions and substitutions that turn one into the other."""
    items, steps = np.array(list(second), str), np.arange(len(second) + 1)
    row = steps
    for item in first:
        row = np.concatenate([row[:1] + 1, np.minimum(row[1:] + 1, row[:-1] + (items != item))])
        row = np.minimum.accumulate(row - steps) + steps  # insertions
    return int(row[-1])


def _words(text: str) -> list[str]:
    plain = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    return "".join(" " if c != "'" and unicodedata.category(c)[0] == "P" else c for c in plain).split()
