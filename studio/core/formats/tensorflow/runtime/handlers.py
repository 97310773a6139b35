"""Translations that tf2onnx lacks. Importing this module enters them in its table."""

from typing import Any

import numpy as np
from tf2onnx import utils
from tf2onnx.handler import tf_op


def _adder(graph: Any) -> Any:
    return lambda op, *inputs: graph.make_node(op, list(inputs)).output[0]


def _constant(graph: Any, like: str, number: float) -> str:
    dtype = utils.map_onnx_to_numpy_type(graph.get_dtype(like))
    return str(graph.make_const(utils.make_name("constant"), np.array(number, dtype)).output[0])


def _replace(graph: Any, node: Any, op: str, *inputs: str) -> None:
    shapes, dtypes = node.output_shapes, node.output_dtypes
    graph.remove_node(node.name)
    graph.make_node(op, list(inputs), name=node.name, outputs=node.output, shapes=shapes, dtypes=dtypes)


@tf_op("BatchNormWithGlobalNormalization")
class FirstBatchNorm:
    """The batch normalization of the first Inception graphs."""

    @classmethod
    def version_7(cls, graph: Any, node: Any, **_: Any) -> None:
        add, (x, mean, variance, beta, gamma) = _adder(graph), node.input
        scale = add(
            "Reciprocal",
            add("Sqrt", add("Add", variance, _constant(graph, x, node.get_attr_value("variance_epsilon")))),
        )
        if node.get_attr_value("scale_after_normalization"):
            scale = add("Mul", scale, gamma)
        _replace(graph, node, "Add", add("Mul", x, scale), add("Sub", beta, add("Mul", mean, scale)))


@tf_op("Erfc")
class Erfc:
    """Keras 3 writes GELU with it."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        (x,) = node.input
        _replace(graph, node, "Sub", _constant(graph, x, 1), _adder(graph)("Erf", x))


@tf_op("Log1p")
class Log1p:
    @classmethod
    def version_7(cls, graph: Any, node: Any, **_: Any) -> None:
        (x,) = node.input
        _replace(graph, node, "Log", _adder(graph)("Add", x, _constant(graph, x, 1)))


@tf_op("Expm1")
class Expm1:
    @classmethod
    def version_7(cls, graph: Any, node: Any, **_: Any) -> None:
        (x,) = node.input
        _replace(graph, node, "Sub", _adder(graph)("Exp", x), _constant(graph, x, 1))
