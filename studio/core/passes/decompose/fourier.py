"""Fourier transforms as matrix products."""

import numpy as np
import onnx_ir as ir

from studio.core.passes.matching import CannotRewrite, inputs_of, require_constant, require_shape
from studio.core.passes.rewriter import Replacement, Rewriter, decomposition

_MAX_LENGTH = 4096


def _transform(rewriter: Rewriter, frames: ir.Value, length: int, onesided: bool, inverse: bool = False) -> ir.Value:
    """[..., samples, 1 or 2] to [..., frequencies, 2]. Samples past `length` are dropped, and missing ones are 0."""
    if length > _MAX_LENGTH:
        raise CannotRewrite(f"it transforms {length} samples at once, and at most {_MAX_LENGTH} can be built")
    *outer, samples, parts = require_shape(frames)
    bins, times = length // 2 + 1 if onesided else length, np.arange(samples)
    twiddles = np.exp((2j if inverse else -2j) * np.pi * (np.outer(times, np.arange(bins)) % length) / length)
    twiddles *= (times < length)[:, None] / (length if inverse else 1)
    by_part = np.stack([twiddles, 1j * twiddles][:parts], axis=1)
    basis = np.stack([by_part.real, by_part.imag], axis=-1).reshape(samples * parts, 2 * bins)
    product = rewriter.op("MatMul", rewriter.reshape(frames, [-1, samples * parts]), rewriter.weight(basis, frames))
    return rewriter.reshape(product, [*outer, bins, 2])


@decomposition("DFT")
def _dft(node: ir.Node, rewriter: Rewriter) -> Replacement:
    signal, length, given_axis = inputs_of(node, 3)
    shape, default_axis = require_shape(signal), node.attributes.get_int("axis", -2 if rewriter.opset >= 20 else 1)
    axis = (default_axis if given_axis is None else int(require_constant(given_axis, "axis").item())) % len(shape)
    onesided, inverse = (bool(node.attributes.get_int(key)) for key in ("onesided", "inverse"))
    if onesided and inverse:
        raise CannotRewrite("a one-sided inverse transform cannot be built")
    order = [*(other for other in range(len(shape) - 1) if other != axis), axis, len(shape) - 1]
    count = shape[axis] if length is None else int(require_constant(length, "length").item())
    spectrum = _transform(rewriter, rewriter.op("Transpose", signal, perm=order), count, onesided, inverse)
    return [rewriter.op("Transpose", spectrum, perm=np.argsort(order))]


@decomposition("STFT")
def _stft(node: ir.Node, rewriter: Rewriter) -> Replacement:
    signal, step, window, length = inputs_of(node, 4)
    shape = require_shape(signal)
    count = require_shape(window)[0] if length is None else int(require_constant(length, "frame length").item())
    starts = np.arange(0, shape[1] - count + 1, int(require_constant(step, "frame step").item()))
    frames = rewriter.gather(rewriter.reshape(signal, [*shape[:2], -1]), starts[:, None] + np.arange(count), axis=1)
    if window is not None:
        frames = rewriter.op("Mul", frames, rewriter.reshape(window, [count, 1]))
    return [_transform(rewriter, frames, count, bool(node.attributes.get_int("onesided", 1)))]


RULES = [_dft, _stft]
