"""Runs two things side by side and says whether, and where, they differ."""

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
from studio.core.compare.checking import check, compare_sides
from studio.core.compare.inputs.adapter import samples_for
from studio.core.compare.metrics import Figures, measure
from studio.core.compare.result import Comparison, Row, Settings, Sides
from studio.core.compare.verdict import Effect, Verdict

__all__ = [
    "Comparison",
    "Effect",
    "Figures",
    "Row",
    "Settings",
    "Sides",
    "Verdict",
    "check",
    "compare_sides",
    "measure",
    "samples_for",
]
