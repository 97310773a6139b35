"""Final detections as separate lists of boxes, labels and scores: TensorFlow's, torchvision's and others'."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from studio.core.data import Preprocessing
from studio.core.data.task_spec import TaskSpec
from studio.core.tasks.detectors.base import (
    BOX_MASKS,
    COEFFICIENTS,
    KEYPOINTS,
    MASKS,
    PROTOTYPES,
    Candidates,
    Decoding,
    OutputFormat,
    sizes,
    width_of,
)
from studio.core.tasks.detectors.structure import is_normalized, is_whole, picks_rows
from studio.core.tasks.facts import ModelFacts, Output


@dataclass(frozen=True)
class _Lists:
    boxes: Output
    scores: Output
    labels: Output | None
    count: Output | None  # of the rows that are used
    masks: Output | None
    keypoints: Output | None

    @property
    def is_batched(self) -> bool:
        return len(self.boxes.shape) == 3


def _named(outputs: Sequence[Output], pattern: str) -> Output | None:
    return next((output for output in outputs if re.search(pattern, output.name, re.IGNORECASE)), None)


def _sort_lists(outputs: Sequence[Output], scores_name: str | None) -> _Lists | None:
    """Names, types and the graph tell labels from scores. Failing those, labels come first."""
    outputs = [output for output in outputs if not re.search("raw_|anchor", output.name)]
    tables = [output for output in outputs if len(output.shape) in (2, 3) and width_of(output) == 4]
    boxes = _named(tables, "box") or max(tables, key=lambda output: len(output.shape), default=None)
    if boxes is None:
        return None
    rows = boxes.shape[:-1]
    lists = [output for output in outputs if output.shape in (rows, (*rows, 1))]
    if not 0 < len(lists) <= 2:
        return None
    labels = _named(lists, "label|class(es|_?ids?)?$") or next(filter(is_whole, lists), None)
    scores = next((output for output in lists if output.name == scores_name), None) or _named(lists, "score|conf")
    scores = scores or next((output for output in lists[::-1] if output is not labels), lists[0])
    others = [output for output in outputs if output is not boxes and output not in lists]
    per_row = [output for output in others if len(output.shape) >= len(rows) + 2]
    return _Lists(
        boxes,
        scores,
        next((output for output in lists if output is not scores), None),
        next((output for output in others if len(output.shape) <= 2 and set(output.shape[1:]) <= {1}), None),
        _named(per_row, "mask"),
        _named([output for output in per_row if width_of(output) in (2, 3)], "keypoints"),
    )


class Lists(OutputFormat):
    name, title = "boxes-labels-scores", "lists of boxes, labels and scores"
    is_final = True

    def fit(self, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        if (lists := _sort_lists(facts.outputs, spec.output)) is None:
            return None
        points = lists.keypoints and lists.keypoints.shape[-2]
        return spec.replace(
            output=lists.scores.name,
            normalized=self.is_normalized(lists) if spec.normalized is None else spec.normalized,
            masks=lists.masks is not None,
            keypoint_shape=(spec.keypoint_shape or (points, 3)) if points else None,
        )

    def is_normalized(self, lists: _Lists) -> bool:
        is_gluoncv = len(lists.scores.shape) == 3  # whose boxes are cut from the middle of a table
        return not is_gluoncv and is_normalized(lists.boxes, None)

    def recognises(self, spec: TaskSpec, facts: ModelFacts) -> bool:
        lists = _sort_lists(facts.outputs, spec.output)
        assert lists
        is_named = lists.labels is not None and (lists.boxes.value is None or _named([lists.boxes], "box") is not None)
        return len(facts.inputs) == 1 and (is_named or picks_rows(lists.boxes)) and self.is_own(lists, facts)

    def is_own(self, lists: _Lists, facts: ModelFacts) -> bool:
        return True

    def decode(self, d: Decoding) -> Candidates:
        lists = _sort_lists(d.outputs, d.spec.output)
        assert lists

        def read(output: Output) -> ir.Value:
            return d.read(output) if lists.is_batched else d.op("Unsqueeze", d.read(output), axes=[0])

        def read_list(output: Output) -> ir.Value:
            return d.column(value, 0) if len(sizes(value := read(output))) == 3 else value

        boxes, scores, extras = read(lists.boxes), read_list(lists.scores), {}
        if lists.count:  # the rows after it may hold anything
            numbers = [float(number) + 0.5 for number in range(sizes(scores)[1])]
            scores = d.op("Where", d.op("Less", numbers, d.op("Reshape", d.read(lists.count), [-1, 1])), scores, 0.0)
        if lists.keypoints:
            points = read(lists.keypoints)
            points = d.keypoints(d.op("Gather", points, [1, 0], axis=3)) if self.is_y_first else points
            extras[KEYPOINTS] = points if sizes(points)[3] == 3 else d.keypoints(points)
        if lists.masks and lists.masks.name == PROTOTYPES:
            extras |= {each.name: d.read(each) for each in d.outputs if each.name in (COEFFICIENTS, PROTOTYPES)}
        elif lists.masks and len(sizes(masks := read(lists.masks))) == 5:
            extras[MASKS] = d.op("Greater", d.op("Squeeze", masks, axes=[2]), 0.5)
        elif lists.masks:
            extras[BOX_MASKS] = masks
        labels = read_list(lists.labels) if lists.labels else d.op("Mul", scores, 0.0)
        return Candidates(
            d.op("Gather", boxes, [1, 0, 3, 2], axis=2) if self.is_y_first else boxes, scores, labels, extras
        )


class TorchvisionLists(Lists):
    name, title, has_background = "torchvision", "torchvision's boxes, labels and scores", True
    usual_preprocessing = Preprocessing(antialias=False)  # the model normalizes the pixels itself

    def is_normalized(self, lists: _Lists) -> bool:
        return False

    def is_own(self, lists: _Lists, facts: ModelFacts) -> bool:
        return not lists.is_batched and lists.labels is not None and lists.labels.name == "labels"


class TfliteLists(Lists):
    name, title, is_y_first = "tflite-ssd", "those of TFLite's detection post-processing", True
    usual_preprocessing = Preprocessing(antialias=False, mean=(127.5,), std=(127.5,))

    def is_normalized(self, lists: _Lists) -> bool:
        return bool(lists.count and lists.count.is_real) or is_normalized(lists.boxes, None)

    def is_own(self, lists: _Lists, facts: ModelFacts) -> bool:
        takes_nhwc = facts.image is not None and facts.image.layout == "NHWC"
        return lists.count is not None and (lists.count.is_real or takes_nhwc)


class TensorFlowLists(TfliteLists):
    name, title, has_background = "tensorflow", "those of TensorFlow's Object Detection API", True
    usual_preprocessing = Preprocessing(antialias=False, std=(1.0,))

    def is_own(self, lists: _Lists, facts: ModelFacts) -> bool:
        return lists.count is not None and "detection_boxes" in lists.boxes.name
