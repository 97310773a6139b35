"""What a project holds: a tree of variants, each a workflow with its options and its results.

These are plain records, so that opening a project imports no workflow. Paths are relative to the project's folder.
"""

import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from studio.core.compare.verdict import Effect, VerdictKind

VERSION = 1
READ, STEPS = "read", "steps"  # the workflows that make a model; the others are the kinds of `export_jobs`
MAX_VARIANTS, MAX_DEPTH = 10_000, 200
ESTIMATE = " (estimate)"  # after the name of a device whose times were not measured

Id = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
Interval = tuple[float, float]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Accuracy(Record):
    metric: str
    value: float  # from 0 to 1, unless it has a unit
    samples: int
    dataset: str
    fingerprint: str  # of the data set
    interval: Interval | None = None
    unit: str = ""
    lower_is_better: bool = False
    original: float | None = None  # the original's value on the same samples
    change: float | None = None  # from that, in points or in the unit; above 0 is better
    change_interval: Interval | None = None
    is_of_parent: bool = False  # a library for another device: the model that is in it was scored
    verdict: VerdictKind | None = None  # without labels: that of the answers, beside the original's


class Time(Record):
    device: str
    seconds: float = Field(gt=0)  # for one run
    fingerprint: str = ""  # of the device; empty for an estimate

    @property
    def is_estimate(self) -> bool:
        return not self.fingerprint

    @property
    def title(self) -> str:
        return self.device + ESTIMATE if self.is_estimate else self.device


class Variant(Record):
    id: Id = "0" * 12
    parent: Id | None = None
    title: str
    workflow: str
    options: dict[str, Any] = {}  # as in a recipe; for STEPS, {"steps": [...]}
    reads: dict[str, str] = {}  # the fingerprint of each file or data set that the options name
    effect: Effect = "preserves"  # of READ
    asked: str = ""  # of READ: a digest of the options before the reader filled them in
    made: str = ""
    replaces: Id | None = None  # the same variant of an earlier checkpoint
    verdict: VerdictKind | None = None
    evidence: str = ""  # the verdict's sentence
    error: str = ""  # why it could not be made
    size: int | None = None
    memory: int | None = None
    accuracy: Accuracy | None = None
    held_out: Accuracy | None = None  # on data that a search did not use
    overall: Accuracy | None = None  # on that and the search's data together
    times: list[Time] = []
    files: list[str] = []  # where the user had it written

    @property
    def is_model(self) -> bool:
        return self.workflow in (READ, STEPS)

    @property
    def scores(self) -> dict[str, Accuracy]:
        """By the names of their fields."""
        return {name: score for name in ("accuracy", "held_out", "overall") if (score := getattr(self, name))}

    def identity(self) -> str:
        """The same recipe on the same contents has the same id, wherever the project and its files lie."""
        options = with_paths(self.options, self.reads, lambda path: self.reads[path])
        return digest([self.parent, self.workflow, options])

    def identified(self) -> Self:
        return self.model_copy(update={"id": self.identity()})

    def time_on(self, device: str) -> Time | None:
        return next((time for time in self.times if time.title == device), None)


class Search(Record):
    """The latest run of `tune`."""

    key: str  # of everything that decides its outcome
    options: dict[str, Any]
    reads: dict[str, str] = {}
    original: Id
    device: str  # the title of its times
    state: Literal["unfinished", "done"] = "unfinished"
    passed: list[Id] = []  # they keep the accuracy
    dropped: dict[Id, str] = {}  # why
    missed: dict[Id, str] = {}  # those that passed, and are too slow or too large
    recommended: Id | None = None
    conclusion: str = ""


class Contents(Record):
    version: int = VERSION
    dataset: str | None = None
    shipped: Id | None = None
    search: Search | None = None
    variants: list[Variant] = Field([], max_length=MAX_VARIANTS)

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        depths: dict[str | None, int] = {None: 0}
        for variant in self.variants:
            if variant.id in depths or variant.parent not in depths:
                raise ValueError(f"the variant {variant.id} is there twice, or its parent does not stand before it")
            if (variant.parent is None) != (variant.workflow == READ):
                raise ValueError(f"the variant {variant.id} must either have a parent or read a source")
            depths[variant.id] = depths[variant.parent] + 1
        if max(depths.values()) > MAX_DEPTH:
            raise ValueError(f"its variants are more than {MAX_DEPTH} deep")
        return self

    def get(self, variant_id: str | None) -> Variant | None:
        return next((variant for variant in self.variants if variant.id == variant_id), None)

    def lineage(self, variant: Variant) -> list[Variant]:
        """From the source to `variant`."""
        by_id, line = {each.id: each for each in self.variants}, [variant]
        while line[-1].parent:
            line.append(by_id[line[-1].parent])
        return line[::-1]

    def first_different(self, variant: Variant) -> Variant | None:
        """Of it and what it is made from. A verdict is only against the parent, so a later one clears nothing."""
        return next((each for each in self.lineage(variant) if each.verdict == "different"), None)

    def walk(self, top: Variant | None = None) -> Iterator[tuple[Variant, int]]:
        """Each variant of the tree under `top`, or of all trees, before its children, with its depth."""
        children: dict[str | None, list[Variant]] = {}
        for variant in self.variants:
            children.setdefault(variant.parent, []).append(variant)
        waiting = [(variant, 0) for variant in reversed([top] if top else children.get(None, []))]
        while waiting:
            yield (current := waiting.pop())
            waiting += [(child, current[1] + 1) for child in reversed(children.get(current[0].id, []))]

    def successors(self, variant_id: str | None) -> list[Variant]:
        """What a variant became with each later checkpoint."""
        following, found = {each.replaces: each for each in self.variants if each.replaces}, []
        while variant_id in following:
            found.append(later := following.pop(variant_id))
            variant_id = later.id
        return found

    def newest_recommended(self) -> Variant | None:
        """What a finished search recommends, as it was made from the newest checkpoint."""
        first = self.get(self.search.recommended if self.search and self.search.state == "done" else None)
        return first and [first, *self.successors(first.id)][-1]

    def replaced(self) -> set[str]:
        """The variants that were made again from a newer checkpoint or newer data."""
        return {variant.replaces for variant in self.variants if variant.replaces}


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def with_paths(value: Any, paths: dict[str, str], change: Callable[[str], str]) -> Any:
    """Options, with `change` made to each of `paths` in them. A name may follow a path, as in a.py:Net."""
    if isinstance(value, dict):
        return {key: with_paths(each, paths, change) for key, each in value.items()}
    if isinstance(value, list):
        return [with_paths(each, paths, change) for each in value]
    if not isinstance(value, str):
        return value
    path, colon, name = value.rpartition(":")
    return change(value) if value in paths else change(path) + colon + name if path in paths else value
