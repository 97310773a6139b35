"""The base class of all backends, with the one routine that checks an artifact before it gets its name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import onnx_ir as ir

from studio.core.backends.outcome import CheckOptions, Outcome
from studio.core.compare import Comparison, Effect, check, samples_for
from studio.core.data import FeedOptions, SampleOptions, Samples
from studio.core.jobs import atomic_folder
from studio.core.jobs.extras import Extra
from studio.core.jobs.options import Options
from studio.core.model import WeightFile
from studio.core.runtime import Engine, OnnxEngine


def model_samples(model: ir.Model, options: SampleOptions, title: str = "the model") -> Samples:
    with OnnxEngine(model, title) as engine:
        return samples_for(engine, options)


class _Rejected(Exception):
    """Aborts the atomic write of a result that differs from its source."""


class Backend(ABC):
    """Writes one model as an artifact. Call `lower`, and then `check_and_write`. The model is never changed."""

    options: ClassVar[type[Options]] = Options  # those that only this backend takes
    every_layer = False  # whether the check compares the layers even where the outputs agree

    def __init__(self, model: ir.Model, settings: Any, folder: Path) -> None:
        self.model, self.settings, self.folder = model, settings, folder
        self.samples: SampleOptions | Samples = SampleOptions.from_options(settings)  # for the check
        self.checking = CheckOptions.from_options(settings)
        self.max_drop = self.checking.max_drop
        self.files: list[Path] = []  # under their temporary names during the check, and their real ones after it

    def lower(self) -> None:  # noqa: B027 - some write the model as it is
        """Translate the model without writing anything. Raises `UnsupportedModel` with every node in the way."""

    @abstractmethod
    def emit(self, folder: Path) -> list[Path]:
        """Write the artifact into an empty folder, and return its files."""

    @abstractmethod
    def engine(self) -> Engine:
        """Open an engine that runs `files`. A comparison may call this again after the write has ended."""

    def check(self, open_source: Callable[[], Engine], effect: Effect) -> Comparison | None:
        return check(open_source, self.engine, effect, self.samples, self.every_layer, max_drop=self.max_drop)

    def emit_after_check(self, folder: Path) -> list[Path]:
        """Write the files that depend on the check's result."""
        return []

    def write(self, verify: Callable[[], None]) -> None:
        """Emit under temporary names, and rename the files unless `verify` raises."""
        with atomic_folder(self.folder) as staging:
            self.files = self.emit(staging)
            verify()
            final = [self.folder / file.name for file in (*self.files, *self.emit_after_check(staging))]
            for file in final:
                WeightFile.preserve(file)
        self.files = final

    def check_and_write(self, open_source: Callable[[], Engine], effect: Effect, notes: Sequence[str] = ()) -> Outcome:
        """A result that differs from its source is not written, unless the settings say to keep it."""
        comparison = None

        def verify() -> None:
            nonlocal comparison
            comparison = None if self.checking.no_check else self.check(open_source, effect)
            if self.checking.rejects(comparison):
                raise _Rejected

        try:
            self.write(verify)
        except _Rejected:
            return Outcome(self.model, comparison, [], list(notes))
        return Outcome(self.model, comparison, list(self.files), list(notes))


class ConvertBackend(Backend):
    """A backend that writes a model file, and is a choice of "Convert to"."""

    title: ClassVar[str]
    suffix: ClassVar[str]  # of the name that the window proposes
    patterns: ClassVar[str]  # of its files, for file dialogs
    is_native: ClassVar[bool] = False  # whether its file is the open model, saved
    places: ClassVar[dict[str, dict[str, str]]] = {}  # where its files run, each with the options that suit it
    precisions: ClassVar[tuple[str, ...]] = ("float",)
    extra: ClassVar[Extra | None] = None  # the optional part that writes and runs its files
    is_timed: ClassVar[bool] = False  # whether the runtime that its files are for can time them on this computer

    def __init__(self, model: ir.Model, settings: Options, out: Path | None) -> None:
        super().__init__(model, settings, out.parent if out else Path())
        self.targets = self.files_for(out) if out else []
        self.feeding = FeedOptions.from_options(settings)  # for calibration
        self.notes: list[str] = []

    @property
    def effect(self) -> Effect:
        return "preserves"

    @classmethod
    def files_for(cls, out: Path) -> list[Path]:
        """The files that the name `out` stands for. Raises `StudioError` if it does not suit the format."""
        return [out if out.suffix.lower() == cls.suffix else out.with_name(out.name + cls.suffix)]

    @classmethod
    def operators(cls) -> list[str]:
        """The ONNX operators that it translates, for the manual."""
        return []
