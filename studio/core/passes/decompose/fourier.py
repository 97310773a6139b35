"""Fourier transforms as matrix products."""

import numpy as np
import onnx_ir as ir

from studio.core.passes.decompose.splice import (
    CannotLower,
    Replacement,
    Rule,
    Splice,
    fixed_shape,
    fixed_value,
    inputs_of,
)

LONGEST_TRANSFORM = 4096


def _transform(splice: Splice, frames: ir.Value, length: int, onesided: bool, inverse: bool = False) -> ir.Value:
    """[..., samples, 1 or 2] to [..., frequencies, 2]. Samples past `length` are dropped, and missing ones are 0."""
    if length > LONGEST_TRANSFORM:
        raise CannotLower(f"it transforms {length} samples at once, and at most {LONGEST_TRANSFORM} can be built")
    *outer, samples, parts = fixed_shape(frames)
    bins, times = length // 2 + 1 if onesided else length, np.arange(samples)
    waves = np.exp((2j if inverse else -2j) * np.pi * (np.outer(times, np.arange(bins)) % length) / length)
    waves *= (times < length)[:, None] / (length if inverse else 1)
    by_part = np.stack([waves, 1j * waves][:parts], axis=1)
    basis = np.stack([by_part.real, by_part.imag], axis=-1).reshape(samples * parts, 2 * bins)
    product = splice.op("MatMul", splice.reshape(frames, [-1, samples * parts]), splice.like(frames, basis))
    return splice.reshape(product, [*outer, bins, 2])


def _dft(splice: Splice, node: ir.Node) -> Replacement:
    signal, length, given_axis = inputs_of(node, 3)
    shape, usual_axis = fixed_shape(signal), node.attributes.get_int("axis", -2 if splice.opset >= 20 else 1)
    axis = (usual_axis if given_axis is None else int(fixed_value(given_axis, "axis").item())) % len(shape)
    onesided, inverse = (bool(node.attributes.get_int(key)) for key in ("onesided", "inverse"))
    if onesided and inverse:
        raise CannotLower("a one-sided inverse transform cannot be built")
    order = [*(other for other in range(len(shape) - 1) if other != axis), axis, len(shape) - 1]
    count = shape[axis] if length is None else int(fixed_value(length, "length").item())
    spectrum = _transform(splice, splice.op("Transpose", signal, perm=order), count, onesided, inverse)
    return [splice.op("Transpose", spectrum, perm=np.argsort(order))]


def _stft(splice: Splice, node: ir.Node) -> Replacement:
    signal, step, window, length = inputs_of(node, 4)
    shape = fixed_shape(signal)
    count = fixed_shape(window)[0] if length is None else int(fixed_value(length, "frame length").item())
    starts = np.arange(0, shape[1] - count + 1, int(fixed_value(step, "frame step").item()))
    frames = splice.op("Gather", splice.reshape(signal, [*shape[:2], -1]), starts[:, None] + np.arange(count), axis=1)
    if window is not None:
        frames = splice.op("Mul", frames, splice.reshape(window, [count, 1]))
    return [_transform(splice, frames, count, bool(node.attributes.get_int("onesided", 1)))]


RULES: dict[tuple[str, str], Rule] = {("", "DFT"): _dft, ("", "STFT"): _stft}
