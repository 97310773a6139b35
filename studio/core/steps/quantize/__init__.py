"""Post-training quantization to QDQ ONNX, with calibration and a mixed-precision search."""

from studio.core.steps.base import Step
from studio.core.steps.quantize.step import Quantize

STEPS: list[type[Step]] = [Quantize]
