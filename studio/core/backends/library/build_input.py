"""The input and the result of a build, and the base class of the backends that build."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import onnx_ir as ir

from studio.core.backends.base import Backend, model_samples
from studio.core.backends.library.manifest import Manifest
from studio.core.backends.library.options import LibraryOptions
from studio.core.backends.outcome import NOT_CHECKED
from studio.core.compare import Comparison, Effect, Verdict
from studio.core.compare.preprocessing import UnknownPreprocessing, record_preprocessing
from studio.core.data import Preprocessing, SampleOptions, Samples, preprocessing_of
from studio.core.devices.target import Target
from studio.core.jobs.options import Options
from studio.core.model import copy_model
from studio.core.runtime import CannotRun, Engine, OnnxEngine


@dataclass(frozen=True)
class BuildInput:
    """A model to build. It is never changed."""

    model: ir.Model
    title: str
    open_source: Callable[[], Engine] | None = None  # the file in its own framework
    effect: Effect = "preserves"  # of reading the source
    file: Path | None = None  # set while the model is exactly what this file holds
    carried: dict[str, Any] = field(default_factory=dict)  # from a model JSON to the deploy file
    origin: Path | None = None  # the file that it was opened from, whatever has been done to it since
    unsized: ir.Model | None = None  # for a library of several sizes, the model before its sizes were fixed
    is_shipped: bool = True  # if not, the library is only run from here, and needs no programs or examples beside it

    def engine(self) -> Engine:
        """The engine that the library is compared with."""
        if self.open_source is None:
            return OnnxEngine(self.model, self.title)
        try:
            return self.open_source()
        except CannotRun:
            return OnnxEngine(self.model, f"{self.title} as converted to ONNX")

    def with_preprocessing(self, old: Preprocessing | None, new: Preprocessing) -> "BuildInput":
        """Give a source with the preprocessing `old` the library's preprocessing, `new`."""
        if (open_source := self.open_source) is None or old is None:
            return self

        def reopen() -> Engine:
            engine = open_source()
            if engine.preprocessing == old:
                engine.preprocessing = new
            return engine

        return replace(self, open_source=reopen)

    @property
    def is_quantized(self) -> bool:
        return OnnxEngine(self.model, self.title).quantized

    def samples(self, source: str | None) -> Samples:
        return model_samples(self.model, SampleOptions(inputs=source), self.title)


@dataclass(frozen=True)
class Brief:
    """The verdict "close" as one line, and the figures of the check that had the most samples."""

    line: str
    figures: dict[str, str]


@dataclass(frozen=True)
class BuildResult:
    name: str
    target: Target
    folder: Path
    verdict: Verdict
    files: list[Path] = field(default_factory=list)  # empty if the library differs and was not kept
    notes: list[str] = field(default_factory=list)
    manifest: Manifest | None = None  # None unless the library is ours
    comparison: Comparison | None = None
    brief: Brief | None = None

    @property
    def library(self) -> Path | None:
        return next((file for file in self.files if file.suffix == self.target.library_suffix), None)

    @property
    def ready_program(self) -> Path | None:
        return next((file for file in self.files if self.manifest and file.name == self.manifest.program_name), None)


class BuildBackend(Backend):
    """Builds a library for a target. `source` has inputs of fixed shapes."""

    options: ClassVar[type[Options]] = LibraryOptions
    settings: LibraryOptions

    def __init__(self, source: BuildInput, name: str, settings: LibraryOptions, tools: Options) -> None:
        """Of `settings`, it keeps only its own `options`."""
        super().__init__(source.model, self.options.from_options(settings), settings.folder)
        self.source, self.name, self.tools = source, name, tools
        self.verdict, self.notes = NOT_CHECKED, list[str]()
        self.comparison: Comparison | None = None
        self.brief: Brief | None = None

    @abstractmethod
    def build(self) -> BuildResult: ...

    def settle_preprocessing(self, samples: str | None, builds_in: bool = False) -> BuildInput:
        """Replace `source` by one whose preprocessing is known, as far as `samples` need it. Raises if it is not."""
        source, model = self.source, copy_model(self.source.model)
        try:
            self.notes += record_preprocessing(model, source.title, SampleOptions(inputs=samples), builds_in)
        except UnknownPreprocessing as question:
            question.subject = self.name
            raise
        return self.take_recorded(model)

    def take_recorded(self, model: ir.Model) -> BuildInput:
        """Go on with a copy of the model that differs only in its record of the preprocessing."""
        old, new = preprocessing_of(self.source.model), preprocessing_of(model)
        self.source = replace(self.source.with_preprocessing(old, new) if new else self.source, model=model)
        self.model = model
        return self.source

    def result(self, files: list[Path], manifest: Manifest | None = None) -> BuildResult:
        target, folder = self.settings.target, self.settings.folder
        return BuildResult(
            self.name, target, folder, self.verdict, files, self.notes, manifest, self.comparison, self.brief
        )

    @classmethod
    def warm_up(cls) -> None:
        """Start the compiler, so that it loads while the model is read."""

    @classmethod
    def validate(cls, settings: Any, inputs: Sequence[Path] = (), batch_size: int = 1) -> None:
        """Refuse a build of these input files, or a batch of that many models, before any work."""

    @classmethod
    def batch_key(cls, settings: Any) -> Hashable:
        """Builds with equal keys are finished together. None for a build that stands alone."""
        return None

    @classmethod
    def finish_batch(cls, results: list[BuildResult], settings: Any, tools: Options) -> list[BuildResult]:
        return results
