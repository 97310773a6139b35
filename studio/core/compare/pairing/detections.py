"""The quantizer's view of the detector tasks' alignment."""

from collections.abc import Iterable

from studio.core.runtime.engine import Engine
from studio.core.tasks.detectors.alignment import LOSSY_SLACK, align_detections, lists_detections

__all__ = ["LOSSY_SLACK", "align_detections", "has_nms"]


def has_nms(engines: Iterable[Engine]) -> bool:
    return any(lists_detections(engine.task) for engine in engines)
