"""The heads of GluonCV's detectors and of MXNet's own SSD."""

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe_mxnet.network import Unsupported
from studio.core.formats.caffe_mxnet.patterns import END, fixed_size, fixed_sizes, rank_of
from studio.core.formats.mxnet.operators.context import Converter, NodeContext
from studio.core.model.builder import check_allocation_size, shape_of
from studio.core.passes.boxes import decode_boxes, gather_rows, nms, split_boxes, to_centres_and_sizes, to_corners


def box_nms(op: NodeContext) -> ir.Value:
    """Return the rows that survive NMS, best first; the others become -1."""
    node, (count, columns) = op.node, fixed_sizes(op.x, rank_of(op.x) - 2)
    in_format, out_format = (node.choice(key, "corner", "center") for key in ("in_format", "out_format"))
    if in_format != out_format:
        raise Unsupported("Changing the boxes' format")
    rows = op.x if rank_of(op.x) == 3 else op.op("Reshape", op.x, [-1, count, columns])
    min_score, class_column = node.number("valid_thresh", 0), node.integer("id_index", -1)
    scores = op.op("Gather", rows, node.integer("score_index", 1), axis=2)
    if class_column >= 0 and (background := node.integer("background_id", -1)) >= 0:
        classes = op.op("Gather", rows, class_column, axis=2)
        scores = op.op("Where", op.op("Equal", classes, float(background)), -np.inf, scores)
    scores, rows = _top_rows(op, scores, rows, node.integer("topk", -1))
    start = node.integer("coord_start", 2)
    boxes = op.op("Slice", rows, [start], [start + 4], [2])
    if in_format == "center":
        boxes = to_corners(op.b, *split_boxes(op.b, boxes))
    if class_column >= 0 and not node.flag("force_suppress"):
        boxes = _offset_by_class(op, boxes, op.op("Slice", rows, [class_column], [class_column + 1], [2]))
    scores = nms(op.b, boxes, scores, node.number("overlap_thresh", 0.5), min_score)
    y = _pack_rows(op, scores, rows, count)
    return y if rank_of(op.x) == 3 else op.op("Reshape", y, [-1, *fixed_sizes(op.x, 1)])


def _top_rows(op: NodeContext, scores: ir.Value, rows: ir.Value, limit: int) -> tuple[ir.Value, ir.Value]:
    count = fixed_size(scores, 1)
    scores, indices = op.b.ops("TopK", 2, scores, [min(limit, count) if limit > 0 else count], axis=1)
    return scores, gather_rows(op.b, rows, indices)


def _offset_by_class(op: NodeContext, boxes: ir.Value, classes: ir.Value) -> ir.Value:
    """Offset each class's boxes so that only boxes of one class can overlap, which makes NMS per class."""
    span = op.op("Mul", op.op("ReduceMax", op.op("Abs", boxes), axes=[1, 2]), 2.0)
    return op.op("Add", boxes, op.op("Mul", classes, span))


def _pack_rows(op: NodeContext, scores: ir.Value, rows: ir.Value, count: int) -> ir.Value:
    scores, rows = _top_rows(op, scores, rows, -1)
    kept = op.op("Where", op.op("Unsqueeze", op.op("Greater", scores, -np.inf), axes=[2]), rows, -1.0)
    padding = count - fixed_size(scores, 1)
    y = op.op("Pad", kept, pads=[0, 0, 0, 0, padding, 0], constant_value=-1.0) if padding else kept
    y.shape = ir.Shape([shape_of(scores)[0], count, fixed_size(rows, 2)])
    return y


def multibox_prior(op: NodeContext) -> ir.Value:
    node, (height, width) = op.node, fixed_sizes(op.x, 2)
    sizes, ratios = node.numbers("sizes") or [1.0], np.sqrt(node.numbers("ratios") or [1.0])
    steps, offsets = node.numbers("steps") or [-1.0, -1.0], node.numbers("offsets") or [0.5, 0.5]
    steps = steps if min(steps) > 0 else [1 / height, 1 / width]
    shapes = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    check_allocation_size(height, width, len(shapes), 4)
    half_sizes = np.array([(size * height / width * ratio, size / ratio) for size, ratio in shapes]) / 2
    grid = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).reshape(-1, 1, 2)
    centres = (grid + offsets[::-1]) * steps[::-1]
    boxes = np.concatenate([centres - half_sizes, centres + half_sizes], axis=-1).reshape(1, -1, 4).astype(np.float32)
    return op.b.constant(boxes.clip(0, 1) if node.flag("clip") else boxes)


