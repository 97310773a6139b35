"""Lays a model out for a picture. The drawing itself needs Qt, and is in `studio.gui.canvas.export`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from studio.core.formats.loading import load
from studio.core.jobs import report
from studio.core.jobs.options import FilePicker, Flag
from studio.core.layout.collapsing import CollapseState, lay_out
from studio.core.layout.scene import Scene
from studio.core.model.analysis.validate import ModelAnalysis, analyze
from studio.core.workflows.options import SourceOptions


class RenderOptions(SourceOptions):
    out: Annotated[Path, Flag("-o"), FilePicker("save", "Pictures (*.png *.svg *.pdf)")] = Field(
        title="Save as", description="The picture to write: .png, .svg or .pdf."
    )
    groups: Literal["auto", "open", "closed", "none"] = Field(
        "auto", title="Groups", description="Show groups as the window first does, all open, all closed, or not at all."
    )
    quantize_nodes: bool = Field(
        False, title="Quantizing nodes", description="Draw Quantize and Dequantize as nodes, not as small marks."
    )
    theme: Literal["light", "dark"] = Field("light", title="Theme", description="The picture's colours.")
    pixel_scale: float = Field(2, gt=0, le=8, title="Pixel scale", description="A PNG's pixels for each point.")


def scene_for_picture(options: RenderOptions) -> tuple[Scene, ModelAnalysis]:
    model = load(options.source, options).model
    report("Laying out the graph")
    others_open = {"open": True, "closed": False}.get(options.groups)
    folding = CollapseState(options.groups != "none", others_open=others_open, tagging=not options.quantize_nodes)
    return lay_out(model, collapse_state=folding).scene, analyze(model)
