"""One run's worth of input, and a lazy list of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self, overload

import numpy as np

from studio.core.data.annotations import Annotation, Label
from studio.core.data.placement import Placement

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Sample:
    name: str
    feeds: Arrays  # ready for the model, batch dimension included
    annotation: Annotation = field(default_factory=Annotation)
    picture: Path | None = None  # what it was made from; a fixed batch is filled with copies of it
    placement: Placement | None = None  # of that image in the feed
    sound: Path | None = None  # the sound file that it was made from
    class_count: int = 0  # of the class labels in its data set

    @property
    def label(self) -> Label | None:
        return self.annotation.labels[0] if self.annotation.labels else None


@dataclass(frozen=True)
class PictureReader:
    """Marks the reader of a sample that is made from a picture."""

    read: Callable[[], Sample]

    def __call__(self) -> Sample:
        return self.read()


class Samples(Sequence[Sample]):
    """Each sample is read when it is asked for, so memory does not grow with their number."""

    def __init__(
        self,
        readers: Sequence[Callable[[], Sample]],
        synthetic: bool = False,
        label_names: Sequence[str] = (),
        notes: Sequence[str] = (),
        ground_truth: str = "",
        class_count: int = 0,
    ) -> None:
        self._readers, self.synthetic = readers, synthetic
        self.label_names = list(label_names)  # the data set's class names, in its own order
        self.notes = list(notes)  # such as which files were left out
        self.ground_truth = ground_truth  # what labels were found, as in "boxes (YOLO)"; empty if there are none
        self._class_count = class_count

    def __len__(self) -> int:
        return len(self._readers)

    @overload
    def __getitem__(self, index: int) -> Sample: ...

    @overload
    def __getitem__(self, index: slice) -> Self: ...

    def __getitem__(self, index: int | slice) -> Sample | Self:
        if isinstance(index, slice):
            return self._with(self._readers[index])
        return replace(self._readers[index](), class_count=self._class_count)

    def spread(self, most: int) -> Self:
        """At most `most`, evenly spaced, so that a folder sorted by class is still covered."""
        count = min(most, len(self))
        return self.chosen([index * len(self) // count for index in range(count)])

    def chosen(self, indices: Sequence[int]) -> Self:
        return self._with([self._readers[index] for index in indices])

    def pictures(self) -> Self:
        """Those that are made from a picture, as `load_samples` gave them. None is read."""
        return self._with([reader for reader in self._readers if isinstance(reader, PictureReader)])

    def changed(self, change: Callable[[Arrays], Arrays]) -> Self:
        """The same samples, with `change` made to the feeds of each."""

        def read(reader: Callable[[], Sample]) -> Sample:
            sample = reader()
            return replace(sample, feeds=change(sample.feeds))

        return self._with([partial(read, reader) for reader in self._readers])

    def _with(self, readers: Sequence[Callable[[], Sample]]) -> Self:
        return type(self)(readers, self.synthetic, self.label_names, self.notes, self.ground_truth, self._class_count)
