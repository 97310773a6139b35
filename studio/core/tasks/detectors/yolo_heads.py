"""YOLO cut to its raw heads, as NPUs want it: the last convolutions' maps, with none of the decoding."""

import math
from abc import abstractmethod

import numpy as np
import onnx_ir as ir

from studio.core.data.task_spec import TaskSpec
from studio.core.passes.boxes import split_boxes, to_corners
from studio.core.tasks.detectors.base import KEYPOINTS, Candidates, Decoding, OutputFormat, sizes
from studio.core.tasks.detectors.grids import cells
from studio.core.tasks.detectors.heads import Heads, has_channels_last, read_levels, sort_heads, take_positions
from studio.core.tasks.detectors.structure import kernel_shape, last_layers, layer_widths, operators
from studio.core.tasks.detectors.yolo import (
    MEGVII,
    ULTRALYTICS,
    DecodedYoloX,
    YoloV5,
    YoloV8,
    YoloX,
    extra_width,
    is_from_ultralytics,
    joint_scores,
    likely_rows,
    read_extras,
    with_extras,
    yolox_boxes,
)
from studio.core.tasks.facts import ModelFacts, Output

_USUAL_ANCHORS = {
    (8, 16, 32): "10 13 16 30 33 23  30 61 62 45 59 119  116 90 156 198 373 326",
    (8, 16, 32, 64): "19 27 44 40 38 94  96 68 86 152 180 137  140 301 303 264 238 542  436 615 739 380 925 792",
}
_BINS = 16  # of the distribution over each side's distance (DFL)
_HEAD_OPERATORS = {"Conv", "Add", "Mul", "Sigmoid", "Concat", "ReduceSum", "Clip"}
_COCO_KEYPOINTS = (17, 3)


