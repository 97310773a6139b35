"""Chooses the register tile and the cache blocks of a contraction, and packs its weights to match."""

import math
from dataclasses import replace

import numpy as np

from studio.core.backends.library.cpu.graph.operations import Contraction, Tiling
from studio.core.backends.library.cpu.graph.storage import Axis, ConstantPool, Panels, constant, merge_axes, scales_of
from studio.core.devices.processor import InstructionSet, Processor

MAX_TILINGS = 16
MAX_TILE_ROWS = 16
MULTIPLY_LATENCY = 4
TILE_OVERHEAD = 30  # cycles to start and leave a tile
MIN_TASKS = 8  # with fewer, some threads wait long for the others
MIN_BLOCK = 4
SHORT_STEPS = 8
MAX_SHORT_SUMS = 16  # the products of a short tile overlap the epilogue of the one before, if that is small enough


def tilings(core: Contraction, processor: Processor, prefetch: bool, width: int = 0) -> list[Tiling]:
    """The best tiles that fit the registers, with the fastest by estimate first. With `width`, of that many vectors."""
    row_length = (merge_axes(core.source.axes) or ((1, 0),))[-1][0]
    max_vectors = min(8, _vectors(core, processor.isa))
    # Rows that are not evenly spaced need an address register each.
    limits = {core.rows: MAX_TILE_ROWS if row_length % core.rows == 0 else processor.isa.address_registers}
    if core.rows % row_length == 0:
        limits[row_length] = MAX_TILE_ROWS
    tiles = [
        (rows, vectors, run)
        for run, max_rows in limits.items()
        for rows in range(1, min(run, max_rows) + 1)
        for vectors in range(1 if core.arithmetic.shares == 1 else max_vectors, max_vectors + 1)
        if _registers_needed(core, processor.isa, rows, vectors) <= processor.isa.registers
    ]
    tiles = [tile for tile in tiles if tile[1] == width] or tiles
    tiles.sort(key=lambda tile: _cycles(core, processor, *tile))
    return [_blocked(core, processor, *tile, prefetch) for tile in tiles[:MAX_TILINGS]]


def alternatives(core: Contraction, processor: Processor) -> list[Tiling]:
    """Tilings that are worth timing: the estimate's, that with other cache blocks, and the best of other widths."""
    best, *others = tilings(core, processor, prefetch=True)
    tiles = core.rows // best.run * -(-best.run // best.rows)
    block = min(tiles, 16) if best.block == 1 else 1
    reblocked = replace(best, block=block, prefetch=block > 1 and core.weights.is_constant, lookahead=0)
    by_width = {best.vectors: best}
    for tiling in others:
        by_width.setdefault(tiling.vectors, tiling)
    return list(dict.fromkeys([best, reblocked, *list(by_width.values())[:3], *others[:2]]))


def loads_by_lane(core: Contraction, isa: InstructionSet) -> bool:
    """Whether one load serves four steps of a row, each of which multiplies by one lane of it."""
    size, stride = core.taps[-1]
    arithmetic = core.arithmetic
    return isa.has_multiply_by_lane and not arithmetic.takes_two_rows and stride == arithmetic.depth and size % 4 == 0


