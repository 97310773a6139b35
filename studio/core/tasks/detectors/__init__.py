"""The forms in which detectors give their results, and the ONNX graph that decodes each into `Detections`."""

from studio.core.tasks.detectors.detections import Detections
from studio.core.tasks.detectors.table import FORMATS

__all__ = ["FORMATS", "Detections"]
