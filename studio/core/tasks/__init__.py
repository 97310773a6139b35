"""What a model does: recognising its task, decoding its outputs, drawing them and scoring them."""

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
from studio.core.tasks.base import SCORE_THRESHOLD, Prediction, Task
from studio.core.tasks.classes import ClassNames
from studio.core.tasks.predictor import Predictor
from studio.core.tasks.recognition import TASKS, fit_task, record_task, records_for_artifact, task_of

__all__ = [
    "SCORE_THRESHOLD",
    "TASKS",
    "ClassNames",
    "Prediction",
    "Predictor",
    "Task",
    "fit_task",
    "record_task",
    "records_for_artifact",
    "task_of",
]
