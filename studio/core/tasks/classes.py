"""A model's class names, and which of its classes a data set's label means."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from studio.core.data.annotations import Label
from studio.core.data.masks import BACKGROUND
from studio.core.jobs import StudioError
from studio.core.model.formatting import plural

_BACKGROUND_NAMES = ("0", BACKGROUND, "dummy", "???")
_IMAGENET = 1000  # TensorFlow's ImageNet models put a background before these classes
_SYNSET = re.compile(r"n\d{8}")
_NAMED_LABELS = 5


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
        """None if no class has that name, or several do, as ImageNet's two cranes."""
        numbers = self.numbers_of(name)
        return numbers[0] if len(numbers) == 1 else None

    def numbers_of(self, name: str) -> list[int]:
        """Whole names win over the synonyms that ImageNet's lists put between commas."""
        whole, synonyms = self._numbers
        return whole.get(_normalize(name)) or synonyms.get(_normalize(name), [])

    @cached_property
    def are_real(self) -> bool:
        """False for none, and for the likes of LABEL_0 and LABEL_1, which only count the classes."""
        return not all(re.fullmatch(f"(class|label)? ?{at}", _normalize(name)) for at, name in enumerate(self.names))

    @cached_property
    def _numbers(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        whole: dict[str, list[int]] = {}
        synonyms: dict[str, list[int]] = {}
        for number, name in enumerate(self.names):
            whole.setdefault(_normalize(name), []).append(number)
            for word in {_normalize(word) for word in name.split(",")}:
                synonyms.setdefault(word, []).append(number)
        return whole, synonyms


class Numbering(NamedTuple):
    """One way in which a data set's class numbers can stand for a model's classes."""

    class_of: Callable[[int], int | None]  # None for a number that marks what is not labelled
    note: str = ""


_SAME = Numbering(lambda label: label)
_AFTER_BACKGROUND = Numbering(
    lambda label: label + 1,
    "The model has a background class before the data set's classes, so the label 0 was taken as its class 1.",
)
_FROM_ONE = Numbering(
    lambda label: label - 1, "The data set counts its classes from 1, so the label 1 was taken as the model's class 0."
)
_ZERO_IS_UNLABELLED = Numbering(
    lambda label: label - 1 if label else None,
    "In the masks 0 marks pixels without a label, so the value 1 was taken as the model's class 0.",
)


class UnmatchedLabels(StudioError):
    """The labels of a data set are no classes of the model."""


class LabelMap:
    """The model's class for each label of a data set. Whatever is not matched by name or by number is in `notes`."""

    def __init__(
        self, names: ClassNames, data_classes: Sequence[str], class_count: int | None, has_background: bool = False
    ) -> None:
        """`has_background` says that the model's class 0 may be a background, which data sets often do not list."""
        self._model_names, self._class_count, self._is_named = names, class_count, bool(data_classes)
        self.met: set[Label] = set()
        self.unknown: dict[Label, None] = {}  # the labels that were met and that the model has no class for
        self._numbers = {name: number for name in data_classes if (number := names.number_of(name)) is not None}
        count = class_count or len(names) or len(data_classes)
        first = int(count == len(data_classes) + 1 and (has_background or count == _IMAGENET + 1))
        self._by_order = self._matched_by_order(data_classes, first) if first + len(data_classes) == count else {}
        self._numbers |= self._by_order
        if has_background and (first or not names.are_real) and BACKGROUND not in self._numbers:
            self._numbers[BACKGROUND] = names.number_of(BACKGROUND) or 0
        # With only the background in common, a score would tell nothing about the model.
        self._is_foreign = len(data_classes) > 0 and not any(map(_is_foreground, self._numbers))
        self._numbering = _AFTER_BACKGROUND if class_count == _IMAGENET + 1 else _SAME
        self._has_numbers_as_names = names.are_real and all(name.isdecimal() for name in names.names)
        if self._has_numbers_as_names:  # it was trained on numbered folders
            by_name = {int(name): number for number, name in enumerate(names.names)}
            self._numbering = Numbering(lambda label: by_name.get(label, -1))
        shows_data = self._by_order and not names.are_real
        self.names = ClassNames([BACKGROUND] * first + list(data_classes)) if shows_data else names  # to show

    def __call__(self, label: Label) -> int | None:
        self.met.add(label)
        if isinstance(label, str):
            number = None if self._is_foreign else self._numbers.get(label, self._model_names.number_of(label))
        elif (number := self._numbering.class_of(label)) is None:
            return None
        if number is None or not 0 <= number < (self._class_count or number + 1):
            self.unknown[label] = None
            return None
        return number

    def renumbered(self, of_masks: bool = False) -> list["LabelMap"]:
        """Maps for the other usual ways to number classes, which only the model's answers can tell apart."""
        count, maps = self._class_count, []
        if self._is_named or self._has_numbers_as_names or not count:
            return []
        others = [_ZERO_IS_UNLABELLED] if of_masks else [_SAME, _AFTER_BACKGROUND, _FROM_ONE]
        if count >= 10 and not (of_masks or self._model_names.are_real):
            others += [_sorted_as_text(range(first, first + count)) for first in (0, 1)]
        for numbering in others:
            if numbering is not self._numbering:
                maps.append(other := copy(self))
                other._numbering, other.met, other.unknown = numbering, set(), {}
        return maps

    def notes(self) -> list[str]:
        notes = [f"The model has no class for {_listed(self.unknown)}; those were left out."] if self.unknown else []
        if self._by_order:
            shown = self._model_names if self._model_names.are_real else ClassNames()
            pairs = [f"“{name}” as {shown[number]}" for name, number in list(self._by_order.items())[:3]]
            cause = "Some names differ from the model's" if shown else "The model has no class names"
            more = ", and so on" if len(self._by_order) > len(pairs) else ""
            notes.append(f"{cause}, so the data set's were taken in their order: {', '.join(pairs)}{more}.")
        if self._numbering.note and any(isinstance(label, int) for label in self.met):
            notes.append(self._numbering.note)
        return notes

    def refuse_unmatched(self) -> None:
        """For when too little could be scored: raise if that is because labels are no classes of the model."""
        if self.unknown:
            classes = f"{self._class_count:,} classes" if self._class_count else "classes"
            example = f", such as {_listed(self._model_names.names[:3])}" if self._model_names.are_real else ""
            is_nameless = not self._model_names.are_real and any(isinstance(label, str) for label in self.unknown)
            cause = ", which have no names" if is_nameless else example
            advice = (
                "Name them with Set the task"
                if is_nameless
                else "Choose the data set that suits the model, or name its classes"
            )
            raise UnmatchedLabels(
                f"The data set's labels {_listed(self.unknown)} are not among the model's {classes}{cause}.",
                f"{advice}, spelt as in the data set and in the model's order (--labels).",
            )

    def _matched_by_order(self, data_classes: Sequence[str], first: int) -> dict[str, int]:
        """Training numbers classes in the data set's order. That is relied on only where no names speak against it."""
        in_order = {name: number for number, name in enumerate(data_classes, first)}
        if any(in_order[name] != number for name, number in self._numbers.items()):
            return {}
        mostly_agree = 2 * sum(map(_is_foreground, self._numbers)) > sum(map(_is_foreground, data_classes))
        if mostly_agree or not self._model_names.are_real or all(map(_SYNSET.fullmatch, data_classes)):
            return {name: number for name, number in in_order.items() if name not in self._numbers}
        return {}


def fitted_names(names: Sequence[str], count: int | None, source: str) -> list[str]:
    """`names` for a model of `count` classes. Raises if their number does not fit, as one too few shifts every name."""
    if count is None or len(names) == count:
        return list(names)
    if len(names) == count + 1 and _normalize(names[0]) in _BACKGROUND_NAMES:
        return list(names[1:])
    if (len(names), count) == (_IMAGENET, _IMAGENET + 1):
        return [BACKGROUND, *names]
    hint = "Choose the list that the model was trained with."
    if len(names) == count + 1:
        hint = f"If its first line, “{names[0][:60]}”, is a title, remove it."
    elif len(names) == count - 1:
        hint = "Add the missing name in its place. If the model's first class is the background, add that line first."
    raise StudioError(f"{source} holds {plural(len(names), 'name')}, and the model has {count:,} classes.", hint)


def _is_foreground(name: str) -> bool:
    return _normalize(name) != BACKGROUND


def _sorted_as_text(labels: range) -> Numbering:
    classes = {label: number for number, label in enumerate(sorted(labels, key=str))}
    note = (
        "The model's classes are in the order in which numbered folders sort as text (1, 10, 11, 2), and were read so."
    )
    return Numbering(lambda label: classes.get(label, -1), note)


def _listed(labels: Sequence[Label] | dict[Label, None]) -> str:
    more = f" and {len(labels) - _NAMED_LABELS:,} more" if len(labels) > _NAMED_LABELS else ""
    return ", ".join(f"“{str(label)[:60]}”" for label in list(labels)[:_NAMED_LABELS]) + more


def _normalize(name: str) -> str:
    """Single characters stay as they are: to a model that reads them, a and A are two classes."""
    name = unicodedata.normalize("NFC", name)  # macOS stores an accent apart from its letter
    return re.sub(r"(?<=\w)-(?=\w)|[\s_]+", " ", name.casefold()).strip() if len(name.strip()) > 1 else name.strip()
