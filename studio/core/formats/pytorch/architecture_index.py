"""Recognises an architecture from the names and shapes of its weights.

`installer/tools/make_architecture_index.py` makes the index.
"""

import functools
import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from studio.core.data import Preprocessing
from studio.core.formats.pytorch.checkpoint import Shapes
from studio.core.jobs import RESOURCES

INDEX_FILE = RESOURCES / "architectures.json"

ScaledAxes = dict[str, tuple[int, int]]  # by weight: the axis that grows with a count, and by how much for each one


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True, eq=False)
class ResizableWeights:
    """The weights that fine-tuning resizes: the head (by the number of classes) and the stem (by input channels)."""

    head: ScaledAxes
    stem: ScaledAxes
    keypoints: ScaledAxes = field(default_factory=dict)  # of a pose model, by their number

    def split(self, shapes: Shapes) -> tuple[Shapes, Shapes]:
        """Split the shapes into the body's and the head's, with the resizable dimensions set to 0."""
        head_modules = tuple({name.rpartition(".")[0] + "." for name in self.head})
        body: Shapes = {}
        head: Shapes = {}
        for name, shape in shapes.items():
            if resizable := self.head.get(name) or self.stem.get(name) or self.keypoints.get(name):
                shape = (*shape[: resizable[0]], 0, *shape[resizable[0] + 1 :])
            (head if name in self.head or name.startswith(head_modules) else body)[name] = shape
        return body, head

    def counts(self, shapes: Shapes) -> dict[str, int]:
        """Infer the constructor's `num_classes`, `in_chans` and `num_keypoints` from the shapes, where they tell."""
        found = {}
        for argument, scaled in (
            ("num_classes", self.head),
            ("in_chans", self.stem),
            ("num_keypoints", self.keypoints),
        ):
            for name, (axis, step) in scaled.items():
                if len(shapes.get(name, ())) > axis:
                    found[argument] = shapes[name][axis] // step
        return found


@dataclass(frozen=True)
class Architecture:
    name: str  # "timm:resnet18"
    ends: ResizableWeights
    body: str  # digests of the shapes
    head: str
    layers: str  # digest of the body's names alone
    preprocessing: Preprocessing
    tags: dict[str, Preprocessing] = field(default_factory=dict)  # of published weights that were trained otherwise
    arguments: dict[str, str] = field(default_factory=dict)
    behaviour: str = ""  # digest of what it computes; only for those that share their body with another
    differs: str = ""  # from the commonest with the same body

    @property
    def library(self) -> str:
        return self.name.partition(":")[0]

    @property
    def label(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in self.arguments.items())
        return f"{self.name} ({arguments})" if arguments else self.name


@dataclass(frozen=True)
class Candidate:
    """An architecture that the weights fit, with the other names of the same network."""

    architecture: Architecture
    aliases: tuple[Architecture, ...] = ()


@functools.cache
def architectures() -> list[Architecture]:
    """Load the index, the commonest architecture first."""
    stored = json.loads(INDEX_FILE.read_text(encoding="utf-8"))
    ends = [ResizableWeights(**entry) for entry in stored["ends"]]
    records = [Preprocessing(**entry) for entry in stored["preprocessing"]]
    return [
        Architecture(
            **{
                **entry,
                "ends": ends[entry["ends"]],
                "preprocessing": records[entry["preprocessing"]],
                "tags": {tag: records[number] for tag, number in entry.get("tags", {}).items()},
            }
        )
        for entry in stored["architectures"]
    ]


def find_by_name(name: str) -> list[Architecture]:
    """Find the entries for "timm:resnet18", "resnet18" or "timm:resnet18.tv_in1k"; a tag selects its preprocessing."""
    library, _, rest = name.strip().lower().rpartition(":")
    model, _, tag = (part.strip() for part in rest.partition("."))
    wanted = [f"{known}:{model}" for known in ([library.strip()] if library else ["timm", "torchvision"])]
    return [
        replace(entry, name=f"{entry.name}.{tag}", preprocessing=entry.tags.get(tag, entry.preprocessing))
        if tag
        else entry
        for entry in architectures()
        if entry.name.lower() in wanted
    ]


@dataclass(frozen=True)
class ShapeMatches:
    fits: list[Architecture]
    other_head: list[Architecture]  # the body fits, but the head is of the user's own design
    other_sizes: list[Architecture]  # the names fit, but not the shapes


def match_shapes(shapes: Shapes) -> ShapeMatches:
    found = ShapeMatches([], [], [])
    digests: dict[ResizableWeights, tuple[str, str, str] | None] = {}
    for entry in architectures():
        if entry.ends not in digests:
            digests[entry.ends] = fingerprint(entry.ends, shapes) if entry.ends.stem.keys() <= shapes.keys() else None
        if not (own := digests[entry.ends]):
            continue
        body, head, layers = own
        if body == entry.body:
            # timm builds any of its networks without a head.
            fits = head == entry.head or (not head and entry.library == "timm")
            (found.fits if fits else found.other_head).append(entry)
        elif layers == entry.layers:
            found.other_sizes.append(entry)
    return found


def fingerprint(ends: ResizableWeights, shapes: Shapes) -> tuple[str, str, str]:
    """Hash the body's shapes, the head's shapes (empty if there is no head), and the body's names."""
    body, head = ends.split(shapes)
    return digest(body), digest(head) if head else "", digest(sorted(body))


def group_aliases(fits: list[Architecture]) -> list[Candidate]:
    """Group the architectures that compute the same function of equally preprocessed images."""
    groups = defaultdict(list)
    for entry in fits:
        record = entry.preprocessing
        groups[entry.behaviour or entry.label, record.size, record.mean, record.std].append(entry)
    return [Candidate(first, tuple(rest)) for first, *rest in groups.values()]
