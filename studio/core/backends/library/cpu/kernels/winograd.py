"""The transforms before and after the matrix products of a Winograd convolution."""

import numpy as np
from tvm import tirx

from studio.core.backends.library.cpu.graph.operations import Operation, WinogradInput, WinogradOutput
from studio.core.backends.library.cpu.graph.winograd import transforms
from studio.core.backends.library.cpu.kernels.arithmetic import full_like, multiply_add
from studio.core.backends.library.cpu.kernels.builder import Builder, Value
from studio.core.backends.library.cpu.kernels.epilogue import Epilogue


def write_winograd_input(builder: Builder, core: WinogradInput, operation: Operation) -> None:
    matrix, span = transforms(core.tile, core.span).input, core.span
    batch, height, width, channels = core.source.shape
    image_stride, line_stride, pixel_stride, _ = core.source.strides
    tile_stride, point_stride, _ = core.target.strides
    tiles_y, tiles_x = (height - span) // core.tile + 1, (width - span) // core.tile + 1
    with builder.tasks(batch, tiles_y, tiles_x) as (image, y, x):
        source = core.source.offset + image * image_stride + (y * line_stride + x * pixel_stride) * core.tile
        target = ((image * tiles_y + y) * tiles_x + x) * tile_stride
        for ((channel, count),) in builder.vectors(channels):
            lines = []
            for line in range(span):
                offsets = [source + channel + (line * line_stride + pixel * pixel_stride) for pixel in range(span)]
                pixels = [builder.load_vector(core.source.buffer, at, count, builder.lanes) for at in offsets]
                lines.append(_product(builder, matrix, pixels))
            for column in range(span):
                for line, value in enumerate(_product(builder, matrix, [values[column] for values in lines])):
                    offset = target + channel + (line * span + column) * point_stride
                    builder.store(core.target.buffer, offset, value, count)


def write_winograd_output(builder: Builder, core: WinogradOutput, operation: Operation) -> None:
    epilogue = Epilogue(builder, operation)
    matrix, span = transforms(core.tile, core.span).output, core.span
    batch, height, width, channels = core.shape
    tile_stride, point_stride, _ = core.source.strides
    tiles_y, tiles_x = -(-height // core.tile), -(-width // core.tile)
    with builder.tasks(batch, tiles_y, tiles_x) as (image, y, x):
        source = ((image * tiles_y + y) * tiles_x + x) * tile_stride
        corner = builder.let((image * height + y * core.tile) * width + x * core.tile)
        rows = [epilogue.rows(corner + line * width, core.tile, width) for line in range(core.tile)]
        for ((channel, count),) in builder.vectors(channels):
            columns = []
            for column in range(span):
                offsets = [source + channel + (line * span + column) * point_stride for line in range(span)]
                points = [builder.load_vector(core.source.buffer, at, count, builder.lanes) for at in offsets]
                columns.append(_product(builder, matrix, points))
            for line in range(core.tile):
                with builder.if_then(line <= (height - 1) % core.tile or y < tiles_y - 1):
                    for pixel, value in enumerate(_product(builder, matrix, [values[line] for values in columns])):
                        with builder.if_then(pixel <= (width - 1) % core.tile or x < tiles_x - 1):
                            epilogue.write(rows[line][pixel], channel, count, value)


def _product(builder: Builder, matrix: np.ndarray, vectors: list[Value]) -> list[Value]:
    """matrix @ vectors, with no work for zeros and no multiplication by one."""
    results = []
    for factors in matrix:
        terms = sorted(((float(f), v) for f, v in zip(factors, vectors, strict=True) if f), key=lambda t: t[0] != 1)
        (factor, total), *rest = terms
        if factor != 1:
            total = tirx.Mul(total, full_like(total, factor))
        for factor, vector in rest:
            if abs(factor) == 1:
                total = tirx.Add(total, vector) if factor > 0 else tirx.Sub(total, vector)
            else:
                total = multiply_add(vector, full_like(vector, factor), total)
        results.append(builder.let(total))
    return results
