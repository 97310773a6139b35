"""The options of running a model over a data set."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from studio.core.data import FeedOptions
from studio.core.data.datasets import FILE_FILTER
from studio.core.data.task_spec import TaskKind
from studio.core.jobs.options import Advanced, ChoiceLabels, FilePicker
from studio.core.tasks import TASKS


class DatasetOptions(FeedOptions):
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
