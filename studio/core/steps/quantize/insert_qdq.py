"""Inserts the QuantizeLinear and DequantizeLinear (QDQ) nodes of a precision plan."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from studio.core.jobs import StudioError
from studio.core.model import store_array
from studio.core.passes.matching import array_of, attribute, is_op, static_shape
from studio.core.passes.opset import raise_opset
from studio.core.passes.rewriter import Rewriter, drop_if_unused, rewriting
from studio.core.passes.unsigned_weights import UNSIGNED_OFFSET, as_unsigned
from studio.core.steps.quantize.layers import FLOAT, SAME_SCALE_OPS, Bits, Layer, Plan, QuantizedUses, Use, find_layers
from studio.core.steps.quantize.qparams import QParams, bias_shift, quantize_weights
from studio.core.steps.quantize.ranges import ActivationRange

SIXTEEN_BIT_OPSET = 21
_MAX_BIAS = 2.0**30  # leaves half of int32 for the sum of products
_Shared = dict[tuple[object, ...], ir.Value]  # quantized weights that several layers may read


@dataclass(frozen=True)
class _CachedWeights:
    integers: ir.TensorProtocol
    scales: np.ndarray
    shift: np.ndarray | float  # mean output error per channel, which bias correction subtracts


class QDQWriter:
    """Caches quantized weights, since the search writes many plans for one model."""

    def __init__(self, ranges: Mapping[str, ActivationRange]) -> None:
        self.ranges = ranges
        self._weights: dict[tuple[str, Bits, float], _CachedWeights] = {}

    def write(self, model: ir.Model, plan: Plan) -> None:
        if any(16 in (precision.activations, precision.weights) for precision in plan.values()):
            raise_opset(model, SIXTEEN_BIT_OPSET)
        with rewriting(model) as rewriter:
            rewriter.infer_all()
            self._write(rewriter, plan)

    def _write(self, rewriter: Rewriter, plan: Plan) -> None:
        layers = find_layers(rewriter.model)
        qparams_of = self._activation_qparams(layers, plan)
        uses = QuantizedUses(layers, [layer for layer in layers if plan.get(layer.name, FLOAT).activations])
        positions = {node: position for position, node in enumerate(rewriter.model.graph)}
        for value, qparams in qparams_of.items():
            _insert_pair(rewriter, value, qparams, [use for use in uses.of(value) if use[0] in positions], positions)
        shared: _Shared = {}
        # Embeddings come last: writing one replaces its output, which the next layer knows by name.
        for layer in sorted(layers, key=lambda layer: is_op(layer.node, "Gather")):
            precision = plan.get(layer.name, FLOAT)
            if layer.weight is not None and precision.weights:
                input_qparams = qparams_of[layer.inputs[0]] if precision.activations and layer.inputs else None
                self._write_weights(rewriter, layer, precision.weights, input_qparams, shared)

    def _activation_qparams(self, layers: list[Layer], plan: Plan) -> dict[ir.Value, QParams]:
        """Choose each activation's qparams, at the highest bit width of the layers next to it."""
        bits: dict[ir.Value, Bits] = {}
        for layer in layers:
            if width := plan.get(layer.name, FLOAT).activations:
                for value in filter(None, (*layer.inputs, layer.output)):
                    bits[value] = max(width, bits.get(value, 8))
        qparams_of = {value: QParams.from_range(self.ranges[value.name or ""], width) for value, width in bits.items()}
        for layer in layers:
            is_preserving = is_op(layer.node, *SAME_SCALE_OPS)
            if is_preserving and layer.output in bits and bits.get(layer.inputs[0]) == bits[layer.output]:
                qparams_of[layer.output] = qparams_of[layer.inputs[0]]
        return qparams_of

    def _write_weights(
        self, rewriter: Rewriter, layer: Layer, bits: Bits, qparams: QParams | None, shared: _Shared
    ) -> None:
        node, weight, bias = layer.node, layer.weight, layer.bias
        assert weight is not None
        key = (layer.name, bits, float(qparams.scale) if qparams else 0.0)
        if key not in self._weights:
            self._weights[key] = self._quantize_weights(layer, bits, qparams)
        quantized = self._weights[key]
        rewriter.insert_at(node)
        shared_key = (weight, node.graph, quantized.integers.dtype, layer.channel_axis, quantized.scales.tobytes())
        if shared_key not in shared:
            shared[shared_key] = rewriter.constant(quantized.integers, f"{weight.name}_quantized")
        if is_op(node, "Gather"):
            rows = rewriter.op("Gather", shared[shared_key], node.inputs[1])
            rewriter.keep_name_of(node, rows)
            rewriter.replace(node, [_dequantize(rewriter, rows, quantized.scales, -1, weight)])
            return
        node.replace_input_with(
            1, _dequantize(rewriter, shared[shared_key], quantized.scales, layer.channel_axis, weight)
        )
        drop_if_unused(weight)
        if qparams and bias is not None:
            values = array_of(bias).reshape(-1).astype(np.float64) - quantized.shift
            # With 16 bits the product of the two scales is too fine for int32.
            scales = np.resize(quantized.scales * qparams.scale, values.shape)
            scales = np.where(np.abs(values) > 1.5 * _MAX_BIAS * scales, np.abs(values) / _MAX_BIAS, scales)
            integers = rewriter.constant(np.rint(values / scales).astype(np.int32), f"{bias.name}_quantized")
            node.replace_input_with(2, _dequantize(rewriter, integers, scales.astype(np.float32), 0, bias))
            drop_if_unused(bias)

    def _quantize_weights(self, layer: Layer, bits: Bits, qparams: QParams | None) -> _CachedWeights:
        weight, bias, axis = array_of(layer.weight), layer.bias, layer.channel_axis
        if not np.isfinite(weight).all():
            raise StudioError(
                f"The weights of {layer.node.name or layer.name} hold NaN or infinity.", "Keep that layer in float."
            )
        min_scale: np.ndarray | float = 0.0
        if qparams and bias is not None and qparams.zero_point.dtype == np.uint8:
            # A channel of nearly zero weights would otherwise get a scale at which its int32 bias overflows.
            max_bias = np.abs(array_of(bias)).reshape(-1, weight.shape[axis]).max(0)
            min_scale = max_bias / (_MAX_BIAS * float(qparams.scale))
        quantized = quantize_weights(weight, axis, bits, min_scale)
        shift = bias_shift(layer, quantized.dequantize() - weight, self.ranges) if qparams and bias is not None else 0.0
        integers = quantized.integers
        if bits == 8 and qparams and qparams.zero_point.dtype == np.uint8 and not _is_depthwise(layer):
            integers = as_unsigned(integers)
        return _CachedWeights(store_array(integers), quantized.scales.reshape(-1), shift)


