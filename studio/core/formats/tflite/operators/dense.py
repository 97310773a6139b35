"""Matrix products, and the weights and biases that convolutions share with them."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from studio.core.formats.tflite.builder import Order
from studio.core.formats.tflite.conversion import Constant, Conversion, Converter, Unconvertible, source_order
from studio.core.formats.tflite.network import Operator, Quantization, Tensor
from studio.core.passes.unsigned_weights import UNSIGNED_OFFSET, as_unsigned


def filter_of(c: Conversion, weights: Tensor, x: Tensor, order: Order, is_depthwise: bool = False) -> ir.Value:
    if _is_int8(x) and _is_int8(weights) and not is_depthwise:
        return _unsigned(c, weights, order)
    constant = c.constant(weights)
    is_hybrid = constant and weights.read and weights.quantization and not x.quantization
    if constant and is_hybrid and constant.array.dtype == np.uint8:
        # The first converters that quantized weights alone stored signed bytes under the unsigned type.
        qparams = constant.quantization and replace(constant.quantization, zero_point=np.zeros(1, np.int64))
        c.put_constant(weights, Constant(constant.array.view(np.int8), qparams))
    return c.real(weights, order)


def _is_int8(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.dtype == np.int8


def _unsigned(c: Conversion, tensor: Tensor, order: Order) -> ir.Value:
    """Return the real values of an int8 tensor, dequantized from uint8 so that its products cannot saturate."""
    constant = c.constant(tensor)
    qparams = constant.quantization if constant else tensor.quantization
    if qparams is None:
        return c.real(tensor, order)
    qparams = replace(qparams, zero_point=qparams.zero_point + UNSIGNED_OFFSET)
    twin = c.twins.setdefault(tensor, replace(tensor, dtype=np.dtype(np.uint8), quantization=qparams))
    if constant:
        c.put_constant(twin, Constant(as_unsigned(constant.array), qparams))
        return c.real(twin, order)
    return c.dequantize(twin, c.quantize(twin, c.real(tensor, order)))


def bias_of(c: Conversion, bias: Tensor | None, x: Tensor, weights: Tensor) -> list[ir.Value]:
    """Return the bias, if any. An integer one has the accumulator's scale, whatever the file says."""
    if bias is None:
        return []
    constant = c.constant(bias)
    if constant and constant.array.dtype.kind == "i" and x.quantization and weights.quantization:
        scale = x.quantization.scale * weights.quantization.scale
        return [c.weight(bias, Constant(constant.array, Quantization(scale, np.zeros(scale.shape, np.int64))))]
    return [c.real(bias)]


def _fully_connected(c: Conversion, op: Operator) -> None:
    x, weights = op.inputs[:2]
    if op.option("weightsFormat"):
        raise Unconvertible("its weights are shuffled for one kind of processor")
    units, depth = c.shape(weights)
    activation, bias = op.option("fusedActivationFunction"), bias_of(c, op.optional(2), x, weights)
    keeps_axes = op.option("keepNumDims") and c.rank(x) != 2
    if keeps_axes and not x.quantization:
        product = c.op("MatMul", c.real(x), filter_of(c, weights, x, (1, 0)))
        return c.put(op.output, c.op("Add", product, *bias) if bias else product, activation=activation)
    # Reshaping the integers, outside the pair of conversions, leaves a pattern that runs as an integer kernel.
    rows = c.stored(x) if keeps_axes or c.rank(x) == 2 else c.stored(x, c.flat_order(x))
    if c.shape(x)[1:] != (depth,):
        rows = c.op("Reshape", rows, np.array([-1, depth], np.int64))
    product = c.op("Gemm", c.dequantize(x, rows), filter_of(c, weights, x, (0, 1)), *bias, transB=1)
    result = c.quantize(op.output, c.activate(product, activation, op.output))
    if keeps_axes:
        leading = c.builder.sizes(c.stored(x), 0, -1)
        result = c.op("Reshape", result, c.op("Concat", leading, np.array([units], np.int64), axis=0))
    return c.put_stored(op.output, result)


def _batch_matmul(c: Conversion, op: Operator) -> None:
    def order(tensor: Tensor, is_transposed: bool) -> Order:
        *batch, rows, columns = source_order(c.rank(tensor))
        return (*batch, columns, rows) if is_transposed else (*batch, rows, columns)

    left, right = op.inputs
    factors = c.real(left, order(left, op.option("adjX"))), filter_of(c, right, left, order(right, op.option("adjY")))
    c.put(op.output, c.op("MatMul", *factors))


CONVERTERS: dict[str, Converter] = {"BATCH_MATMUL": _batch_matmul, "FULLY_CONNECTED": _fully_connected}
