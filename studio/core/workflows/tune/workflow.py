"""From a model and its data to a recommended version, in the model's project."""

from dataclasses import dataclass, field
from pathlib import Path

from studio.core.data import PreprocessingOptions, SampleOptions
from studio.core.data.datasets.opening import OPENED
from studio.core.formats import identify
from studio.core.formats.base import CONVERT_FIRST
from studio.core.formats.loading import read_source
from studio.core.jobs import StudioError
from studio.core.jobs.files import check_writable
from studio.core.project.describing import ProjectWriter
from studio.core.project.project_file import Project, is_project
from studio.core.project.staleness import Staleness
from studio.core.project.variants import Search, Variant, digest
from studio.core.workflows.options import without_recorded
from studio.core.workflows.project.making import Maker
from studio.core.workflows.project.workflow import newest_source
from studio.core.workflows.tune.candidates import runtime_names
from studio.core.workflows.tune.destination import Destination
from studio.core.workflows.tune.options import TuneOptions, TuneSettings
from studio.core.workflows.tune.preparing import prepared, split
from studio.core.workflows.tune.search import Searcher


@dataclass(frozen=True)
class Tuned:
    project: Project
    recommended: Variant | None  # None if no version meets the limits
    conclusion: str
    files: list[Path] = field(default_factory=list)


@OPENED.kept()
def tune(options: TuneOptions) -> Tuned:
    """If it is stopped or killed, the project has the best so far, and the same call goes on from there."""
    maker, settings = Maker(project_for(options)), TuneSettings.from_options(options)
    return finish(maker, begin(maker, options), settings)


def project_for(options: TuneOptions) -> Project:
    first = options.source[0]
    return Project.open(first) if is_project(first) else Project.of_source(identify(options.source).path)


@OPENED.kept()
def begin(maker: Maker, options: TuneOptions, start: Variant | None = None) -> Variant:
    """All that may have a question for the user. Returns the original: `start` or else the source, prepared."""
    destination = Destination.of(options)
    runtime_names(options, destination)
    destination.check_ready()
    check_writable(options.save / "files")
    samples, given = split(maker.project, options.dataset.expanduser())[0], PreprocessingOptions.from_options(options)
    if start is None:
        start = _source(maker, options, samples)
        given = given if is_project(options.source[0]) else without_recorded(given, maker.version(start)[0].loaded)
    return prepared(maker, start, samples, given)


@OPENED.kept()
def finish(maker: Maker, original: Variant, settings: TuneSettings) -> Tuned:
    project, destination, dataset = maker.project, Destination.of(settings), settings.dataset.expanduser()
    writer = ProjectWriter(project)
    options = writer.options(settings.replace(dataset=dataset), set(settings.given()) - {"save"})
    goal = settings.model_dump(mode="json", exclude={"save", "dataset", "samples", "host", "os", "accelerator", "cpu"})
    key = digest([original.id, goal, destination.values, destination.fingerprint, list(writer.reads.values())])
    state = Search(key=key, options=options, reads=writer.reads, original=original.id, device=destination.title)
    with project.changing() as contents:
        contents.dataset = project.relative(dataset)
        if (earlier := contents.search) and earlier.key == key:  # what failed to be made or to run gets another try
            known = {variant.id for variant in contents.variants if not variant.error}
            state.passed = [each for each in earlier.passed if each in known]
            state.dropped = {each: reason for each, reason in earlier.dropped.items() if each in known}
    Searcher(maker, state, settings, destination, split(project, dataset)).run()
    best = project.contents.get(state.recommended)
    files = _write(maker, best, settings.save.expanduser()) if best else []
    return Tuned(project, project.contents.get(state.recommended), state.conclusion, files)


def _source(maker: Maker, options: TuneOptions, samples: Path) -> Variant:
    """A conversion that an earlier search made in the same way is not made again."""
    project = maker.project
    if is_project(options.source[0]):
        return newest_source(project)
    source, staleness = identify(options.source), Staleness(project)
    reading = source.format.options.from_options(options)
    asked = digest([[project.relative(path) for path in source.paths], reading.model_dump(mode="json")])
    for variant in project.contents.variants:
        if variant.asked == asked and not staleness.of_inputs(variant):
            return variant
    try:
        loaded = read_source(source, reading)
    except StudioError as error:  # the convert wizard has the options of reading, which the search's form lacks
        error.remedy = error.remedy or ("" if source.format.is_native else CONVERT_FIRST)
        raise
    return project.note(maker.add_source(loaded, SampleOptions(inputs=samples)), asked=asked)


def _write(maker: Maker, best: Variant, parent: Path) -> list[Path]:
    project = maker.project
    earlier = [project.absolute(file) for file in best.files]
    if earlier and all(file.is_file() and file.is_relative_to(parent.resolve()) for file in earlier):
        return earlier
    files = maker.write(best, maker.new_folder(best, parent))
    project.note(best, files=[project.relative(file) for file in files])
    return files
