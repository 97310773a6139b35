"""A small file that stands for a share of another data set, so that every option that takes data can take a split."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from studio.core.data.datasets.base import Dataset
from studio.core.jobs import StudioError, atomic_write
from studio.core.jobs.files import read_json

SUFFIX = ".part.json"
VERSION = 1


@dataclass(frozen=True)
class Part:
    dataset: str  # relative to the part's own file
    start: float  # from 0 to 1, among the examples in a shuffled order that depends only on their names
    end: float

    @classmethod
    def read(cls, path: Path) -> "Part":
        match read_json(path, noun="part of a data set"):
            case {
                "version": 1,
                "dataset": str(dataset),
                "start": int() | float() as start,
                "end": int() | float() as end,
            }:
                if 0 <= start < end <= 1 and not is_part_file(Path(dataset)):
                    return cls(dataset.replace("\\", "/"), start, end)
        raise StudioError(
            f"{path.name} does not describe a part of a data set.",
            'Write it as {"version": 1, "dataset": "photos", "start": 0, "end": 0.5}.',
        )

    def write(self, path: Path) -> None:
        with atomic_write(path) as partial:
            partial.write_text(json.dumps({"version": VERSION, **vars(self)}) + "\n", encoding="utf-8")


def is_part_file(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIX)


def read_part(path: Path, open_whole: Callable[[Path], Dataset]) -> Dataset:
    part = Part.read(path)
    whole = open_whole(path.parent / part.dataset)
    keys = [hashlib.sha256(example.name.encode(errors="replace")).digest() for example in whole.examples]
    shuffled = sorted(range(len(keys)), key=keys.__getitem__)
    chosen = sorted(shuffled[round(part.start * len(keys)) : round(part.end * len(keys))])
    if not chosen:
        raise StudioError(f"{part.dataset} has too few samples to be split.", "Choose a larger data set.")
    return replace(whole, examples=[whole.examples[index] for index in chosen])
