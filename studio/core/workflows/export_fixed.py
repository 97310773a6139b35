"""Exports a model in fixed point for Athos, and judges the files by running them in integers."""

import dataclasses
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

import onnx_ir as ir
from pydantic import Field

from studio.core.backends.athos.engine import FixedPointEngine, remark_on
from studio.core.backends.athos.legalize import LegalizedModel, legalize
from studio.core.backends.athos.manifest import read_program, require_same_graph, settings_in
from studio.core.backends.athos.options import FixedPointSettings
from studio.core.backends.athos.program import Program
from studio.core.backends.athos.scale_search import (
    SPARE_BITS,
    ScaleSweep,
    affordable_runs,
    overflow_sentence,
    percent,
    sweep_scales,
)
from studio.core.backends.athos.simulation import Simulation
from studio.core.backends.athos.writing import Export
from studio.core.backends.outcome import CheckOptions, Outcome, Withheld, check_result
from studio.core.compare import Comparison, Effect, Verdict, check, samples_for
from studio.core.compare.metrics import WORTH_ADVICE
from studio.core.data import SampleOptions, Samples, expected_preprocessing, set_preprocessing
from studio.core.formats.loading import LoadedModel, load
from studio.core.jobs import StudioError, atomic_folder, atomic_write
from studio.core.jobs.options import FilePicker, Flag
from studio.core.model import copy_model
from studio.core.model.formatting import plural
from studio.core.project.document import Document
from studio.core.runtime import Engine, OnnxEngine
from studio.core.steps.edit import Extract
from studio.core.workflows.options import SourceOptions

_FEWEST_CHECKED, _MOST_CHECKED = 4, 64


class FixedPointOptions(FixedPointSettings, SampleOptions, CheckOptions):
    """Everything but the model."""

    out: Annotated[Path | None, Flag("-o"), FilePicker("folder")] = Field(
        None, title="Save in", description="The folder to write the files into."
    )


class ExportFixedOptions(FixedPointOptions, SourceOptions):
    pass


OptionsT = TypeVar("OptionsT", bound=FixedPointOptions)


@dataclass(frozen=True)
class FixedPointExport(Outcome):
    scale: int = 0
    study: ScaleSweep | None = None  # if scales were tried
    overflows: dict[str, int] = field(default_factory=dict)  # the bits needed by each layer that lacks some


def export_fixed(options: ExportFixedOptions) -> FixedPointExport:
    """With no `out`, chooses the scale and checks the result without writing."""
    options = fitted_to_folder(options)
    loaded = _load(options)
    exporter = Exporter.of(loaded.model, options)
    try:
        conversion = _check_conversion(loaded, exporter.samples, options)
    except Withheld as withheld:
        return FixedPointExport(loaded.model, withheld.comparison, [], loaded.reading.notes)
    result = exporter.export(options)
    notes, comparison = [*loaded.reading.notes, *result.notes], result.comparison
    if conversion and conversion.verdict.kind == "different":
        comparison = conversion
    elif conversion and conversion.verdict.kind == "not checked":
        notes.append(f"Reading {loaded.source.title}: {conversion.verdict}")
    return dataclasses.replace(result, notes=notes, comparison=comparison)


def try_scales(options: ExportFixedOptions) -> ScaleSweep:
    """The error and the overflowing layers at each scale, and the scale to use."""
    return Exporter.of(_load(options).model, options).study(options)


def _load(options: ExportFixedOptions) -> LoadedModel:
    return load(options.source, options.replace(keep_layers=True) if options.original_layout else options)


def _check_conversion(loaded: LoadedModel, samples: Samples, options: ExportFixedOptions) -> Comparison | None:
    if loaded.source.format.name == "onnx" or options.part == "input":
        return None
    checker = partial(check, samples=samples, most=_FEWEST_CHECKED)
    return check_result(loaded.source_engine, loaded.model_engine, loaded.reading.effect, options, checker)


def require_place(options: FixedPointOptions) -> None:
    if not options.out and (options.part == "all" or not options.append_to):
        raise StudioError("No folder to write into was named.", "Name one to save in (-o FOLDER).")


def fitted_to_folder(options: OptionsT) -> OptionsT:
    """A part that is written alone must have the scale of the export that it belongs to."""
    if options.part == "all" or options.floats:
        return options
    earlier = settings_in(options.out) if options.out else None
    if earlier is None and options.scale is None:
        raise StudioError(
            f"Writing the {options.part} alone needs the scale that the Athos program was compiled with.",
            "Give that scale (--scale), or save into the folder of the whole export.",
        )
    if earlier is None:
        return options
    if options.scale not in (None, earlier.scale):
        raise StudioError(
            f"{options.out} holds an export at scale {earlier.scale}, not at scale {options.scale}.",
            "Use that scale, or another folder.",
        )
    return options.replace(scale=earlier.scale, bits=earlier.bits)


