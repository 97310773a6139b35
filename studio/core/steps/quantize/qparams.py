"""Quantization parameters (scale and zero point) of activations and weights."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from studio.core.passes.matching import attribute
from studio.core.steps.quantize.layers import Bits, Layer
from studio.core.steps.quantize.ranges import ActivationRange

_MIN_SCALE = 1e-12
_HEADROOM_16 = 2  # 16 bits leave room for values somewhat beyond the calibrated range


@dataclass(frozen=True)
class QParams:
    """Asymmetric per-tensor parameters: real = (integer - zero_point) * scale."""

    scale: np.float32
    zero_point: np.unsignedinteger

    @classmethod
    def from_range(cls, activation_range: ActivationRange, bits: Bits) -> "QParams":
        low, high = activation_range.clipped if bits == 8 else (_HEADROOM_16 * end for end in activation_range.observed)
        scale = np.float32(max((high - low) / (2**bits - 1), _MIN_SCALE) if high > low else 1)
        return cls(scale, (np.uint8 if bits == 8 else np.uint16)(min(round(-low / float(scale)), 2**bits - 1)))


@dataclass(frozen=True)
class QuantizedWeights:
    integers: np.ndarray
    scales: np.ndarray  # one for each channel; they broadcast against the integers

    def dequantize(self) -> np.ndarray:
        return np.asarray(self.integers * self.scales)


def quantize_weights(
    weight: np.ndarray, axis: int, bits: Bits, min_scale: np.ndarray | float = 0.0
) -> QuantizedWeights:
    """Quantize symmetrically, per channel along `axis`. `min_scale` is the smallest scale allowed for each."""
    other_axes = tuple(each for each in range(weight.ndim) if each != axis)
    max_abs = np.maximum(weight.max(other_axes), -weight.min(other_axes))
    scales = np.maximum(max_abs / (2 ** (bits - 1) - 1), np.maximum(min_scale, _MIN_SCALE)).astype(np.float32)
    scales = np.expand_dims(scales, other_axes)
    scaled = weight / scales
    return QuantizedWeights(np.rint(scaled, out=scaled).astype(f"int{bits}"), scales)


def bias_shift(layer: Layer, errors: np.ndarray, ranges: Mapping[str, ActivationRange]) -> np.ndarray | float:
    """Return the mean error that these weight errors add to each output channel, for bias correction."""
    means = ranges[layer.inputs[0].name or ""].means if layer.inputs else None
    if means is None or layer.node.op_type == "ConvTranspose":
        return 0.0
    groups, errors = attribute(layer.node, "group", 1), np.moveaxis(errors, layer.channel_axis, 0)
    errors = errors.reshape(groups, len(errors) // groups, errors.shape[1], -1)
    return np.asarray(np.einsum("goi,gi->go", errors.sum(3), means.reshape(groups, -1))).reshape(-1)
