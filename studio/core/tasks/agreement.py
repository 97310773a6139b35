"""Whether two models give the same answers in the user's terms, counted over the samples."""

from dataclasses import dataclass, field

import numpy as np

_SENTENCES = {
    "top1": "The best class is the same for {share} of {total} samples.",
    "top5": "For {share} it stays among the best five.",
    "labels": "The classes found are the same for {share} of {total} samples.",
    "tokens": "The likeliest token is the same at {share} of {total} places.",
    "words": "{share} of {total} words are the same.",
    "sounds": "{share} of {total} sounds have the same spectrum.",
    "boxes": "{share} of {total} boxes have a partner of the same class.",
    "outlines": "{share} of {total} outlines are the same.",
    "keypoints": "{share} of {total} keypoints are in the same place.",
    "masks": "The masks agree on {share} of the pixels.",
    "overlap": "Outside the background they agree on {share}.",
}
# The counts that decide, each with the word for what it counts.
ANSWERS = {
    "top1": "best classes",
    "labels": "sets of classes",
    "tokens": "likeliest tokens",
    "words": "words",
    "boxes": "boxes",
    "outlines": "outlines",
    "keypoints": "keypoints",
    "overlap": "mask pixels",
    "sounds": "sounds",
}


@dataclass
class Agreement:
    counts: dict[str, tuple[int, int]] = field(default_factory=dict)  # hits, and out of how many

    def share(self, what: str) -> float | None:
        hits, total = self.counts.get(what, (0, 0))
        return hits / total if total else None

    def shares_kept(self) -> dict[str, float]:
        """Of the counts that decide."""
        return {what: share for what in ANSWERS if (share := self.share(what)) is not None}

    top1 = property(lambda self: self.share("top1"))
    top5 = property(lambda self: self.share("top5"))
    boxes = property(lambda self: self.share("boxes"))
    masks = property(lambda self: self.share("masks"))
    accuracy_a = property(lambda self: self.share("accuracy_a"))
    accuracy_b = property(lambda self: self.share("accuracy_b"))

    def sentences(self) -> list[str]:
        said = [
            words.format(share=_percent(*self.counts[what]), total=f"{self.counts[what][1]:,}")
            for what, words in _SENTENCES.items()
            if self.share(what) is not None and not (what == "top5" and self.top1 == 1)
        ]
        if self.accuracy_a is not None:
            before, after = (_percent(*self.counts[f"accuracy_{side}"]) for side in "ab")
            said.append(f"Accuracy on the labels goes from {before} to {after}.")
        return [
            each.replace("100% of 1 samples", "the one sample").replace("of 1 samples", "of 1 sample") for each in said
        ]

    def count(self, what: str, hits: np.ndarray | bool) -> None:
        before, total = self.counts.get(what, (0, 0))
        self.counts[what] = (before + int(np.count_nonzero(hits)), total + np.size(hits))


def _percent(hits: int, total: int) -> str:
    return "100%" if hits == total else f"{min(hits / total, 0.999):.1%}"
