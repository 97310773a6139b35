"""Describes a model of any format."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from studio.core.formats import identify
from studio.core.formats.contents import Contents
from studio.core.formats.loading import load
from studio.core.jobs import StudioError, report
from studio.core.jobs.options import Flag, Hidden
from studio.core.model.analysis.describe import ModelSummary, describe
from studio.core.model.analysis.validate import Problem, analyze
from studio.core.tasks.summary import TaskSummary, other_metadata, summarize_task
from studio.core.workflows.options import SourceOptions


class InfoOptions(SourceOptions):
    as_json: Annotated[bool, Flag("--json"), Hidden()] = Field(
        False, title="As JSON", description="Print one JSON object, for other programs to read."
    )


@dataclass(frozen=True)
class Info:
    """A model has a summary. A file of weights alone, or one whose graph only code can make, has contents."""

    title: str
    format: str
    file_bytes: int
    summary: ModelSummary | None = None
    problems: tuple[Problem, ...] = ()
    readable_metadata: dict[str, str] = field(default_factory=dict)
    task: TaskSummary | None = None
    contents: Contents | None = None


def info(options: InfoOptions) -> Info:
    source = identify(options.source)
    files = [file for path in source.paths for file in (path.rglob("*") if path.is_dir() else [path])]
    known = (source.title, source.format.title, sum(file.stat().st_size for file in files if file.is_file()))
    if (contents := source.format.contents(source)) is not None:
        return Info(*known, contents=contents)
    model = load(options.source, options).model
    report("Working out the shapes")
    findings = analyze(model)
    task = None
    with suppress(StudioError):  # a damaged record is shown among the metadata
        task = summarize_task(model)
    return Info(*known, describe(model, findings), tuple(findings.problems), other_metadata(model), task)
