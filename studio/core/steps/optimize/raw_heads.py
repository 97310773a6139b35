"""Cuts a detector back to the layers with weights that end it."""

from dataclasses import replace

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from studio.core.data import class_names_of, set_class_names
from studio.core.data.task_spec import TaskSpec, set_task
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec
from studio.core.model.formatting import plural
from studio.core.passes.rewriter import Rewriter, rewriting
from studio.core.steps.base import Change
from studio.core.steps.optimize.base import MatchedNames, Rewrite
from studio.core.steps.optimize.ssd_heads import SsdHeads
from studio.core.tasks import record_task, task_of
from studio.core.tasks.detectors.base import PROTOTYPES
from studio.core.tasks.detectors.structure import last_layers, result_of
from studio.core.tasks.detectors.table import FORMATS, format_of, iou_threshold_of, without_format
from studio.core.tasks.detectors.yolo_heads import RawHeads, YoloV5Heads
from studio.core.tasks.facts import ModelFacts, Output, at_image_size


class CutToHeads(Rewrite):
    """Removes a detector's decoding and NMS, which NPUs run badly or not at all, and ends it at its last convolutions.
    Its anchors and its format are recorded, so it is still tried and evaluated as before."""

    id = "cut-to-heads"
    title = "Cut a detector to its raw heads"
    effect = "changes"

    def find(self, rewriter: Rewriter) -> list[MatchedNames]:
        spec = task_of(rewriter.model)
        if (facts := _concrete_facts(rewriter.model, spec)) is None:
            return []
        if found := _yolo_heads(spec, facts):
            return [found[0]]
        return [ssd.names] if (ssd := SsdHeads.find(facts)) else []

    def apply(self, model: ir.Model) -> Change:
        spec = record_task(model)
        facts = _concrete_facts(model, spec)
        found = _yolo_heads(spec, facts) if facts else None
        if facts and not found and (ssd := SsdHeads.find(facts)):
            found = ssd.names, ssd.measure(spec, facts)
        if not found:
            raise StudioError(
                "The model has no decoding that can be cut off and done here instead.",
                "This step is for YOLO, YOLOX and SSD detectors. For another, use “Extract a part”.",
            )
        names, cut = found
        with rewriting(model) as rewriter:
            values = {value.name: value for node in model.graph for value in node.outputs}
            model.graph.outputs.clear()
            model.graph.outputs.extend(values[name] for name in names)
            RemoveUnusedNodesPass()(model)
            rewriter.infer_all(for_good=True)
        if format_of(cut).has_background and len(classes := class_names_of(model)) + 1 == cut.class_count:
            set_class_names(model, ["background", *classes])
        set_task(model, cut.replace(evidence="the decoding that was cut from it"))
        return Change(f"Cut the detector to {plural(len(names), 'raw output')}", tuple(names))


def _concrete_facts(model: ir.Model, spec: TaskSpec) -> ModelFacts | None:
    """Those of a copy in which every tensor has its shape, if the model is a detector that is not cut yet."""
    if spec.decoder is None or isinstance(format_of(spec), RawHeads):
        return None
    facts = ModelFacts.of(model)
    return (
        ModelFacts.of(at_image_size(model, facts.image, facts.image_size)) if facts.image and facts.image_size else None
    )


def _yolo_heads(spec: TaskSpec, facts: ModelFacts) -> tuple[list[str], TaskSpec] | None:
    """The names of the heads, level by level and with any mask prototypes last, and the task that reads them."""
    prototypes = [each for each in facts.outputs if spec.masks and (len(each.shape) == 4 or each.name == PROTOTYPES)]
    layers = last_layers([output for output in facts.outputs if output not in prototypes])
    heads = [Output.of(TensorSpec.of(value), value) for value in (result_of(layer.outputs[0]) for layer in layers)]
    heads.sort(key=lambda head: -((head.shape[2:] or (0,))[0] or 0))
    cut = replace(facts, outputs=[*heads, *prototypes])
    nodes = [node for output in facts.outputs for node in output.head_nodes]
    stated = without_format(spec).replace(class_count=spec.class_count, iou_threshold=iou_threshold_of(spec, nodes))
    for each in FORMATS.values():
        if not isinstance(each, RawHeads) or isinstance(each, YoloV5Heads) != bool(spec.anchors):
            continue
        if (fitted := each.fit(stated, cut)) is None or spec.class_count not in (None, fitted.class_count):
            continue
        # After NMS, the outputs no longer tell the family.
        if spec.decoder in each.cut_from or (format_of(spec).is_final and each.recognises(fitted, cut)):
            return [output.name for output in cut.outputs], fitted.replace(decoder=each.name)
    return None
