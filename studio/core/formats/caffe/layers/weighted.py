"""Layers with weights, other than convolutions."""

import numpy as np
import onnx_ir as ir

from studio.core.formats.caffe.dialects import CaffeLayer
from studio.core.formats.caffe.layers.context import Converter, LayerContext
from studio.core.formats.caffe_mxnet import patterns
from studio.core.formats.caffe_mxnet.patterns import fixed_size, fixed_sizes, rank_of
from studio.core.formats.caffe_mxnet.weights import Weight


def inner_product(layer: LayerContext) -> ir.Value:
    axis, outputs, transposed = layer.axis(1), layer.settings.integer("num_output"), layer.settings.flag("transpose")
    shape = [outputs, patterns.count_from(layer.x, axis)]
    weight = layer.weight(0, "weight", shape[::-1] if transposed else shape)
    bias = layer.weight(1, "bias", [outputs]) if layer.settings.flag("bias_term", True) else None
    return patterns.dense(layer.b, layer.x, weight, bias, axis, transposed)


def batch_norm(layer: LayerContext) -> ir.Value:
    channels, epsilon = fixed_size(layer.x, 1), layer.settings.number("eps", 1e-5)
    gamma, beta = _gamma_and_beta(layer, channels)
    if not layer.settings.flag("use_global_stats", True):  # Caffe then uses the batch's statistics even in tests
        return _apply_gamma_beta(layer, _batch_standardize(layer, epsilon), gamma, beta)
    mean, variance = layer.blob(0, [channels]), layer.blob(1, [channels])
    if not layer.build.missing_file:
        # The two are running sums, and the third blob is the sum of their terms' weights.
        total = np.asarray(layer.blob(2, [1]))[0]
        factor = np.float32(1) / total if total else np.float32(0)
        mean, variance = np.asarray(mean) * factor, np.asarray(variance) * factor
    roles = {"gamma": gamma, "beta": beta, "mean": mean, "variance": variance}
    return layer.op("BatchNormalization", layer.x, *[layer.parameter(*role) for role in roles.items()], epsilon=epsilon)


def is_segnet_norm(layer: CaffeLayer) -> bool:
    """Whether a BN is SegNet's. In other forks its fourth blob is either the variance or its inverse root."""
    return len(layer.blobs) <= 2 and layer.settings.fields.keys() <= {"bn_mode", "scale_filler", "shift_filler"}


def segnet_norm(layer: LayerContext) -> ir.Value:
    is_training = layer.settings.choice("bn_mode", ("LEARN", "INFERENCE"), "LEARN") == "LEARN"
    gamma, beta = (layer.blob(index, [fixed_size(layer.x, 1)]) for index in (0, 1))
    return _apply_gamma_beta(layer, _batch_standardize(layer, 1e-9) if is_training else layer.x, gamma, beta)


def _batch_standardize(layer: LayerContext, epsilon: float) -> ir.Value:
    return patterns.standardize(layer.b, layer.x, [0, *range(2, rank_of(layer.x))], epsilon)


def _apply_gamma_beta(layer: LayerContext, x: ir.Value, gamma: Weight, beta: Weight) -> ir.Value:
    scaled = layer.op("Mul", x, layer.parameter("gamma", gamma, rank_of(x) - 2))
    return layer.op("Add", scaled, layer.parameter("beta", beta, rank_of(x) - 2))


def _gamma_and_beta(layer: LayerContext, channels: int) -> tuple[Weight, Weight]:
    zeros = np.zeros(channels, np.float32)
    if scale := layer.layer.scale:
        gamma = layer.blob(0, [channels], scale)
        return gamma, layer.blob(1, [channels], scale) if scale.settings.flag("bias_term") else zeros
    if len(layer.layer.blobs) == 5:
        return layer.blob(3, [channels]), layer.blob(4, [channels])
    return zeros + 1, zeros


def _second_operand(layer: LayerContext, role: str) -> tuple[ir.Value, list[int] | None, int]:
    """Return a Scale's or Bias's second operand, aligned for broadcasting; its blob's shape; and the axes added."""
    count, axis = layer.settings.integer("num_axes", 1), layer.axis(min(1, rank_of(layer.x) - 1))
    if len(layer.inputs) == 1:
        shape = fixed_sizes(layer.x, axis, None if count == -1 else axis + count)
        trailing = rank_of(layer.x) - axis - len(shape) if shape else 0
        return layer.weight(0, role, shape, trailing), shape, trailing
    other = layer.inputs[1]
    trailing = max(rank_of(layer.x) - axis - rank_of(other), 0)
    new_axes = list(range(rank_of(other), rank_of(other) + trailing))
    return layer.op("Unsqueeze", other, axes=new_axes) if new_axes else other, None, trailing


def scale(layer: LayerContext) -> ir.Value:
    factor, shape, trailing = _second_operand(layer, "gamma")
    y = layer.op("Mul", layer.x, factor)
    if not layer.settings.flag("bias_term"):
        return y
    if shape is None:
        return layer.op("Add", y, layer.weight(0, "beta", fixed_sizes(layer.inputs[1]), trailing))
    return layer.op("Add", y, layer.weight(1, "beta", shape, trailing))


def bias(layer: LayerContext) -> ir.Value:
    return layer.op("Add", layer.x, _second_operand(layer, "bias")[0])


def _per_channel(layer: LayerContext, shared: bool) -> ir.Value:
    """Add a per-channel weight. ONNX broadcasts it along the last axes, and Caffe along the second."""
    return layer.weight(0, "gamma", [1 if shared else fixed_size(layer.x, 1)], rank_of(layer.x) - 2)


def prelu(layer: LayerContext) -> ir.Value:
    return layer.op("PRelu", layer.x, _per_channel(layer, layer.settings.flag("channel_shared")))


def normalize(layer: LayerContext) -> ir.Value:
    """SSD's L2 normalization. The face-recognition forks have a layer of this name with no weights and no scale."""
    settings = layer.settings
    axes = range(1, rank_of(layer.x)) if settings.flag("across_spatial", True) else [1]
    unit = patterns.l2_normalize(layer.b, layer.x, axes, settings.number("eps", 1e-10))
    if not settings.fields and not layer.layer.blobs:
        return unit
    return layer.op("Mul", unit, _per_channel(layer, settings.flag("channel_shared", True)))


def embed(layer: LayerContext) -> ir.Value:
    outputs = layer.settings.integer("num_output")
    table = layer.weight(0, "weight", [layer.settings.integer("input_dim"), outputs])
    y = layer.op("Gather", table, layer.op("Cast", layer.x, to=ir.DataType.INT64))
    return layer.op("Add", y, layer.weight(1, "bias", [outputs])) if layer.settings.flag("bias_term", True) else y


def parameter(layer: LayerContext) -> ir.Value:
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
