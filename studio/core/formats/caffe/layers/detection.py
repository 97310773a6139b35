"""SSD's PriorBox (anchors) and DetectionOutput (box decoding and NMS)."""

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe.layers.context import Converter, LayerContext
from studio.core.formats.caffe.prototxt import Message
from studio.core.formats.caffe_mxnet import patterns
from studio.core.formats.caffe_mxnet.network import Unsupported
from studio.core.formats.caffe_mxnet.patterns import fixed_size, fixed_sizes
from studio.core.model.builder import InvalidNode, Operand, check_allocation_size
from studio.core.passes.boxes import decode_boxes, nms, to_centres_and_sizes


def prior_box(layer: LayerContext) -> ir.Value:
    """The anchors depend only on sizes, so they become a constant."""
    settings, cells = layer.settings, np.array(fixed_sizes(layer.x, 2)[::-1])
    image = _width_and_height(settings, "img_size", "img")
    image = image if image.all() else np.array(fixed_sizes(layer.inputs[1], 2)[::-1])
    steps = _width_and_height(settings, "step", "step")
    steps = steps if steps.all() else image / cells
    check_allocation_size(*cells, len(_box_sizes(settings)), 8)
    grid = np.stack(np.meshgrid(*map(np.arange, cells)), axis=-1).reshape(-1, 1, 2)
    centres, halves = (grid + settings.number("offset", 0.5)) * steps, np.array(_box_sizes(settings)) / 2
    corners = np.concatenate([(centres - halves) / image, (centres + halves) / image], axis=-1).ravel()
    corners = corners.clip(0, 1) if settings.flag("clip") else corners
    variances = np.resize(settings.numbers("variance") or [0.1], corners.size)
    return layer.b.constant(np.array([[corners, variances]], np.float32), f"{layer.layer.name}_boxes")


def _width_and_height(settings: Message, both: str, stem: str) -> np.ndarray:
    return np.array([settings.number(f"{stem}_{axis}", settings.number(both, 0)) for axis in "wh"])


def _box_sizes(settings: Message) -> list[tuple[float, float]]:
    ratios, flip = [1.0], settings.flag("flip", True)
    for ratio in settings.numbers("aspect_ratio"):
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    max_sizes, sizes = settings.numbers("max_size"), []
    for at, side in enumerate(settings.numbers("min_size") or [settings.number("min_size")]):
        sizes.append((side, side))
        if max_sizes:
            sizes.append(((side * max_sizes[at]) ** 0.5,) * 2)
        sizes += [(side * ratio**0.5, side / ratio**0.5) for ratio in ratios[1:]]
    return sizes


def detection_output(layer: LayerContext) -> ir.Value:
    """Return rows of (image, class, score, four corners), best first in each image, zero-padded to a fixed shape."""
    settings, nms_param = layer.settings, layer.settings.child("nms_param")
    if len(layer.inputs) != 3:
        raise Unsupported(f"A DetectionOutput with {len(layer.inputs)} bottoms")
    if nms_param.number("eta", 1) != 1:
        raise Unsupported("An adaptive overlap threshold (eta)")
    images, priors = fixed_size(layer.x, 0), fixed_size(layer.inputs[2], 2) // 4
    classes = settings.integer("num_classes")
    by_prior = patterns.reshape(layer.b, layer.inputs[1], [images, priors, classes])
    candidates = _apply_limit(nms_param.integer("top_k", -1), priors)
    check_allocation_size(images, max(candidates, 1) * classes + settings.integer("keep_top_k", 0))
    labels = [label for label in range(classes) if label != settings.integer("background_label_id", 0)]
    groups = images * len(labels)

    by_class = layer.op("Transpose", by_prior, perm=[0, 2, 1])
    scores = layer.op("Reshape", layer.op("Gather", by_class, labels, axis=1), [groups, priors])
    scores, best = layer.b.ops("TopK", 2, scores, [candidates], axis=1)
    shared = settings.flag("share_location", True)
    stride = 1 if shared else classes
    boxes = layer.op("Reshape", _decode_locations(layer, images, priors, stride), [-1, 4])
    # The row of `boxes` for an image, a prior and a class.
    starts = np.arange(images)[:, None] * priors * stride + np.array(labels) * (not shared)
    rows = layer.op("Add", best if shared else layer.op("Mul", best, stride), starts.reshape(-1, 1).astype(np.int64))
    boxes = layer.op("Gather", boxes, rows)
    min_score = settings.number("confidence_threshold", float(np.finfo(np.float32).min))
    scores = nms(layer.b, boxes, scores, nms_param.number("nms_threshold", 0.3), min_score)
    return _detection_rows(layer, boxes, scores, images, labels)


