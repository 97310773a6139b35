"""Tells from its first layer how large a model's pixels are, where nothing records that.

Training leaves that layer's results at a size of about 1. So weights that would hardly let a picture from 0 to 1 show
beside their bias were trained on larger numbers. Large weights prove the reverse only before a batch norm, since
without one a net can learn to carry large numbers.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import onnx_ir as ir

from studio.core.data.images import image_input_of
from studio.core.data.preprocessing import Preprocessing, preprocessing_of
from studio.core.model import constant_of

_WEAK_GAIN, _STRONG_GAIN = 0.08, 0.4
_DROWNED = 4  # times the gain that the bias must be, since untrained weights may be small too
_STRONG_FILTERS = 0.9  # a quantile, as most filters of a trained layer may be dead
_MAX_NODES = 16
_ONLY_MOVING = {"Cast", "Concat", "Identity", "Pad", "Reshape", "Resize", "Slice", "SpaceToDepth", "Transpose"}


def expected_preprocessing(model: ir.Model) -> Preprocessing | None:
    """The model's record; without one, a guess if its weights rule out the usual pixels from 0 to 1."""
    if record := preprocessing_of(model):
        return record
    return Preprocessing(std=(1.0,), is_guess=True) if estimate_pixel_range(model) == 255 else None


def estimate_pixel_range(model: ir.Model) -> Literal[1, 255] | None:
    """The rough largest pixel value of the training images. None if the first layer does not tell."""
    picture = image_input_of(model)
    if not picture or picture.channels != 3 or "float" not in picture.spec.dtype:
        return None
    gain, bias, is_filtered, is_measured = np.ones(1), 0.0, False, False
    for node, given in _chain(next(value for value in model.graph.inputs if value.name == picture.spec.name)):
        if node.op_type in _ONLY_MOVING:
            continue
        if node.op_type == "Conv" and not is_filtered and _strong(gain) < _WEAK_GAIN:
            return 255  # the graph itself scales the pixels down
        affine = None if node.op_type == "Conv" and is_filtered else _as_affine(node, given)
        if affine is None:
            break
        factor, shift = affine
        if node.op_type == "Conv" or factor.size not in (1, gain.size):  # other channels from here on
            gain = gain.max(keepdims=True)
        gain, bias = gain * np.abs(factor), max(bias * _strong(factor), _strong(shift))
        is_filtered |= node.op_type == "Conv"
        is_measured |= is_filtered and node.op_type == "BatchNormalization"
    if is_filtered and 0 < _strong(gain) < min(_WEAK_GAIN, bias / _DROWNED):
        return 255
    return 1 if is_measured and _strong(gain) > _STRONG_GAIN else None


def first_batch_norm(model: ir.Model) -> ir.Node | None:
    """The batch norm that the picture reaches through no more than a scaling and one convolution."""
    picture = image_input_of(model)
    if picture is None:
        return None
    convolutions = 0
    for node, given in _chain(next(value for value in model.graph.inputs if value.name == picture.spec.name)):
        convolutions += node.op_type == "Conv"
        if convolutions > 1 or not (node.op_type in _ONLY_MOVING or _as_affine(node, given)):
            break
        if node.op_type == "BatchNormalization":
            return node
    return None


def _chain(value: ir.Value) -> Iterator[tuple[ir.Node, ir.Value]]:
    """The first nodes on the picture's way, each with the input by which it arrives."""
    for _ in range(_MAX_NODES):
        node = next((node for node in value.consumers() if node.op_type != "Shape" and node.outputs), None)
        if node is None:
            return
        yield node, value
        value = node.outputs[0]


def _as_affine(node: ir.Node, given: ir.Value) -> tuple[np.ndarray, np.ndarray] | None:
    """By how much the node multiplies each channel, and what it adds. None if it does anything else."""
    if node.op_type not in ("Conv", "BatchNormalization", "Add", "Sub", "Mul", "Div"):
        return None
    constants = [constant_of(value) for value in node.inputs if value is not None and value is not given]
    numbers = [found for found in constants if found is not None and found.dtype.kind in "fiu"]
    if len(numbers) != len(constants) or not all(found.size and np.isfinite(found).all() for found in numbers):
        return None
    numbers = [found.astype(np.float64) for found in numbers]
    one, nothing = np.ones(1), np.zeros(1)
    match node.op_type, numbers:
        case "Conv", [filters, *bias] if filters.ndim == 4:
            return np.linalg.norm(filters.reshape(len(filters), -1), axis=1), bias[0] if bias else nothing
        case "BatchNormalization", [scale, shift, mean, variance] if len({found.shape for found in numbers}) == 1:
            factor = scale / np.sqrt(np.abs(variance) + node.attributes.get_float("epsilon", 1e-5))
            return factor.ravel(), shift - mean * factor
        case "Add" | "Sub", [shift]:
            return one, shift
        case "Mul", [factor]:
            return factor.ravel(), nothing
        case "Div", [divisor] if node.inputs[0] is given and divisor.all():
            return 1 / divisor.ravel(), nothing
    return None


def _strong(numbers: np.ndarray) -> float:
    return float(np.quantile(np.abs(numbers), _STRONG_FILTERS))
