"""Moves a model to another version of ONNX's operators."""

import re

import numpy as np
import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from studio.core.jobs import StudioError
from studio.core.model import all_nodes, constant_of, opset_of, pack
from studio.core.model.builder import InvalidNode
from studio.core.model.io.skeleton import from_proto
from studio.core.passes import activations
from studio.core.passes.downgrade_opset import older_form_rule
from studio.core.passes.matching import attribute, operand
from studio.core.passes.rewriter import Match, Rewriter, rewriting, rule

NEWEST_OPSET = onnx.defs.onnx_opset_version() - 1  # ONNX Runtime takes up a new one a release later
_SPELLED_OUT = {
    "Gelu": activations.decompose_gelu,
    "LayerNormalization": activations.decompose_layer_norm,
    "HardSwish": activations.decompose_hard_swish,
}


def change_opset(model: ir.Model, opset: int) -> ir.Model:
    """Changes `model` in place, and returns it. Its nodes and values may be new objects afterwards."""
    present = opset_of(model)
    if opset == present:
        return model
    if model.functions:
        InlinePass()(model)
    try:
        (_raise if opset > present else _lower)(model, opset)
    except (
        InvalidNode,
        RuntimeError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        reason = error.message if isinstance(error, StudioError) else re.sub(r"^.*failed: ", "", str(error).strip())
        raise StudioError(
            f"The model cannot be moved from opset {present} to {opset}. {reason.rstrip('.')}.",
            "Choose a version nearer to the present one.",
        ) from error
    model.opset_imports[""] = opset
    model.opset_imports.pop("ai.onnx", None)
    needed = max(4, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)]))
    model.ir_version = max(needed, model.ir_version) if opset > present else needed
    return model


def raise_opset(model: ir.Model, at_least: int) -> None:
    change_opset(model, max(at_least, opset_of(model)))


def _lower(model: ir.Model, opset: int) -> None:
    """By our own rules: ONNX's converter has few ways down."""
    with rewriting(model) as editor:
        editor.run([each for operator, each in _SPELLED_OUT.items() if not onnx.defs.has(operator, opset)])
        missing = {
            node.op_type for node in editor.nodes() if not node.domain and not onnx.defs.has(node.op_type, opset)
        }
        restating = older_form_rule(editor.opset, missing)
        editor.move_to_opset(opset)
        editor.run([restating], once=True)


def _raise(model: ir.Model, opset: int) -> None:
    with rewriting(model) as editor:
        editor.infer_all()  # the converter needs every shape that can be known
    skeleton = pack(model)
    proto = onnx.version_converter.convert_version(onnx.ModelProto.FromString(skeleton.proto), opset)
    records = {node.outputs[0].name: node.metadata_props for node in all_nodes(model) if node.outputs}
    converted = from_proto(proto, skeleton.files)
    for node in all_nodes(converted):
        node.metadata_props.update(records.get(node.outputs[0].name, {}))
    for new, old in zip(converted.graph.outputs, model.graph.outputs, strict=True):
        new.shape = old.shape or new.shape
    had_first_resize = opset_of(model) == 10 and any(node.op_type == "Resize" for node in all_nodes(model))
    model.graph = converted.graph
    if had_first_resize:
        with rewriting(model) as editor:
            editor.run([_shrinking_as_at_opset_10], once=True)


@rule("Resize")
def _shrinking_as_at_opset_10(node: ir.Node, editor: Rewriter) -> Match | None:
    """There ONNX Runtime rounds up to the nearest row along an axis that shrinks, and down along one that grows."""
    scales = constant_of(operand(node, 2))
    if attribute(node, "mode", "nearest") != "nearest" or scales is None or not np.any(1 / scales[scales < 1] % 1):
        return None

    def build() -> ir.Value:
        shrunk = editor.like(node, *node.inputs[:2], np.minimum(scales, 1), nearest_mode="ceil")
        return editor.like(node, shrunk, node.inputs[1], np.maximum(scales, 1)) if scales.max() > 1 else shrunk

    return Match([node], build)