def _vectors(core: Contraction, isa: InstructionSet) -> int:
    """How many vectors a group's columns fill."""
    return -(-core.group_columns // core.arithmetic.lanes(isa))


def _registers_needed(core: Contraction, isa: InstructionSet, rows: int, vectors: int) -> int:
    if core.arithmetic.takes_two_rows:
        return (rows + rows % 2) * vectors + 2 * vectors + -(-rows // 2) + 1
    if isa.has_multiply_by_lane:  # every row's element is loaded ahead
        return rows * vectors + rows + vectors + 2
    fused = isa.has_fma if core.arithmetic.is_float else core.arithmetic.accumulates
    size, stride = core.taps[-1]
    # Where neighbouring windows overlap within a few steps, LLVM keeps each row's element for the next row.
    kept = rows if size <= 8 and rows > 1 and 0 < core.source.merged().strides[-1] < size * stride else 0
    return rows * vectors + vectors + kept + (1 if fused else 2) + bool(core.arithmetic.widened_by)


def _cycles(core: Contraction, processor: Processor, rows: int, vectors: int, run: int) -> float:
    """Estimate the cycles on a core that does two multiply-adds and two loads a cycle."""
    is_short = processor.isa.unrolls_large_tiles and not core.arithmetic.is_float and core.steps <= SHORT_STEPS

    def panel(width: int) -> float:
        loads = width + (rows / 4 if loads_by_lane(core, processor.isa) else rows)
        streaming = 2 * width if core.steps * width * processor.isa.vector_bytes > 16 << 10 else 0
        step = (
            max(
                (rows + rows % 2 * core.arithmetic.takes_two_rows) * width / 2,
                loads / 2,
                streaming,
                MULTIPLY_LATENCY + 0.5,
            )
            + loads / 8
        )
        step *= 2 if is_short and rows * width > MAX_SHORT_SUMS else 1
        stores = width // 4 + (width % 4).bit_count() if is_short else 0  # four vectors of sums make one of bytes
        return core.steps * step + rows * (width + stores + (run == core.rows)) * 2 + TILE_OVERHEAD

    whole, rest = divmod(_vectors(core, processor.isa), vectors)
    return core.rows // run * -(-run // rows) * (whole * panel(vectors) + (panel(rest) if rest else 0))


def _blocked(core: Contraction, processor: Processor, rows: int, vectors: int, run: int, prefetch: bool) -> Tiling:
    """Choose the cache blocks. Small weights stay in L2 while the rows stream past; else a block of rows does."""
    cache = processor.isa.cache_bytes
    tiles = core.rows // run * -(-run // rows)
    panel_bytes = core.steps * vectors * processor.isa.vector_bytes
    weight_bytes = core.steps * core.columns * 4 * (core.batches if core.weights.is_constant else 1)
    segment = min(core.steps, core.safe_steps)
    if weight_bytes <= cache // 4 or core.rows == 1:
        looks_ahead = prefetch and processor.isa.looks_ahead and core.weights.is_constant and tiles > 1
        return Tiling(rows, vectors, run, 1, segment, False, cache // 4 * looks_ahead)
    if panel_bytes > cache // 3 and not core.gives_integers:
        wanted = cache // 4 * core.steps // panel_bytes
        if math.prod(size for size, _ in split_taps(core.taps, wanted)[1]) >= wanted // 4:
            segment = min(segment, wanted)
    tile_bytes = rows * core.source.buffer.nbytes / core.source.size
    blocks = -(-tiles // max(8, min(64, int(0.45 * cache / tile_bytes))))
    panels = core.batches * core.groups * -(-_vectors(core, processor.isa) // vectors)
    while blocks * panels < MIN_TASKS and tiles >= 2 * blocks * MIN_BLOCK:
        blocks *= 2
    return Tiling(rows, vectors, run, -(-tiles // blocks), segment, prefetch and core.weights.is_constant)


def split_taps(taps: tuple[Axis, ...], max_steps: int) -> tuple[tuple[Axis, ...], tuple[Axis, ...]]:
    """Split the reduction into axes that count segments, and axes within a segment of at most `max_steps`."""
    inner_steps = 1
    for axis in reversed(range(len(taps))):
        size, stride = taps[axis]
        if inner_steps * size > max_steps:
            part = max(part for part in range(1, max(1, max_steps // inner_steps) + 1) if size % part == 0)
            return (*taps[:axis], (size // part, stride * part)), ((part, stride), *taps[axis + 1 :])
        inner_steps *= size
    return (), taps


def with_tiling(core: Contraction, tiling: Tiling, processor: Processor, pool: ConstantPool) -> Contraction:
    """Constant weights become panels of [step, column, depth], in the order in which they are used."""
    if not core.weights.is_constant:
        return replace(core, tiling=tiling)
    panels = _panels(core.weights.array, core, tiling, processor)
    packed = constant(panels.reshape(*core.weights.shape[:-2], 1, -1), core.weights.dtype)
    if factors := core.weights.buffer.factors:
        packed.buffer.factors = factors[0], _panels(factors[1], core, tiling, processor)
    if (scales := scales_of(core.weights)) is not None:
        packed.buffer.scales = _panels(scales, core, tiling, processor).reshape(-1)
    whole, rest = divmod(_vectors(core, processor.isa), tiling.vectors)
    size = core.arithmetic.lanes(processor.isa) * core.arithmetic.depth
    runs = [(whole, tiling.vectors * size), (1, rest * size)] * len(panels)
    packed.buffer.panels = Panels(core.steps, [run for run in runs if all(run)])
    return replace(core, tiling=tiling, weights=pool.deduplicated(packed))


def _panels(weights: np.ndarray, core: Contraction, tiling: Tiling, processor: Processor) -> np.ndarray:
    depth, lanes = core.arithmetic.depth, core.arithmetic.lanes(processor.isa)
    width, padded_columns = tiling.vectors * lanes, _vectors(core, processor.isa) * lanes
    weights = weights.reshape(-1, core.steps, depth, core.group_columns)
    packed = np.zeros((len(weights), core.steps * padded_columns * depth), weights.dtype)
    for start in range(0, padded_columns, width):
        stop = min(start + width, padded_columns)
        panel = packed[:, start * core.steps * depth : stop * core.steps * depth]
        part = weights[..., start:stop].transpose(0, 1, 3, 2)
        panel.reshape(len(weights), core.steps, stop - start, depth)[:, :, : part.shape[2]] = part
    return packed
