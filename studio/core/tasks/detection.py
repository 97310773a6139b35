"""Object detection: a box, a class and a score for every object."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import onnx_ir as ir

from studio.core.data import ImageInput, InputHints, Preprocessing, Sample
from studio.core.data.task_spec import TaskKind, TaskSpec
from studio.core.runtime import Arrays
from studio.core.tasks.base import Task
from studio.core.tasks.classes import ClassNames, LabelMap
from studio.core.tasks.detectors import Detections
from studio.core.tasks.detectors.coco import BOXES, CocoMetric, Measure
from studio.core.tasks.detectors.decoder import candidates_model, decoded_name, decoder_model
from studio.core.tasks.detectors.drift import detection_drift
from studio.core.tasks.detectors.table import fit_format, format_of
from studio.core.tasks.facts import ModelFacts, Output
from studio.core.tasks.metrics.base import Metric

__all__ = ["Detection", "Detections"]


class Detection(Task):
    kind: ClassVar[TaskKind] = "detection"
    title = "Detects objects"
    settings: ClassVar[tuple[str, ...]] = ("decoder", "anchors", "iou_threshold")
    needs = "a picture as input, and the outputs of a known kind of detector (raw YOLOv5 heads need their anchors)"
    measure: ClassVar[Measure] = BOXES

    def __init__(self, spec: TaskSpec, names: ClassNames, hints: InputHints, image: ImageInput | None) -> None:
        if names and spec.class_count is None:  # only the format tells whether a name for the background comes first
            objects = ClassNames.own(names.names, len(names) - 1).names or names.names
            names = ClassNames(["background", *objects] if format_of(spec).has_background else objects)
        super().__init__(spec, names or ClassNames(format_of(spec).class_names), hints, image)

    @classmethod
    def recognise(cls, facts: ModelFacts) -> TaskSpec | None:
        spec = fit_format(TaskSpec(), facts)
        return spec.replace(kind=cls.kind) if spec and _main_kind(spec) == cls.kind else None

    @classmethod
    def fit(cls, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        return fit_format(spec, facts)

    @classmethod
    def conventional_preprocessing(cls, spec: TaskSpec, facts: ModelFacts) -> Preprocessing | None:
        usual = format_of(spec).preprocessing(spec, facts)
        return usual and usual.replace(size=facts.probed_size, layout=facts.image and facts.image.layout)

    def decoder(self, outputs: Sequence[Output], input_size: tuple[int, int] | None) -> ir.Model:
        assert input_size
        return decoder_model(self.spec, outputs, input_size)

    def predict(self, outputs: Arrays, sample: Sample) -> Detections:
        assert sample.placement
        found = Detections.of(_by_plain_name(outputs), sample.placement)
        return found if self.kind == "instance-segmentation" else replace(found, masks=None)

    def drift_decoder(self, outputs: Sequence[Output], input_size: tuple[int, int] | None) -> ir.Model:
        assert input_size
        return candidates_model(self.spec, outputs, input_size)

    def drift(self, expected: Arrays, actual: Arrays) -> float:
        return detection_drift(_by_plain_name(expected), _by_plain_name(actual))

    def metric(self, data_classes: Sequence[str]) -> Metric:
        has_background, count = format_of(self.spec).has_background, self.spec.class_count
        if has_background and not (count or self.names):  # nothing but the data set tells how many there are
            count = (
                len(ClassNames.own(data_classes, len(data_classes) - 1) or data_classes) + 1 if data_classes else None
            )
        return CocoMetric(LabelMap(self.names, data_classes, count, has_background), self.measure)


def _by_plain_name(decoded: Arrays) -> Arrays:
    return {name.removeprefix(decoded_name("")): array for name, array in decoded.items()}


def _main_kind(spec: TaskSpec) -> TaskKind:
    """A face detector's few landmarks are drawn, but it is judged by its boxes."""
    if spec.masks:
        return "instance-segmentation"
    return "keypoints" if spec.keypoint_shape and format_of(spec).class_names != ("face",) else "detection"
