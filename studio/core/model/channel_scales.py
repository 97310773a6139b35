"""Records that a tensor's channels were divided by scales for quantizing, so that a comparison can undo it."""

import contextlib
import json
import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from studio.core.model.metadata import read_metadata

EQUALIZES_KEY = "model_studio.equalizes"  # of a Mul that only rescales channels
_KEY = "model_studio.channel_scales"
_STEPS_PER_OCTAVE, _MAX_STEP_ERROR = 8, 0.01
_TAKE_SCALES = ("Add", "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "LayerNormalization", "Mul")


@dataclass(frozen=True)
class ChannelScales:
    axis: int  # from the end
    exponents: tuple[int, ...]  # a scale is 2 to the power of an eighth of its exponent

    @classmethod
    def nearest(cls, scales: np.ndarray, axis: int) -> "ChannelScales":
        return cls(axis, tuple(np.rint(np.log2(scales) * _STEPS_PER_OCTAVE).astype(int).tolist()))

    def in_8_bits(self, as_divisors: bool) -> "ChannelScales":
        """The nearest scales that are whole numbers of steps if the largest has 255, or whose reciprocals are."""
        below = np.arange(8 * _STEPS_PER_OCTAVE + 1)
        steps = 255 * np.exp2(-below / _STEPS_PER_OCTAVE)
        below = below[np.abs(np.rint(steps) / steps - 1) < _MAX_STEP_ERROR]
        whole = min(self.exponents) + below if as_divisors else max(self.exponents) - below
        nearest = whole[np.abs(np.subtract.outer(self.exponents, whole)).argmin(1)]
        return ChannelScales(self.axis, tuple(nearest.tolist()))

    @property
    def factors(self) -> np.ndarray:
        """The scales, shaped to broadcast over the tensor."""
        scales = np.exp2(np.array(self.exponents, np.float32) / _STEPS_PER_OCTAVE)
        return scales.reshape(-1, *[1] * (-1 - self.axis))

    def factors_for(self, array: np.ndarray) -> np.ndarray | float:
        """1 if an edit has changed the tensor, so that the scales no longer fit it."""
        fits = 0 < -self.axis <= array.ndim and array.shape[self.axis] == len(self.exponents)
        return self.factors if fits and array.dtype.kind == "f" else 1


def set_channel_scales(value: ir.Value, scales: ChannelScales) -> None:
    if node := value.producer():
        node.metadata_props[_KEY] = json.dumps([scales.axis, scales.exponents], separators=(",", ":"))


def add_channel_scales(value: ir.Value, scales: ChannelScales) -> None:
    """For a tensor that may have been divided before, along the same axis."""
    before = found.exponents if (found := channel_scales_of(value)) else 0
    set_channel_scales(value, ChannelScales(scales.axis, tuple(np.add(scales.exponents, before).tolist())))


def channel_scales_of(value: ir.Value) -> ChannelScales | None:
    """Those of its producer, also behind QuantizeLinear and DequantizeLinear."""
    node = value.producer()
    while node and _KEY not in node.metadata_props and node.op_type.endswith("uantizeLinear") and node.inputs[0]:
        node = node.inputs[0].producer()
    found = read_metadata(node.metadata_props, _KEY, tuple[int, tuple[int, ...]], None) if node else None
    return found and ChannelScales(*found)


def unscaled_constant(node: ir.Node, constant: ir.Value, array: np.ndarray) -> np.ndarray:
    """The values that a node's weights or bias had before they took in the scales of its input and of its result."""
    source, result = node.inputs[0], channel_scales_of(node.outputs[0])
    with contextlib.suppress(ValueError):  # an edit has changed their size
        if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul") and source and constant is node.inputs[1]:
            is_transposed = node.op_type != "Conv" and not node.attributes.get_int("transB")
            rows = array.swapaxes(0, 1) if is_transposed else array
            if read := channel_scales_of(source):
                groups = node.attributes.get_int("group", 1)
                grouped = rows.reshape(groups, -1, rows.shape[1], math.prod(rows.shape[2:]))
                rows = (grouped / read.factors.reshape(groups, 1, -1, 1)).reshape(rows.shape)
            rows = (rows.T * result.factors.ravel()).T if result else rows
            return rows.swapaxes(0, 1) if is_transposed else rows
        if (
            result
            and node.op_type in _TAKE_SCALES
            and constant in node.inputs[:3]
            and EQUALIZES_KEY not in node.metadata_props
        ):
            return np.asarray(array * (result.factors if node.op_type in ("Add", "Mul") else result.factors.ravel()))
    return array
