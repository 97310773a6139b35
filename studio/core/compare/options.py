"""The option of every job that may give up precision."""

from typing import Annotated

from pydantic import Field

from studio.core.compare.verdict import DEFAULT_MAX_DROP
from studio.core.jobs.options import Advanced, Flag, Options


class MaxDropOptions(Options):
    max_drop: Annotated[float, Flag("--max-drop"), Advanced()] = Field(
        DEFAULT_MAX_DROP,
        ge=0,
        le=100,
        title="Accuracy that may be lost",
        description="In points of the task's metric, where precision is given up and the samples have labels.",
    )