def _apply_limit(limit: int, count: int) -> int:
    return count if limit < 0 else min(limit, count)


def _decode_locations(layer: LayerContext, images: int, priors: int, per_prior: int) -> ir.Value:
    coding = layer.settings.choice("code_type", ("CORNER", "CENTER_SIZE", "CORNER_SIZE"), "CORNER", first=1)
    if fixed_size(layer.inputs[2], 1) != 2:
        raise InvalidNode("Its third bottom does not hold prior boxes.")
    offsets = patterns.reshape(layer.b, layer.x, [images, priors, per_prior, 4])
    boxes, variances = layer.b.ops(
        "Split", 2, layer.op("Reshape", layer.inputs[2], [2, priors, 1, 4]), axis=0, split=[1, 1]
    )
    if not layer.settings.flag("variance_encoded_in_target"):
        offsets = layer.op("Mul", offsets, variances)
    if coding == "CORNER":
        return layer.op("Add", boxes, offsets)
    centres, sizes = to_centres_and_sizes(layer.b, boxes)
    if coding == "CORNER_SIZE":
        return layer.op("Add", boxes, layer.op("Mul", offsets, layer.op("Concat", sizes, sizes, axis=3)))
    return decode_boxes(layer.b, offsets, centres, sizes)


def _detection_rows(layer: LayerContext, boxes: ir.Value, scores: ir.Value, images: int, labels: list[int]) -> ir.Value:
    candidates = fixed_size(scores, 1)
    per_image = len(labels) * candidates
    kept, total = _apply_limit(layer.settings.integer("keep_top_k", -1), per_image), images * per_image
    ids = np.array([(image, label) for image in range(images) for label in labels], np.float32)
    columns: list[Operand] = [
        np.repeat(ids, candidates, axis=0),
        layer.op("Reshape", scores, [-1, 1]),
        layer.op("Reshape", boxes, [-1, 4]),
    ]
    table = layer.op("Concat", layer.op("Concat", *columns, axis=1), np.zeros((1, 7), np.float32), axis=0)
    best_scores, indices = layer.b.ops("TopK", 2, layer.op("Reshape", scores, [images, per_image]), [kept], axis=1)
    indices = layer.op("Add", indices, np.arange(images, dtype=np.int64).reshape(-1, 1) * per_image)
    found = layer.op("Greater", best_scores, -np.inf)
    indices = layer.op("Reshape", layer.op("Where", found, indices, total), [1, 1, -1])
    if images > 1:  # the empty rows of all images go to the end
        flags = layer.op("Reshape", layer.op("Cast", found, to=ir.DataType.FLOAT), [-1])
        indices = layer.op("Gather", indices, layer.b.ops("TopK", 2, flags, [images * kept], axis=0)[1], axis=2)
    if (padding := layer.settings.integer("keep_top_k", -1) - kept) > 0:
        indices = layer.op("Concat", indices, np.full((1, 1, images * padding), total, np.int64), axis=2)
    return layer.op("Gather", table, indices)


LAYERS: dict[str, Converter] = {"DetectionOutput": detection_output, "PriorBox": prior_box}
