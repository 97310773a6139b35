"""Builds models into libraries for a device, and checks each against its source."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from studio.core.backends.library.build_input import BuildInput, BuildResult
from studio.core.backends.library.micro.footprint import Footprint
from studio.core.backends.library.options import DOMAIN_TASKS
from studio.core.backends.outcome import worst_of
from studio.core.backends.static_shapes import fix_shapes, fix_values, input_specs, named_sizes
from studio.core.backends.unsupported import UnsupportedModel
from studio.core.compare import Verdict
from studio.core.data import Preprocessing, SampleOptions, expected_preprocessing, preprocessing_of, set_preprocessing
from studio.core.data.audio.record import set_sound_features, sound_features_in
from studio.core.data.task_spec import TaskSpec, set_task, stored_task
from studio.core.formats import Source
from studio.core.formats.loading import LoadedModel, read_source
from studio.core.jobs import StudioError
from studio.core.model import copy_model, open_model
from studio.core.project.document import with_declared_types
from studio.core.tasks import record_task, task_of
from studio.core.workflows.build_plan import BuildOptions, BuildRequest, BuildSettings, BuildTools, batches, plan
from studio.core.workflows.class_names import record_classes
from studio.core.workflows.tried_cut import advising_a_cut


@dataclass(frozen=True)
class Builds:
    each: list[BuildResult]

    @property
    def verdict(self) -> Verdict:
        return worst_of(built.verdict for built in self.each)

    @property
    def files(self) -> list[Path]:
        return [file for built in self.each for file in built.files]


def build_libraries(options: BuildOptions, on_built: Callable[[BuildResult], object] | None = None) -> Builds:
    """Builds each of `options.files` in turn. `on_built` is called with each as soon as it is finished."""
    results, requests = [], plan(options)
    _refuse_to_replace(requests)
    for batch in batches(requests):
        for built in build_batch(batch, BuildTools.from_options(options)):
            results.append(built)
            if on_built:
                on_built(built)
    return Builds(results)


def build_batch(batch: Sequence[BuildRequest], tools: BuildTools) -> list[BuildResult]:
    """`batch` is one of `batches`."""
    settings = batch[0].settings
    _refuse_to_replace(batch)
    return settings.backend.finish_batch([_build(request, tools) for request in batch], settings, tools)


def find_unsupported(request: BuildRequest) -> UnsupportedModel | None:
    """The nodes that would stop this build, found without compiling."""
    settings = request.settings
    try:
        source = _prepare(request, settings)[0]
        with _advising_a_cut(request, source):
            settings.backend(source, request.name, settings, BuildTools()).lower()
    except UnsupportedModel as error:
        return error
    return None


def footprint_of(request: BuildRequest) -> Footprint:
    """The flash and the RAM that a build for a microcontroller will need."""
    settings = request.settings
    backend: Any = settings.backend(_prepare(request, settings)[0], request.name, settings, BuildTools())
    return backend.footprint()


def _refuse_to_replace(requests: Sequence[BuildRequest]) -> None:
    if other := next(filter(None, (request.would_replace() for request in requests)), ""):
        raise StudioError(other, "To keep both, give another --name or --save. To replace it, add --overwrite.")


def _build(request: BuildRequest, tools: BuildTools) -> BuildResult:
    settings, name, cfg = request.settings, request.name, request.cfg
    settings.backend.warm_up()
    source, notes = _prepare(request, settings)
    if settings.name and settings.name != name:
        notes.append(f"{settings.name!r} cannot be a name in C, so the library is called {name}.")
    if cfg and "cfg" not in settings.backend.options.model_fields:  # a backend with that option reads the file itself
        if settings.quant_bit != request.given.quant_bit:
            notes.append(f"The precision is {settings.quant_bit}, as {cfg.path.name} asks.")
        if not settings.samples and settings.quant_bit != "none" and (listed := cfg.calibration_samples()):
            settings = settings.replace(samples=str(listed))
    notes += record_classes(source.model, SampleOptions(inputs=settings.samples))
    with _advising_a_cut(request, source):
        built = settings.backend(source, name, settings, tools).build()
    return dataclasses.replace(built, notes=[*request.notes, *(cfg.notes if cfg else ()), *notes, *built.notes])


def _advising_a_cut(request: BuildRequest, source: BuildInput) -> AbstractContextManager[None]:
    def lower(part: ir.Model) -> None:
        settings = request.settings
        settings.backend(BuildInput(part, source.title), request.name, settings, BuildTools()).lower()

    return advising_a_cut(source.model, lower, not isinstance(request.model, Source) or request.model.format.is_native)


def _prepare(request: BuildRequest, settings: BuildSettings) -> tuple[BuildInput, list[str]]:
    """Fix the model's shapes and set its preprocessing as asked. Also returns notes."""
    source, notes, shapes, named = request.model, [], settings.input_shapes, {}
    if isinstance(source, Source):
        keeps_open = bool(settings.further_shapes) and (source.format.is_native or source.format.declares_inputs)
        loaded = read_source(source, settings.replace(input_shapes=[]) if keeps_open else settings)
        if source.format.is_native and shapes:  # reading has replaced the names of these inputs' sizes
            named = named_sizes(input_specs(open_model(source.path)), shapes)
        notes, shapes = list(loaded.reading.notes), shapes if keeps_open else []
        source = _build_input(loaded, is_whole=not settings.output_names)
    model = copy_model(with_declared_types(source.model))
    before, unsized = input_specs(model), copy_model(model) if settings.further_shapes else None
    notes += [*fix_shapes(model, shapes, named), *fix_values(model, settings.constants)]
    _record_task(model, settings)
    if unsized:
        set_task(unsized, stored_task(model))
    # The other formats' readers have taken the settings into their record, perhaps with changes such as a swap.
    is_recorded = isinstance(request.model, Source) and not request.model.format.is_native and preprocessing_of(model)
    own = preprocessing_of(model)
    if not is_recorded and (record := settings.merged_over(expected_preprocessing(model))):
        if own and (record.mean, record.std, record.channel_order) != (own.mean, own.std, own.channel_order):
            notes.append(_contradiction(source.title, own, record))
        set_preprocessing(model, record)
        source = source.with_preprocessing(own, record)
    after = input_specs(model)
    if settings.constants or any(old.is_static and old != new for old, new in zip(before, after, strict=True)):
        source = BuildInput(model, source.title)  # its source does not take these inputs
    return dataclasses.replace(
        source, model=model, carried=request.carried, origin=request.origin, unsized=unsized
    ), notes


