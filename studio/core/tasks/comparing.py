"""What a model's task allows when its raw outputs are compared with another's. Without a task, nothing."""

from dataclasses import dataclass

from studio.core.data.task_spec import TaskSpec
from studio.core.runtime import Arrays
from studio.core.tasks.detectors.alignment import EXACT_SLACK, LOSSY_SLACK, align_detections, lists_detections

_SCORING = ("classification", "detection", "instance-segmentation", "keypoints", "semantic-segmentation")


@dataclass(frozen=True)
class TaskAllowances:
    task: TaskSpec | None = None

    @property
    def any_row_order(self) -> bool:
        return lists_detections(self.task)

    @property
    def faint_scores(self) -> bool:
        """Whether its outputs are probabilities, of which those near zero all mean the same."""
        return self.task is not None and self.task.kind in _SCORING

    def aligned(self, a: Arrays, b: Arrays, approximate: bool = False) -> tuple[Arrays, Arrays]:
        """The outputs with the rows that belong together side by side."""
        return align_detections(a, b, LOSSY_SLACK if approximate else EXACT_SLACK) if self.any_row_order else (a, b)
