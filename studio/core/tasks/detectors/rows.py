"""One table of final detections, each row with a box, a score and a class, from a model that leaves no duplicates."""

from collections.abc import Sequence

import onnx_ir as ir

from studio.core.data import Preprocessing
from studio.core.data.task_spec import TaskSpec
from studio.core.tasks.detectors.base import Candidates, Decoding, OutputFormat, width_of
from studio.core.tasks.detectors.structure import constant, is_normalized, operators, picks_rows, yolo_anchors
from studio.core.tasks.detectors.yolo import (
    ULTRALYTICS,
    extra_width,
    is_from_ultralytics,
    prototypes_of,
    read_extras,
    with_extras,
)
from studio.core.tasks.facts import ModelFacts, Output


class Rows(OutputFormat):
    columns: tuple[str, ...]  # "box" is four of them
    ranks: tuple[int, ...] = (2, 3)
    normalized: bool | None = None  # None where only the graph tells
    has_extras = False
    is_final = True

    def table(self, outputs: Sequence[Output]) -> Output | None:
        others = [output for output in outputs if not (self.has_extras and output is prototypes_of(outputs))]
        return others[0] if len(others) == 1 and len(others[0].shape) in self.ranks and others[0].is_real else None

    def fit(self, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        table, prototypes = self.table(facts.outputs), prototypes_of(facts.outputs)
        spec = with_extras(spec, facts, prototypes) if self.has_extras else spec.replace(keypoint_shape=None)
        if table is None or width_of(table) != len(self.columns) + 3 + extra_width(spec, prototypes):
            return None
        normalized = is_normalized(table, self.normalized if spec.normalized is None else spec.normalized)
        count = len(facts.class_names) if is_from_ultralytics(facts) else None
        return spec.replace(class_count=count or None, normalized=normalized)

    def recognises(self, spec: TaskSpec, facts: ModelFacts) -> bool:
        return len(facts.inputs) == 1 and "NonMaxSuppression" in operators(*facts.outputs)

    def decode(self, d: Decoding) -> Candidates:
        output = self.table(d.outputs)
        assert output
        table = d.read(output)
        if len(output.shape) != 3:
            table = d.op("Unsqueeze", table, axes=[0]) if len(output.shape) == 2 else d.op("Squeeze", table, axes=[1])
        starts = {name: at + 3 * (at > self.columns.index("box")) for at, name in enumerate(self.columns)}
        scores = d.column(table, starts["score"])
        if "image" in starts:  # the rows of a whole batch are in one list
            is_first = d.op("Less", d.op("Abs", d.column(table, starts["image"])), 0.5)
            scores = d.op("Where", is_first, scores, 0.0)
        boxes = self.corners(d, d.columns(table, starts["box"], 4))
        return Candidates(
            boxes, scores, d.column(table, starts["class"]), read_extras(d, table, prototypes_of(d.outputs))
        )

    def corners(self, d: Decoding, boxes: ir.Value) -> ir.Value:
        return boxes


class CaffeRows(Rows):
    name, title = "caffe-ssd", "those of SSD's DetectionOutput"
    columns, ranks, normalized, has_background = ("image", "class", "score", "box"), (3, 4), True, True

    def recognises(self, spec: TaskSpec, facts: ModelFacts) -> bool:
        table = facts.outputs[0]
        return table.shape[:-2] == (1, 1) if table.value is None else super().recognises(spec, facts)


class MxnetRows(Rows):
    name, title = "mxnet-ssd", "those of MXNet's MultiBoxDetection"
    columns, normalized = ("class", "score", "box"), True

    def recognises(self, spec: TaskSpec, facts: ModelFacts) -> bool:
        """It fills the rows that it does not use with -1."""
        node = facts.outputs[0].last_node
        filling = constant(node.inputs[-1]) if node and node.op_type in ("Pad", "Where") else None
        return super().recognises(spec, facts) and filling is not None and bool((filling == -1).all())


class YoloV7Rows(Rows):
    name, title = "yolov7-nms", "YOLOv7's, after NMS"
    columns, ranks, normalized, usual_preprocessing = ("image", "box", "class", "score"), (2,), False, ULTRALYTICS


class YoloRows(Rows):
    name, title = "yolo-end-to-end", "YOLO's, end to end or after NMS"
    columns, has_extras = ("box", "score", "class"), True

    def fit(self, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        fitted, table = super().fit(spec, facts), self.table(facts.outputs)
        if not (fitted and table):
            return None
        return fitted.replace(anchors=spec.anchors or yolo_anchors(table, facts.image_size))

    def recognises(self, spec: TaskSpec, facts: ModelFacts) -> bool:
        return len(facts.inputs) == 1 and picks_rows(*facts.outputs)

    def preprocessing(self, spec: TaskSpec, facts: ModelFacts) -> Preprocessing | None:
        """Other families give such rows too."""
        is_yolo = is_from_ultralytics(facts) or spec.anchors or {"Softmax", "Sigmoid"} <= operators(*facts.outputs)
        return ULTRALYTICS if is_yolo else None
