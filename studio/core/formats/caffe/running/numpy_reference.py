"""NumPy implementations of the layers that OpenCV lacks or gets wrong, independent of their conversion."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from studio.core.formats.caffe.dialects import CaffeLayer
from studio.core.formats.caffe.layers.conv_pool import is_ceil_mode, per_axis
from studio.core.formats.caffe.layers.shaping import dummy_values
from studio.core.formats.caffe.prototxt import Message

Arrays = list[np.ndarray]
Compute = Callable[[CaffeLayer, Arrays], Arrays]


def numpy_reference(layer: CaffeLayer) -> Compute | None:
    """Return the layer's NumPy implementation, or None if OpenCV should run it."""
    needs_numpy = _NEEDS_NUMPY.get(layer.kind)
    return _LAYERS.get(layer.kind) if needs_numpy is None or needs_numpy(layer) else None


def _blobs(layer: CaffeLayer) -> Arrays:
    return [np.asarray(blob) for blob in layer.blobs]


def _align(operand: np.ndarray, x: np.ndarray, axis: int) -> np.ndarray:
    return operand.reshape(operand.shape + (1,) * (x.ndim - axis % x.ndim - operand.ndim))


def _per_channel(blob: np.ndarray, x: np.ndarray) -> np.ndarray:
    return _align(blob.ravel(), x, 1)


