from pathlib import Path
from typing import Annotated

from pydantic import Field

from studio.core.formats.base import ReadOptions
from studio.core.jobs.options import Advanced, FilePicker, Options, RunsCode


class RealMxnetOptions(Options):
    mxnet_python: Annotated[Path | None, FilePicker("open"), RunsCode(), Advanced()] = Field(
        None,
        title="Python with MXNet",
        description="A Python program that has MXNet, to run MXNet models in MXNet itself. "
        "MXNet 1.9.1 needs NumPy 1.23.",
    )


class MxnetOptions(ReadOptions, RealMxnetOptions):
    pass
