"""Quantizes each layer's weights once, however many plans use them."""

import numpy as np

from studio.core.jobs import StudioError
from studio.core.passes.matching import array_of
from studio.core.steps.quantize.calibration import Calibration
from studio.core.steps.quantize.layers import Layer
from studio.core.steps.quantize.qparams import QParams, QuantizedWeights, quantize_weights
from studio.core.steps.quantize.runtimes import Bits, Runtime

MAX_BIAS = 2.0**30  # leaves half of int32 for the sum of products


class WeightQuantizer:
    def __init__(self, runtime: Runtime, calibration: Calibration) -> None:
        self._runtime, self._calibration = runtime, calibration
        self._known: dict[tuple[str, int, Bits], QuantizedWeights] = {}

    def quantized(self, layer: Layer, slot: int, bits: Bits) -> QuantizedWeights:
        key = (layer.name, slot, bits)
        if key not in self._known:
            weight = array_of(layer.node.inputs[slot])
            if not np.isfinite(weight).all():
                raise StudioError(
                    f"The weights of {layer.node.name or layer.name} hold NaN or infinity.", "Keep that layer in float."
                )
            inputs, block = self._calibration.covariances.get(layer.name), self._runtime.weight_block or 0
            self._known[key] = quantize_weights(
                layer, weight, bits, inputs, self._min_scale(layer), block if bits == 4 else 0
            )
        return self._known[key]

    def _min_scale(self, layer: Layer) -> np.ndarray | float:
        """A channel of nearly zero weights would otherwise get a scale at which its int32 bias overflows."""
        span = self._calibration.ranges.get(layer.input.name or "") if layer.input else None
        if span is None or layer.bias is None:
            return 0.0
        max_bias = np.abs(array_of(layer.bias)).reshape(-1, layer.weight_shape[layer.channel_axis]).max(0)
        return np.asarray(max_bias / (MAX_BIAS * QParams.from_range(span, 8, self._runtime).scale))
