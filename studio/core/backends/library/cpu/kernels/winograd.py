"""The transforms before and after the matrix products of a Winograd convolution.

Integers are unsigned here, whose overflow is defined.
"""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from tvm import tirx

from studio.core.backends.library.cpu.graph.operations import Operation, WinogradInput, WinogradOutput
from studio.core.backends.library.cpu.graph.winograd import transforms
from studio.core.backends.library.cpu.kernels import bfloat16
from studio.core.backends.library.cpu.kernels.arithmetic import convert, full_like, multiply_add
from studio.core.backends.library.cpu.kernels.builder import Builder, Value, bitcast, type_of
from studio.core.backends.library.cpu.kernels.epilogue import Epilogue


def write_winograd_input(builder: Builder, core: WinogradInput, operation: Operation) -> None:
    is_whole, span = core.target.dtype == "int16", core.span
    matrix, group = transforms(core.tile, span, is_whole).input, 2 if is_whole else 1
    batch, height, width, channels = core.source.shape
    image_stride, line_stride, pixel_stride, _ = core.source.strides
    tile_stride, point_stride, _ = core.target.strides
    tiles_y, tiles_x = (height - span) // core.tile + 1, (width - span) // core.tile + 1

    def widened(pixel: Value) -> Value:
        return builder.let(bitcast(convert(pixel, "int16"), "uint16")) if is_whole else pixel

    def narrowed(value: Value) -> Value:
        if core.target.dtype == "bfloat16":
            return bfloat16.narrow(builder, value)
        return bitcast(value, "int16") if is_whole else convert(value, core.target.dtype)

    with builder.tasks(batch, tiles_y, tiles_x) as (image, y, x):
        source = core.source.offset + image * image_stride + (y * line_stride + x * pixel_stride) * core.tile
        target = ((image * tiles_y + y) * tiles_x + x) * tile_stride
        for vectors in builder.vectors(channels, group):
            channel, count, lines = vectors[0][0], sum(count for _, count in vectors), []
            for line in range(span):
                offsets = [source + channel + (line * line_stride + pixel * pixel_stride) for pixel in range(span)]
                pixels = [builder.load_vector(core.source.buffer, at, count, group * builder.lanes) for at in offsets]
                lines.append(_evaluated(builder, matrix, list(map(widened, pixels))))
            for column in range(span):
                for line, value in enumerate(_evaluated(builder, matrix, [values[column] for values in lines])):
                    offset = target + channel + (line * span + column) * point_stride
                    builder.store(core.target.buffer, offset, narrowed(value), count)


def write_winograd_output(builder: Builder, core: WinogradOutput, operation: Operation) -> None:
    epilogue, is_whole, span = Epilogue(builder, operation), not core.arithmetic.is_float, core.span
    matrices = transforms(core.tile, span, is_whole)
    batch, height, width, channels = core.shape
    tile_stride, point_stride, _ = core.source.strides
    tiles_y, tiles_x = -(-height // core.tile), -(-width // core.tile)

    def as_float(total: Value) -> Value:
        divided = tirx.Mul(total, full_like(total, pow(matrices.odd_gain, -1, 2**32)))
        return builder.let(convert(bitcast(divided, "int32"), "float32"))

    with builder.tasks(batch, tiles_y, tiles_x) as (image, y, x):
        source = ((image * tiles_y + y) * tiles_x + x) * tile_stride
        corner = builder.let((image * height + y * core.tile) * width + x * core.tile)
        rows = [epilogue.rows(corner + line * width, range(core.tile), width) for line in range(core.tile)]
        for ((channel, count),) in builder.vectors(channels):
            columns = []
            for column in range(span):
                offsets = [source + channel + (line * span + column) * point_stride for line in range(span)]
                points = [builder.load_vector(core.source.buffer, at, count, builder.lanes) for at in offsets]
                points = [bitcast(point, "uint32") for point in points] if is_whole else points
                columns.append(_interpolated(builder, matrices.output, points))
            for line in range(core.tile):
                with builder.if_then(line <= (height - 1) % core.tile or y < tiles_y - 1):
                    totals = _interpolated(builder, matrices.output, [values[line] for values in columns])
                    results = [[as_float(total) if is_whole else total] for total in totals]
                    if rest := width % core.tile:
                        with builder.if_then(x >= tiles_x - 1):
                            epilogue.write_rows(rows[line][:rest], [(channel, count)], results[:rest])
                    with builder.if_then(not rest or x < tiles_x - 1):
                        epilogue.write_rows(rows[line], [(channel, count)], results)


def _evaluated(builder: Builder, matrix: np.ndarray, vectors: list[Value]) -> list[Value]:
    """matrix @ vectors. The rows of a point and of its negative share their even and their odd terms."""
    results = [_combination(builder, matrix[0], vectors)]
    for plus, minus in zip(matrix[1:-1:2], matrix[2::2], strict=True):
        shared, opposed = (_combination(builder, row, vectors) for row in ((plus + minus) / 2, (plus - minus) / 2))
        results += [builder.let(tirx.Add(shared, opposed)), builder.let(tirx.Sub(shared, opposed))]
    return [*results, _combination(builder, matrix[-1], vectors)]


def _interpolated(builder: Builder, matrix: np.ndarray, vectors: list[Value]) -> list[Value]:
    """matrix @ vectors. A row takes either the sums of opposite points or their differences."""
    pairs = list(zip(vectors[1:-1:2], vectors[2::2], strict=True))
    halves = [[builder.let(combine(*pair)) for pair in pairs] for combine in (tirx.Add, tirx.Sub)]
    return [
        _combination(builder, [row[0], *row[1:-1:2], row[-1]], [vectors[0], *middle, vectors[-1]])
        for row, middle in zip(matrix, itertools.cycle(halves))
    ]


def _combination(builder: Builder, factors: Iterable[float], vectors: Sequence[Value]) -> Value:
    """The weighted sum, with no work for zeros and no multiplication by one."""
    terms = sorted(
        ((float(f), v) for f, v in zip(factors, vectors, strict=True) if f), key=lambda t: (t[0] != 1, t[0] < 0)
    )
    total = None
    for factor, vector in terms:
        if abs(factor) != 1 and total is not None and "float" in type_of(vector)[0]:
            total = multiply_add(vector, full_like(vector, factor), total)
            continue
        term = vector if abs(factor) == 1 else tirx.Mul(vector, full_like(vector, abs(factor)))
        if factor < 0:
            total = tirx.Sub(full_like(term, 0) if total is None else total, term)
        else:
            total = term if total is None else tirx.Add(total, term)
    return builder.let(total)