def multibox_detection(op: NodeContext) -> ir.Value:
    """Return rows of (class, score, four corners), best first. A suppressed row stays in place, as class -1."""
    node, (probabilities, offsets, anchors) = op.node, op.inputs
    count, variances = fixed_size(probabilities, 2), node.numbers("variances") or [0.1, 0.1, 0.2, 0.2]
    objects = op.op("Slice", probabilities, [1], [END], [1])
    scores = op.op("ReduceMax", objects, axes=[1], keepdims=False)
    classes = op.op("Cast", op.op("ArgMax", objects, axis=1, keepdims=False), to=ir.DataType.FLOAT)
    scaled = op.op("Mul", op.op("Reshape", offsets, [0, count, 4]), variances)
    boxes = decode_boxes(op.b, scaled, *to_centres_and_sizes(op.b, anchors))
    boxes = op.op("Clip", boxes, 0.0, 1.0) if node.flag("clip", True) else boxes
    rows = op.op("Concat", *(op.op("Unsqueeze", column, axes=[2]) for column in (classes, scores)), boxes, axis=2)
    scores, rows = _top_rows(op, scores, rows, node.integer("nms_topk", -1))
    classes, rest = op.b.ops("Split", 2, rows, axis=2, split=[1, 5])
    boxes = op.op("Slice", rest, [1], [5], [2])
    boxes = boxes if node.flag("force_suppress") else _offset_by_class(op, boxes, classes)
    min_score = float(np.nextafter(np.float32(node.number("threshold", 0.01)), np.float32(-1)))
    kept = nms(op.b, boxes, scores, node.number("nms_threshold", 0.5), min_score)
    classes = op.op("Where", op.op("Unsqueeze", op.op("Greater", kept, -np.inf), axes=[2]), classes, -1.0)
    confident = op.op("Where", op.op("Greater", scores, min_score), scores, -np.inf)
    return _pack_rows(op, confident, op.op("Concat", classes, rest, axis=2), count)


def box_decode(op: NodeContext) -> ir.Value:
    node, (offsets, anchors) = op.node, op.inputs
    scaled = op.op("Mul", offsets, [node.number(f"std{at}", 1) for at in range(4)])
    if (limit := node.number("clip", -1)) > 0:
        scaled = op.op("Min", scaled, [np.inf, np.inf, limit, limit])
    split = to_centres_and_sizes if node.choice("format", "center", "corner") == "corner" else split_boxes
    return decode_boxes(op.b, scaled, *split(op.b, anchors))


def roi_align(op: NodeContext) -> ir.Value:
    node, (x, rois) = op.node, op.inputs
    if node.flag("position_sensitive"):
        raise Unsupported("Position-sensitive pooling")
    images, boxes = op.b.ops("Split", 2, rois, axis=1, split=[1, 4])
    # A region of image -1 is a gap in the list, whose result nothing uses.
    images = op.op("Cast", op.op("Reshape", op.op("Relu", images), [-1]), to=ir.DataType.INT64)
    height, width = node.integers("pooled_size")
    legacy_mode = "output_half_pixel" if op.b.opset >= 16 else None
    return op.op(
        "RoiAlign",
        x,
        boxes,
        images,
        output_height=height,
        output_width=width,
        spatial_scale=node.number("spatial_scale"),
        sampling_ratio=max(node.integer("sample_ratio", -1), 0),
        coordinate_transformation_mode="half_pixel" if node.flag("aligned") else legacy_mode,
    )


OPERATORS: dict[str, Converter] = {
    "_contrib_ROIAlign": roi_align,
    "_contrib_box_decode": box_decode,
    "_contrib_MultiBoxDetection": multibox_detection,
    "_contrib_MultiBoxPrior": multibox_prior,
    "_contrib_box_nms": box_nms,
    "_contrib_box_non_maximum_suppression": box_nms,
}
