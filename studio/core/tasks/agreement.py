"""Whether two sides give the same answers in the user's terms, counted over the samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from studio.core.tasks.boxes import Boxes, iou
from studio.core.tasks.postprocess import Classes, Mask, Prediction

SCORE_THRESHOLD = 0.3
_SCORE_SLACK = 0.1  # a box just over the threshold may have its partner just under it
_NO_CLASS = ("0", "background", "dummy", "???")
_WORDS = {
    "top1": "The best class is the same for {share} of {total} samples.",
    "top5": "For {share} it stays among the best five.",
    "tokens": "The likeliest token is the same at {share} of {total} places.",
    "boxes": "{share} of {total} boxes have a partner of the same class.",
    "masks": "The masks agree on {share} of the pixels.",
    "overlap": "Outside the background they agree on {share}.",
}


@dataclass
class Agreement:
    counts: dict[str, tuple[int, int]] = field(default_factory=dict)  # hits, and out of how many

    def share(self, what: str) -> float | None:
        hits, total = self.counts.get(what, (0, 0))
        return hits / total if total else None

    top1 = property(lambda self: self.share("top1"))
    top5 = property(lambda self: self.share("top5"))
    boxes = property(lambda self: self.share("boxes"))
    masks = property(lambda self: self.share("masks"))
    accuracy_a = property(lambda self: self.share("accuracy_a"))
    accuracy_b = property(lambda self: self.share("accuracy_b"))

    def sentences(self) -> list[str]:
        said = [
            words.format(share=_percent(*self.counts[what]), total=f"{self.counts[what][1]:,}")
            for what, words in _WORDS.items()
            if self.share(what) is not None and not (what == "top5" and self.top1 == 1)
        ]
        if self.accuracy_a is not None:
            before, after = (_percent(*self.counts[f"accuracy_{side}"]) for side in "ab")
            said.append(f"Accuracy on the labels goes from {before} to {after}.")
        return [sentence.replace("100% of 1 samples", "the one sample") for sentence in said]

    def add(self, a: Prediction | None, b: Prediction | None, label: int | None, copies: bool) -> None:
        """With `copies`, the batch repeats one sample."""
        if isinstance(a, Classes) and isinstance(b, Classes) and a.scores.shape == b.scores.shape:
            best_a, best_b = (side.best(5)[: 1 if copies else None] for side in (a, b))
            self.count("top1", best_a[:, 0] == best_b[:, 0])
            if a.scores.shape[1] > 5:
                self.count("top5", (best_a[:, :1] == best_b).any(1))
            if label is not None:
                self.count("accuracy_a", best_a[:, 0] == label)
                self.count("accuracy_b", best_b[:, 0] == label)
        elif isinstance(a, Boxes) and isinstance(b, Boxes):
            for these, those in ((a, b), (b, a)):
                sure, offered = these.above(SCORE_THRESHOLD), those.above(SCORE_THRESHOLD - _SCORE_SLACK)
                alike = (iou(sure.corners, offered.corners) >= 0.5) & (sure.classes[:, None] == offered.classes)
                self.count("boxes", alike.any(1))
        elif isinstance(a, Mask) and isinstance(b, Mask) and a.classes.shape == b.classes.shape:
            equal = a.classes == b.classes
            self.count("masks", equal)
            self.count("overlap", equal[(a.classes != 0) | (b.classes != 0)])

    def count(self, what: str, hits: np.ndarray) -> None:
        before, total = self.counts.get(what, (0, 0))
        self.counts[what] = (before + int(np.count_nonzero(hits)), total + hits.size)


def _percent(hits: int, total: int) -> str:
    return "100%" if hits == total else f"{min(hits / total, 0.999):.1%}"


def first_named_class(names: Sequence[str], count: int) -> int:
    """The class of the first name. A model, or a list, that is one longer than the other begins with a background."""
    if 0 < count == len(names) - 1 and _plain(names[0]).strip() in _NO_CLASS:
        return -1
    return int(count == len(names) + 1)


class ClassNumbers:
    """The class that a label means."""

    def __init__(self, class_names: Sequence[str], label_names: Sequence[str]) -> None:
        spellings = [(name, number) for number, names in enumerate(class_names) for name in (*names.split(","), names)]
        self._known = {_plain(name): number for name, number in reversed(spellings)}
        self._names = class_names
        self._sorted = {name: number for number, name in enumerate(label_names)}

    def of(self, label: int | str | None, answer: Prediction | None) -> int | None:
        if not isinstance(label, str):
            return label
        count = answer.scores.shape[1] if isinstance(answer, Classes) else 0
        if _plain(label) in self._known:
            return self._known[_plain(label)] + first_named_class(self._names, count)
        # Training on a folder numbers its subfolders in sorted order.
        return self._sorted.get(label) if count == len(self._sorted) else None


def _plain(name: str) -> str:
    return name.strip().lower().replace("_", " ")
