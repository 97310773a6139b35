"""Quantizes each weight once, however many layers and plans use it."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from studio.core.jobs import StudioError
from studio.core.passes.matching import array_of, operands
from studio.core.steps.quantize.calibration import Calibration
from studio.core.steps.quantize.layers import Layer
from studio.core.steps.quantize.qparams import QParams, QuantizedWeights, quantize_weights
from studio.core.steps.quantize.runtimes import Bits, Runtime
from studio.core.steps.quantize.statistics import Covariance

MAX_BIAS = 2.0**30  # leaves half of int32 for the sum of products


class WeightQuantizer:
    def __init__(self, runtime: Runtime, calibration: Calibration, layers: Iterable[Layer]) -> None:
        self._runtime, self._calibration = runtime, calibration
        self._known: dict[object, QuantizedWeights] = {}
        self._readers: dict[object, list[Layer]] = {}
        for layer in layers:
            for slot in layer.weight_slots:
                self._readers.setdefault(_identity(layer, slot), []).append(layer)

    def quantized(self, layer: Layer, slot: int, bits: Bits, unit: float = 0.0) -> QuantizedWeights:
        """`layer` may be of a copy of the model. With a `unit`, each scale is that times a power of two."""
        identity = _identity(layer, slot)
        if (identity, bits, unit) not in self._known:
            weight, readers = array_of(layer.node.inputs[slot]), self._readers.get(identity, [])
            if not np.isfinite(weight).all():
                raise StudioError(
                    f"The weights of {layer.node.name or layer.name} hold NaN or infinity.", "Keep that layer in float."
                )
            inputs = self._inputs(readers) if layer.feature_axis else None
            min_scale = reduce(np.maximum, map(self._min_scale, readers), np.zeros(()))
            block = (self._runtime.weight_block or 0) if bits == 4 else 0
            self._known[identity, bits, unit] = quantize_weights(layer, weight, bits, inputs, min_scale, block, unit)
        return self._known[identity, bits, unit]

    def _inputs(self, readers: list[Layer]) -> Covariance | None:
        found = [each for layer in readers if (each := self._calibration.covariances.get(layer.name))]
        if not found or len(found) < len(readers):
            return None
        return Covariance(np.mean([each.blocks for each in found], 0), sum(each.rows for each in found))

    def _min_scale(self, layer: Layer) -> np.ndarray:
        """A channel of nearly zero weights would otherwise get a scale at which its int32 bias overflows."""
        span = self._calibration.ranges.get(layer.input.name or "") if layer.input else None
        if span is None or layer.bias is None:
            return np.zeros(())
        max_bias = np.abs(array_of(layer.bias)).reshape(-1, layer.weight_shape[layer.channel_axis]).max(0)
        return np.asarray(max_bias / (MAX_BIAS * QParams.from_range(span, 8, self._runtime).scale))


def _identity(layer: Layer, slot: int) -> object:
    """Equal for layers that read the same weights in the same way."""
    return operands(layer.node)[slot].name, layer.channel_axis, layer.groups
