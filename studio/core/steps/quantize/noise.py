"""Estimates, from per-channel statistics alone, the noise that rounding a group of tensors adds to the next layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from studio.core.passes.matching import array_of, is_op
from studio.core.steps.quantize.activations import Bounds, activation_of
from studio.core.steps.quantize.channel_groups import ChannelGroup
from studio.core.steps.quantize.layers import Layer
from studio.core.steps.quantize.runtimes import INT8, Runtime
from studio.core.steps.quantize.statistics import Channels

_POWERS = (0.25, 0.5, 0.75, 1.0)  # how far the channels' ranges are evened out
_ZERO_POINTS = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8)  # as shares of the 8-bit range
_MIN_RANGE = 0.1  # of the typical channel's: one that slept through calibration may wake later
_MIN_VARIANCE = 0.01  # of the typical channel's: one that hardly varies seldom matters
_LEFT_BY_GPTQ = 0.5  # of the noise of rounding weights to the nearest step
_MIN_SLOPE = 0.01  # squared


@dataclass(frozen=True)
class _Reader:
    """A layer's weights, each as groups x outputs x input channels."""

    peaks: np.ndarray
    importance: np.ndarray  # of each input channel: the noise in the results, from noise of variance 1 in it
    result_weights: np.ndarray  # groups x outputs: 1 over each result's variance and their number
    input_power: np.ndarray  # of each input channel, over all its taps
    levels: int


class NoiseModel:
    """Noise is a share of the variance of the next layers' results, averaged over their channels."""

    def __init__(
        self,
        runtime: Runtime,
        groups: Sequence[ChannelGroup],
        channels: Mapping[ir.Value, Channels],
        bounds: Mapping[ir.Value, Bounds],
    ) -> None:
        """`bounds` has every tensor that is rounded, with the values beyond which nothing reacts to it."""
        self._runtime, self._channels, self._bounds = runtime, channels, bounds
        self._group_of = {value: group for group in groups for value in group.axes}
        self._readers = {layer: self._measure_reader(layer) for group in groups for layer in group.readers}

    def best_scales(self, group: ChannelGroup) -> tuple[np.ndarray, float]:
        """The scales that leave the least noise, and how much less that is than without them."""
        rounded = [value for value in group.axes if value in self._bounds]
        lows, highs = np.stack([self._limits(value) for value in rounded], 1)
        variances = np.array([self._channels[each].variance for each in rounded])
        readers, importance = [self._readers[layer] for layer in group.readers], self._importance(group)

        def noise(scales: np.ndarray) -> float:
            low, high = (lows / scales).min(1), (highs / scales).max(1)
            steps = (2 * np.maximum(-low, high) if self._runtime.symmetric else high - low) / 255
            rounding = np.minimum((steps[:, None] * scales) ** 2 / 12, variances).mean(0) @ importance
            return float(rounding + sum(_weight_noise(reader, scales) for reader in readers))

        ones = np.ones(group.channels, np.float32)
        ranges = self._ranges(lows.min(0), highs.max(0), importance)
        best = min((ones, *(ranges**power for power in _POWERS)), key=noise)
        return best, noise(ones) - noise(best)

    def _limits(self, value: ir.Value) -> np.ndarray:
        """Each channel's lowest and highest value that matters."""
        channels, (low, high) = self._channels[value], self._bounds[value]
        return np.stack([channels.low, channels.high]).clip(min(low, 0), max(high, 0))

    def _ranges(self, low: np.ndarray, high: np.ndarray, importance: np.ndarray) -> np.ndarray:
        """The span that each channel needs, at the best zero point for all, against the typical channel's."""
        zero_points = (0.5,) if self._runtime.symmetric else _ZERO_POINTS
        spans = [np.maximum(-low / zero, high / (1 - zero)).astype(np.float64) for zero in zero_points]
        best = min(spans, key=lambda span: span**2 @ importance)
        return np.maximum(best / _typical(best), _MIN_RANGE).astype(np.float32)

    def _importance(self, group: ChannelGroup) -> np.ndarray:
        """The noise in the next layers from noise of variance 1 in each channel, seen through any activation."""
        total = self._read_by(group.readers, group.channels)
        for value in group.exits:
            variance, seen = self._channels[value].variance, np.zeros(group.channels)
            for later in _activated(value):
                if (after := self._group_of.get(later)) and after.channels == group.channels:
                    slope = self._channels[later].variance / np.maximum(variance, 1e-30)
                    readers = [layer for layer in after.readers if layer.input is later]
                    seen += slope.clip(_MIN_SLOPE, 1) * self._read_by(readers, group.channels)
            total += seen if seen.any() else _relative(variance)
        return total

    def _read_by(self, layers: list[Layer], channels: int) -> np.ndarray:
        return sum((self._readers[each].importance for each in layers), np.zeros(channels))

    def _measure_reader(self, layer: Layer) -> _Reader:
        assert layer.input
        weight, source = layer.as_matrix(array_of(layer.weight)), self._channels[layer.input]
        result_weights = _relative(self._channels[layer.node.outputs[0]].variance).reshape(layer.groups, -1)
        importance = (result_weights[:, None].astype(np.float32) @ np.einsum("goit,goit->goi", weight, weight)).ravel()
        power = weight.shape[3] * (source.variance + source.mean**2)
        bits = layer.weight_bits(INT8, self._runtime) or 8
        return _Reader(np.abs(weight).max(3), importance, result_weights, power, 2 ** (bits - 1) - 1)


def _activated(value: ir.Value) -> list[ir.Value]:
    """What a tensor becomes after its activation, and after a gate that then multiplies it."""
    result = activation.output if (activation := activation_of(value)) else value
    return [result, *(node.outputs[0] for node in result.consumers() if is_op(node, "Mul"))]


def _weight_noise(reader: _Reader, scales: np.ndarray) -> float:
    groups = len(reader.peaks)
    steps = (reader.peaks * scales.reshape(groups, 1, -1)).max(2).astype(np.float64) / reader.levels
    power = (reader.input_power / scales**2).reshape(groups, -1).sum(1, keepdims=True)
    return float((steps**2 / 12 * power * reader.result_weights).sum()) * _LEFT_BY_GPTQ


def _relative(variance: np.ndarray) -> np.ndarray:
    return np.asarray(1 / (variance + _MIN_VARIANCE * _typical(variance)) / len(variance))


def _typical(values: np.ndarray) -> float:
    return float(np.median(values[values > 0])) if (values > 0).any() else 1.0
