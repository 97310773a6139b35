"""Finds the fastest version of a model for a device that keeps its accuracy."""

from studio.core.workflows.tune.options import TuneOptions, TuneSettings
from studio.core.workflows.tune.workflow import Tuned, tune

__all__ = ["TuneOptions", "TuneSettings", "Tuned", "tune"]
