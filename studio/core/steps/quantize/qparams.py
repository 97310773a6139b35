"""Quantization parameters (scale and zero point) of activations and weights."""

from dataclasses import dataclass

import numpy as np

from studio.core.steps.quantize.layers import Layer
from studio.core.steps.quantize.ranges import ActivationRange
from studio.core.steps.quantize.rounding import round_against
from studio.core.steps.quantize.runtimes import Bits, Runtime
from studio.core.steps.quantize.statistics import Covariance

_MIN_SCALE = 1e-12
_MAX_SHIFT = 20  # a channel with still smaller weights gives a constant


@dataclass(frozen=True)
class QParams:
    """Per-tensor parameters: real = (integer - zero_point) * scale."""

    scale: float
    zero_point: int
    dtype: str

    @classmethod
    def from_range(cls, activation_range: ActivationRange, bits: Bits, runtime: Runtime) -> "QParams":
        low, high = activation_range.clipped if bits == 8 else _with_headroom(*activation_range.observed)
        limits = np.iinfo(f"{'' if runtime.signed else 'u'}int{bits}")
        is_symmetric = runtime.is_symmetric(bits)
        step = max(-low, high) / limits.max if is_symmetric else (high - low) / (limits.max - limits.min)
        scale = float(np.float32(max(step, _MIN_SCALE) if high > low else 1))
        zero_point = 0 if is_symmetric else min(limits.min + round(-low / scale), limits.max)
        return cls(scale, zero_point, limits.dtype.name)

    @property
    def steps(self) -> tuple[int, int]:
        """The lowest and the highest number of steps from zero."""
        limits = np.iinfo(self.dtype)
        return limits.min - self.zero_point, limits.max - self.zero_point

    def integers(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.rint(values / np.float32(self.scale)).clip(*self.steps) + self.zero_point, self.dtype)


@dataclass(frozen=True)
class QuantizedWeights:
    integers: np.ndarray
    scales: np.ndarray  # of the integers' rank: one for each channel, or for each block of `block` inputs in it
    block: int = 0

    def dequantize(self, channel_axis: int) -> np.ndarray:
        return np.asarray(self.integers * _for_each_weight(self.scales, self.block, channel_axis))


def quantize_weights(
    layer: Layer,
    weight: np.ndarray,
    bits: Bits,
    inputs: Covariance | None = None,
    min_scale: np.ndarray | float = 0.0,
    block: int = 0,
    unit: float = 0.0,
) -> QuantizedWeights:
    """Quantize symmetrically, with a scale of at least `min_scale` for each channel, or one for each of its blocks.

    With a `unit`, each scale is that times a power of two.
    """
    axis, top = layer.channel_axis, 2 ** (bits - 1) - 1
    if block:
        scales, limits = _block_scales(weight, 1 - axis, block, top), (-top - 1, top)
    else:
        other_axes = tuple(each for each in range(weight.ndim) if each != axis)
        max_abs = np.maximum(weight.max(other_axes), -weight.min(other_axes))
        scales = np.maximum(max_abs / top, np.maximum(min_scale, _MIN_SCALE))
        if unit:
            scales = unit * np.exp2(np.ceil(np.log2(scales / unit, dtype=np.float64)).clip(-_MAX_SHIFT))
        scales, limits = np.expand_dims(scales.astype(np.float32), other_axes), (-top, top)
    units = _for_each_weight(scales, block, axis)
    steps = weight / units
    if inputs is None or bits == 16:
        integers = np.rint(steps, out=steps).clip(*limits, out=steps).astype(np.int16 if bits > 8 else np.int8)
    else:
        units = np.broadcast_to(units, steps.shape) if layer.is_transposed else units
        integers = layer.from_sums(round_against(layer.as_sums(steps), layer.as_sums(units), limits, inputs))
    return QuantizedWeights(integers, scales, block)


def _with_headroom(low: float, high: float) -> tuple[float, float]:
    """16 bits leave room for values well beyond those that were seen, on each side where there were any."""
    return low and low - (high - low), high and high + (high - low)


def _block_scales(weight: np.ndarray, input_axis: int, block: int, top: int) -> np.ndarray:
    """The range from -(top + 1) to top steps covers each block, but for up to half a step."""
    blocks = np.moveaxis(weight, input_axis, 0).reshape(-1, block, weight.shape[1 - input_axis])
    scales = np.maximum(np.maximum(blocks.max(1) / (top + 0.25), blocks.min(1) / -(top + 1.25)), _MIN_SCALE)
    return np.ascontiguousarray(np.moveaxis(scales, 0, input_axis), np.float32)


def _for_each_weight(scales: np.ndarray, block: int, channel_axis: int) -> np.ndarray:
    return scales.repeat(block, 1 - channel_axis) if block else scales
