"""Instance segmentation: a mask for every detected object."""

from studio.core.data.task_spec import TaskSpec
from studio.core.tasks.detection import Detection
from studio.core.tasks.detectors.coco import MASKS
from studio.core.tasks.facts import ModelFacts


class InstanceSegmentation(Detection):
    kind = "instance-segmentation"
    title = "Detects and outlines objects"
    needs = "the outputs of a known kind of detector that also gives masks"
    measure = MASKS

    @classmethod
    def fit(cls, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        fitted = super().fit(spec, facts)
        return fitted if fitted and fitted.masks else None