def _bias(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    x, count = inputs[0], layer.settings.integer("num_axes", 1)
    axis = layer.settings.integer("axis", 1) % x.ndim
    shape = x.shape[axis : None if count < 0 else axis + count]
    term = inputs[1] if len(inputs) > 1 else _blobs(layer)[0].reshape(shape)
    return [x + _align(term, x, axis)]


def _scale_by_bottom(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    x, factor = inputs[0], _align(inputs[1], inputs[0], layer.settings.integer("axis", 1))
    return [x * factor + _blobs(layer)[0].reshape(factor.shape)]


def _batch_statistics(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    x = inputs[0]
    axes = (0, *range(2, x.ndim))
    y = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + layer.settings.number("eps", 1e-5))
    factors = [_per_channel(blob, x) for blob in (_blobs(layer.scale) if layer.scale else [])]
    return [y * factors[0] + sum(factors[1:]) if factors else y]


def _segnet_norm(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    x, axes = inputs[0], (0, *range(2, inputs[0].ndim))
    if layer.settings.text("bn_mode").upper() not in ("INFERENCE", "1"):
        x = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-9)
    gamma, beta = (_per_channel(blob, x) for blob in _blobs(layer))
    return [x * gamma + beta]


def _mean_variance_norm(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    x = inputs[0]
    axes = tuple(range(2 - layer.settings.flag("across_channels"), x.ndim))
    return [(x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + layer.settings.number("eps", 1e-9))]


def _log(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    base = layer.settings.number("base", -1)
    natural = np.log(inputs[0] * layer.settings.number("scale", 1) + layer.settings.number("shift", 0))
    return [natural if base == -1 else natural / math.log(base)]


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _reduction(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    rows = inputs[0].reshape((*inputs[0].shape[: layer.settings.integer("axis", 0)], -1)).astype(np.float64)
    terms = {"SUM": rows, "ASUM": np.abs(rows), "SUMSQ": rows**2, "MEAN": rows / rows.shape[-1]}
    return [
        terms[layer.settings.choice("operation", list(terms), "SUM", 1)].sum(-1) * layer.settings.number("coeff", 1)
    ]


def _arg_max(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    settings, x = layer.settings, inputs[0]
    rows, axis = (x, settings.integer("axis")) if "axis" in settings else (x.reshape(len(x), 1, -1), 2)
    indices = np.flip(np.argsort(rows, axis, kind="stable"), axis).take(range(settings.integer("top_k", 1)), axis)
    values = np.take_along_axis(rows, indices, axis)
    if "axis" in settings:
        return [values if settings.flag("out_max_val") else indices]
    y = np.concatenate([indices, values], 1) if settings.flag("out_max_val") else indices
    return [y.reshape(y.shape + (1,) * (x.ndim - 3))]


def _pool(
    x: np.ndarray, kernel: list[int], strides: list[int], pads: list[int], *, average: bool = False
) -> np.ndarray:
    spans = []
    for size, side, stride, pad in zip(x.shape[2:], kernel, strides, pads, strict=True):
        starts = [at * stride - pad for at in range(math.ceil((size + 2 * pad - side) / stride) + 1)]
        spans.append([(start, min(start + side, size + pad)) for start in starts if start < size or not any(pads)])
    y = np.empty((*x.shape[:2], *map(len, spans)), np.float32)
    for (row, (top, bottom)), (column, (left, right)) in itertools.product(*map(enumerate, spans)):
        window = x[:, :, max(top, 0) : bottom, max(left, 0) : right]
        if average:
            y[:, :, row, column] = window.sum((2, 3)) / ((bottom - top) * (right - left))
        else:
            y[:, :, row, column] = window.max((2, 3), initial=np.finfo(np.float32).min)
    return y


def _window(settings: Message, axes: int = 2) -> list[list[int]]:
    return [per_axis(settings, key, axes, default) for key, default in (("kernel_size", 1), ("stride", 1), ("pad", 0))]


def _may_overshoot(layer: CaffeLayer) -> bool:
    """Whether the last window of a max pool can lie wholly beyond the input."""
    settings = layer.settings
    if (
        settings.flag("global_pooling")
        or settings.choice("pool", ("MAX", "AVE"), "MAX") != "MAX"
        or len(layer.tops) > 1
    ):
        return False
    kernel, strides, pads = _window(settings)
    return is_ceil_mode(settings) and not any(pads) and any(np.less(kernel, strides))


def _spatial_pyramid(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    x, levels = inputs[0], []
    for level in range(layer.settings.integer("pyramid_height")):
        kernel = -(-np.array(x.shape[2:]) // 2**level)
        pads = (kernel * 2**level - x.shape[2:] + 1) // 2
        average = layer.settings.choice("pool", ("MAX", "AVE"), "MAX") == "AVE"
        levels.append(_pool(x, list(kernel), list(kernel), list(pads), average=average))
    return levels if len(levels) == 1 else [np.hstack([level.reshape(len(x), -1) for level in levels])]


def _im2col(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    (kernel, strides, pads), dilations = _window(layer.settings), per_axis(layer.settings, "dilation", 2, 1)
    padded = np.pad(inputs[0], [(pad, pad) for pad in (0, 0, *pads)])
    extent = [(side - 1) * dilation + 1 for side, dilation in zip(kernel, dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, extent, (2, 3))  # type: ignore[call-overload]
    picked = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]].transpose(0, 1, 4, 5, 2, 3)
    return [picked.reshape(len(padded), -1, *picked.shape[4:])]


def _unpool(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    settings, (x, mask) = layer.settings, inputs
    sizes = []
    for side, size in zip("hw", x.shape[2:], strict=True):
        scale = settings.integer(f"scale_{side}", settings.integer("scale", 2))
        sizes.append(settings.integer(f"upsample_{side}", size * scale - settings.flag(f"pad_out_{side}")))
    y = np.zeros((*x.shape[:2], math.prod(sizes)), np.float32)
    np.put_along_axis(y, mask.reshape(*x.shape[:2], -1).astype(int), x.reshape(*x.shape[:2], -1), 2)
    return [y.reshape(*x.shape[:2], *sizes)]


def _crop_center(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    return [inputs[0][tuple(slice(margin, -margin or None) for margin in layer.settings.integers("crop_size"))]]


def _tile(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    return [np.concatenate(inputs * layer.settings.integer("tiles"), layer.settings.integer("axis", 1))]


def _embed(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    table, *biases = _blobs(layer)
    return [table.reshape(layer.settings.integer("input_dim"), -1)[inputs[0].astype(int)] + sum(map(np.ravel, biases))]


def _recurrent(layer: CaffeLayer, inputs: Arrays) -> Arrays:
    is_lstm, exposed = layer.kind == "lstm", layer.settings.flag("expose_hidden")
    (x, continuing, *others), (weight, bias, *blobs) = inputs, _blobs(layer)
    zeros = np.zeros((x.shape[1], layer.settings.integer("num_output")))
    states = [others.pop()[0] if exposed else zeros for _ in range(1 + is_lstm)][::-1]
    projected = x.reshape(*x.shape[:2], -1) @ weight.T + bias
    if others:
        projected = projected + others[0].reshape(x.shape[1], -1) @ blobs.pop(0).T
    outputs = []
    for step_input, continues in zip(projected, continuing.reshape(*x.shape[:2], 1), strict=True):
        summed = step_input + (states[0] * continues) @ blobs[0].T
        if is_lstm:
            input_gate, forget_gate, output_gate, candidate = np.split(summed, 4, 1)
            cell = continues * _sigmoid(forget_gate) * states[1] + _sigmoid(input_gate) * np.tanh(candidate)
            states = [_sigmoid(output_gate) * np.tanh(cell), cell]
        else:
            states = [np.tanh(summed)]
        outputs.append(states[0] if is_lstm else np.tanh(states[0] @ blobs[1].T + blobs[2]))
    return [np.array(outputs), *(state[None] for state in states if exposed)]


_LAYERS: dict[str, Compute] = {
    "argmax": _arg_max,
    "batchnorm": _batch_statistics,
    "batchreindex": lambda _, inputs: [inputs[0][inputs[1].astype(int)]],
    "bias": _bias,
    "bn": _segnet_norm,
    "clip": lambda layer, inputs: [inputs[0].clip(layer.settings.number("min"), layer.settings.number("max"))],
    "cropcenter": _crop_center,
    "dummydata": lambda layer, _: dummy_values(layer.settings, len(layer.tops)),
    "embed": _embed,
    "filter": lambda _, inputs: [x[inputs[-1].ravel() != 0] for x in inputs[:-1]],
    "im2col": _im2col,
    "log": _log,
    "lstm": _recurrent,
    "mvn": _mean_variance_norm,
    "parameter": lambda layer, _: [_blobs(layer)[0].reshape(layer.settings.child("shape").integers("dim"))],
    "pooling": lambda layer, inputs: [_pool(inputs[0], *_window(layer.settings))],
    "reduction": _reduction,
    "relu6": lambda layer, inputs: [
        np.where(inputs[0] < 0, inputs[0] * layer.settings.number("negative_slope"), inputs[0].clip(max=6))
    ],
    "rnn": _recurrent,
    "scale": _scale_by_bottom,
    "spp": _spatial_pyramid,
    "swish": lambda layer, inputs: [inputs[0] * _sigmoid(inputs[0] * layer.settings.number("beta"))],
    "threshold": lambda layer, inputs: [inputs[0] > layer.settings.number("threshold", 0)],
    "tile": _tile,
    "upsample": _unpool,
}
# OpenCV runs these types, apart from the cases given.
_NEEDS_NUMPY: dict[str, Callable[[CaffeLayer], bool]] = {
    "batchnorm": lambda layer: not layer.settings.flag("use_global_stats", True),
    "log": lambda layer: bool(layer.settings.fields),
    "mvn": lambda layer: "eps" in layer.settings and layer.settings.flag("normalize_variance", True),
    "pooling": _may_overshoot,
    "relu6": lambda layer: layer.settings.number("negative_slope", 0) != 0,
    "scale": lambda layer: len(layer.bottoms) > 1 and layer.settings.flag("bias_term"),
    "swish": lambda layer: layer.settings.number("beta", 1) != 1,
    "upsample": lambda layer: len(layer.bottoms) > 1,
}
