"""The settings and the result of a comparison."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from studio.core.compare.metrics import DiffStats
from studio.core.compare.pairing.layouts import Axes
from studio.core.compare.verdict import DEFAULT_MAX_DROP, Effect, Verdict
from studio.core.data import DynamicSizes, SampleOptions, Samples
from studio.core.runtime.engine import Engine
from studio.core.tasks.agreement import Agreement
from studio.core.tasks.metrics.base import Score

Status = Literal["same", "close", "rearranged", "inherits", "differs", "causes"]
STATUS_WORDS: dict[Status, str] = {
    "same": "Same",
    "close": "Close",
    "rearranged": "Stored differently",
    "inherits": "Inherits error",
    "differs": "Differs",
    "causes": "Causes error",
}


@dataclass
class Row:
    """One pair of tensors."""

    kind: Literal["output", "layer", "parameter"]
    a: str
    b: str
    shape_a: tuple[int, ...] | None = None
    shape_b: tuple[int, ...] | None = None  # None if B failed to compute it
    stats: DiffStats | None = None  # None if the two cannot be laid side by side
    status: Status = "same"
    own: DiffStats | None = None  # with both sides given the same input to this layer, where that was tried
    reason: str = ""  # "its weights differ"
    operator: str = ""  # in A; for a parameter, its role
    node: str = ""  # A's name for the layer, if it has one
    layer: str = ""  # for a parameter, the `a` of its layer's row
    depth: int = 0  # the layer's place in A's running order
    paired_by: str = ""
    changed: bool = False  # the two layers are written differently, whatever they give
    axes: Axes | None = None  # transposing B by these gives A's layout

    @property
    def name(self) -> str:
        return self.a

    @property
    def label(self) -> str:
        return self.node or self.a

    @property
    def relative(self) -> float:
        return self.stats.relative if self.stats else math.inf

    @property
    def largest(self) -> float:
        return self.stats.largest if self.stats else math.inf

    @property
    def passes(self) -> bool:
        return self.status in ("same", "close", "rearranged")


@dataclass(frozen=True)
class CompareSettings:
    every_layer: bool = False
    max_samples: int | None = None  # samples
    mean_allowed: float | None = None
    largest_allowed: float | None = None
    gpu: int | None = None
    swap_channels: bool = False  # B takes its colours in the other order, and no record says so
    pairs: tuple[tuple[str, str], ...] = ()  # made by hand
    max_drop: float = DEFAULT_MAX_DROP


@dataclass(frozen=True)
class Sides:
    """Two things that run, and the data to run them on."""

    open_a: Callable[[], Engine]
    open_b: Callable[[], Engine]
    effect: Effect | None = None  # None: told from the two
    samples: SampleOptions | Samples = field(default_factory=SampleOptions)


@dataclass(frozen=True)
class SampleKey:
    """Identifies the sample that the layers were compared on, so that it can be loaded again."""

    name: str = ""
    index: int | None = 0  # None: synthetic inputs of the second size
    sizes: DynamicSizes | None = None
    variant: str = ""  # its description, if the sample was varied
    form: int = 0  # the index of the input adapter that was used


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    titles: tuple[str, str] = ("A", "B")
    outputs: list[Row] = field(default_factory=list)  # as the models really run, over all the samples
    rows: list[Row] = field(default_factory=list)  # layers and parameters; empty if there was no need to look
    first_difference: Row | None = None
    unpaired_a: list[str] = field(default_factory=list)
    unpaired_b: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)  # in how two ONNX graphs are written, a sentence a kind
    agreement: Agreement = field(default_factory=Agreement)
    scores: list[Score] = field(default_factory=list)  # A's and B's, if the samples have labels
    result_fails: bool = False  # B does not load or run
    sample_count: int = 0
    synthetic: bool = False
    notes: list[str] = field(default_factory=list)
    sample_key: SampleKey = field(default_factory=SampleKey)
    settings: CompareSettings = field(default_factory=CompareSettings)
    sides: Sides | None = None

    @property
    def layers(self) -> list[Row]:
        return [row for row in self.rows if row.kind == "layer"]

    @property
    def parameters(self) -> list[Row]:
        return [row for row in self.rows if row.kind == "parameter"]

    @property
    def relative_error(self) -> float | None:
        """The relative error of the worst output; None if none was compared."""
        return max((row.relative for row in self.outputs), default=None)

    def errors_by_tensor(self, side: Literal["a", "b"] = "a", own: bool = False) -> dict[str, float]:
        """Each layer's relative error: all of it, or only what the layer adds."""
        rows = [row for row in self.layers if row.status != "rearranged"]
        if own:
            added = [row.own.relative if row.own else 0.0 if row.status == "inherits" else row.relative for row in rows]
            return {getattr(row, side): error for row, error in zip(rows, added, strict=True)}
        return {getattr(row, side): row.relative for row in rows}