class RawHeads(OutputFormat):
    usual_preprocessing = ULTRALYTICS
    cut_from: tuple[str, ...]  # the formats that are these heads with their decoding

    def fit(self, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        channels_last = has_channels_last(facts.outputs, spec, facts)
        if (heads := sort_heads(facts.outputs, facts.image_size, channels_last)) is None:
            return None
        spec = with_extras(spec, facts, heads.prototypes).replace(channels_last=channels_last, normalized=False)
        if facts.model or not spec.activation:
            spec = spec.replace(activation="none" if "Sigmoid" in operators(*heads.maps) else "sigmoid")
        return self.fit_heads(spec, heads, facts)

    def recognises(self, spec: TaskSpec, facts: ModelFacts) -> bool:
        """Heads end in 1x1 convolutions with no activation but a sigmoid, unlike a backbone's feature maps."""
        heads = sort_heads(facts.outputs, facts.image_size, spec.channels_last)
        assert heads
        layers = last_layers(heads.maps)
        has_silu = any(each.last_operator == "Mul" and "Sigmoid" in operators(each) for each in heads.maps)
        is_bare = operators(*heads.maps) <= _HEAD_OPERATORS and not has_silu
        is_pointwise = bool(layers) and all(kernel_shape(layer)[2:] == (1, 1) for layer in layers)
        return len(heads.levels) > 1 and is_bare and is_pointwise and self.recognises_heads(spec, heads, facts)

    def decode(self, d: Decoding) -> Candidates:
        heads = sort_heads(d.outputs, d.size, d.spec.channels_last)
        assert heads
        return self.decode_heads(d, heads)

    @abstractmethod
    def fit_heads(self, spec: TaskSpec, heads: Heads, facts: ModelFacts) -> TaskSpec | None: ...

    @abstractmethod
    def recognises_heads(self, spec: TaskSpec, heads: Heads, facts: ModelFacts) -> bool: ...

    @abstractmethod
    def decode_heads(self, d: Decoding, heads: Heads) -> Candidates: ...


class YoloV5Heads(RawHeads):
    name, title, iou_threshold = "yolov5-heads", "YOLOv5's raw heads", 0.6
    cut_from = (YoloV5.name,)

    def fit_heads(self, spec: TaskSpec, heads: Heads, facts: ModelFacts) -> TaskSpec | None:
        anchors = _anchors(spec, heads)
        if anchors is None or len(heads.widths) != 1 or heads.widths[0] % anchors.shape[1]:
            return None
        count = heads.widths[0] // anchors.shape[1] - 5 - heads.mask_width
        return spec.replace(class_count=count, keypoint_shape=None) if count > 0 else None

    def recognises_heads(self, spec: TaskSpec, heads: Heads, facts: ModelFacts) -> bool:
        """YOLOv3, v4 and v7-tiny have such heads too, after a LeakyRelu, with other anchors or another formula."""
        inputs = [Output("", (), value=layer.inputs[0]) for layer in last_layers(heads.maps)]
        is_darknet = any(each.last_operator == "LeakyRelu" for each in inputs) and not is_from_ultralytics(facts)
        return "Concat" not in operators(*heads.maps) and not is_darknet

    def evidence(self, spec: TaskSpec) -> str:
        return super().evidence(spec) + ("" if spec.anchors else "; it records no anchors, so the usual ones are used")

    def decode_heads(self, d: Decoding, heads: Heads) -> Candidates:
        anchors = _anchors(d.spec, heads)
        assert anchors is not None
        per_cell = anchors.shape[1]
        corners, strides = (each.repeat(per_cell, 0) for each in cells(d.size, list(heads.levels)))
        levels = np.searchsorted(list(heads.levels), strides[:, 0])
        priors = anchors[levels, np.arange(len(levels)) % per_cell]
        table = d.reshape(read_levels(d, heads, 0), len(levels), heads.widths[0] // per_cell)
        table, origins, steps, spans = likely_rows(
            d, table, *map(d.b.constant, (corners - strides / 2, strides, priors))
        )
        shifts, roots = split_boxes(d.b, d.op("Mul", d.probabilities(d.columns(table, 0, 4)), 2.0))
        centres = d.op("Add", d.op("Mul", shifts, steps), origins)
        boxes = to_corners(d.b, centres, d.op("Mul", d.op("Mul", roots, roots), spans))
        return Candidates(boxes, joint_scores(d, table), extras=read_extras(d, table, heads.prototypes))


def _anchors(spec: TaskSpec, heads: Heads) -> np.ndarray | None:
    """Levels x anchors x 2."""
    anchors = np.array(spec.anchors or _USUAL_ANCHORS.get(tuple(heads.levels), "").split(), np.float32)
    fits = anchors.size and anchors.size % (2 * len(heads.levels)) == 0
    return anchors.reshape(len(heads.levels), -1, 2) if fits else None


class YoloV8Heads(RawHeads):
    """One map for each level, or one each for boxes, scores and masks or keypoints. Rockchip adds the scores' sum."""

    name, title, iou_threshold = "yolov8-heads", "the raw heads of YOLOv8, 11 and later", 0.7
    cut_from = (YoloV8.name,)

    def fit_heads(self, spec: TaskSpec, heads: Heads, facts: ModelFacts) -> TaskSpec | None:
        if not (spec.masks or spec.keypoint_shape) and heads.widths[2:] == [math.prod(_COCO_KEYPOINTS)]:
            spec = spec.replace(keypoint_shape=_COCO_KEYPOINTS)
        extra = extra_width(spec, heads.prototypes)
        unnamed = [width for width in heads.widths if width != 4 * _BINS] + [heads.widths[0] - 4 * _BINS - extra]
        for count in (len(facts.class_names), spec.class_count or 0, *unnamed, 4 * _BINS):
            if _positions(heads.widths, count, extra):
                return spec.replace(class_count=count)
        return None

    def recognises_heads(self, spec: TaskSpec, heads: Heads, facts: ModelFacts) -> bool:
        widths = layer_widths(*heads.maps)
        return spec.class_count in widths and (4 * _BINS in widths or (4 in widths and is_from_ultralytics(facts)))

    def decode_heads(self, d: Decoding, heads: Heads) -> Candidates:
        count, extra = d.spec.class_count or 0, extra_width(d.spec, heads.prototypes)
        positions = _positions(heads.widths, count, extra) or []
        table = d.concat([read_levels(d, heads, position) for position in positions], 2)
        box_width = sizes(table)[2] - count - extra
        distances = d.columns(table, 0, box_width)
        if box_width > 4:
            chances = d.b.softmax(d.reshape(distances, -1, 4, _BINS), -1)
            distances = d.reshape(d.op("MatMul", chances, np.arange(_BINS, dtype=np.float32)[:, None]), -1, 4)
        corners, strides = cells(d.size, list(heads.levels))
        outwards, centres = strides * np.array([-1, -1, 1, 1], np.float32), corners + strides / 2
        boxes = d.op("Add", d.op("Mul", distances, outwards), np.tile(centres, 2))
        if not d.spec.keypoint_shape:
            extras = read_extras(d, table, heads.prototypes)
        elif box_width > 4:
            extras = {KEYPOINTS: _keypoints(d, table, corners, 2 * strides)}
        else:  # YOLO26 counts from the cell's centre
            extras = {KEYPOINTS: _keypoints(d, table, centres, strides)}
        return Candidates(boxes, d.probabilities(d.columns(table, box_width, count)), extras=extras)


def _positions(widths: list[int], count: int, extra: int) -> list[int] | None:
    """Where in a level the maps of the boxes, the scores and any extras are. Equal widths are taken in that order."""
    if count < 1:
        return None
    if len(widths) == 1:
        return [0] if widths[0] - count - extra in (4 * _BINS, 4) else None
    for box_width in (4 * _BINS, 4):
        left, wanted = dict(enumerate(widths)), [width for width in (box_width, count, extra) if width]
        taken = take_positions(left, wanted)
        if len(taken) == len(wanted) and list(left.values()) in ([], [1]):
            return taken
    return None


def _keypoints(d: Decoding, table: ir.Value, origins: np.ndarray, steps: np.ndarray) -> ir.Value:
    shape = d.spec.keypoint_shape or ()
    points = d.reshape(d.columns(table, sizes(table)[2] - math.prod(shape)), -1, *shape)
    positions = d.op("Add", d.op("Mul", d.columns(points, 0, 2), steps[:, None]), origins[:, None])
    return d.keypoints(positions, d.op("Sigmoid", d.columns(points, 2)) if sizes(points)[3] == 3 else None)


class YoloXHeads(RawHeads):
    """Each level has one map, or one each for boxes, objectness and class scores."""

    name, title, iou_threshold = "yolox-heads", "YOLOX's raw heads", 0.6
    usual_preprocessing = MEGVII
    cut_from = (YoloX.name, DecodedYoloX.name)

    def fit_heads(self, spec: TaskSpec, heads: Heads, facts: ModelFacts) -> TaskSpec | None:
        count = sum(heads.widths) - 5
        fits = count > 0 and sorted(heads.widths) in ([count + 5], sorted([4, 1, count]))
        return spec.replace(class_count=count) if fits and not (spec.masks or spec.keypoint_shape) else None

    def recognises_heads(self, spec: TaskSpec, heads: Heads, facts: ModelFacts) -> bool:
        return layer_widths(*heads.maps) == {4, 1, spec.class_count} and not is_from_ultralytics(facts)

    def decode_heads(self, d: Decoding, heads: Heads) -> Candidates:
        order = take_positions(dict(enumerate(heads.widths)), [4, 1, d.spec.class_count or 0]) or [0]
        table = d.concat([read_levels(d, heads, position) for position in order], 2)
        table, corners, strides = likely_rows(d, table, *map(d.b.constant, cells(d.size, list(heads.levels))))
        return Candidates(yolox_boxes(d, table, corners, strides), joint_scores(d, table))
