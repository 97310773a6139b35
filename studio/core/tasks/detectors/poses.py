"""Models that give keypoints first of all: MoveNet, and heat maps of one person."""

import numpy as np
import onnx_ir as ir

from studio.core.data import Preprocessing
from studio.core.data.task_spec import TaskSpec
from studio.core.tasks.detectors.base import KEYPOINTS, Candidates, Decoding, OutputFormat, sizes
from studio.core.tasks.detectors.heads import channels_of, has_channels_last, read_map
from studio.core.tasks.detectors.structure import operators
from studio.core.tasks.facts import ModelFacts
from studio.core.tasks.maps import map_layout

_JOINTS = 17  # COCO's


def _one_object(d: Decoding, points: ir.Value) -> Candidates:
    """The box is that around the points, and the score is their mean."""
    positions = d.columns(points, 0, 2)
    boxes = d.concat([d.op(extreme, positions, axes=[2], keepdims=0) for extreme in ("ReduceMin", "ReduceMax")], 2)
    return Candidates(boxes, d.op("ReduceMean", d.columns(points, 2), axes=[2], keepdims=0), extras={KEYPOINTS: points})


class MoveNet(OutputFormat):
    """y, x and a score for each joint. The model for several people adds a box and its score to each row."""

    name, title, class_names = "movenet", "MoveNet's", ("person",)
    usual_preprocessing = Preprocessing(letterbox="centre", pad_value=0, antialias=False, std=(1.0,))

    def fit(self, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        shape = facts.outputs[0].shape if len(facts.outputs) == 1 else ()
        fits = shape[1:] == (1, _JOINTS, 3) or shape[1:] == (6, 3 * _JOINTS + 5)
        return spec.replace(class_count=1, keypoint_shape=(_JOINTS, 3), normalized=True) if fits else None

    def recognises(self, spec: TaskSpec, facts: ModelFacts) -> bool:
        return facts.model is None or bool(operators(*facts.outputs) & {"ArgMax", "TopK"})

    def decode(self, d: Decoding) -> Candidates:
        table = d.read(d.outputs[0])
        if len(sizes(table)) == 4:
            return _one_object(d, d.op("Gather", table, [1, 0, 2], axis=3))
        points = d.op("Gather", d.reshape(d.columns(table, 0, 3 * _JOINTS), -1, _JOINTS, 3), [1, 0, 2], axis=3)
        rest = d.columns(table, 3 * _JOINTS)
        return Candidates(d.op("Gather", rest, [1, 0, 3, 2], axis=2), d.columns(rest, 4), extras={KEYPOINTS: points})


class HeatMaps(OutputFormat):
    """A map for each keypoint, whose peak is its place."""

    name, title = "heat-maps", "heat maps of keypoints"

    def fit(self, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        if len(facts.outputs) != 1 or len((output := facts.outputs[0]).shape) != 4 or not output.is_real:
            return None
        if (layout := map_layout(output, facts, has_channels_last([output], spec, facts))) is None:
            return None
        shape = (layout.channels, 3)
        return spec.replace(class_count=1, keypoint_shape=shape, channels_last=layout.channels_last, normalized=False)

    def recognises(self, spec: TaskSpec, facts: ModelFacts) -> bool:
        """A segmenter's output has the same form, so it takes the name, COCO's joints, or the word of the user."""
        output = facts.outputs[0]
        layout = map_layout(output, facts, spec.channels_last)
        is_usual = layout and (layout.channels, layout.scale) == (_JOINTS, 1 / 4) and not facts.class_names
        return (
            spec.kind == "keypoints"
            or "heatmap" in output.name.lower()
            or bool(is_usual and output.last_operator == "Conv")
        )

    def decode(self, d: Decoding) -> Candidates:
        output = d.outputs[0]
        height, width = (size or 1 for size in (output.shape[1:3] if d.spec.channels_last else output.shape[2:]))
        count = channels_of(output, d.spec.channels_last)
        maps = d.op("Transpose", read_map(d, output), perm=[0, 2, 1])
        peaks, cells = d.b.ops("TopK", 2, maps, [1], axis=2)
        places = d.concat([d.op("Mod", cells, width), d.op("Div", cells, width)], 2)

        def neighbours(step: int) -> ir.Value:
            beside = d.op("Clip", d.op("Add", cells, [step, step * width]), 0, height * width - 1)
            return d.op("GatherElements", maps, beside, axis=2)

        # A quarter of a cell towards the higher neighbour, as the models' own evaluation does.
        nudges = d.op("Mul", d.op("Sign", d.op("Sub", neighbours(1), neighbours(-1))), 0.25)
        places = d.op("Add", d.op("Cast", places, to=ir.DataType.FLOAT), nudges)
        positions = d.op("Mul", places, np.array([d.size[1] / width, d.size[0] / height], np.float32))
        return _one_object(d, d.reshape(d.concat([positions, d.op("Clip", peaks, 0.0, 1.0)], 2), 1, count, 3))
