"""3x3 and 5x5 convolution with a quarter to a half of the multiplications, where that outweighs the transforms."""

import math
from collections.abc import Sequence

import numpy as np

from studio.core.backends.library.cpu.graph.expressions import Result
from studio.core.backends.library.cpu.graph.operations import Contraction, Store, WinogradInput, WinogradOutput
from studio.core.backends.library.cpu.graph.storage import View, allocate, constant
from studio.core.backends.library.cpu.graph.winograd import POINTS, transforms
from studio.core.backends.library.cpu.lowering.context import Lowering, Tensor, channels_last, per_channel
from studio.core.backends.library.cpu.lowering.geometry import Geometry
from studio.core.backends.library.cpu.lowering.matmul import Weights

MEMORY_BYTES_PER_CYCLE = 8
TRANSFORM_CYCLES = 6  # for one vector at one point of a tile
MAX_BYTES_ON_A_BOARD = 4 << 20  # of one layer's transformed weights; its memory is small, and slow to stream them


def winograd_tile(lowering: Lowering, weight_shape: Sequence[int], geometry: Geometry, shape: Sequence[int]) -> int:
    """The side of the fastest tile by estimate, or 0 for direct convolution."""
    outputs, channels, *kernel = weight_shape
    if lowering.level < 3 or kernel not in ([3, 3], [5, 5]) or {*geometry.strides, *geometry.dilations} != {1}:
        return 0
    in_vectors, out_vectors = (-(-size // lowering.processor.lanes) for size in (shape[1], outputs))

    def cycles(tile: int) -> float:
        points = ((tile or 1) + kernel[0] - 1) ** 2
        tiles = shape[0] * math.prod(-(-size // (tile or 1)) for size in geometry.sizes)
        products = max(tiles * channels * out_vectors / 2, channels * outputs * 4 / MEMORY_BYTES_PER_CYCLE)
        return points * (products * 1.15 + tiles * (in_vectors + out_vectors) * TRANSFORM_CYCLES if tile else products)

    max_bytes = MAX_BYTES_ON_A_BOARD if lowering.processor.is_in_a_board else math.inf
    spans = [span for span in POINTS if span > kernel[0] and span**2 * outputs * channels * 4 < max_bytes]
    return min((0, *(span - kernel[0] + 1 for span in spans)), key=cycles)


def winograd_convolution(
    lowering: Lowering, view: View, weights: Weights, bias: np.ndarray, geometry: Geometry, tile: int
) -> Tensor:
    (outputs, group_channels), (batch, channels), order = weights.values.shape[:2], view.shape[:2], channels_last(4)
    groups, span = channels // group_channels, tile + geometry.kernel[0] - 1
    counts = [-(-size // tile) for size in geometry.sizes]
    tiles, points = batch * math.prod(counts), span**2
    whole_tiles = Geometry((span,) * 2, (tile,) * 2, (1, 1), geometry.pads, counts)
    padded = lowering.stage(view, order, whole_tiles.padding(view.shape)).transposed(order)
    transformed_input, products = _by_tile(tiles, points, channels), _by_tile(tiles, points, outputs)
    lowering.add(WinogradInput(padded, transformed_input, tile, span))
    matrix = transforms(tile, span).weights
    grouped = weights.values.astype(np.float32, copy=False).reshape(groups, outputs // groups, group_channels, -1)
    by_tap = grouped.transpose(3, 0, 2, 1)
    factors = np.kron(matrix, matrix).astype(np.float32), by_tap
    transformed = constant(np.tensordot(*factors, 1))
    transformed.buffer.factors = factors
    core = Contraction(
        source=transformed_input.transposed((1, 0)),
        taps=((group_channels, 1),),
        weights=transformed,
        batches=points,
        groups=groups,
        group_stride=group_channels,
        group_columns=outputs // groups,
    )
    flops = 2 * batch * math.prod(geometry.sizes) * weights.values.size
    lowering.add(core, [Store(products.transposed((1, 0, 2)), Result())], flops)
    inverse = WinogradOutput(products, (batch, *geometry.sizes, outputs), tile, span)
    constants = [per_channel(each, 4) for each in (bias, weights.scales) if each is not None]
    return lowering.compute(
        inverse, (batch, outputs, *geometry.sizes), order, lambda x, b, *a: math.prod(a, start=x) + b, *constants
    )


def _by_tile(tiles: int, points: int, channels: int) -> View:
    """A spare cache line after each tile keeps the rows of a product out of one another's cache sets."""
    spaced = allocate("float32", (tiles, points * channels + 16))
    return spaced.with_axes((spaced.axes[0], (points, channels), (channels, 1)))
