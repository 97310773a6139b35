"""An SSD's raw offsets and scores. They can only be read with the anchors that were recorded when it was cut."""

import math
from collections.abc import Sequence

import numpy as np

from studio.core.data.task_spec import TaskSpec
from studio.core.passes.boxes import decode_boxes
from studio.core.tasks.detectors.base import Candidates, Decoding, OutputFormat, sizes
from studio.core.tasks.facts import ModelFacts, Output


def _offsets_and_logits(spec: TaskSpec, outputs: Sequence[Output]) -> list[Output]:
    """The offsets come first, unless the names or the sizes say otherwise."""
    return sorted(outputs, key=lambda output: (_size(output) != len(spec.priors or ()), output.name == spec.output))


def _size(output: Output) -> int:
    return math.prod(size or 0 for size in output.shape[1:])


class SsdRawHeads(OutputFormat):
    name, title, iou_threshold = "ssd-heads", "SSD's raw heads", 0.45

    def fit(self, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        if not (spec.priors and spec.variances and len(facts.outputs) == 2 and len(spec.priors) % 4 == 0):
            return None
        offsets, logits = _offsets_and_logits(spec, facts.outputs)
        width, rest = divmod(_size(logits), len(spec.priors) // 4)
        fits = _size(offsets) == len(spec.priors) and not rest and width >= (spec.class_count or 1)
        count = spec.class_count or max(width - (spec.activation == "softmax" and not self.has_background), 1)
        return spec.replace(class_count=count, normalized=True) if fits else None

    def recognises(self, spec: TaskSpec, facts: ModelFacts) -> bool:
        return False

    def decode(self, d: Decoding) -> Candidates:
        priors = np.array(d.spec.priors, np.float32).reshape(-1, 4)
        offsets, logits = (d.reshape(d.read(each), len(priors), -1) for each in _offsets_and_logits(d.spec, d.outputs))
        offsets = d.op("Gather", offsets, [1, 0, 3, 2], axis=2) if d.spec.y_first else offsets
        scaled = d.op("Mul", offsets, np.array(d.spec.variances, np.float32))
        boxes = decode_boxes(d.b, scaled, d.b.constant(priors[:, :2]), d.b.constant(priors[:, 2:]))
        scores = d.b.softmax(logits, -1) if d.spec.activation == "softmax" else d.probabilities(logits)
        width = sizes(scores)[2]
        if self.has_background:
            return Candidates(boxes, d.op("Mul", scores, np.arange(width, dtype=np.float32).clip(0, 1)))
        return Candidates(boxes, d.columns(scores, width - (d.spec.class_count or width)))


class SsdHeadsWithBackground(SsdRawHeads):
    """For the families whose labels count the background as 0."""

    name, has_background = "ssd-heads-from-1", True
