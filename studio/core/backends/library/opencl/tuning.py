"""Level 4: times each kernel with each tile, on the OpenCL device of this computer or of the user's board or phone."""

import contextlib
from collections.abc import Callable

import numpy as np

from studio.core.backends.library import error_codes
from studio.core.backends.library.compiled import CompiledModel
from studio.core.backends.library.cpu.native import NativeModel
from studio.core.backends.library.cpu.remote import RemoteModel
from studio.core.backends.library.opencl.kernels import Tile
from studio.core.backends.library.opencl.program import Program
from studio.core.backends.library.opencl.tiled import TILES, TiledModel
from studio.core.devices.processor import Processor
from studio.core.devices.remote.device import DeviceAccess, RemoteDevice
from studio.core.devices.target import this_computer
from studio.core.jobs import StudioError, log, report

SECONDS = 0.3  # for each tile
MAX_TIME_RATIO = 0.95  # a smaller gain is as likely to be noise


def fastest_tiles(
    model: TiledModel, processor: Processor, access: DeviceAccess | None, assemble: Callable[[Program], CompiledModel]
) -> list[Tile]:
    """`assemble` makes a library called "tuning"."""
    count = len(model.operations)
    if not access and processor.triple != this_computer().triple:
        log(
            "Level 4 can time kernels only on this computer or on a device of yours, so the tiles are those of level 3."
        )
        return [TILES[0]] * count
    seconds = np.full((len(TILES), count), np.inf)
    with contextlib.closing(RemoteDevice(*access)) if access else contextlib.nullcontext() as device:
        for index, tile in enumerate(TILES):
            report("Timing tiles", index / len(TILES))
            try:
                seconds[index] = _time(program := model.program([tile] * count), assemble(program), device)
            except StudioError as error:  # a large tile may need more registers than a driver allows
                log(f"Tiles of {tile.rows}×{tile.width} could not be timed: {error.message}")
    seconds[0] *= MAX_TIME_RATIO
    log(f"Timed {np.isfinite(seconds).any(1).sum()} tiles on each of {len(model.tiled_steps)} kernels.")
    return [TILES[best if step in model.tiled_steps else 0] for step, best in enumerate(seconds.argmin(0))]


def _time(program: Program, compiled: CompiledModel, device: RemoteDevice | None) -> np.ndarray:
    """The seconds of each step. The first run is left out, in which a driver may still be compiling."""
    inputs = [np.zeros(info.shape, info.dtype) for info in compiled.inputs]
    library = RemoteModel(device, compiled, "tuning") if device else NativeModel(compiled, "tuning")
    with contextlib.closing(library):
        if isinstance(library, NativeModel) and (failure := library.run(inputs)[0]):
            raise StudioError(error_codes.MEANINGS[failure])
        times = library.profile(inputs, len(program.launches), SECONDS)
    return np.bincount([launch.step for launch in program.launches], times, program.step_count)
