"""A model's class names, and which of its classes a data set's label means."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from studio.core.data.annotations import Label
from studio.core.jobs import StudioError
from studio.core.model.formatting import plural

_BACKGROUND = ("0", "background", "dummy", "???")


@dataclass(frozen=True)
class ClassNames:
    names: Sequence[str] = ()

    @classmethod
    def own(cls, names: Sequence[str], count: int | None) -> Self:
        """A model's own names, or none if their number does not fit, since they would then name the wrong classes."""
        with suppress(StudioError):
            return cls(fitted_names(names, count, ""))
        return cls()

    def __getitem__(self, number: int) -> str:
        return self.names[number] if 0 <= number < len(self.names) else f"class {number}"

    def __len__(self) -> int:
        return len(self.names)

    def number_of(self, name: str) -> int | None:
        return self._numbers.get(_normalize(name))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        """Whole names win over the synonyms that ImageNet's lists put between commas."""
        synonyms = [(word, number) for number, name in enumerate(self.names) for word in name.split(",")]
        whole = [(name, number) for number, name in enumerate(self.names)]
        return {_normalize(name): number for name, number in reversed([*whole, *synonyms])}


class LabelMap:
    """The model's class for each label of a data set.

    Labels match by name. If no name matches and the two have equally many classes, they match by position, which is
    how training numbers them.
    """

    def __init__(self, names: ClassNames, data_classes: Sequence[str], class_count: int | None) -> None:
        self._class_count = class_count
        self.unknown: dict[Label, None] = {}  # the labels that were met and that the model has no class for
        self._numbers = {name: number for name in data_classes if (number := names.number_of(name)) is not None}
        self._by_position = not self._numbers and len(data_classes) == class_count
        if self._by_position:
            self._numbers = {name: number for number, name in enumerate(data_classes)}
        self._model_names = names
        self.names = ClassNames(data_classes) if self._by_position and not names else names  # to show

    def __call__(self, label: Label) -> int | None:
        number = self._numbers.get(label, self._model_names.number_of(label)) if isinstance(label, str) else label
        if number is None or not 0 <= number < (self._class_count or number + 1):
            self.unknown[label] = None
            return None
        return number

    def notes(self) -> list[str]:
        notes = [f"The model has no class for {self._unknown_text()}; those were left out."] if self.unknown else []
        if self._by_position and self._model_names:
            notes.append("The data set's class names are not the model's, so they were matched in their order.")
        return notes

    def refuse_unmatched(self) -> None:
        """For when nothing could be scored: raise if that is because no label is a class of the model."""
        if self.unknown:
            raise StudioError(
                f"The data set's labels, such as {self._unknown_text()}, are not among the model's classes.",
                "Choose the data set that suits the model, or give the model's class names (--labels).",
            )

    def _unknown_text(self) -> str:
        more = f" and {len(self.unknown) - 5:,} more" if len(self.unknown) > 5 else ""
        return ", ".join(f"“{label}”" for label in list(self.unknown)[:5]) + more


def fitted_names(names: Sequence[str], count: int | None, source: str) -> list[str]:
    """`names` for a model of `count` classes. Raises if their number does not fit, as one too few shifts every name."""
    if count is None or len(names) == count:
        return list(names)
    if len(names) == count + 1 and _normalize(names[0]) in _BACKGROUND:
        return list(names[1:])
    if (len(names), count) == (1000, 1001):  # TensorFlow's ImageNet models put a background first
        return ["background", *names]
    hint = "Choose the list that the model was trained with."
    if len(names) == count + 1:
        hint = f"If its first line, “{names[0][:60]}”, is a title, remove it."
    elif len(names) == count - 1:
        hint = "Add the missing name in its place. If the model's first class is the background, add that line first."
    raise StudioError(f"{source} holds {plural(len(names), 'name')}, and the model has {count:,} classes.", hint)


def _normalize(name: str) -> str:
    return name.lower().replace("_", " ").strip()