def _record_task(model: ir.Model, settings: BuildSettings) -> None:
    """sdnn_build's `domain` tells the task of a model that does not show its own."""
    if task_of(model).kind == "numbers" and "domain" in settings.given():
        set_task(model, TaskSpec(kind=DOMAIN_TASKS[settings.domain], evidence="the build's settings"))
    record_task(model, settings)
    set_sound_features(model, settings.sound_over(sound_features_in(model.metadata_props)))


def _contradiction(title: str, own: Preprocessing, given: Preprocessing) -> str:
    if own.in_graph and own.channel_order == given.channel_order:
        return f"{title} scales its pixels itself, so the mean and deviation of the settings are not used."
    return (
        f"{title} records that its pictures are prepared so: {own.sentence()}. The settings say otherwise, and win: "
        f"{given.sentence()}. No check can tell which is right. Unless the record is wrong, "
        "take the mean, deviation and channel order out of the settings, and build again."
    )


def _build_input(loaded: LoadedModel, is_whole: bool) -> BuildInput:
    if loaded.reading.effect == "changes":
        return BuildInput(loaded.model, f"{loaded.source.title} at its new size")
    file = loaded.source.path if is_whole else None
    return BuildInput(loaded.model, loaded.source.title, loaded.source_engine, loaded.reading.effect, file)
