"""The `project` command: add to a project, measure it, redo it, save it, or report on it."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field

from studio.core.data import SampleOptions
from studio.core.data.datasets import FILE_FILTER
from studio.core.data.datasets.opening import OPENED
from studio.core.formats import identify
from studio.core.formats.loading import load
from studio.core.jobs import StudioError, report
from studio.core.jobs.options import Advanced, FilePicker, Flag, Options, Positional
from studio.core.project import cache
from studio.core.project.describing import time_here
from studio.core.project.project_file import FILTER, Project, is_project
from studio.core.project.staleness import Staleness
from studio.core.project.variants import Variant
from studio.core.runtime import CannotRun
from studio.core.steps.optimize.narrowing import with_test_data
from studio.core.workflows.apply import typed_job, typed_step
from studio.core.workflows.options import Paths
from studio.core.workflows.project.making import Maker
from studio.core.workflows.project.measuring import Scorer, seconds_here
from studio.core.workflows.project.redoing import Redone, redo
from studio.core.workflows.project.report import write_report
from studio.core.workflows.project.table import Row, doubts_of, rows_of


class ProjectOptions(Options):
    project: Annotated[Path, Positional()] = Field(
        title="Project", description="A .project.json file, or a model, for the project that is kept for it."
    )
    variant: str | None = Field(
        None, title="Variant", description="The id of the variant to act on, or its start. If empty, the source."
    )
    step: list[str] = Field([], title="Steps", description="Make a variant with these steps, written as for apply.")
    deliver: list[str] = Field(
        [], title="Builds and exports", description='Make a variant that is a build or an export, as in "build".'
    )
    dataset: Annotated[Path | None, FilePicker("either", FILE_FILTER)] = Field(
        None, title="Data set", description="Score and time the variant on it; with no variant, every one."
    )
    checkpoint: Annotated[Paths, FilePicker("either")] = Field(
        [], title="New checkpoint", description="Make every variant again from this model, and show the differences."
    )
    ship: Annotated[Path | None, Flag("-o", "--ship"), FilePicker("folder")] = Field(
        None, title="Ship to", description="Write the variant's files into this folder, and mark it as shipped."
    )
    save_as: Annotated[Path | None, FilePicker("save", FILTER)] = Field(
        None, title="Save as", description="Save the project under this name, which ends in .project.json."
    )
    report: Annotated[Path | None, FilePicker("save", "Web page (*.html *.htm)")] = Field(
        None, title="Report", description="A .html file that says what was shipped, and on what evidence."
    )
    remove: Annotated[bool, Advanced()] = Field(
        False, title="Remove", description="Remove the variant, with all that was made of it."
    )
    clear_cache: Annotated[bool, Advanced()] = Field(
        False, title="Clear the cache", description="Delete the project's kept models. They are made again on demand."
    )
    allow_code: Annotated[bool, Advanced()] = Field(
        False, title="Allow the project's code", description="Run the code, and contact the devices, that it names."
    )


@dataclass
class ProjectResult:
    project: Project
    rows: list[Row] = field(default_factory=list)
    made: list[Variant] = field(default_factory=list)
    redone: list[Redone] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    freed: int = 0  # bytes


def project_at(path: Path) -> Project:
    return Project.open(path) if is_project(path) else Project.of_source(identify(path).path)


@OPENED.kept()
def run_project(options: ProjectOptions) -> ProjectResult:
    """Does what is asked for in the order of the options. With nothing asked for, it only lists the variants."""
    if options.remove and not options.variant:
        raise StudioError("No variant to remove was named.", "Add --variant and its id.")
    result = ProjectResult(project := project_at(options.project))
    maker, samples = Maker(project, options.allow_code), SampleOptions(inputs=options.dataset)
    steps, jobs = list(map(typed_step, options.step)), list(map(typed_job, options.deliver))
    named = [project.variant(options.variant)] if options.variant else []
    if not is_project(options.project) and not named and (steps or jobs or options.dataset):
        source = maker.add_source(load(options.project), samples)
    else:
        source = None
    if steps or jobs:
        parent = named[0] if named else source or newest_source(project)
        if not parent.is_model:
            raise StudioError(f"{parent.title} is no model that steps or builds can start from.", "Name its parent.")
        if steps:
            result.made.append(parent := maker.add_steps(parent, [with_test_data(s, samples) for s in steps], samples))
        named = result.made = [*result.made, *(maker.add_job(parent, job) for job in jobs)]
    if options.dataset:
        measure(
            maker, named or [row.variant for row in current_rows(project) if not row.stale.variant], options.dataset
        )
    if options.checkpoint:
        root = project.contents.lineage(named[0])[0] if named else newest_source(project)
        result.redone = redo(maker, root, options.checkpoint)
    if options.ship:
        renewed = {before.id: after for before, after in result.redone}
        chosen = renewed.get(named[-1].id, named[-1]) if named else _recommended(project)
        result.files = ship(maker, chosen, options.ship)
    if options.remove:
        cache.clear(project.remove(named[0]))
    if options.clear_cache:
        result.freed = cache.clear(variant.id for variant in project.contents.variants)
    if options.save_as:
        result.project = project = project.save_as(options.save_as)
        result.files.append(options.save_as)
    if options.report:
        write_report(project, options.report)
        result.files.append(options.report)
    result.rows = current_rows(project)
    return result


def current_rows(project: Project, with_replaced: bool = False) -> list[Row]:
    return rows_of(project.contents, Staleness(project).of_all(), with_replaced)


def newest_source(project: Project) -> Variant:
    """Of the sources that anything was made of, the one that was added last."""
    rows = rows_of(project.contents, {})
    parents = {row.variant.parent for row in rows}
    if not (sources := [row.variant for row in rows if not row.depth]):
        raise StudioError("The project has no variants yet.", "Quantize, build or tune the model first.")
    return [each for each in sources if each.id in parents or len(parents) == 1][-1]


@OPENED.kept()
def measure(maker: Maker, variants: list[Variant], dataset: Path) -> None:
    """Score and time variants here. Of several, one that cannot run on this computer is passed over."""
    project, scorers = maker.project, dict[str, Scorer]()
    for variant in variants:
        root = project.contents.lineage(variant)[0]
        report(f"Measuring {variant.title}")
        if len(variants) > 1 and (variant.error or (variant.verdict == "different" and not variant.is_model)):
            continue
        scorer = scorers.get(root.id) or scorers.setdefault(root.id, Scorer(maker, root, dataset))
        with suppress(*[CannotRun] * (len(variants) > 1)):
            project.note(variant, accuracy=scorer.accuracy(variant))
        with suppress(CannotRun):
            project.note(variant, time=time_here(seconds_here(maker, [variant], SampleOptions(inputs=dataset))[0]))
    with project.changing() as contents:
        contents.dataset = project.relative(dataset)


def ship(maker: Maker, variant: Variant, folder: Path) -> list[Path]:
    """Write a variant's files, and mark it as the one that was shipped. Nothing that is there is replaced."""
    project = maker.project
    refuse_to_ship_if_different(project, variant)
    if folder.is_dir() and any(folder.iterdir()):
        raise StudioError(f"{folder} holds files already.", "Choose a new or an empty folder.")
    files = maker.write(variant, folder)
    project.note(variant, files=[project.relative(file) for file in files])
    with project.changing() as contents:
        contents.shipped = variant.id
    return files


def refuse_to_ship_if_different(project: Project, variant: Variant) -> None:
    if wrong := project.contents.first_different(variant):
        raise StudioError(f"{wrong.title} gives other results than it should. {wrong.evidence}", "Ship another one.")


def _recommended(project: Project) -> Variant:
    """As it was made from the newest checkpoint, if nothing has spoken against it since the search."""
    if not (found := project.contents.newest_recommended()):
        raise StudioError("No variant to ship was named.", "Add --variant and its id, or let tune recommend one.")
    if doubts := doubts_of(next(row for row in current_rows(project, True) if row.variant.id == found.id)):
        raise StudioError(
            f"{found.title} is no longer recommended. {' '.join(doubts)}",
            f"Run tune again, or ship it all the same with --variant {found.id[:6]}.",
        )
    return found
