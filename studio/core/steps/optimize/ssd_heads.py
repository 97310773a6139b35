"""Finds an SSD's raw offsets and scores, and measures the anchors (priors) that its graph decodes them with."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from studio.core.data.task_spec import TaskSpec
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, real_inputs
from studio.core.passes.matching import static_shape
from studio.core.runtime import OnnxEngine
from studio.core.tasks.detectors.ssd import SsdHeadsWithBackground, SsdRawHeads
from studio.core.tasks.detectors.structure import last_layers, leading_operator, operators, result_of
from studio.core.tasks.detectors.table import format_of, iou_threshold_of, without_format
from studio.core.tasks.facts import ModelFacts, Output, computing_node, is_last_layer

_TOLERANCE = 0.01  # of an anchor's size


@dataclass(frozen=True)
class SsdHeads:
    offsets: ir.Value  # of all anchors, joined
    logits: ir.Value
    corners: ir.Value  # the offsets, decoded
    nodes: list[ir.Node]  # from the last layers on

    @property
    def names(self) -> list[str]:
        return [self.offsets.name or "", self.logits.name or ""]

    @classmethod
    def find(cls, facts: ModelFacts) -> Self | None:
        nodes = list(dict.fromkeys(node for output in facts.outputs for node in output.head_nodes))
        joins = [_described(node.outputs[0]) for node in nodes if node.op_type == "Concat"]
        decoded = [each for each in joins if leading_operator(each) == "Sub" and "Exp" in operators(each)]
        corners = min(decoded, key=lambda each: len(each.head_nodes), default=None)
        raw = [each for each in joins if each.last_node and all(map(_is_raw, each.last_node.inputs))]
        if corners is None or len(raw) != 2 or set(last_layers(raw)) != set(last_layers(facts.outputs)):
            return None
        offsets, logits = sorted(raw, key=lambda each: last_layers([each]) != last_layers([corners]))
        values = [each.value for each in (offsets, logits, corners) if each.value and static_shape(each.value)]
        return cls(result_of(values[0]), result_of(values[1]), values[2], nodes) if len(values) == 3 else None

    def measure(self, spec: TaskSpec, facts: ModelFacts) -> TaskSpec:
        """The task for the cut model. It changes the model of `facts`, which must be a copy."""
        assert facts.model and facts.image_size
        count = _size(self.offsets) // 4
        order = [1, 0, 3, 2] if format_of(spec).is_y_first else [0, 1, 2, 3]
        probes = np.zeros((3, count, 4), np.float32)
        probes[1], probes[2] = 1, np.random.default_rng(0).uniform(-1, 1, (count, 4))
        cut = self._scoring(spec, count)
        boxes = [_centres_and_sizes(corners[:, order]) for corners in self._run(facts.model, probes)]
        in_pixels = boxes[0][:, :2].max() > 2  # the centres of the anchors themselves
        at_zero, at_one, at_random = np.array(boxes) / (np.tile(facts.image_size[::-1], 2) if in_pixels else 1)
        variances = np.median(_offsets(at_one, at_zero), axis=0)
        errors = _offsets(at_random, at_zero) - probes[2][:, order] * variances
        if not np.abs(errors).max() < _TOLERANCE:
            raise StudioError(
                "The model does not decode its boxes as SSD does, so its raw heads could not be read afterwards.",
                "To cut it all the same, use “Extract a part”.",
            )
        priors, factors = (tuple(each.astype(float).round(6).ravel().tolist()) for each in (at_zero, variances))
        return cut.replace(priors=priors, variances=factors, y_first=format_of(spec).is_y_first)

    def _scoring(self, spec: TaskSpec, anchor_count: int) -> TaskSpec:
        kinds = {node.op_type for node in self.nodes}
        is_softmax, is_done = "Softmax" in kinds, bool(operators(_described(self.logits)) & {"Sigmoid", "Softmax"})
        width = _size(self.logits) // anchor_count
        is_sliced = any(
            node.op_type == "Slice"
            and (static_shape(node.outputs[0]) or ())[1:] == (anchor_count, width - 1)
            and last_layers([_described(node.outputs[0])]) == last_layers([_described(self.logits)])
            for node in self.nodes
        )
        keeps_background = format_of(spec).has_background
        return without_format(spec).replace(
            decoder=(SsdHeadsWithBackground if keeps_background else SsdRawHeads).name,
            output=self.logits.name,
            class_count=width - ((is_softmax or is_sliced) and not keeps_background),
            activation="none" if is_done else "softmax" if is_softmax else "sigmoid",
            iou_threshold=iou_threshold_of(spec, self.nodes),
            normalized=True,
        )

    def _run(self, model: ir.Model, probes: np.ndarray) -> list[np.ndarray]:
        """The corners that the graph makes of each set of offsets."""
        shape = static_shape(self.offsets) or ()
        fed = ir.Value(name=f"{self.offsets.name}_fed", type=self.offsets.type, shape=self.offsets.shape)
        self.offsets.replace_all_uses_with(fed, replace_graph_outputs=True)
        model.graph.inputs.append(fed)
        model.graph.outputs.clear()
        model.graph.outputs.append(self.corners)
        RemoveUnusedNodesPass()(model)
        specs = [TensorSpec.of(value) for value in real_inputs(model)]
        blank = {
            spec.name: np.zeros(static_shape(value) or (), spec.dtype)
            for spec, value in zip(specs, real_inputs(model), strict=True)
        }
        with OnnxEngine(model, "the detector's decoding") as engine:
            feeds = [blank | {specs[-1].name: np.resize(probe, shape).astype(specs[-1].dtype)} for probe in probes]
            return [engine.run(each)[self.corners.name or ""].reshape(-1, 4)[: probes.shape[1]] for each in feeds]


def _described(value: ir.Value) -> Output:
    return Output.of(TensorSpec.of(value), value)


def _size(value: ir.Value) -> int:
    """For one image."""
    return math.prod((static_shape(value) or ())[1:])


def _is_raw(value: ir.Value | None) -> bool:
    node = computing_node(value)
    node = computing_node(node.inputs[0]) if node and node.op_type in ("Sigmoid", "Softmax") else node
    return node is not None and is_last_layer(node)


def _centres_and_sizes(corners: np.ndarray) -> np.ndarray:
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def _offsets(boxes: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """SSD's encoding of centres and sizes, before the variances."""
    with np.errstate(all="ignore"):
        return np.hstack([(boxes[:, :2] - priors[:, :2]) / priors[:, 2:], np.log(boxes[:, 2:] / priors[:, 2:])])
