"""The options of evaluating."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from studio.core.compare.scoring.options import DatasetOptions
from studio.core.devices.options import DeviceOptions
from studio.core.jobs.options import Advanced, FilePicker, Flag, Hidden
from studio.core.workflows.compare import GpuOptions
from studio.core.workflows.options import Paths, SourceOptions

REPORT_FILTER = "Web page (*.html *.htm);;JSON (*.json)"


class ScoringOptions(DatasetOptions, GpuOptions, DeviceOptions):
    """What models are scored on, and how."""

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
