"""Non-maximum suppression (NMS) and SSD's post-processing."""

from typing import Any

import numpy as np
import onnx_ir as ir
from flatbuffers import flexbuffers

from studio.core.formats.tflite.conversion import Conversion, Converter, Unconvertible
from studio.core.formats.tflite.network import Operator
from studio.core.passes.boxes import decode_boxes, split_boxes

POST_PROCESSING = "TFLite_Detection_PostProcess"


def rows_per_detection(op: Operator) -> int:
    settings = flexbuffers.Loads(op.custom_options)
    return 1 if settings.get("use_regular_nms") else int(settings["max_classes_per_detection"])


def _padded(c: Conversion, rows: ir.Value, count: ir.Value) -> ir.Value:
    """Pad `rows` with zeros up to `count` rows."""
    rank = len(rows.shape or ())
    missing = c.op("Sub", count, c.builder.sizes(rows, 0, 1))
    pads = c.op("Mul", missing, np.eye(2 * rank, dtype=np.int64)[rank])
    return c.op("Pad", rows, pads)


def _non_max_suppression(c: Conversion, op: Operator) -> None:
    if (sigma := op.optional(5)) and c.array(sigma).any():
        raise Unconvertible("ONNX has no soft suppression")
    boxes, scores, _, iou_threshold, threshold = map(c.real, op.inputs[:5])
    count = c.op("Reshape", c.index(op.inputs[2]), [1])
    limits = [c.op("Reshape", limit, [1]) for limit in (iou_threshold, threshold)]
    batched = c.op("Unsqueeze", boxes, axes=[0]), c.op("Unsqueeze", scores, axes=[0, 1])
    selected = c.op("Gather", c.op("NonMaxSuppression", *batched, count, *limits), 2, axis=1)
    c.put(op.outputs[0], _padded(c, selected, count))
    if sigma:
        c.put(op.outputs[1], _padded(c, c.op("Gather", scores, selected), count))
    c.put(op.outputs[-1], c.op("Size", selected))


def _post_process(c: Conversion, op: Operator) -> None:
    """Convert an SSD's last stage, whose outputs are the boxes, their classes, their scores and their count."""
    settings = flexbuffers.Loads(op.custom_options)
    b, priors = c.builder, op.inputs[2]
    centres, sizes = split_boxes(b, b.constant(c.array(priors)) if priors.read else c.real(priors))
    offsets = b.slice(c.real(op.inputs[0]), 2, 0, 4)  # keypoints may follow the box
    boxes = decode_boxes(b, c.op("Div", offsets, [float(settings[f"{key}_scale"]) for key in "yxhw"]), centres, sizes)
    # A column for the background may come before the classes.
    scores = b.slice(c.real(op.inputs[1]), 2, -settings["num_classes"], None)
    choose = _per_class_nms if settings.get("use_regular_nms") else _class_agnostic_nms
    anchors, classes, confidences, found = choose(c, boxes, scores, settings)
    count = settings["max_detections"] * settings["max_classes_per_detection"]
    columns = [c.op("Gather", c.op("Squeeze", boxes, axes=[0]), anchors), b.cast(classes, "f4"), confidences]
    for tensor, rows, tail in zip(op.outputs, columns, ([4], [], []), strict=False):
        c.put(tensor, c.op("Reshape", _padded(c, rows, b.constant([count])), [1, count, *tail]))
    c.put(op.outputs[3], found)


def _nms(c: Conversion, boxes: ir.Value, scores: ir.Value, limit: int, settings: dict[str, Any]) -> ir.Value:
    # LiteRT keeps a score that equals the threshold, and ONNX does not.
    threshold = np.nextafter(np.array([settings["nms_score_threshold"]], np.float32), np.float32(-np.inf))
    by_class = c.op("Transpose", scores, perm=[0, 2, 1])
    return c.op("NonMaxSuppression", boxes, by_class, [limit], [float(settings["nms_iou_threshold"])], threshold)


def _class_agnostic_nms(c: Conversion, boxes: ir.Value, scores: ir.Value, settings: dict[str, Any]) -> list[ir.Value]:
    top_k = min(settings["max_classes_per_detection"], settings["num_classes"])
    kept = _nms(c, boxes, c.op("ReduceMax", scores, axes=[2]), settings["max_detections"], settings)
    anchors = c.op("Gather", kept, [2], axis=1)
    rows = c.op("GatherND", c.op("Squeeze", scores, axes=[0]), anchors)
    confidences, classes = c.builder.ops("TopK", 2, rows, [top_k])
    columns = [c.op("Reshape", column, [-1]) for column in (c.op("Tile", anchors, [1, top_k]), classes, confidences)]
    return [*columns, c.builder.sizes(kept, 0, 1)]


def _per_class_nms(c: Conversion, boxes: ir.Value, scores: ir.Value, settings: dict[str, Any]) -> list[ir.Value]:
    kept = _nms(c, boxes, scores, settings.get("detections_per_class", 100), settings)
    found = c.op("Min", c.builder.sizes(kept, 0, 1), [settings["max_detections"]])
    kept_scores = c.op("GatherND", scores, c.op("Gather", kept, [0, 2, 1], axis=1))
    confidences, ranking = c.builder.ops("TopK", 2, kept_scores, found)
    best = c.op("Gather", kept, ranking)
    return [c.op("Gather", best, 2, axis=1), c.op("Gather", best, 1, axis=1), confidences, found]


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"), _non_max_suppression),
    POST_PROCESSING: _post_process,
}
