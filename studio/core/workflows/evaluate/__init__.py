"""Scores a model, or two, on labelled data with the metric of their task."""

from studio.core.workflows.evaluate.options import EvaluateOptions, ScoringOptions
from studio.core.workflows.evaluate.result import Evaluation
from studio.core.workflows.evaluate.workflow import evaluate, evaluate_runnables

__all__ = ["EvaluateOptions", "Evaluation", "ScoringOptions", "evaluate", "evaluate_runnables"]
