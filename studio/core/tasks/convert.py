"""Converts a model of any format, and checks the result against its source."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from studio.core.formats import Format, format_named
from studio.core.jobs import atomic_folder
from studio.core.jobs.options import Flag, Labels, Options, Pick
from studio.core.samples import SampleOptions
from studio.core.tasks.options import CheckOptions, SourceOptions
from studio.core.tasks.outcome import Outcome, Withheld, check_and_save, check_result
from studio.core.tasks.sources import Loaded, load


class DeliveryOptions(SampleOptions, CheckOptions):
    """Where a conversion goes and how it is checked."""

    to: Annotated[Literal["onnx", "mxnet"], Labels({"onnx": "ONNX", "mxnet": "MXNet"})] = Field(
        "onnx", title="Convert to", description="The format to write."
    )
    out: Annotated[Path | None, Flag("-o"), Pick("save", "ONNX (*.onnx);;All files (*)")] = Field(
        None, title="Save as", description="The file to write. For MXNet, the start of the two files' names."
    )


class ConvertOptions(DeliveryOptions, SourceOptions):
    pass


def convert(options: ConvertOptions) -> Outcome:
    """With no `out`, converts and checks without writing."""
    return deliver(load(options.source, options), options)


def deliver(loaded: Loaded, options: DeliveryOptions) -> Outcome:
    reading = loaded.reading
    if options.to == "onnx" or options.out is None:
        return check_and_save(loaded.model, options.out, loaded.source_engine, reading.effect, options, reading.notes)
    return _write_as(format_named(options.to), loaded, options.out, options)


def _write_as(target: Format, loaded: Loaded, out: Path, options: Options) -> Outcome:
    notes, folder = loaded.reading.notes, out.parent
    try:
        with atomic_folder(folder) as staging:
            staged = target.write(loaded.model, staging / out.name, options)
            comparison = check_result(
                loaded.source_engine,
                lambda: target.written_engine(staged, loaded.model, options),
                loaded.reading.effect,
                options,
            )
    except Withheld as withheld:
        return Outcome(loaded.model, withheld.comparison, [], notes)
    return Outcome(loaded.model, comparison, [folder / path.name for path in staged], notes)
