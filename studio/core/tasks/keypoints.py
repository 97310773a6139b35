"""Keypoint detection (pose estimation): the joints or landmarks of every object."""

from studio.core.data.task_spec import TaskSpec
from studio.core.tasks.detection import Detection
from studio.core.tasks.detectors.coco import KEYPOINTS
from studio.core.tasks.facts import ModelFacts


class Keypoints(Detection):
    kind = "keypoints"
    title = "Finds keypoints (poses)"
    settings = (*Detection.settings, "keypoint_shape")
    needs = "a heat map for each keypoint, or the outputs of a known kind of detector that also gives keypoints"
    measure = KEYPOINTS

    @classmethod
    def fit(cls, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        fitted = super().fit(spec, facts)
        return fitted if fitted and fitted.keypoint_shape else None
