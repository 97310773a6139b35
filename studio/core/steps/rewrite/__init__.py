"""Rewrites that find their own places in a graph."""

from studio.core.steps.base import Step

STEPS: list[type[Step]] = []
