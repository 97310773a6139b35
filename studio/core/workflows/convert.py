"""Converts a model of any format, and checks the result against its source."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from studio.core.backends.base import ConvertBackend
from studio.core.backends.onnx import OnnxBackend
from studio.core.backends.outcome import CheckOptions, Outcome
from studio.core.backends.registry import BACKENDS, backend_named
from studio.core.data import SampleOptions
from studio.core.formats.loading import LoadedModel, load
from studio.core.jobs.options import ChoiceLabels, FilePicker, Flag
from studio.core.workflows.options import SourceOptions

WRITERS: dict[str, type[ConvertBackend]] = {name: backend_named(name) for name in BACKENDS["convert"]}
_WRITER_OPTIONS = dict.fromkeys(writer.options for writer in WRITERS.values() if writer.options.model_fields)
_TITLES = {name: writer.title for name, writer in WRITERS.items()}
_FILE_FILTER = ";;".join([*(f"{writer.title} ({writer.patterns})" for writer in WRITERS.values()), "All files (*)"])


class ExportOptions(SampleOptions, CheckOptions, *_WRITER_OPTIONS):  # type: ignore[misc]
    """Where a conversion goes and how it is checked."""

    to: Annotated[Literal[*WRITERS], ChoiceLabels(_TITLES)] = Field(  # type: ignore[valid-type]
        "onnx", title="Convert to", description="The format to write."
    )
    out: Annotated[Path | None, Flag("-o"), FilePicker("save", _FILE_FILTER)] = Field(
        None, title="Save as", description="The file to write. For MXNet, the start of the two files' names."
    )

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        self.files_written()
        return self

    def files_written(self) -> list[Path]:
        return WRITERS[self.to].files_for(self.out) if self.out else []


class ConvertOptions(ExportOptions, SourceOptions):
    pass


def convert(options: ConvertOptions) -> Outcome:
    """With no `out`, converts and checks without writing."""
    return export_model(load(options.source, options, will_run=not options.no_check), options)


def export_model(loaded: LoadedModel, options: ExportOptions) -> Outcome:
    backend = (WRITERS[options.to] if options.out else OnnxBackend)(loaded.model, options, options.out)
    backend.lower()
    return backend.check_and_write(loaded.source_engine, loaded.reading.effect, loaded.reading.notes)
