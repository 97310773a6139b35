"""Operators that work along an axis."""

import numpy as np
import onnx_ir as ir

from studio.core.formats.channels_last import perm_without_axes
from studio.core.formats.tflite.builder import dtype_of, like
from studio.core.formats.tflite.conversion import Conversion, Converter, channels_first
from studio.core.formats.tflite.network import Operator
from studio.core.model.origins import MEAN_KEY

_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "SUM": "ReduceSum",
    "REDUCE_PROD": "ReduceProd",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_ALL": "ReduceMin",
}
_MIN_NORM = 1e-6


def _reduce(c: Conversion, op: Operator) -> None:
    x, order, keepdims = op.inputs[0], c.order(op.inputs[0]), op.option("keepDims")
    axes, value = sorted(set(c.axes(op.inputs[1], len(order)))), c.real(x, order)
    if value.dtype == ir.DataType.BOOL:
        value = c.builder.cast(value, np.int32)
    if op.kind == "MEAN" and axes == [1, 2] and order == channels_first(4) and dtype_of(value).kind == "f":
        mean = c.op("GlobalAveragePool", value)
        if x.quantization and (node := mean.producer()):
            node.metadata_props[MEAN_KEY] = "1"
        pooled = c.quantize(op.output, mean)
        return c.put_stored(op.output, pooled, order) if keepdims else c.put_stored(op.output, c.op("Flatten", pooled))
    if axes:
        value = c.op(_REDUCTIONS[op.kind], value, axes=sorted(map(order.index, axes)), keepdims=keepdims)
    return c.put(op.output, value, order if keepdims else perm_without_axes(order, axes))


def _arg_reduce(c: Conversion, op: Operator) -> None:
    x, order = op.inputs[0], c.order(op.inputs[0])
    (axis,) = c.axes(op.inputs[1], len(order))
    value = c.real(x, order)
    value = c.builder.cast(value, np.int32) if value.dtype == ir.DataType.BOOL else value
    found = c.op("ArgMax" if op.kind == "ARG_MAX" else "ArgMin", value, axis=order.index(axis), keepdims=0)
    c.put(op.output, found, perm_without_axes(order, [axis]))


def _softmax(c: Conversion, op: Operator) -> None:
    order = c.order(*op.inputs)
    value, beta = c.real(op.inputs[0], order), op.option("beta", 1.0)
    if beta != 1:
        value = c.op("Mul", value, like(value, beta))
    op_type = "Softmax" if op.kind == "SOFTMAX" else "LogSoftmax"
    c.put(op.output, c.op(op_type, value, axis=order.index(len(order) - 1)), order)


def _l2_normalize(c: Conversion, op: Operator) -> None:
    order = c.order(*op.inputs)
    value = c.real(op.inputs[0], order)
    norm = c.op("Max", c.op("ReduceL2", value, axes=[order.index(len(order) - 1)]), like(value, _MIN_NORM))
    c.put(op.output, c.op("Div", value, norm), order, op.option("fusedActivationFunction"))


def _cumsum(c: Conversion, op: Operator) -> None:
    order = c.order(op.inputs[0])
    (axis,) = c.axes(op.inputs[1], len(order))
    settings = {"exclusive": op.option("exclusive"), "reverse": op.option("reverse")}
    c.put(op.output, c.op("CumSum", c.real(op.inputs[0], order), order.index(axis), **settings), order)


def _top_k(c: Conversion, op: Operator) -> None:
    count = c.op("Reshape", c.index(op.inputs[1]), [1])
    for tensor, value in zip(op.outputs, c.builder.ops("TopK", 2, c.real(op.inputs[0]), count), strict=True):
        c.put(tensor, value)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _arg_reduce),
    **dict.fromkeys(("SOFTMAX", "LOG_SOFTMAX"), _softmax),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "CUMSUM": _cumsum,
    "L2_NORMALIZATION": _l2_normalize,
    "TOPK_V2": _top_k,
}
