"""Runs two things side by side and says whether, and where, they differ."""

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
from studio.core.compare.checking import check, compare_sides
from studio.core.compare.inputs.adapter import samples_for
from studio.core.compare.metrics import DiffStats, diff_stats
from studio.core.compare.result import CompareSettings, Comparison, Row, Sides
from studio.core.compare.verdict import Effect, Verdict

__all__ = [
    "CompareSettings",
    "Comparison",
    "DiffStats",
    "Effect",
    "Row",
    "Sides",
    "Verdict",
    "check",
    "compare_sides",
    "diff_stats",
    "samples_for",
]
