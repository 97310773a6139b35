"""Translates a frozen graph with tf2onnx, and records which TensorFlow tensor each ONNX tensor is.

tf2onnx's optimizers stay off: they change a tensor's layout under its old name, and leave no trace of it.
"""

import logging
from collections.abc import Collection
from typing import Any

import onnx
import onnx_ir as ir
import tensorflow as tf
from tf2onnx.tf_loader import clear_functions
from tf2onnx.tfonnx import process_tf_graph

from studio.core.formats.base import DEFAULT_OPSET
from studio.core.formats.tensorflow.worker.freezing import placeholder_for
from studio.core.formats.tensorflow.worker.graphs import GraphDef, import_graph
from studio.core.formats.tensorflow.worker_messages import Plan
from studio.core.jobs import StudioError
from studio.core.model import UniqueNames, all_nodes
from studio.core.model.origins import Origin, origin_of, set_origin

_NATIVE_OPSETS = range(13, 19)
LAST_RESORT = "Save the model again without these operators."


def translate(title: str, graph: GraphDef, plan: Plan, layers: Collection[str], opset: int | None) -> ir.Model:
    inputs = {spec.name: placeholder_for(plan.tensors[spec.name]) for spec in plan.inputs}
    outputs = list(dict.fromkeys(plan.tensors[name] for name in plan.outputs))
    loaded, errors = import_graph(graph), _FailedNodes()
    marker = _OriginMarker(loaded, layers, outputs)
    logging.getLogger("tf2onnx").addHandler(errors)
    try:
        with loaded.as_default():  # or its functions are entered in the process's own table, where names clash
            translated = process_tf_graph(
                loaded,
                opset=opset if opset in _NATIVE_OPSETS else DEFAULT_OPSET,
                input_names=list(inputs.values()),
                output_names=outputs,
                shape_override={inputs[spec.name]: [] for spec in plan.inputs if spec.shape == ()},
                use_default=[node.name for node in graph.node if node.op == "PlaceholderWithDefault"],
                custom_rewriter=[marker.mark],
            )
        model = ir.serde.deserialize_model(translated.make_model(""))
    except Exception as error:  # tf2onnx raises every kind
        where = f" at {errors.nodes[0]}" if errors.nodes else ""
        reason = str(error).partition(" = ")[0].replace("'{{node ", "").replace("}}", "")[:300].rstrip(".")
        raise StudioError(f"{title} cannot be converted{where}: {reason}.", LAST_RESORT, repr(error)) from error
    finally:
        logging.getLogger("tf2onnx").removeHandler(errors)
        clear_functions()
    if unknown := sorted({node.op_type for node in all_nodes(model) if not onnx.defs.has(node.op_type, node.domain)}):
        raise StudioError(
            f"{title} uses these operators in a way that cannot be converted: {', '.join(unknown)}.", LAST_RESORT
        )
    marker.record_origins(model)
    _name_interface(model, plan, inputs, outputs)
    model.graph.name, model.graph.doc_string = title, ""
    model.producer_name, model.producer_version = "Model Studio", ""
    for domain in set(model.opset_imports) - {node.domain for node in all_nodes(model)}:
        del model.opset_imports[domain]
    return model


class _FailedNodes(logging.Handler):
    """Collects the nodes that tf2onnx failed on, which it names only in its log."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.nodes: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Failed to convert node") and isinstance(record.args, tuple):
            self.nodes.append(str(record.args[0]))


class _OriginMarker:
    """Puts an Identity after each layer, once tf2onnx has matched its patterns and before it translates the nodes.

    Whatever a node is then translated to, the Identity's input is that layer in TensorFlow's layout.
    """

    def __init__(self, source: tf.Graph, layers: Collection[str], outputs: list[str]) -> None:
        self._operations = {operation.name: operation for operation in source.get_operations()}
        self._source, self._layers, self._outputs = source, layers, outputs
        self._marked: dict[str, str] = {}  # by the Identity's name

    def mark(self, graph: Any, nodes: list[Any]) -> list[Any]:
        if graph.parent_graph is not None or graph.outputs != self._outputs:
            return nodes
        for tensor in [tensor for node in nodes if not node.is_const() for tensor in node.output]:
            if tensor not in graph.outputs and (layer := self._layer_of(graph, tensor)):
                name = f"origin_marker_{len(self._marked)}"
                graph.insert_new_node_on_output("Identity", tensor, name=name)
                self._marked[name] = layer
        return list(graph.get_nodes())

    def _layer_of(self, graph: Any, tensor: str) -> str | None:
        """Find the tensor's layer. A pattern may have renamed it or reused its name; then its consumers identify it."""
        candidates = [tensor]
        for user in graph.find_output_consumers(tensor):
            operation = self._operations.get(user.name.partition("_raw_output_")[0])
            if user.output and user.output[0] in graph.outputs and user.type == "Identity":
                candidates.append(user.output[0])
            elif operation is not None and operation.type == user.type and len(operation.inputs) == len(user.input):
                candidates.append(operation.inputs[list(user.input).index(tensor)].name)
        shape = graph.get_shape(tensor)
        sizes = None if shape is None else [size if size >= 0 else None for size in shape]
        for candidate in candidates:
            if candidate in self._layers and self._source.get_tensor_by_name(candidate).shape.is_compatible_with(sizes):
                return candidate
        return None

    def record_origins(self, model: ir.Model) -> None:
        for node in model.graph:
            if (layer := self._marked.get(node.name or "")) and (value := node.inputs[0]):
                node.outputs[0].replace_all_uses_with(value)
                model.graph.remove(node, safe=True)
                producer, axes = value.producer(), None
                is_own_transpose = self._source.get_tensor_by_name(layer).op.type == "Transpose"
                if producer and producer.op_type == "Transpose" and not is_own_transpose and producer.inputs[0]:
                    value, axes = producer.inputs[0], tuple(producer.attributes.get_ints("perm") or ())
                if origin_of(value) is None:
                    set_origin(value, Origin(layer, axes))


def _name_interface(model: ir.Model, plan: Plan, inputs: dict[str, str], outputs: list[str]) -> None:
    graph, names = model.graph, UniqueNames(model)
    fed = {value.name: value for value in graph.inputs}
    graph.inputs.clear()
    for spec in plan.inputs:
        value = fed.get(inputs[spec.name]) or ir.Value(type=ir.TensorType(ir.DataType(_onnx_dtype(spec.dtype))))
        value.name, value.shape = spec.name, ir.Shape(spec.shape or ())
        graph.inputs.append(value)
    made = dict(zip(outputs, graph.outputs, strict=True))
    graph.outputs.clear()
    for name in plan.outputs:
        value = made[plan.tensors[name]]
        if value.is_graph_output():
            graph.append(ir.node("Identity", [value], name=names.new(name)))
            graph[-1].outputs[0].type, graph[-1].outputs[0].shape = value.type, value.shape
            value = graph[-1].outputs[0]
        value.name = name
        graph.outputs.append(value)
    for value in (value for node in all_nodes(model) for value in node.outputs if value.shape is not None):
        # tf2onnx makes up a name for every open size, which would hide that many of them are the batch.
        value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape or ()])


def _onnx_dtype(dtype: str) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(tf.as_dtype(dtype).as_numpy_dtype(0).dtype)
