"""Quantization."""

from studio.core.steps.base import Step
from studio.core.steps.quantize.step import Quantize

STEPS: list[type[Step]] = [Quantize]
