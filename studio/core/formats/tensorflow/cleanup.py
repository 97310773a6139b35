"""Cleans up tf2onnx's literal translation: simplifies it and moves it to NCHW."""

from collections.abc import Collection

import onnx_ir as ir

from studio.core.formats.channels_last import TO_NCHW, TO_NHWC
from studio.core.formats.tensorflow.layout import keep_channels_first
from studio.core.model import UniqueNames, opset_of
from studio.core.passes.opset import change_opset
from studio.core.steps.optimize.simplify import Simplify


def clean_up(model: ir.Model, nchw_inputs: Collection[str], opset: int | None, keep_layers: bool = False) -> ir.Model:
    for value in model.graph.inputs:
        if value.name in nchw_inputs:
            _make_input_nchw(model, value)
    # So that axes and pads are constants. A bias of zeros counts among the no-ops.
    Simplify(parts=["unused", "constants"] if keep_layers else ["unused", "no-ops", "constants"]).apply(model)
    keep_channels_first(model)
    (Simplify(parts=["unused", "constants", "chains"]) if keep_layers else Simplify()).apply(model)
    return model if opset in (None, opset_of(model)) else change_opset(model, opset) or model


def _make_input_nchw(model: ir.Model, value: ir.Value) -> None:
    names = UniqueNames(model)
    nhwc = ir.Value(name=names.new(f"{value.name}/channels_last"), type=value.type, shape=value.shape)
    value.replace_all_uses_with(nhwc)
    node = ir.node("Transpose", [value], {"perm": TO_NHWC}, outputs=[nhwc], name=names.new("channels_last"))
    model.graph.insert_before(model.graph[0], node)
    value.shape = value.shape and ir.Shape([value.shape[axis] for axis in TO_NCHW])
