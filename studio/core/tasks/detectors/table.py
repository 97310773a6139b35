"""The table of output formats, and finding a model's in it."""

from collections.abc import Sequence

import onnx_ir as ir

from studio.core.data.task_spec import TaskSpec
from studio.core.tasks.detectors import faces, lists, pairs, poses, rows, ssd, yolo, yolo_heads
from studio.core.tasks.detectors.base import OutputFormat
from studio.core.tasks.detectors.structure import constant
from studio.core.tasks.facts import ModelFacts

# Asked in this order: a family before the general form that it shares with others.
_IN_ORDER: list[OutputFormat] = [
    poses.MoveNet(),
    pairs.RtDetr(),
    pairs.RtDetrRows(),
    rows.CaffeRows(),
    rows.MxnetRows(),
    rows.YoloV7Rows(),
    rows.YoloRows(),
    yolo.YoloX(),
    yolo.DecodedYoloX(),
    yolo.YoloV8(),
    yolo.YoloV5(),
    yolo_heads.YoloXHeads(),
    yolo_heads.YoloV8Heads(),
    yolo_heads.YoloV5Heads(),
    faces.BlazeFace(),
    faces.YuNet(),
    faces.UltraFace(),
    faces.RawUltraFace(),
    lists.TensorFlowLists(),
    lists.TfliteLists(),
    lists.TorchvisionLists(),
    lists.Lists(),
    pairs.Detr(),
    pairs.CornersAndScores(),
    pairs.CentresAndScores(),
    poses.HeatMaps(),
    ssd.SsdRawHeads(),
    ssd.SsdHeadsWithBackground(),
]
FORMATS = {each.name: each for each in _IN_ORDER}


def format_of(spec: TaskSpec) -> OutputFormat:
    return FORMATS[spec.decoder or ""]


def fit_format(spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
    """Complete `spec` with its own format while the outputs fit that, and otherwise with the one that they show."""
    if facts.image is None or not facts.outputs:
        return None
    if (stated := FORMATS.get(spec.decoder or "")) and (fitted := stated.fit(spec, facts)):
        return fitted
    if not yolo.has_upright_boxes(facts):
        return None
    if spec.decoder:  # an edit has changed the outputs
        spec = without_format(spec)
    for each in _IN_ORDER:
        if (fitted := each.fit(spec, facts)) and each.recognises(fitted, facts):
            return fitted.replace(decoder=each.name, evidence=spec.evidence or each.evidence(fitted))
    return None


def iou_threshold_of(spec: TaskSpec, head_nodes: Sequence[ir.Node]) -> float:
    """That of the NMS which the model gets: its graph's, the user's, or its format's. With 1, nothing is suppressed."""
    own = [constant(node.inputs[3]) for node in head_nodes if node.op_type == "NonMaxSuppression" and node.inputs[3:]]
    in_graph = round(float(own[0].max()), 6) if own and own[0] is not None else None
    return in_graph or spec.iou_threshold or format_of(spec).iou_threshold or 1.0


def without_format(spec: TaskSpec) -> TaskSpec:
    """What stays true of a detector when its outputs get another form."""
    return TaskSpec(
        kind=spec.kind, anchors=spec.anchors, keypoint_shape=spec.keypoint_shape, iou_threshold=spec.iou_threshold
    )
