"""Quantization."""

from studio.core.steps.base import Step

STEPS: list[type[Step]] = []
