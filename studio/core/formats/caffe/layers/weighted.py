"""Layers with weights, other than convolutions."""

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe.dialects import CaffeLayer
from studio.core.formats.caffe.layers.context import Converter, Converting
from studio.core.formats.caffe_mxnet import patterns
from studio.core.formats.caffe_mxnet.patterns import fixed_size, fixed_sizes, rank_of
from studio.core.formats.caffe_mxnet.weights import Weight


def inner_product(layer: Converting) -> ir.Value:
    axis, outputs, transposed = layer.axis(1), layer.settings.integer("num_output"), layer.settings.flag("transpose")
    shape = [outputs, patterns.count_from(layer.x, axis)]
    weight = layer.weight(0, "weight", shape[::-1] if transposed else shape)
    bias = layer.weight(1, "bias", [outputs]) if layer.settings.flag("bias_term", True) else None
    return patterns.dense(layer.b, layer.x, weight, bias, axis, transposed)


def batch_norm(layer: Converting) -> ir.Value:
    channels, epsilon = fixed_size(layer.x, 1), layer.settings.number("eps", 1e-5)
    gamma, beta = _gamma_and_beta(layer, channels)
    if not layer.settings.flag("use_global_stats", True):  # Caffe then uses the batch's statistics even in tests
        return _scaled(layer, _normalised_by_batch(layer, epsilon), gamma, beta)
    mean, variance = layer.blob(0, [channels]), layer.blob(1, [channels])
    if not layer.build.missing_file:
        # The two are running sums, and the third blob is the sum of their terms' weights.
        total = np.asarray(layer.blob(2, [1]))[0]
        factor = np.float32(1) / total if total else np.float32(0)
        mean, variance = np.asarray(mean) * factor, np.asarray(variance) * factor
    roles = {"gamma": gamma, "beta": beta, "mean": mean, "variance": variance}
    return layer.op("BatchNormalization", layer.x, *[layer.parameter(*role) for role in roles.items()], epsilon=epsilon)


def is_segnet_norm(layer: CaffeLayer) -> bool:
    """Other forks have a BN too, with a fourth blob that is the variance in some and its inverse root in others."""
    return len(layer.blobs) <= 2 and layer.settings.fields.keys() <= {"bn_mode", "scale_filler", "shift_filler"}


def segnet_norm(layer: Converting) -> ir.Value:
    learns = layer.settings.choice("bn_mode", ("LEARN", "INFERENCE"), "LEARN") == "LEARN"
    gamma, beta = (layer.blob(index, [fixed_size(layer.x, 1)]) for index in (0, 1))
    return _scaled(layer, _normalised_by_batch(layer, 1e-9) if learns else layer.x, gamma, beta)


def _normalised_by_batch(layer: Converting, epsilon: float) -> ir.Value:
    return patterns.standardize(layer.b, layer.x, [0, *range(2, rank_of(layer.x))], epsilon)


def _scaled(layer: Converting, x: ir.Value, gamma: Weight, beta: Weight) -> ir.Value:
    scaled = layer.op("Mul", x, layer.parameter("gamma", gamma, rank_of(x) - 2))
    return layer.op("Add", scaled, layer.parameter("beta", beta, rank_of(x) - 2))


def _gamma_and_beta(layer: Converting, channels: int) -> tuple[Weight, Weight]:
    zeros = np.zeros(channels, np.float32)
    if scale := layer.layer.scale:
        gamma = layer.blob(0, [channels], scale)
        return gamma, layer.blob(1, [channels], scale) if scale.settings.flag("bias_term") else zeros
    if len(layer.layer.blobs) == 5:
        return layer.blob(3, [channels]), layer.blob(4, [channels])
    return zeros + 1, zeros


def _second_operand(layer: Converting, role: str) -> tuple[ir.Value, list[int] | None, int]:
    """Of a Scale or Bias: its blob or second bottom, lined up with the first; the blob's shape; the axes added."""
    count, axis = layer.settings.integer("num_axes", 1), layer.axis(min(1, rank_of(layer.x) - 1))
    if len(layer.inputs) == 1:
        shape = fixed_sizes(layer.x, axis, None if count == -1 else axis + count)
        trailing = rank_of(layer.x) - axis - len(shape) if shape else 0
        return layer.weight(0, role, shape, trailing), shape, trailing
    other = layer.inputs[1]
    trailing = max(rank_of(layer.x) - axis - rank_of(other), 0)
    added = list(range(rank_of(other), rank_of(other) + trailing))
    return layer.op("Unsqueeze", other, axes=added) if added else other, None, trailing


def scale(layer: Converting) -> ir.Value:
    factor, shape, trailing = _second_operand(layer, "gamma")
    y = layer.op("Mul", layer.x, factor)
    if not layer.settings.flag("bias_term"):
        return y
    if shape is None:
        return layer.op("Add", y, layer.weight(0, "beta", fixed_sizes(layer.inputs[1]), trailing))
    return layer.op("Add", y, layer.weight(1, "beta", shape, trailing))


def bias(layer: Converting) -> ir.Value:
    return layer.op("Add", layer.x, _second_operand(layer, "bias")[0])


def _per_channel(layer: Converting, shared: bool) -> ir.Value:
    """ONNX lines a weight up with the last axes, and Caffe with the second."""
    return layer.weight(0, "gamma", [1 if shared else fixed_size(layer.x, 1)], rank_of(layer.x) - 2)


def prelu(layer: Converting) -> ir.Value:
    return layer.op("PRelu", layer.x, _per_channel(layer, layer.settings.flag("channel_shared")))


def normalize(layer: Converting) -> ir.Value:
    """SSD's. The face-recognition forks have a layer of this name with no weights, which scales by one."""
    settings = layer.settings
    axes = range(1, rank_of(layer.x)) if settings.flag("across_spatial", True) else [1]
    unit = patterns.unit_length(layer.b, layer.x, axes, settings.number("eps", 1e-10))
    if not settings.fields and not layer.layer.blobs:
        return unit
    return layer.op("Mul", unit, _per_channel(layer, settings.flag("channel_shared", True)))


def embed(layer: Converting) -> ir.Value:
    outputs = layer.settings.integer("num_output")
    table = layer.weight(0, "weight", [layer.settings.integer("input_dim"), outputs])
    y = layer.op("Gather", table, layer.op("Cast", layer.x, to=ir.DataType.INT64))
    return layer.op("Add", y, layer.weight(1, "bias", [outputs])) if layer.settings.flag("bias_term", True) else y


def parameter(layer: Converting) -> ir.Value:
    return layer.weight(0, "weight", layer.settings.child("shape").integers("dim"))


LAYERS: dict[str, Converter] = {
    "BatchNorm": batch_norm,
    "Bias": bias,
    "BN": segnet_norm,
    "Embed": embed,
    "InnerProduct": inner_product,
    "Normalize": normalize,
    "Parameter": parameter,
    "PReLU": prelu,
    "Scale": scale,
}
