"""Face detectors whose anchors are fixed by their family: UltraFace, BlazeFace and YuNet."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from studio.core.data import Preprocessing
from studio.core.data.task_spec import TaskSpec
from studio.core.passes.boxes import decode_boxes, to_corners
from studio.core.tasks.detectors.base import KEYPOINTS, Candidates, Decoding, OutputFormat, Size, width_of
from studio.core.tasks.detectors.grids import cell_count, cells, grid_size
from studio.core.tasks.detectors.pairs import CornersAndScores, boxes_and_scores
from studio.core.tasks.detectors.structure import operators
from studio.core.tasks.detectors.yolo import yolox_boxes
from studio.core.tasks.facts import ModelFacts, Output

_FACE = ("face",)
_ULTRAFACE_SIDES = {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)}  # in pixels, by stride
_ULTRAFACE_VARIANCES = [0.1, 0.1, 0.2, 0.2]
# Anchors for each cell, by stride: the short-range, the back-camera and the full-range model.
_BLAZEFACE_LAYOUTS = ({8: 2, 16: 6}, {16: 2, 32: 6}, {4: 1})
_YUNET_STRIDES = (8, 16, 32)


class UltraFace(CornersAndScores):
    name, title, iou_threshold, class_names = "ultraface", "UltraFace's", 0.3, _FACE
    usual_preprocessing = Preprocessing(antialias=False, mean=(127.0,), std=(128.0,))

    def fit(self, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        found, size = boxes_and_scores(facts.outputs), facts.image_size
        rows = size and sum(cell_count(size, [stride]) * len(sides) for stride, sides in _ULTRAFACE_SIDES.items())
        if not (found and rows and found[1].shape[1:] == (rows, 2)):
            return None
        return spec.replace(output=found[1].name, class_count=1, normalized=True)


class RawUltraFace(UltraFace):
    name, title = "ultraface-raw", "UltraFace's, before decoding"

    def are_own(self, boxes: Output) -> bool:
        return operators(boxes) <= {"Conv", "Concat", "Add"}

    def corners(self, d: Decoding, boxes: ir.Value) -> ir.Value:
        centres, spans = [], []
        for stride, sides in _ULTRAFACE_SIDES.items():
            corners, _ = cells(d.size, [stride])
            centres.append(((corners / stride + 0.5) / grid_size(d.size, stride)[::-1]).repeat(len(sides), 0))
            spans.append(np.tile(np.array(sides)[:, None] / d.size[::-1], (len(corners), 1)))
        priors = (d.b.constant(np.concatenate(each).clip(0, 1), dtype=np.float32) for each in (centres, spans))
        return decode_boxes(d.b, d.op("Mul", boxes, _ULTRAFACE_VARIANCES), *priors)


def _tables(outputs: Sequence[Output], width: int) -> list[Output]:
    """Those of that width, from the finest grid to the coarsest."""
    found = [output for output in outputs if len(output.shape) == 3 and width_of(output) == width and output.shape[1]]
    return sorted(found, key=lambda output: -(output.shape[1] or 0))


def _rows(tables: Sequence[Output]) -> list[int]:
    return [output.shape[1] or 0 for output in tables]


def _read(d: Decoding, tables: Sequence[Output]) -> ir.Value:
    return d.concat([d.read(output) for output in tables], 1)


class BlazeFace(OutputFormat):
    name, title, iou_threshold, class_names = "blazeface", "BlazeFace's", 0.3, _FACE
    usual_preprocessing = Preprocessing(letterbox="centre", pad_value=0, antialias=False, mean=(127.5,), std=(127.5,))

    def fit(self, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        boxes, scores = _tables(facts.outputs, 16), _tables(facts.outputs, 1)
        if not (facts.image_size and _rows(boxes) == _rows(scores) and 2 * len(boxes) == len(facts.outputs)):
            return None
        fitted = spec.replace(class_count=1, keypoint_shape=(6, 2), normalized=False)
        return fitted if _blazeface_layout(boxes, facts.image_size) else None

    def recognises(self, spec: TaskSpec, facts: ModelFacts) -> bool:
        return not operators(*facts.outputs) & {"Sigmoid", "Softmax", "Mul"}

    def decode(self, d: Decoding) -> Candidates:
        boxes = _tables(d.outputs, 16)
        layout = _blazeface_layout(boxes, d.size).items()
        anchors = np.concatenate(
            [(cells(d.size, [stride])[0] + stride / 2).repeat(count, 0) for stride, count in layout]
        )
        table = _read(d, boxes)
        corners = to_corners(d.b, d.op("Add", d.columns(table, 0, 2), anchors), d.columns(table, 2, 2))
        points = d.op("Add", d.reshape(d.columns(table, 4), -1, 6, 2), anchors[:, None])
        scores = d.op("Sigmoid", _read(d, _tables(d.outputs, 1)))
        return Candidates(corners, scores, extras={KEYPOINTS: d.keypoints(points)})


def _blazeface_layout(boxes: Sequence[Output], size: Size) -> dict[int, int]:
    for layout in _BLAZEFACE_LAYOUTS:
        if sum(cell_count(size, [stride]) * count for stride, count in layout.items()) == sum(_rows(boxes)):
            return layout
    return {}


class YuNet(OutputFormat):
    """For each grid a class score, an objectness, a box and five points."""

    name, title, iou_threshold, class_names = "yunet", "YuNet's", 0.3, _FACE
    usual_preprocessing = Preprocessing(
        letterbox="top-left", pad_value=0, antialias=False, channel_order="BGR", std=(1.0,)
    )

    def fit(self, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        if len(facts.outputs) != 12 or not (size := facts.image_size):
            return None
        rows = [math.prod(grid_size(size, stride)) for stride in _YUNET_STRIDES]
        scores, boxes, points = (_rows(_tables(facts.outputs, width)) for width in (1, 4, 10))
        fits = scores[::2] == scores[1::2] == boxes == points == rows
        return spec.replace(class_count=1, keypoint_shape=(5, 2), normalized=False) if fits else None

    def decode(self, d: Decoding) -> Candidates:
        corners, strides = cells(d.size, _YUNET_STRIDES)
        boxes = yolox_boxes(d, _read(d, _tables(d.outputs, 4)), d.b.constant(corners), d.b.constant(strides))
        factors = _tables(d.outputs, 1)
        scores = d.op("Sqrt", d.op("Mul", _read(d, factors[::2]), _read(d, factors[1::2])))
        shifts = d.op("Mul", d.reshape(_read(d, _tables(d.outputs, 10)), -1, 5, 2), strides[:, None])
        return Candidates(boxes, scores, extras={KEYPOINTS: d.keypoints(d.op("Add", shifts, corners[:, None]))})
