"""Builds models into libraries for a device, and checks each against its source."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from studio.core.backends.library.backend import build_library
from studio.core.backends.library.build_input import BuildInput, BuildResult
from studio.core.backends.library.compiling import TVM, CannotBuild, legalized
from studio.core.backends.library.options import ToolchainOptions
from studio.core.backends.semidrive.backend import finish_with_vendor, write_for_vendor
from studio.core.backends.semidrive.handoff import find_sdnn_build
from studio.core.backends.static_shapes import fix_shapes, fix_values, input_specs, named_sizes
from studio.core.compare import Verdict
from studio.core.data import Preprocessing, expected_preprocessing, preprocessing_of, set_preprocessing
from studio.core.formats import Source
from studio.core.formats.loading import LoadedModel
from studio.core.jobs import report, warm_up
from studio.core.model import copy_model, open_model
from studio.core.project.document import finished
from studio.core.workflows.build_plan import BuildOptions, BuildRequest, BuildSettings, batches, plan

__all__ = ["BuildInput", "BuildOptions", "BuildResult", "BuildSettings", "Builds", "build_libraries", "build_subject"]

_WORST_FIRST = ("different", "not checked", "edited", "close", "same")


@dataclass(frozen=True)
class Builds:
    each: list[BuildResult]

    @property
    def verdict(self) -> Verdict:
        return min((built.verdict for built in self.each), key=lambda verdict: _WORST_FIRST.index(verdict.kind))

    @property
    def files(self) -> list[Path]:
        return [file for built in self.each for file in built.files]


def build_libraries(options: BuildOptions, on_built: Callable[[BuildResult], object] | None = None) -> Builds:
    """Builds each of `options.files` in turn. `on_built` hears of each as soon as it is finished."""
    results = []
    for batch in batches(plan(options)):
        for built in build_batch(batch, ToolchainOptions.taken_from(options)):
            results.append(built)
            if on_built:
                on_built(built)
    return Builds(results)


def build_subject(subject: BuildInput, settings: BuildSettings, tools: ToolchainOptions | None = None) -> BuildResult:
    """Builds a model that is in memory."""
    return build_batch([BuildRequest.of(subject, settings)], tools or ToolchainOptions())[0]


def build_batch(batch: Sequence[BuildRequest], tools: ToolchainOptions) -> list[BuildResult]:
    """`batch` is one of `batches`."""
    program = find_sdnn_build(tools) if batch[0].given.is_for_vendor else None
    results = [_build(request, tools, program) for request in batch]
    return finish_with_vendor(results, batch[0].settings, program) if program else results


def find_unsupported(request: BuildRequest) -> CannotBuild | None:
    """The nodes that would stop this build, found without compiling."""
    subject, _ = _subject_of(request, request.settings)
    try:
        legalized(subject.model, subject.title, request.given.accelerator)
    except CannotBuild as obstacles:
        return obstacles
    return None


def warm_up_compiler() -> None:
    warm_up(TVM, "studio.core.backends.library.legalize", "studio.core.backends.library.cpu.entry")


def _build(request: BuildRequest, tools: ToolchainOptions, program: Path | None) -> BuildResult:
    settings, name, cfg = request.settings, request.name, request.cfg
    if not settings.is_for_vendor:
        warm_up_compiler()
    subject, notes = _subject_of(request, settings)
    if settings.name and settings.name != name:
        notes.append(f"{settings.name!r} cannot be a name in C, so the library is called {name}.")
    checks, keep = not settings.no_check, settings.keep
    if settings.is_for_vendor:
        built = write_for_vendor(subject, name, settings, cfg, program, checks, keep)
    else:
        if cfg and settings.quant_bit != request.given.quant_bit:
            notes.append(f"The precision is {settings.quant_bit}, as {cfg.path.name} asks.")
        if cfg and not settings.samples and settings.quant_bit != "none" and (listed := cfg.calibration_samples()):
            settings = settings.replace(samples=str(listed))
        built = build_library(subject, name, settings, tools, checks, keep)
    return dataclasses.replace(built, notes=[*request.notes, *(cfg.notes if cfg else ()), *notes, *built.notes])


def _subject_of(request: BuildRequest, settings: BuildSettings) -> tuple[BuildInput, list[str]]:
    """The model with fixed shapes and with the preprocessing that was asked for, and notes on how it came to be."""
    subject, notes, shapes, named = request.model, [], settings.input_shapes, {}
    if isinstance(subject, Source):
        report(f"Reading {subject.title}")
        loaded = LoadedModel(subject, subject.format.read(subject, subject.format.options.taken_from(settings)))
        if subject.format.name == "onnx" and shapes:  # reading has replaced the names of these inputs' sizes
            named = named_sizes(input_specs(open_model(subject.path)), shapes)
        notes, shapes = list(loaded.reading.notes), []
        subject = subject_of(loaded, is_whole=not settings.output_names)
    model = copy_model(finished(subject.model))
    before = input_specs(model)
    notes += [*fix_shapes(model, shapes, named), *fix_values(model, settings.constants)]
    # The other formats' readers have taken the settings into their record, perhaps with changes such as a swap.
    is_recorded = isinstance(request.model, Source) and request.model.format.name != "onnx" and preprocessing_of(model)
    own = preprocessing_of(model)
    if not is_recorded and (record := settings.merged_over(expected_preprocessing(model))):
        if own and (record.mean, record.std, record.channel_order) != (own.mean, own.std, own.channel_order):
            notes.append(_contradiction(subject.title, own, record))
        set_preprocessing(model, record)
        subject = subject.with_record(own, record)
    after = input_specs(model)
    if settings.constants or any(old.is_static and old != new for old, new in zip(before, after, strict=True)):
        subject = BuildInput(model, subject.title)  # its source does not take these inputs
    return dataclasses.replace(subject, model=model, carried=request.carried), notes


def _contradiction(title: str, own: Preprocessing, given: Preprocessing) -> str:
    if own.in_graph and own.channel_order == given.channel_order:
        return f"{title} scales its pixels itself, so the mean and deviation of the settings are not used."
    return (
        f"{title} records that its pictures are prepared so: {own.sentence()}. The settings say otherwise, and win: "
        f"{given.sentence()}. No check can tell which is right. Unless the record is wrong, "
        "take the mean, deviation and channel order out of the settings, and build again."
    )


def subject_of(loaded: LoadedModel, is_whole: bool = True) -> BuildInput:
    if loaded.reading.effect == "changes":
        return BuildInput(loaded.model, loaded.source.title)
    file = loaded.source.path if is_whole else None
    return BuildInput(loaded.model, loaded.source.title, loaded.source_engine, loaded.reading.effect, file)
