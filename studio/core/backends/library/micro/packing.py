"""Chooses the kernel of a convolution, and lays out its weights as resources/runtime/micro/convolution*.h read them."""

from typing import NamedTuple

import numpy as np

from studio.core.devices.microcontrollers import Kernels

OVERRUN = 16  # bytes that a kernel may read past a tensor, or write past a patch
_MAX_DEPTHWISE_TAPS = 64


class WindowAxis(NamedTuple):
    size: int
    length: int  # of the output
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    def padded_size(self, length: int) -> int:
        return max((length - 1) * self.stride + self.kernel, self.pad + self.size)


class Packed(NamedTuple):
    kernel: str
    weights: np.ndarray
    parameters: np.ndarray
    scratch_bytes: int
    in_place: bool = False


def pack(kernels: Kernels, weights: np.ndarray, rows: np.ndarray, y: WindowAxis, x: WindowAxis, groups: int) -> Packed:
    """`weights` are [output, y, x, channel of the group]. `rows` has each output's bias, multiplier and shift."""
    flat, taps = weights.reshape(len(weights), -1), y.kernel * x.kernel
    patch_bytes = flat.shape[1] * groups + OVERRUN
    if groups == 1 and kernels == "helium":
        return Packed("convolve", _tiles(flat, 4, 16), _tiles(rows, 4, 1), patch_bytes)
    if groups == 1 and kernels == "dsp":
        tiles = _tiles(flat, 2, 4)  # a word holds inputs 0 and 2, or 1 and 3, of both outputs
        words = tiles.reshape(-1, 2, 2, 2).transpose(0, 3, 2, 1)
        columns_bytes = 32 * tiles.shape[1] if y.length * x.length >= 4 else 0
        return Packed("convolve", words, _tiles(rows, 2, 3), columns_bytes + patch_bytes)
    if groups == 1:
        return Packed("convolve", _tiles(flat, 4, 1), _tiles(rows, 4, 3), patch_bytes)
    if weights.shape[::3] != (groups, 1) or taps > _MAX_DEPTHWISE_TAPS or max(y.dilation, x.dilation) > 1:
        return Packed("convolve_groups", flat, rows, patch_bytes)
    if kernels == "helium":
        even_then_odd = _tiles(rows, 8, 1).reshape(-1, 3, 4, 2).transpose(0, 3, 1, 2)
        return Packed("convolve_depthwise", _tiles(flat, 8, 1), even_then_odd, patch_bytes)
    pitch = -(-x.padded_size(x.length + x.length % 2) // 2) * 2
    return Packed("convolve_depthwise", flat, rows, 2 * pitch * y.padded_size(y.length), in_place=True)


def _tiles(matrix: np.ndarray, height: int, width: int) -> np.ndarray:
    """Pad it with zeros, and give [row of tiles, tile, row, column]."""
    padded = np.pad(matrix, [(0, -matrix.shape[0] % height), (0, -matrix.shape[1] % width)])
    return padded.reshape(len(padded) // height, height, -1, width).transpose(0, 2, 1, 3)
