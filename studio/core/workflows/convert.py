"""Converts a model of any format, and checks the result against its source."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import onnx_ir as ir
from pydantic import Field, model_validator

from studio.core.backends.base import ConvertBackend
from studio.core.backends.onnx import OnnxBackend
from studio.core.backends.outcome import CheckOptions, Outcome
from studio.core.backends.precision import PrecisionOptions, QuantizingBackend
from studio.core.backends.registry import BACKENDS, backend_named
from studio.core.backends.static_shapes import fix_shapes, suggested_shapes
from studio.core.backends.unsupported import UnsupportedModel
from studio.core.compare.verdict import combined_effect
from studio.core.data import SampleOptions
from studio.core.formats.loading import LoadedModel, load
from studio.core.jobs import StudioError
from studio.core.jobs.options import ChoiceLabels, FilePicker, Flag
from studio.core.model import copy_model
from studio.core.project.document import Document, with_declared_types
from studio.core.workflows.class_names import record_classes
from studio.core.workflows.options import SourceOptions, without_recorded
from studio.core.workflows.runnables import runnable_of_document
from studio.core.workflows.tried_cut import advising_a_cut

WRITERS: dict[str, type[ConvertBackend]] = {name: backend_named(name) for name in BACKENDS["convert"]}
_OWN_OPTIONS = dict.fromkeys(writer.options for writer in WRITERS.values())
_WRITER_OPTIONS = [each for each in _OWN_OPTIONS if not any(each in other.__mro__[1:] for other in _OWN_OPTIONS)]
_TITLES = {name: writer.title for name, writer in WRITERS.items()}
_FILE_FILTER = ";;".join([*(f"{writer.title} ({writer.patterns})" for writer in WRITERS.values()), "All files (*)"])


class ExportOptions(SampleOptions, CheckOptions, *_WRITER_OPTIONS):  # type: ignore[misc]
    """Where a conversion goes and how it is checked."""

    to: Annotated[Literal[*WRITERS], ChoiceLabels(_TITLES)] = Field(  # type: ignore[valid-type]
        "onnx", title="Convert to", description="The format to write. If left out, the file's name tells it."
    )
    out: Annotated[Path | None, Flag("-o"), FilePicker("save", _FILE_FILTER)] = Field(
        None, title="Save as", description="The file to write. For MXNet, the start of the two files' names."
    )

    @model_validator(mode="before")
    @classmethod
    def _format_by_name(cls, values: dict[str, Any]) -> dict[str, Any]:
        suffix = Path(str(values.get("out"))).suffix.lower()
        named = next((name for name, writer in WRITERS.items() if suffix and writer.suffix == suffix), "onnx")
        return values if WRITERS[named].is_native else {"to": named, **values}

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        self.files_written()
        writer, precision = WRITERS[self.to], PrecisionOptions.from_options(self).quant_bit
        if precision not in writer.precisions:
            raise StudioError(
                f"A conversion to {writer.title} does not have the precision {precision}.",
                "Convert first, and then quantize." if writer.is_native else f"It has: {', '.join(writer.precisions)}.",
            )
        return self

    def files_written(self) -> list[Path]:
        return WRITERS[self.to].files_for(self.out) if self.out else []


class ConvertOptions(ExportOptions, SourceOptions):
    pass


def convert(options: ConvertOptions) -> Outcome:
    """With no `out`, converts and checks without writing."""
    return export_model(load(options.source, options, will_run=not options.no_check), options)


def export_model(loaded: LoadedModel, options: ExportOptions) -> Outcome:
    backend = _backend(loaded.model, options, loaded.source.paths)
    backend.feeding = without_recorded(backend.feeding, loaded)
    _lower(backend, options, loaded.source.format.is_native)
    effect = combined_effect([loaded.reading.effect, backend.effect])
    return backend.check_and_write(loaded.source_engine, effect, [*loaded.reading.notes, *backend.notes])


def export_document(document: Document, options: ExportOptions) -> Outcome:
    """The open model with its edits, checked against that model in ONNX Runtime."""
    sources = [*document.loaded.source.paths, *filter(None, [document.path])]
    backend = _backend(with_declared_types(document.model), options, sources)
    source = runnable_of_document(document)
    _lower(backend, options, is_onnx=True)
    return backend.check_and_write(source.open, backend.effect, backend.notes)


def _lower(backend: ConvertBackend, options: ExportOptions, is_onnx: bool) -> None:
    """A refusal advises fixed sizes or a cut only if that has been seen to help."""
    with advising_a_cut(backend.model, partial(_try_lowering, backend, options), is_onnx):
        try:
            backend.lower()
        except UnsupportedModel as refusal:
            if "float" in backend.precisions:
                with suppress(StudioError):
                    refusal.advice = _advice_on_sizes(backend, options) or refusal.advice
            raise


def _try_lowering(backend: ConvertBackend, options: ExportOptions, model: ir.Model) -> None:
    """In float where the format has it, which needs no calibration."""
    plain = options.replace(quant_bit="float", io_type="float") if "float" in backend.precisions else options
    trial = type(backend)(model, plain.replace(no_check=True), options.out)
    trial.feeding = backend.feeding
    trial.lower()


def _advice_on_sizes(backend: ConvertBackend, options: ExportOptions) -> str:
    if not (shapes := suggested_shapes(backend.model)):
        return ""
    fix_shapes(fixed := copy_model(backend.model), shapes)
    _try_lowering(backend, options, fixed)
    return f"It can be written if its inputs have fixed sizes, such as {' and '.join(map(str, shapes))} (--input)."


def _backend(model: ir.Model, options: ExportOptions, sources: Sequence[Path]) -> ConvertBackend:
    """Only ONNX is saved in place."""
    backend = (WRITERS[options.to] if options.out else OnnxBackend)(model, options, options.out)
    read = [] if backend.is_native else [path.resolve() for path in sources]
    for file in (file for file in backend.targets if file.resolve() in read):
        raise StudioError(f"{file.name} is what this job reads, and would be lost.", "Save under another name.")
    if isinstance(backend, QuantizingBackend) and (data := options.samples or options.inputs):  # these keep labels
        backend.model = copy_model(model)
        backend.notes += record_classes(backend.model, SampleOptions(**backend.feeding.given(), inputs=data))
    return backend