def _is_depthwise(layer: Layer) -> bool:
    groups = attribute(layer.node, "group", 1)
    return is_op(layer.node, "Conv") and groups > 1 and (static_shape(layer.weight) or ())[:2] == (groups, 1)


def _dequantize(rewriter: Rewriter, integers: ir.Value, scales: np.ndarray, axis: int, original: ir.Value) -> ir.Value:
    name, dtype = original.name, (integers.dtype or ir.DataType.INT8).numpy()
    zero_points = np.full(len(scales), UNSIGNED_OFFSET if dtype == np.uint8 else 0, dtype)
    params = rewriter.constant(scales, f"{name}_scale"), rewriter.constant(zero_points, f"{name}_zero")
    return rewriter.op("DequantizeLinear", integers, *params, axis=axis, out=f"{name}_dequantized")


def _insert_pair(
    rewriter: Rewriter, value: ir.Value, qparams: QParams, uses: list[Use], order: dict[ir.Node, int]
) -> None:
    """Put a QDQ pair between `value` and its `uses`."""
    if not uses:
        return
    name = value.name
    rewriter.insert_at(min((node for node, _ in uses), key=order.__getitem__))
    params = rewriter.constant(qparams.scale, f"{name}_scale"), rewriter.constant(qparams.zero_point, f"{name}_zero")
    integers = rewriter.op("QuantizeLinear", value, *params, name=f"{name}/quantize", out=f"{name}_quantized")
    floats = rewriter.op("DequantizeLinear", integers, *params, name=f"{name}/dequantize", out=f"{name}_dequantized")
    for node, index in uses:
        node.replace_input_with(index, floats)
