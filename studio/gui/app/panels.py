"""The table of panels around the canvas. Each is imported and created when it is first shown."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Panel:
    """Its widget is made as `Class(window)` and given `set_tab(tab)`; one that needs only the canvas is made as
    `Class()` and given `set_canvas(canvas)`."""

    id: str
    title: str
    area: Literal["left", "right", "bottom"]
    widget: str
    canvas_only: bool = False


PANELS = [
    Panel("outline", "Outline", "left", "studio.gui.panels.outline:OutlinePanel", canvas_only=True),
    Panel("operators", "Operators", "left", "studio.gui.panels.operators:OperatorsPanel"),
    Panel("history", "History", "left", "studio.gui.panels.history:HistoryPanel"),
    Panel("inspector", "Inspector", "right", "studio.gui.inspector:Inspector", canvas_only=True),
    Panel("activations", "Activations", "right", "studio.gui.panels.try_it.activations:ActivationsPanel"),
    Panel("comparison", "Comparison", "bottom", "studio.gui.panels.comparison.panel:ComparisonPanel"),
    Panel("problems", "Problems", "bottom", "studio.gui.panels.problems:ProblemsPanel", canvas_only=True),
    Panel("profile", "Profile", "bottom", "studio.gui.panels.profile:ProfilePanel"),
    Panel("jobs", "Jobs", "bottom", "studio.gui.panels.jobs:JobsPanel"),
]
