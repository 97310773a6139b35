"""Converts a model of any format, and checks the result against its source."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from studio.core.backends.outcome import CheckOptions, Outcome, Withheld, check_and_save, check_result
from studio.core.data import SampleOptions
from studio.core.formats import Format, format_named
from studio.core.formats.loading import LoadedModel, load
from studio.core.formats.mxnet.format import files_named
from studio.core.formats.mxnet.options import RealMxnetOptions
from studio.core.jobs import atomic_folder, store_path
from studio.core.jobs.options import ChoiceLabels, FilePicker, Flag, Options
from studio.core.model import WeightFile
from studio.core.runtime import Engine
from studio.core.workflows.options import SourceOptions, named_as_onnx


class ExportOptions(SampleOptions, CheckOptions, RealMxnetOptions):
    """Where a conversion goes and how it is checked."""

    to: Annotated[Literal["onnx", "mxnet"], ChoiceLabels({"onnx": "ONNX", "mxnet": "MXNet"})] = Field(
        "onnx", title="Convert to", description="The format to write."
    )
    out: Annotated[
        Path | None, Flag("-o"), FilePicker("save", "ONNX (*.onnx);;MXNet (*.json *.params);;All files (*)")
    ] = Field(None, title="Save as", description="The file to write. For MXNet, the start of the two files' names.")

    @model_validator(mode="after")
    def _suits_its_format(self) -> Self:
        if self.to == "onnx":
            named_as_onnx(self.out)
        return self


class ConvertOptions(ExportOptions, SourceOptions):
    pass


def convert(options: ConvertOptions) -> Outcome:
    """With no `out`, converts and checks without writing."""
    return export_model(load(options.source, options, will_run=not options.no_check), options)


def files_written(options: ExportOptions) -> list[Path]:
    if options.out is None:
        return []
    return list(files_named(options.out)) if options.to == "mxnet" else [options.out]


def export_model(loaded: LoadedModel, options: ExportOptions) -> Outcome:
    reading = loaded.reading
    if options.to == "onnx" or options.out is None:
        return check_and_save(loaded.model, options.out, loaded.source_engine, reading.effect, options, reading.notes)
    return _write_as(format_named(options.to), loaded, options.out, options)


def _write_as(target: Format, loaded: LoadedModel, out: Path, options: Options) -> Outcome:
    reading = loaded.reading
    paths: list[Path] = []

    def open_result() -> Engine:
        # The comparison may be run again later, when the files have moved or, if they differed, are gone.
        present = paths if paths[0].exists() else target.write(loaded.model, store_path(""), options)
        return target.written_engine(present, loaded.model, options)

    try:
        with atomic_folder(out.parent) as staging:
            paths[:] = target.write(loaded.model, staging / out.name, options)
            comparison = check_result(loaded.source_engine, open_result, reading.effect, options)
            for path in paths:
                WeightFile.rescue(out.parent / path.name)
    except Withheld as withheld:
        return Outcome(loaded.model, withheld.comparison, [], reading.notes)
    paths[:] = [out.parent / path.name for path in paths]
    return Outcome(loaded.model, comparison, list(paths), reading.notes)