def model_to_export(document: Document, original_layout: bool, outputs: list[str]) -> ir.Model:
    """An open model, cut at `outputs` if there are any. Call it off the window's thread."""
    source, read_with = document.loaded.source, document.loaded.reading.options
    if original_layout and getattr(read_with, "keep_layers", None) is False:
        steps, document = document.steps, Document(load(source.paths, read_with.replace(keep_layers=True)))
        for step in steps:
            document.apply(step)
    model = copy_model(document.finished_model())
    if outputs:
        Extract(outputs=list(outputs)).apply(model)
    return model


@dataclass(frozen=True)
class Exporter:
    """A model that Athos can take, with its samples. The wizard tries scales on it, and then exports it."""

    prepared: LegalizedModel = field(repr=False)
    samples: Samples

    @classmethod
    def of(cls, model: ir.Model, options: FixedPointOptions) -> "Exporter":
        """Raises `Unsupported`, with every layer that stands in the way, before any work is done."""
        if options.part == "input" and not (options.inputs or options.text):
            raise StudioError(
                "There is no input to write.", "Choose the pictures or arrays as the test data (--inputs)."
            )
        with OnnxEngine(model, "the model") as engine:
            samples = samples_for(engine, SampleOptions.taken_from(options))
        model = copy_model(model)
        set_preprocessing(model, options.merged_over(expected_preprocessing(model)))
        return cls(legalize(model, samples[0].feeds, options.original_layout), samples)

    def study(self, options: FixedPointSettings, thorough: bool = True) -> ScaleSweep:
        return sweep_scales(self.prepared, self.samples, options.bits, options.goal / 100, thorough)

    def export(self, options: FixedPointOptions) -> FixedPointExport:
        if options.out and options.part != "all":
            require_same_graph(options.out, self.prepared.program)
        study = self.study(options, thorough=False) if options.scale is None else None
        scale = study.require_recommended() if study else options.scale or 0
        export = Export(self.prepared.program, self.samples, scale, options)
        files: list[Path] = []
        try:
            with ExitStack() as writing:
                program = self._write(export, options, files, writing)
                simulation = Simulation(self.prepared.judged(program), scale, options.bits)
                comparison = self._check(simulation, options)
        except Withheld as withheld:
            comparison, files = withheld.comparison, []
        notes = [*self.prepared.notes, *([study.sentence()] if study else []), *self._notes(export, bool(files))]
        return FixedPointExport(self.prepared.reference, comparison, files, notes, scale, study, simulation.overflows)

    def _write(self, export: Export, options: FixedPointOptions, files: list[Path], writing: ExitStack) -> Program:
        """The files get their names when `writing` ends well. Gives the program as they hold it."""
        program, out, append_to = export.program, options.out, options.append_to
        if out and (options.part == "all" or not append_to):
            staging = writing.enter_context(atomic_folder(out))
            files += [out / name for name in export.write_into(staging)]
            if export.can_be_read_back and not options.no_check:
                program = read_program(staging)
        if append_to:
            export.append(append_to, writing.enter_context(atomic_write(append_to)))
            files.append(append_to)
        return program

    def _check(self, simulation: Simulation, options: FixedPointOptions) -> Comparison | None:
        most = min(max(affordable_runs(simulation.program), _FEWEST_CHECKED), _MOST_CHECKED)

        def checker(open_a: Callable[[], Engine], open_b: Callable[[], Engine], effect: Effect) -> Comparison:
            comparison = check(open_a, open_b, effect, self.samples, most=most)
            return dataclasses.replace(comparison, verdict=_verdict(comparison, simulation))

        open_float = partial(OnnxEngine, self.prepared.reference, "the float model")
        return check_result(open_float, partial(FixedPointEngine, simulation), "loses precision", options, checker)

    def _notes(self, export: Export, was_written: bool) -> list[str]:
        settings, notes = export.settings, list(self.samples.notes)
        if not was_written or settings.part != "all":
            return notes
        if self.samples.made_up:
            notes.append("No test data was given, so the input file holds made-up values.")
        elif len(self.samples) > 1:
            notes.append(f"The input file holds the first sample, {self.samples[0].name}.")
        if not settings.floats:
            notes.append(f"Compile it in Athos with scale {export.scale} and bit length {settings.bits}.")
        return notes


def _verdict(comparison: Comparison, simulation: Simulation) -> Verdict:
    """An overflow is a fault even where the outputs hide it, and the usual advice on precision does not apply."""
    verdict, error, scale = comparison.verdict, comparison.relative_error, simulation.scale
    if simulation.overflows:
        advice = "Use a smaller scale" + (", or 64 bits." if simulation.bits < 64 else ".")
        return Verdict("different", f"{overflow_sentence(scale, simulation.overflows)} {advice}")
    if error is None or verdict.kind == "not checked" or not math.isfinite(error):
        return verdict
    if verdict.kind == "different":
        return Verdict("different", f"{verdict} Try a larger scale than {scale}.")
    data = "made-up values" if comparison.made_up else plural(comparison.sample_count, "sample")
    said = [f"Close to the float model (relative error {percent(error)} on {data}).", remark_on(simulation)]
    if error > WORTH_ADVICE:
        said.append("That is a large error: try a larger scale.")
    if simulation.spare_bits < SPARE_BITS:
        said.append("The largest number only just fits, so another input could overflow.")
    return Verdict("close", " ".join(said))
