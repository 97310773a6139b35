"""Adds a detector's decoder to its own graph."""

from dataclasses import replace
from functools import cache

import onnx_ir as ir
from pydantic import Field

from studio.core.data.task_spec import TaskSpec, set_task
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, UniqueNames
from studio.core.model.specs import format_shape
from studio.core.passes.opset import raise_opset
from studio.core.passes.rewriter import Rewriter, rewriting
from studio.core.steps.base import Change
from studio.core.steps.optimize.base import MatchedNames, Rewrite
from studio.core.tasks import record_task, task_of
from studio.core.tasks.detectors.base import BOXES, COEFFICIENTS, KEYPOINTS, LABELS, PROTOTYPES, SCORES, Decoding
from studio.core.tasks.detectors.decoder import MAX_DETECTIONS, MIN_SCORE, OPSET, as_float32, decode
from studio.core.tasks.detectors.lists import Lists
from studio.core.tasks.detectors.table import format_of
from studio.core.tasks.facts import ModelFacts, Output, set_image_size

_OUTPUT_NAMES = (BOXES, SCORES, LABELS, KEYPOINTS, COEFFICIENTS, PROTOTYPES)


class AddDecoding(Rewrite):
    """Builds the decoding of the boxes and the removal of duplicates (NMS) into a detector. It then gives a fixed
    number of boxes in the input's pixels, with their scores and labels, the best first."""

    id = "add-decoding"
    title = "Add decoding and NMS"
    effect = "changes"

    min_score: float = Field(
        MIN_SCORE, ge=0, lt=1, title="Lowest score", description="Boxes that score less get a score of 0."
    )
    iou_threshold: float | None = Field(
        None,
        gt=0,
        le=1,
        title="Overlap (IoU)",
        description="Boxes of one class that overlap by more are one object. If empty, the task's own.",
    )
    max_detections: int = Field(
        MAX_DETECTIONS, ge=1, le=3000, title="Most boxes", description="The number of rows in each output."
    )

    def find(self, rewriter: Rewriter) -> list[MatchedNames]:
        outputs = [value.name or "" for value in rewriter.model.graph.outputs]
        return [outputs] if _needs_decoding(task_of(rewriter.model)) else []

    def apply(self, model: ir.Model) -> Change:
        spec, facts = record_task(model), ModelFacts.of(model)
        if spec.decoder and not _needs_decoding(spec):
            raise StudioError("The model gives its final boxes already.", "Leave this step out.")
        if not (spec.decoder and facts.image and facts.image_size):
            raise StudioError(
                "The model is not known as a detector.", "If it is one, set its task and its output format first."
            )
        spec = spec.replace(iou_threshold=self.iou_threshold or spec.iou_threshold)
        set_image_size(model, facts.image, facts.image_size)
        raise_opset(model, OPSET)
        _free_names(model)
        with rewriting(model) as rewriter:
            rewriter.infer_all(for_good=True)
            names = self._append(rewriter, spec, facts)
        lists = spec.replace(decoder=Lists.name, output=SCORES, normalized=False, activation=None, priors=None)
        set_task(model, lists.replace(evidence="the decoding that was added to it"))
        summary = f"Added decoding{' and NMS' if format_of(spec).iou_threshold else ''}: it gives {', '.join(names)}"
        if None in facts.image.fixed_sizes:
            fixed = next(value for value in model.graph.inputs if value.name == facts.image.spec.name)
            summary += f", for an input of {format_shape(TensorSpec.of(fixed).shape)}"
        return Change(summary, tuple(names))

    def _append(self, rewriter: Rewriter, spec: TaskSpec, facts: ModelFacts) -> list[str]:
        graph, outputs = rewriter.model.graph, []
        for known, value in zip(facts.outputs, graph.outputs, strict=True):
            batch = (facts.image and facts.image.fixed_sizes[0]) or 1
            if not known.shape or None in known.shape[1:]:
                raise StudioError(f"The shape of “{known.name}” is not known.", "Set the input's shape first.")
            value.shape = ir.Shape([batch, *known.shape[1:]])
            outputs.append(replace(known, shape=value.shape.numpy(), value=value))
        end = ir.Node("", "Identity", [graph.outputs[0]])  # new nodes go in front of it
        graph.append(end)
        rewriter.insert_at(end)
        rewriter.scope = "decoding"
        assert facts.image_size
        read = cache(lambda output: _real_values(rewriter, output))
        decoding = Decoding(rewriter, spec, outputs, facts.image_size, read)
        results = decode(decoding, rewriter.constant([self.min_score]), self.max_detections)
        graph.outputs.clear()
        for name, value in results.items():
            rewriter.output(value, name)
        rewriter.prune(end, *(node for output in outputs if output.value and (node := output.value.producer())))
        return list(results)


def _needs_decoding(spec: TaskSpec) -> bool:
    return spec.decoder is not None and not format_of(spec).is_final


def _real_values(rewriter: Rewriter, output: Output) -> ir.Value:
    assert output.value
    node = output.value.producer()
    if node and node.op_type == "QuantizeLinear":
        return rewriter.op("DequantizeLinear", output.value, *node.inputs[1:])
    if "float" not in output.dtype:
        raise StudioError(
            f"“{output.name}” holds integers, and their scale is not known.", "Add the decoding before quantizing."
        )
    return as_float32(rewriter, output.value)


def _free_names(model: ir.Model) -> None:
    """Rename the tensors that have the name of a new output."""
    names = UniqueNames(model)
    for value in (value for node in model.graph for value in node.outputs if value.name in _OUTPUT_NAMES):
        value.name = names.new(f"raw_{value.name}")
