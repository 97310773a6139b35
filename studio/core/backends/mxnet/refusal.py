"""Says what cannot be written as MXNet, in the source's own terms where the model came from Caffe."""

import onnx_ir as ir

from studio.core.formats.caffe_mxnet.cutting import cutting_advice, last_tensors_before
from studio.core.formats.caffe_mxnet.network import LAYER_TYPE_KEY
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, real_inputs
from studio.core.runtime import Layer

_MOST_LISTED = 12


def refusal(model: ir.Model, refused: list[tuple[ir.Node, str]]) -> StudioError:
    layer_of = _source_layers(model)
    reasons: dict[ir.Node, str] = {}
    for node, reason in refused:
        reasons.setdefault(layer_of[node], reason)
    listed = [
        f"{_name(node)} ({node.metadata_props.get(LAYER_TYPE_KEY, node.op_type)}{reason and ': '}{reason})"
        for node, reason in reasons.items()
    ]
    more = f", and {len(listed) - _MOST_LISTED} more" if len(listed) > _MOST_LISTED else ""
    tensors = [
        Layer(value.name or "", inputs=tuple(x.name or "" for x in node.inputs if x), node=_name(layer_of[node]))
        for node in model.graph
        for value in node.outputs
    ]
    outputs = [value.name or "" for value in model.graph.outputs]
    advice = cutting_advice(last_tensors_before({_name(node) for node in reasons}, tensors, outputs))
    if not all(TensorSpec.of(value).is_static for value in real_inputs(model)):
        advice = "Give the inputs fixed sizes (--input NAME=SHAPE), which settles many. " + advice
    if any("QuantizeLinear" in node.op_type.replace("Deq", "Q") for node, _ in refused):
        advice = "Convert the model as it was before it was quantized."
    return StudioError(f"These layers cannot be written as MXNet: {', '.join(listed[:_MOST_LISTED])}{more}.", advice)


def _source_layers(model: ir.Model) -> dict[ir.Node, ir.Node]:
    """A source's layer that became several nodes has the last one's name, and the others are "<layer>/<operator>"."""
    layers = {node.name: node for node in model.graph if LAYER_TYPE_KEY in node.metadata_props}
    return {node: layers.get(node.name) or layers.get(_name(node).rpartition("/")[0]) or node for node in model.graph}


def _name(node: ir.Node) -> str:
    return node.name or node.outputs[0].name or ""
