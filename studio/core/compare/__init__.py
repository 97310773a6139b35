"""Runs two things side by side and says whether, and where, they differ."""

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
from studio.core.compare.agreement import Agreement
from studio.core.compare.checking import check, compare_sides
from studio.core.compare.engine import Arrays, CannotRun, Engine, Layer, Parameter
from studio.core.compare.feeding import samples_for
from studio.core.compare.metrics import Figures, measure
from studio.core.compare.onnx_engine import OnnxEngine
from studio.core.compare.origins import Origin, origin_of, set_origin
from studio.core.compare.recorded import RecordedEngine, Recording
from studio.core.compare.result import Comparison, Row, Settings, Sides
from studio.core.compare.scales import Scale
from studio.core.compare.verdict import Effect, Verdict

__all__ = [
    "Agreement",
    "Arrays",
    "CannotRun",
    "Comparison",
    "Effect",
    "Engine",
    "Figures",
    "Layer",
    "OnnxEngine",
    "Origin",
    "Parameter",
    "RecordedEngine",
    "Recording",
    "Row",
    "Scale",
    "Settings",
    "Sides",
    "Verdict",
    "check",
    "compare_sides",
    "measure",
    "origin_of",
    "samples_for",
    "set_origin",
]
