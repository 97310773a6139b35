"""The integers that stand for a tensor's real numbers."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from studio.core.passes.matching import attribute
from studio.core.steps.quantize.layers import Bits, Layer
from studio.core.steps.quantize.ranges import Range

_SMALLEST_SCALE = 1e-12
_HEADROOM_16 = 2  # with bits to spare, values somewhat larger than any that were seen are not clipped


@dataclass(frozen=True)
class Grid:
    """real = (integer - zero) * scale"""

    scale: np.float32
    zero: np.unsignedinteger

    @classmethod
    def covering(cls, span: Range, bits: Bits) -> "Grid":
        low, high = span.chosen if bits == 8 else (_HEADROOM_16 * end for end in span.seen)
        scale = np.float32(max((high - low) / (2**bits - 1), _SMALLEST_SCALE) if high > low else 1)
        return cls(scale, (np.uint8 if bits == 8 else np.uint16)(min(round(-low / float(scale)), 2**bits - 1)))


@dataclass(frozen=True)
class RoundedWeights:
    integers: np.ndarray
    scales: np.ndarray  # one for each channel; they broadcast against the integers

    def real(self) -> np.ndarray:
        return np.asarray(self.integers * self.scales)


def rounded_weights(weight: np.ndarray, axis: int, bits: Bits, least: np.ndarray | float = 0.0) -> RoundedWeights:
    """`axis` is that of the channels, and `least` the finest scale allowed for each."""
    others = tuple(each for each in range(weight.ndim) if each != axis)
    largest = np.maximum(weight.max(others), -weight.min(others))
    scales = np.maximum(largest / (2 ** (bits - 1) - 1), np.maximum(least, _SMALLEST_SCALE)).astype(np.float32)
    scales = np.expand_dims(scales, others)
    steps = weight / scales
    return RoundedWeights(np.rint(steps, out=steps).astype(f"int{bits}"), scales)


def drift_of(layer: Layer, errors: np.ndarray, ranges: Mapping[str, Range]) -> np.ndarray | float:
    """What these errors in its weights add to each of the layer's output channels, on average."""
    means = ranges[layer.inputs[0].name or ""].means if layer.inputs else None
    if means is None or layer.node.op_type == "ConvTranspose":
        return 0.0
    groups, errors = attribute(layer.node, "group", 1), np.moveaxis(errors, layer.channel_axis, 0)
    errors = errors.reshape(groups, len(errors) // groups, errors.shape[1], -1)
    return np.asarray(np.einsum("goi,gi->go", errors.sum(3), means.reshape(groups, -1))).reshape(-1)
