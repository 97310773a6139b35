"""Turns what the user points at into feeds for a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from studio.core.model import TensorSpec
from studio.core.samples.preprocessing import Preprocessing

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Sample:
    name: str
    feeds: Arrays  # ready for the model, batch dimension included
    label: int | str | None = None


class Samples(Sequence[Sample]):
    """Each sample is read when it is asked for, so memory does not grow with their number."""

    def __init__(self, readers: Sequence[Callable[[], Sample]], made_up: bool = False) -> None:
        self._readers, self.made_up = readers, made_up

    def __len__(self) -> int:
        return len(self._readers)

    def __getitem__(self, index: Any) -> Any:
        return Samples(self._readers[index], self.made_up) if isinstance(index, slice) else self._readers[index]()


def load_samples(
    source: str | Path | None, inputs: Sequence[TensorSpec], preprocessing: Preprocessing | None = None
) -> Samples:
    """The samples in `source`, fitted to `inputs`; seeded values if there is no source."""
    if source is None:
        return Samples([partial(_seeded, inputs)], made_up=True)
    path = Path(source)
    return Samples([partial(_stored, file, inputs) for file in (sorted(path.iterdir()) if path.is_dir() else [path])])


def _seeded(inputs: Sequence[TensorSpec]) -> Sample:
    rng = np.random.default_rng(0)
    shapes = {spec: [size if isinstance(size, int) else 1 for size in spec.shape or ()] for spec in inputs}
    return Sample("made-up values", {s.name: np.asarray(rng.random(shapes[s]), s.dtype) for s in inputs})


def _stored(path: Path, inputs: Sequence[TensorSpec]) -> Sample:
    loaded = np.load(path)
    return Sample(path.name, {inputs[0].name: loaded} if isinstance(loaded, np.ndarray) else dict(loaded))
