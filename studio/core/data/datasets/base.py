"""What the reader of every format gives."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from unicodedata import normalize

from studio.core.data.annotations import Annotation, Label

Size = tuple[int, int]  # width and height
UNLABELLED = Annotation()


@dataclass(frozen=True, slots=True)
class Example:
    name: str
    source: Path | str  # a file, or a text
    truth: Annotation | Callable[[Size], Annotation] = UNLABELLED  # a function where it is read only when needed

    def annotation(self, image_size: Size = (1, 1)) -> Annotation:
        """The ground truth, in the pixels of the upright image, which has that size."""
        return self.truth(image_size) if callable(self.truth) else self.truth


@dataclass(frozen=True)
class Dataset:
    examples: Sequence[Example]
    class_names: Sequence[str] = ()  # in the data set's own order; none where the labels are class numbers
    ground_truth: str = ""  # completes "with ...", as in "boxes (YOLO)"; empty if there are no labels
    notes: Sequence[str] = ()
    may_hold_strays: bool = False  # its files were found in a folder, where nobody listed them

    @property
    def class_count(self) -> int:
        """By its class names, or else by its highest class number."""
        truths = (example.truth for example in self.examples if isinstance(example.truth, Annotation))
        numbers = (label for truth in truths for label in truth.labels or () if isinstance(label, int))
        return len(self.class_names) or max(numbers, default=-1) + 1

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=[*notes, *self.notes])


def class_names_among(labels: Iterable[Label | None]) -> list[str]:
    """Sorted, which is how training numbers classes that nothing else orders."""
    return sorted({label for label in labels if isinstance(label, str)})


def alike_names(names: Sequence[str]) -> list[str]:
    """The note on classes that may be one, spelt in two ways. They stay apart, as cardigan and Cardigan must."""
    first: dict[str, str] = {}
    for name in names:
        if len(name) > 1 and (other := first.setdefault(normalize("NFKC", name).casefold().rstrip("."), name)) != name:
            return [f"“{other[:60]}” and “{name[:60]}” count as two classes. If they are one, spell them alike."]
    return []


def left_out(names: Sequence[str], reason: str) -> list[str]:
    """The note that names the files which are not used, if there are any."""
    shown = ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
    return [f"Left out, as {reason}: {shown}."] if names else []
