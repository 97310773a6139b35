"""Engines: anything that can run a model."""

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
from studio.core.runtime.engine import Arrays, CannotRun, Engine, Layer, Parameter
from studio.core.runtime.ort.engine import OnnxEngine
from studio.core.runtime.qparams import QuantParams
from studio.core.runtime.recorded import RecordedEngine, Recording

__all__ = [
    "Arrays",
    "CannotRun",
    "Engine",
    "Layer",
    "OnnxEngine",
    "Parameter",
    "QuantParams",
    "RecordedEngine",
    "Recording",
]
