"""Runs two things side by side and says whether, and where, they differ."""

from studio.core.compare.checking import Comparison, check
from studio.core.compare.engine import Arrays, CannotRun, Engine, Layer, Parameter
from studio.core.compare.onnx_engine import OnnxEngine
from studio.core.compare.origins import Origin, origin_of, set_origin
from studio.core.compare.verdict import Effect, Verdict

__all__ = [
    "Arrays",
    "CannotRun",
    "Comparison",
    "Effect",
    "Engine",
    "Layer",
    "OnnxEngine",
    "Origin",
    "Parameter",
    "Verdict",
    "check",
    "origin_of",
    "set_origin",
]
