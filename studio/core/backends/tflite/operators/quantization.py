"""QuantizeLinear and DequantizeLinear."""

from dataclasses import replace

import numpy as np

from studio.core.backends.tflite.context import Context, Converter, dtype_of
from studio.core.backends.tflite.graph import FLOAT, INT8, INT16, MOVEMENT, UINT8, Tensor
from studio.core.backends.tflite.layouts import View
from studio.core.backends.unsupported import CannotEmit
from studio.core.formats.tflite.network import Quantization


def _qparams(c: Context) -> Quantization | None:
    """None unless they are constant, with one pair for the tensor or for each index of an axis."""
    if not c.is_constant(1) or (c.has(2) and not c.is_constant(2)) or c.attr("block_size"):
        return None
    scale = c.constant(1).astype(FLOAT).ravel()
    zero_point = c.constant(2).astype(np.int64).ravel() if c.has(2) else np.zeros(scale.size, np.int64)
    return Quantization(scale, zero_point, c.view().order.index(c.axis(1)) if scale.size > 1 else 0)


def _is_native(qparams: Quantization | None, dtype: np.dtype) -> bool:
    """Whether TFLite has computed tensors of this kind."""
    if qparams is None or qparams.per_channel or qparams.scale[0] <= 0:
        return False
    return dtype in (INT8, UINT8) or (dtype == INT16 and not qparams.zero_point.any())


def _setting(c: Context, index: int) -> Tensor:
    """The scale or the zero point as floats that broadcast over the tensor."""
    if c.attr("block_size"):
        raise CannotEmit("TFLite has no scales for blocks")
    setting, order = c.graph.cast(c.tensor(index), FLOAT), c.view().order
    if setting.shape in ((), (1,)):
        return c.graph.reshape(setting, ())
    return c.graph.reshape(setting, (*setting.shape, *[1] * (len(order) - 1 - order.index(c.axis(1)))))


def _quantize(c: Context) -> View:
    graph, view, qparams, dtype = c.graph, c.view(), _qparams(c), dtype_of(c.node.outputs[0])
    x = graph.cast(view.tensor, FLOAT)
    if qparams and x.is_constant:
        shape = [-1 if axis == qparams.axis and qparams.per_channel else 1 for axis in range(len(x.shape))]
        steps = np.rint(x.values() / qparams.scale.reshape(shape)) + qparams.zero_point.reshape(shape)
        return replace(view, tensor=graph.constant(steps.clip(np.iinfo(dtype).min, np.iinfo(dtype).max), dtype, x.name))
    if _is_native(qparams, dtype):
        result = graph.op("QUANTIZE", x, dtype=dtype)
        result.quantization = qparams
        return replace(view, tensor=result)
    steps = graph.op("ROUND", graph.binary("DIV", x, _setting(c, 1)))
    steps = graph.binary("ADD", steps, _setting(c, 2)) if c.has(2) else steps
    return replace(view, tensor=graph.cast(graph.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype))


def _dequantize(c: Context) -> View:
    graph, view, qparams = c.graph, c.view(), _qparams(c)
    x = view.tensor
    if qparams and x.data is not None:
        packed = replace(x, quantization=qparams)
        return replace(view, tensor=Tensor(x.shape, FLOAT, c.node.outputs[0].name or "", packed=packed))
    if qparams and _is_native(qparams, x.dtype) and _label(c, x, qparams):
        return replace(view, tensor=graph.op("DEQUANTIZE", x, dtype=FLOAT))
    steps = graph.cast(x, FLOAT)
    is_centred = not c.has(2) or (qparams and not qparams.zero_point.any())
    steps = steps if is_centred else graph.binary("SUB", steps, _setting(c, 2))
    return replace(view, tensor=graph.binary("MUL", steps, _setting(c, 1)))


def _label(c: Context, x: Tensor, qparams: Quantization) -> bool:
    """In ONNX the reader of integers says what they mean, and in TFLite the tensor does. False if readers disagree."""
    if x.quantization:
        return x.quantization.is_like(qparams)
    chain, producers = [x], c.graph.producers()
    while (op := producers.get(chain[-1])) and op.kind in MOVEMENT:
        chain.append(op.inputs[0])
    known = [tensor.quantization for tensor in chain if tensor.quantization]
    if chain[-1].is_constant or not all(each.is_like(qparams) for each in known):
        return False
    for tensor in chain:
        tensor.quantization = qparams
    return True


OPERATORS: dict[str, Converter] = {"DequantizeLinear": _dequantize, "QuantizeLinear": _quantize}
