"""The options of evaluating."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from studio.core.data import FeedOptions
from studio.core.data.datasets import FILE_FILTER
from studio.core.data.task_spec import TaskKind
from studio.core.jobs.options import Advanced, ChoiceLabels, FilePicker, Flag, Hidden
from studio.core.tasks import TASKS
from studio.core.workflows.compare import GpuOptions
from studio.core.workflows.options import Paths, SourceOptions

REPORT_FILTER = "Web page (*.html *.htm);;JSON (*.json)"


class ScoringOptions(FeedOptions, GpuOptions):
    """What models are scored on, and how."""

    dataset: Annotated[Path, FilePicker("either", FILE_FILTER)] = Field(
        title="Data set",
        description="Labelled data: a folder, a list of files and labels, a data.yaml (its val part), a COCO .json, "
        "or a table of texts.",
    )
    labels: Annotated[
        Path | None, FilePicker("open", "Class names (*.txt *.names *.csv *.json *.yaml);;All files (*)"), Advanced()
    ] = Field(None, title="Class names", description="A file with the name of each class, if the model lacks them.")
    task: Annotated[TaskKind | None, ChoiceLabels({kind: task.title for kind, task in TASKS.items()}), Advanced()] = (
        Field(None, title="Task", description="What the model does, in place of what its file says.")
    )
    max_samples: Annotated[int | None, Advanced()] = Field(
        None, ge=1, title="Samples at most", description="Score only this many, taken evenly from the whole data set."
    )
    gallery: Annotated[int, Advanced()] = Field(
        24, ge=0, le=200, title="Gallery", description="How many of the worst, or of the changed, samples to show."
    )


class EvaluateOptions(ScoringOptions, SourceOptions):
    against: Annotated[Paths, Hidden()] = Field(
        [], title="Second model", description="A model or a deploy file to score beside the first: its file or files."
    )
    report: Annotated[Path | None, FilePicker("save", REPORT_FILTER)] = Field(
        None, title="Report", description="A .html file to write, with charts and the gallery, or a .json file."
    )
    as_json: Annotated[bool, Flag("--json"), Hidden()] = Field(False, title="JSON", description="Print it all as JSON.")
