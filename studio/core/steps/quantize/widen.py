"""Turns a float16 model into a float32 one that takes and gives the same types."""

import onnx_ir as ir

from studio.core.model import all_nodes, real_inputs, store_array
from studio.core.passes.rewriter import rewriting

_HALF = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_FLOAT = ir.DataType.FLOAT


def widen_to_float32(model: ir.Model) -> None:
    ends = {value: value.dtype for value in (*real_inputs(model), *model.graph.outputs) if value.dtype in _HALF}
    for graph in model.graphs():
        for value in graph.initializers.values():
            if value.const_value is not None and value.const_value.dtype in _HALF:
                value.const_value, value.type = _widened(value.const_value), ir.TensorType(_FLOAT)
        for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
            if value.dtype in _HALF:  # a new type, since copies of the model share the old one
                value.type = ir.TensorType(_FLOAT) if isinstance(value.type, ir.TensorType) else None
    for node in all_nodes(model):
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in _HALF:
                node.attributes[name] = ir.AttrTensor(name, _widened(attribute.value))
            elif name in ("to", "dtype", "output_datatype") and attribute.value in _HALF:
                node.attributes[name] = ir.AttrInt64(name, _FLOAT)
    if ends:
        _cast_at_the_ends(model, ends)


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return store_array(tensor.numpy().astype("float32"), tensor.name)


def _cast_at_the_ends(model: ir.Model, ends: dict[ir.Value, ir.DataType]) -> None:
    graph = model.graph
    for value, dtype in ends.items():
        if value.is_graph_input():
            value.type = ir.TensorType(dtype)
    with rewriting(model) as rewriter:
        for value, dtype in ends.items():
            uses, name = value.uses(), value.name
            rewriter.insert_at(graph[0])
            if value.is_graph_input():
                wide = rewriter.op("Cast", value, to=_FLOAT, out=f"{name}_float32")
                for node, index in uses:
                    node.replace_input_with(index, wide)
            else:
                value.name = rewriter.new_name(f"{name}_float32")
                graph.outputs[graph.outputs.index(value)] = narrow = rewriter.op("Cast", value, to=dtype)
                narrow.name = name
    graph.sort()
