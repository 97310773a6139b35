"""From scheduled operations to the files that are linked: object code, weights and the driver."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from studio.core.backends.library.compiled import CompiledModel, KernelInfo
from studio.core.backends.library.cpu.graph.operations import Contraction, Operation
from studio.core.backends.library.cpu.graph.storage import Buffer, ConstantPool, View
from studio.core.backends.library.cpu.kernels.catalog import Catalog
from studio.core.backends.library.cpu.lowering.labels import describe
from studio.core.backends.library.cpu.lowering.model import Lowered
from studio.core.backends.library.cpu.memory_planning import ALIGNMENT, aligned, plan_memory
from studio.core.backends.library.cpu.toolchain import write_object
from studio.core.backends.library.driver import Layer, Place, Program, Step, write_driver, write_weights_source
from studio.core.backends.library.linking import UnlinkedCode
from studio.core.devices.processor import Processor
from studio.core.jobs import report

WEIGHTS, ARENA, FIRST_INPUT = range(3)
SHARED_CYCLES = 40000
"""With less work than this, moving its data to another core and back costs what that core saves."""


def assemble(lowered: Lowered, name: str, processor: Processor, debug: bool, folder: Path) -> CompiledModel:
    folder.mkdir(parents=True, exist_ok=True)
    catalog, calls = Catalog(processor), []
    for index, operation in enumerate(lowered.operations):
        report("Writing kernels", index / len(lowered.operations))
        calls.append(catalog.find(operation))
    report("Compiling kernels")
    symbols = [f"{name}_kernel_{number}" for number in range(len(catalog.kernels))]
    functions = {symbol: kernel.function for symbol, kernel in zip(symbols, catalog.kernels, strict=True)}
    listing = write_object(functions, processor, folder / "kernels.o", debug)

    report("Writing weights")
    uses = [list(shifts) for _, shifts in calls] + [[view.buffer for _, view in lowered.layers]]
    places, arena_bytes = _place_buffers(lowered, uses, folder / "weights.bin")
    steps = []
    for operation, (number, shifts) in zip(lowered.operations, calls, strict=True):
        arguments = [(places[buffer][0], places[buffer][1] + shift) for buffer, shift in shifts.items()]
        tasks = catalog.kernels[number].tasks
        steps.append(Step(symbols[number], arguments, tasks, tasks > 1 and _is_long(operation, processor)))
    scratch_bytes = aligned(max((kernel.scratch_bytes for kernel in catalog.kernels), default=0))
    layers = [_layer(view, places[view.buffer]) for _, view in lowered.layers] if debug else None
    program = Program(steps, len(lowered.inputs), len(lowered.outputs), arena_bytes, scratch_bytes, layers)
    sources = (
        write_driver(folder, name, program, processor),
        write_weights_source(folder / "weights.bin", f"{name}_weights"),
    )
    exports = tuple(f"{name}_{function}" for function in ("open", "run", "close", "profile", *["layer"] * debug))
    return CompiledModel(
        code=UnlinkedCode(folder, sources, (folder / "kernels.o",), exports),
        inputs=tuple(info for info, _ in lowered.inputs),
        outputs=tuple(info for info, _ in lowered.outputs),
        kernels=tuple(
            KernelInfo(describe(operation), tuple(node for node, _ in operation.nodes), operation.operations)
            for operation in lowered.operations
        ),
        layers=tuple(info for info, _ in lowered.layers),
        memory_bytes=arena_bytes + scratch_bytes,
        listing=listing,
    )


def _place_buffers(lowered: Lowered, uses: list[list[Buffer]], weights: Path) -> tuple[dict[Buffer, Place], int]:
    """Also gives the arena's size, with room for kernels that read a little past the last buffer."""
    ends = [buffer for _, buffer in lowered.inputs + lowered.outputs]
    places = {buffer: (FIRST_INPUT + index, 0) for index, buffer in enumerate(ends)}
    in_arena = [[buffer for buffer in buffers if buffer.place == "arena"] for buffers in uses]
    offsets, size = plan_memory(in_arena, {buffer: buffer.byte_count for buffers in in_arena for buffer in buffers})
    places.update((buffer, (ARENA, offset)) for buffer, offset in offsets.items())
    constants = (buffer for buffers in uses for buffer in buffers if buffer.place == "constant")
    places.update((buffer, (WEIGHTS, offset)) for buffer, offset in _write_weights(constants, weights).items())
    return places, size + ALIGNMENT


def _write_weights(buffers: Iterable[Buffer], path: Path) -> dict[Buffer, int]:
    """In the order of use, so that a kernel that reads ahead fetches the next one's."""
    pool = ConstantPool()
    stored = {buffer: pool.first_like(buffer) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    with path.open("wb") as file:
        for buffer in dict.fromkeys(stored.values()):
            assert buffer.data is not None
            offsets[buffer] = file.tell()
            file.write(buffer.data.data)
            file.write(bytes(-file.tell() % ALIGNMENT))
        file.write(bytes(ALIGNMENT))
    return {buffer: offsets[first] for buffer, first in stored.items()}


def _is_long(operation: Operation, processor: Processor) -> bool:
    moved = sum(view.size for view in operation.written) + max((view.size for view in operation.read), default=0)
    core, operations = operation.core, operation.operations
    if isinstance(core, Contraction):  # as it is done, which takes fewer steps in integers or by Winograd
        operations = 2 * core.source.size * core.steps * core.columns
    return (operations / 4 + moved * 2) / processor.lanes > SHARED_CYCLES


def _layer(view: View, place: Place) -> Layer:
    element = np.dtype(view.dtype).itemsize
    axes = [(size, stride * element) for size, stride in view.merged().axes]
    return Layer((place[0], place[1] + view.offset * element), [*axes, (0, element)])
