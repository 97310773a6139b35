"""3x3 and 5x5 convolution with a quarter to a half of the multiplications, where that outweighs the transforms."""

import math
from collections.abc import Sequence

import numpy as np

from studio.core.backends.library.cpu.graph.expressions import Result
from studio.core.backends.library.cpu.graph.operations import Contraction, Store, WinogradInput, WinogradOutput
from studio.core.backends.library.cpu.graph.storage import View, allocate, constant, fingerprint
from studio.core.backends.library.cpu.graph.winograd import POINTS, transforms
from studio.core.backends.library.cpu.lowering.context import Lowering, Tensor, channels_last, per_channel
from studio.core.backends.library.cpu.lowering.geometry import Geometry
from studio.core.backends.library.cpu.lowering.matmul import Weights, float_steps
from studio.core.devices.processor import FLOAT32, Arithmetic

MEMORY_BYTES_PER_CYCLE = 6
TRANSFORM_CYCLES = 6  # for one vector at one point of a tile
MAX_BYTES_ON_A_BOARD = 4 << 20  # of one layer's transformed weights; its memory is small, and slow to stream them
MAX_HALF_SPAN = 4  # larger tiles would make the rounding error of 16-bit floats several times as large


def winograd_tile(lowering: Lowering, tensor: Tensor, weights: Weights, geometry: Geometry, direct: Arithmetic) -> int:
    """The side of the fastest tile by estimate, or 0 for direct convolution, which would multiply as `direct` does."""
    outputs, channels, *kernel = weights.values.shape
    if lowering.level < 3 or kernel not in ([3, 3], [5, 5]) or {*geometry.strides, *geometry.dilations} != {1}:
        return 0
    processor, shape = lowering.processor, tensor.shape
    in_vectors, out_vectors = (-(-size // processor.lanes) for size in (shape[1], outputs))

    def weight_bytes(span: int, arithmetic: Arithmetic) -> int:
        return span**2 * outputs * channels * np.dtype(arithmetic.weight_type).itemsize

    def cycles(tile: int) -> float:
        span = (tile or 1) + kernel[0] - 1
        arithmetic = _arithmetic(lowering, direct, span) if tile else direct
        vectors = span**2 * shape[0] * math.prod(-(-size // (tile or 1)) for size in geometry.sizes)
        rate = 2 * arithmetic.depth * arithmetic.lanes(processor.isa) / processor.lanes
        rate /= 1.75 if arithmetic.widened_by else 1  # it multiplies twice
        products = max(vectors * channels * out_vectors / rate, weight_bytes(span, arithmetic) / MEMORY_BYTES_PER_CYCLE)
        return products * 1.15 + vectors * (in_vectors + out_vectors) * TRANSFORM_CYCLES if tile else products

    max_bytes = MAX_BYTES_ON_A_BOARD if processor.is_in_a_board else math.inf
    spans = [span for span in POINTS if span > kernel[0]]
    spans = [span for span in spans if weight_bytes(span, _arithmetic(lowering, direct, span)) < max_bytes]
    if not direct.is_float:
        spans = [span for span in spans if _is_exact(tensor, weights, span, _arithmetic(lowering, direct, span))]
    fastest = min((0, *(span - kernel[0] + 1 for span in spans)), key=cycles)
    return lowering.winograd_tiles.setdefault((fingerprint(weights.values), tensor.view.dtype, direct), fastest)


def _arithmetic(lowering: Lowering, direct: Arithmetic, span: int) -> Arithmetic:
    if direct.is_float:
        return direct if span <= MAX_HALF_SPAN else FLOAT32
    return lowering.processor.isa.int9


def _is_exact(tensor: Tensor, weights: Weights, span: int, arithmetic: Arithmetic) -> bool:
    """Whether the transformed bytes fit 16 bits, and the results 32, whatever the input."""
    _, channels, *kernel = weights.values.shape
    if tensor.view.dtype not in ("int8", "uint8") or kernel != [3, 3] or channels % arithmetic.depth:
        return False
    matrices, values = transforms(span - 2, span, True), weights.values.reshape(len(weights.values), -1)
    largest_weight = np.abs(matrices.weights).sum(1).max() ** 2 * np.abs(values).max()
    sizes, totals = np.abs(values).sum(1, np.int64), np.abs(values.sum(1, np.int64))
    largest_sum = 128 * (sizes + totals).max()
    return bool(largest_weight < 2**15 and largest_sum * matrices.even_gain < 2**31)


def winograd_convolution(
    lowering: Lowering,
    tensor: Tensor,
    weights: Weights,
    bias: np.ndarray,
    geometry: Geometry,
    tile: int,
    direct: Arithmetic,
) -> Tensor:
    view, order = tensor.view, channels_last(4)
    (outputs, group_channels), (batch, channels) = weights.values.shape[:2], view.shape[:2]
    groups, span = channels // group_channels, tile + geometry.kernel[0] - 1
    arithmetic, (scale, zero) = _arithmetic(lowering, direct, span), tensor.quantization or (1.0, 0.0)
    matrices = transforms(tile, span, not arithmetic.is_float)
    counts = [-(-size // tile) for size in geometry.sizes]
    tiles, points = batch * math.prod(counts), span**2
    whole_tiles = Geometry((span,) * 2, (tile,) * 2, (1, 1), geometry.pads, counts)
    padded = lowering.stage(view, order, whole_tiles.padding(view.shape), zero).transposed(order)
    transformed_input = _by_tile(arithmetic.source_type, (tiles, points, channels))
    products = _by_tile("float32" if arithmetic.is_float else "int32", (tiles, points, outputs))
    lowering.add(WinogradInput(padded, transformed_input, tile, span))
    grouped = weights.values.astype(np.float32, copy=False).reshape(groups, outputs // groups, group_channels, -1)
    factors = np.kron(matrices.weights, matrices.weights).astype(np.float32), grouped.transpose(3, 0, 2, 1)
    transformed = constant(np.tensordot(*factors, 1), arithmetic.weight_type)
    transformed.buffer.factors = factors
    core = Contraction(
        source=transformed_input.transposed((1, 0)),
        taps=((group_channels // arithmetic.depth, arithmetic.depth),),
        weights=transformed,
        batches=points,
        groups=groups,
        group_stride=group_channels,
        group_columns=outputs // groups,
        arithmetic=arithmetic,
        safe_steps=float_steps(arithmetic),
        wraps=not arithmetic.is_float,
    )
    flops = 2 * batch * math.prod(geometry.sizes) * weights.values.size
    lowering.add(core, [Store(products.transposed((1, 0, 2)), Result(products.dtype))], flops)
    inverse = WinogradOutput(products, (batch, *geometry.sizes, outputs), tile, span, arithmetic)
    constants = [bias]
    if weights.scales is not None:
        units = weights.scales.astype(np.float64) * scale
        shifts = bias - units * zero * weights.values.reshape(outputs, -1).sum(1, np.int64)
        constants = [shifts, units / matrices.even_gain]
    shape, operands = (batch, outputs, *geometry.sizes), [per_channel(each, 4) for each in constants]
    return lowering.compute(inverse, shape, order, lambda x, b, *a: math.prod(a, start=x) + b, *operands)


def _by_tile(dtype: str, shape: Sequence[int]) -> View:
    """A spare cache line after each tile keeps the rows of a product out of one another's cache sets."""
    tiles, points, channels = shape
    spaced = allocate(dtype, (tiles, points * channels + 64 // np.dtype(dtype).itemsize))
    return spaced.with_axes((spaced.axes[0], (points, channels), (channels, 1)))
