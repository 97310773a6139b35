"""A table of boxes beside a table of class scores: decoded SSDs, and DETR with its relatives."""

from collections.abc import Sequence

import onnx_ir as ir

from studio.core.data import Preprocessing
from studio.core.data.options import SCALINGS
from studio.core.data.task_spec import TaskSpec
from studio.core.tasks.detectors.base import Candidates, Decoding, OutputFormat, sizes, width_of
from studio.core.tasks.detectors.rows import Rows
from studio.core.tasks.detectors.structure import has_operator, is_normalized, leading_operator, operators, picks_rows
from studio.core.tasks.detectors.yolo import table_of
from studio.core.tasks.facts import ModelFacts, Output

_STRETCHED = Preprocessing(antialias=False)


def boxes_and_scores(outputs: Sequence[Output], scores_name: str | None = None) -> tuple[Output, Output] | None:
    """Two tables of equally many rows. Transformers may give their hidden states as well."""
    tables = [output for output in outputs if output.name in ("logits", "pred_boxes")]
    tables = tables if len(tables) == 2 else list(outputs)
    if len(tables) != 2:
        return None

    def is_scores(output: Output) -> bool:
        return output.name == scores_name or (not scores_name and output.last_operator in ("Softmax", "Sigmoid"))

    boxes, scores = sorted(tables, key=lambda each: (width_of(each) != 4, "box" not in each.name, is_scores(each)))
    fits = boxes.shape[2:] in ((4,), (1, 4)) and len(scores.shape) == 3 and scores.shape[1] == boxes.shape[1]
    return (boxes, scores) if fits and width_of(scores) and boxes.is_real and scores.is_real else None


class Pair(OutputFormat):
    def tables(self, spec: TaskSpec, outputs: Sequence[Output]) -> tuple[Output, Output]:
        found = boxes_and_scores(outputs, spec.output)
        assert found
        return found

    def read(self, d: Decoding) -> tuple[ir.Value, ir.Value]:
        boxes, scores = map(d.read, self.tables(d.spec, d.outputs))
        return d.reshape(boxes, sizes(boxes)[1], 4), scores


class CornersAndScores(Pair):
    """Scores that end in a Softmax have the background first, and that is no class here."""

    name, title, iou_threshold = "corners-and-scores", "decoded boxes beside their scores", 0.45

    def fit(self, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        if (found := boxes_and_scores(facts.outputs, spec.output)) is None:
            return None
        boxes, scores = found
        width = width_of(scores)
        if scores.value is None:
            has_background = spec.class_count == width - 1
        else:
            has_background = leading_operator(scores) == "Softmax" and scores.last_operator != "Slice" and width > 1
        normalized = is_normalized(boxes, spec.normalized)
        return spec.replace(output=scores.name, class_count=width - has_background, normalized=normalized)

    def recognises(self, spec: TaskSpec, facts: ModelFacts) -> bool:
        boxes, scores = self.tables(spec, facts.outputs)
        return bool(operators(scores) & {"Sigmoid", "Softmax"}) and self.are_own(boxes)

    def are_own(self, boxes: Output) -> bool:
        """A left edge is a centre minus something."""
        return leading_operator(boxes) == "Sub"

    def corners(self, d: Decoding, boxes: ir.Value) -> ir.Value:
        return boxes

    def decode(self, d: Decoding) -> Candidates:
        boxes, scores = self.read(d)
        return Candidates(self.corners(d, boxes), d.columns(scores, sizes(scores)[2] - (d.spec.class_count or 0)))


class CentresAndScores(CornersAndScores):
    name, title = "centres-and-scores", "decoded centres and sizes beside their scores"

    def are_own(self, boxes: Output) -> bool:
        is_sized = bool(operators(boxes) & {"Exp", "Pow", "Softmax"}) and boxes.last_operator != "Add"
        return leading_operator(boxes) == "Add" and is_sized

    def corners(self, d: Decoding, boxes: ir.Value) -> ir.Value:
        return d.corners(boxes)


class Detr(Pair):
    """A softmax over the classes and a last one for no object; or, in its relatives, a sigmoid for each class."""

    name, title = "detr", "DETR's"

    def fit(self, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        if (found := boxes_and_scores(facts.outputs, spec.output)) is None:
            return None
        width, activation = width_of(found[1]), spec.activation
        if activation not in ("softmax", "sigmoid"):
            is_deformable = has_operator(facts, "GridSample")
            is_sigmoid = len(facts.class_names) == width if facts.class_names else is_deformable
            activation = "sigmoid" if is_sigmoid or width == 1 else "softmax"
        count = width - (activation == "softmax")
        return spec.replace(output=found[1].name, class_count=max(count, 1), activation=activation, normalized=True)

    def recognises(self, spec: TaskSpec, facts: ModelFacts) -> bool:
        boxes, logits = self.tables(spec, facts.outputs)
        are_fractions = boxes.name == "pred_boxes" or leading_operator(boxes) == "Sigmoid"
        is_dense = "Conv" in operators(logits) or logits.last_operator in ("Softmax", "Sigmoid")
        return are_fractions and not is_dense and not facts.takes_tokens

    def preprocessing(self, spec: TaskSpec, facts: ModelFacts) -> Preprocessing | None:
        """Its relatives differ among themselves."""
        return Preprocessing(**SCALINGS["imagenet"]) if spec.activation == "softmax" else None

    def decode(self, d: Decoding) -> Candidates:
        boxes, logits = self.read(d)
        scores = d.b.softmax(logits, -1) if d.spec.activation == "softmax" else d.probabilities(logits)
        return Candidates(d.corners(boxes), d.columns(scores, 0, d.spec.class_count))


def _is_rt_detr(facts: ModelFacts) -> bool:
    return facts.metadata.get("head") == "RTDETRDecoder" or has_operator(facts, "GridSample")


class RtDetr(OutputFormat):
    """Ultralytics' export, with the boxes and the scores in one table."""

    name, title, usual_preprocessing = "rt-detr", "RT-DETR's", _STRETCHED

    def fit(self, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        table = table_of(facts.outputs)
        return spec.replace(class_count=width_of(table) - 4, normalized=True) if table and width_of(table) > 4 else None

    def recognises(self, spec: TaskSpec, facts: ModelFacts) -> bool:
        table = facts.outputs[0]
        is_joined = table.last_node is not None and table.last_operator == "Concat" and len(table.last_node.inputs) == 2
        return is_joined and leading_operator(table) == "Sigmoid" and _is_rt_detr(facts)

    def decode(self, d: Decoding) -> Candidates:
        output = table_of(d.outputs)
        assert output
        return Candidates(d.corners(d.columns(table := d.read(output), 0, 4)), d.columns(table, 4))


class RtDetrRows(Rows):
    name, title, usual_preprocessing = "rt-detr-rows", "RT-DETR's best rows", _STRETCHED
    columns, normalized = ("box", "score", "class"), True

    def recognises(self, spec: TaskSpec, facts: ModelFacts) -> bool:
        return picks_rows(*facts.outputs) and leading_operator(facts.outputs[0]) == "Sigmoid" and _is_rt_detr(facts)

    def corners(self, d: Decoding, boxes: ir.Value) -> ir.Value:
        return d.corners(boxes)
