"""The base class of the readers: recognise, inspect, read, and run in the source's own framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar

import onnx_ir as ir
from pydantic import Field

from studio.core.compare import Effect
from studio.core.data import PreprocessingOptions, SampleOptions
from studio.core.formats.contents import Contents
from studio.core.jobs import StudioError
from studio.core.jobs.options import Advanced, Flag
from studio.core.model import InputShape
from studio.core.model.operators import COMMON_OPSETS
from studio.core.runtime import CannotRun, Engine, OnnxEngine

DEFAULT_OPSET = 17

CONVERT_FIRST = "convert"  # the remedy of a source that could not be read as it is


class ReadOptions(PreprocessingOptions):
    """What every format takes. A format's own options extend these."""

    input_shapes: Annotated[list[InputShape], Flag("--input")] = Field(
        [],
        title="Inputs",
        description="A name and a shape, as in images=1x3x224x224. A word in place of a size leaves that size open.",
    )
    output_names: Annotated[list[str], Flag("--output")] = Field(
        [], title="Outputs", description="The names of the outputs, in order."
    )
    opset: Annotated[int | None, Advanced()] = Field(
        None,
        ge=7,
        examples=COMMON_OPSETS,
        title="ONNX version (opset)",
        description=f"The version of ONNX's operators: usually {DEFAULT_OPSET}. Some devices need an old one, like 11.",
    )


class AmbiguousPair(StudioError):
    """One file of a pair was named, and several beside it could be the other."""

    named = Path()
    partners: Sequence[Path] = ()


@dataclass(frozen=True)
class Source:
    """A model's files, with the main one first."""

    format: "Format"
    paths: tuple[Path, ...]

    @property
    def path(self) -> Path:
        return self.paths[0]

    @property
    def title(self) -> str:
        return self.path.name


@dataclass(frozen=True)
class Proposal:
    """What a quick look at a file tells the wizard."""

    summary: str = ""  # "A Caffe network of 53 layers, with its weights."
    values: dict[str, Any] = field(default_factory=dict)  # options, filled in from the file
    choices: dict[str, list[str]] = field(default_factory=dict)  # by option: further values worth offering
    warnings: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)  # what stops the conversion, such as unsupported layers


@dataclass(frozen=True)
class ReadResult:
    model: ir.Model
    options: ReadOptions  # as used, with what was found out filled in, so that a recipe repeats the conversion
    notes: list[str] = field(default_factory=list)  # sentences for the user
    effect: Effect = "preserves"


class Format(ABC):
    """A format's package imports no engine: its work is done in a worker, or by our own reader."""

    name: ClassVar[str]
    title: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]  # in lower case, with the dot
    options: ClassVar[type[ReadOptions]] = ReadOptions
    is_native: ClassVar[bool] = False  # whether its files open as they are, without a conversion
    is_timed: ClassVar[bool] = False  # whether its files are shipped as they are, and so timed in their own engine
    declares_inputs: ClassVar[bool] = True  # whether its files name their inputs

    def recognise(self, paths: Sequence[Path]) -> Source | None:
        """The source that `paths` name, with any partner file found; None if they are not of this format."""
        return Source(self, (paths[0],)) if len(paths) == 1 and self.has_suffix(paths[0]) else None

    def has_suffix(self, path: Path) -> bool:
        return path.name.lower().endswith(self.suffixes)

    def operators(self) -> list[str]:
        """The layers that our own reader knows, for the manual. Empty where another library does the reading."""
        return []

    def inspect(self, source: Source, options: Any) -> Proposal:
        return Proposal()

    def default_options(self, source: Source) -> dict[str, Any]:
        """The options that the files beside the model suggest."""
        return {}

    def contents(self, source: Source) -> Contents | None:
        """What a file holds, where it has no graph that can be shown without running code."""
        return None

    def is_view_only(self, source: Source) -> bool:
        """Whether the files lack weights, so that there is a graph to show and nothing to convert."""
        return False

    def consent(self, source: Source, options: Any) -> str:
        """The question that the window must ask before `read`, if reading runs a program."""
        return ""

    @abstractmethod
    def read(self, source: Source, options: Any) -> ReadResult:
        """`options` is an instance of `self.options`."""

    def check_assumptions(  # noqa: B027 - most assume nothing
        self, open_engine: Callable[[], Engine], reading: ReadResult, data: SampleOptions
    ) -> None:
        """Raises if the user's test data speaks against something that `read` had to assume."""

    def warm_up(self) -> None:  # noqa: B027 - most need none
        """Starts the worker that `engine` will need, so that it imports while the model is read."""

    def engine(self, source: Source, reading: ReadResult) -> Engine:
        """The source in its own framework. It takes the same inputs as `reading.model`, under the same names."""
        raise CannotRun(f"nothing here can run {self.title} models.")

    def fallback_engine(self, source: Source, reading: ReadResult) -> Engine:
        """What was read, in ONNX Runtime, if `engine` cannot run. It is no evidence that the reading is right."""
        engine = OnnxEngine(reading.model, source.title)
        engine.remark = f"{self.title} itself did not run; its conversion to ONNX did."
        return engine
