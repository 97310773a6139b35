"""Handlers for what tf2onnx lacks or gets wrong. Importing this module registers them, as tf2onnx requires."""

from typing import Any

import numpy as np
from onnx import TensorProto
from tf2onnx import shape_inference, utils
from tf2onnx.handler import tf_op

_guess_shape = shape_inference.infer_shape_for_op


def _shape_after_branches(op: Any) -> bool:
    """tf2onnx gives a branch of unknown shape the other's sizes. If that one is empty, it then folds the model away."""
    ranks = [tensor.shape.rank for tensor in op.inputs]
    if op.type != "Merge" or ranks.count(None) != 1 or any(tensor.op.type == "NextIteration" for tensor in op.inputs):
        return bool(_guess_shape(op))
    is_new = op.outputs[0].shape.rank is None
    op.outputs[0].set_shape([None] * max(rank or 0 for rank in ranks))
    return bool(is_new)


shape_inference.infer_shape_for_op = _shape_after_branches


def _node_maker(graph: Any) -> Any:
    return lambda op, *inputs: graph.make_node(op, list(inputs)).output[0]


def _constant(graph: Any, like: str, number: float) -> str:
    dtype = utils.map_onnx_to_numpy_type(graph.get_dtype(like))
    return str(graph.make_const(utils.make_name("constant"), np.array(number, dtype)).output[0])


def _replace(graph: Any, node: Any, op: str, *inputs: str) -> None:
    shapes, dtypes = node.output_shapes, node.output_dtypes
    graph.remove_node(node.name)
    graph.make_node(op, list(inputs), name=node.name, outputs=node.output, shapes=shapes, dtypes=dtypes)


@tf_op("BatchNormWithGlobalNormalization")
class LegacyBatchNorm:
    """The batch normalization of the first Inception graphs."""

    @classmethod
    def version_7(cls, graph: Any, node: Any, **_: Any) -> None:
        add, (x, mean, variance, beta, gamma) = _node_maker(graph), node.input
        epsilon = _constant(graph, x, node.get_attr_value("variance_epsilon"))
        scale = add("Reciprocal", add("Sqrt", add("Add", variance, epsilon)))
        if node.get_attr_value("scale_after_normalization"):
            scale = add("Mul", scale, gamma)
        _replace(graph, node, "Add", add("Mul", x, scale), add("Sub", beta, add("Mul", mean, scale)))


@tf_op("Erfc")
class Erfc:
    """Keras 3 writes GELU with it."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        (x,) = node.input
        _replace(graph, node, "Sub", _constant(graph, x, 1), _node_maker(graph)("Erf", x))


@tf_op("Log1p")
class Log1p:
    @classmethod
    def version_7(cls, graph: Any, node: Any, **_: Any) -> None:
        (x,) = node.input
        _replace(graph, node, "Log", _node_maker(graph)("Add", x, _constant(graph, x, 1)))


@tf_op("Expm1")
class Expm1:
    @classmethod
    def version_7(cls, graph: Any, node: Any, **_: Any) -> None:
        (x,) = node.input
        _replace(graph, node, "Sub", _node_maker(graph)("Exp", x), _constant(graph, x, 1))


@tf_op("Rank")
class Rank:
    @classmethod
    def version_7(cls, graph: Any, node: Any, **_: Any) -> None:
        add = _node_maker(graph)
        count = graph.make_node("Cast", [add("Size", add("Shape", *node.input))], {"to": TensorProto.INT32})
        _replace(graph, node, "Identity", *count.output)
