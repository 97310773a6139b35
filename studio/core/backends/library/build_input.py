"""What a build starts from, and what it ends with."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from studio.core.backends.library.manifest import Manifest
from studio.core.compare import Comparison, Effect, Verdict, samples_for
from studio.core.data import Preprocessing, SampleOptions, Samples
from studio.core.devices.target import Target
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

    def engine(self) -> Engine:
        """What the library is compared with."""
        if self.open_source is None:
            return OnnxEngine(self.model, self.title)
        try:
            return self.open_source()
        except CannotRun:
            return OnnxEngine(self.model, f"{self.title} as converted to ONNX")

    def with_record(self, old: Preprocessing | None, new: Preprocessing) -> "BuildInput":
        """A source that has the record `old` gets its pictures as `new` says, which is how the library gets them."""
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
        with OnnxEngine(self.model, self.title) as engine:
            return samples_for(engine, SampleOptions(inputs=source))


@dataclass(frozen=True)
class BuildResult:
    name: str
    target: Target
    folder: Path
    verdict: Verdict
    files: list[Path] = field(default_factory=list)  # empty if the library differs and was not kept
    notes: list[str] = field(default_factory=list)
    deploy: Manifest | None = None  # None unless the library is ours
    comparison: Comparison | None = None

    @property
    def library(self) -> Path | None:
        return next((file for file in self.files if file.suffix == self.target.library_suffix), None)
