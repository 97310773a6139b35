"""Fourier transforms. A complex tensor is held with a last axis of two: the real and the imaginary part."""

from studio.core.formats.tflite.conversion import Conversion, Converter
from studio.core.formats.tflite.network import Operator


def _rfft2d(c: Conversion, op: Operator) -> None:
    rank, (height, width) = c.rank(op.inputs[0]), c.integers(op.inputs[1])
    signal = c.op("Unsqueeze", c.real(op.inputs[0]), axes=[-1])
    spectrum = c.op("DFT", signal, width, axis=rank - 1, onesided=1)
    if height > 1 or c.shape(op.inputs[0])[-2] != 1:
        spectrum = c.op("DFT", spectrum, height, axis=rank - 2)
    c.put(op.output, spectrum)


def _real_or_imag(c: Conversion, op: Operator) -> None:
    c.put(op.output, c.op("Gather", c.stored(op.inputs[0]), int(op.kind == "IMAG"), axis=-1))


def _magnitude(c: Conversion, op: Operator) -> None:
    c.put(op.output, c.op("ReduceL2", c.stored(op.inputs[0]), axes=[-1], keepdims=0))


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("REAL", "IMAG"), _real_or_imag),
    "COMPLEX_ABS": _magnitude,
    "RFFT2D": _rfft2d,
}
