"""Writes an integer model as C and a file of weights."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from studio.core.backends.library.compiled import CompiledModel, KernelInfo
from studio.core.backends.library.driver import copy_runtime, write_weights_source
from studio.core.backends.library.linking import UnlinkedCode
from studio.core.backends.library.micro.arena import aligned, plan_arena
from studio.core.backends.library.micro.layers import Block
from studio.core.backends.library.micro.lowering import IntegerModel
from studio.core.backends.library.micro.packing import OVERRUN
from studio.core.backends.library.templates import render


@dataclass(frozen=True)
class PlacedModel:
    compiled: CompiledModel  # whose `memory_bytes` is the arena's size
    offsets: list[int]  # in the arena, of the inputs and then of the outputs


def write_source(model: IntegerModel, name: str, folder: Path) -> PlacedModel:
    arena, weights, known = plan_arena(model), bytearray(), dict[bytes, int]()

    def c_text(value: Any) -> str:
        if isinstance(value, Block):
            return f"ARENA({arena.offsets[value]})" if value.data is None else c_text(value.data)
        if isinstance(value, np.ndarray):
            if (data := value.tobytes()) not in known:
                known[data] = len(weights)
                weights.extend(data + bytes(-len(data) % 4))
            return f"WEIGHTS({known[data]})"
        if isinstance(value, tuple):
            return f"{{{', '.join(map(c_text, value))}}}"
        return f"{value.hex()}f" if isinstance(value, float) else str(value)

    steps = [
        {
            "comment": f"{layer.description}: {layer.node}",
            "structure": layer.structure,
            "fields": c_text(tuple(f".{key} = {c_text(value)}" for key, value in layer.fields.items())),
            "kernel": layer.kernel,
            "arguments": list(map(c_text, layer.blocks)),
        }
        for layer in model.layers
    ]
    copy_runtime(folder)
    (folder / "weights.bin").write_bytes(weights + bytes(OVERRUN))
    layers = render("micro/integers.c.j2", folder / "layers.c", name=name, steps=steps)
    sources = layers, write_weights_source(folder / "weights.bin", f"{name}_weights")
    compiled = CompiledModel(
        code=UnlinkedCode(folder, sources, (), (f"{name}_run", f"{name}_step")),
        inputs=tuple(info for info, _ in model.inputs),
        outputs=tuple(info for info, _ in model.outputs),
        kernels=tuple(KernelInfo(layer.description, (layer.node,), layer.operations) for layer in model.layers),
        layers=(),
        memory_bytes=arena.size,
    )
    return PlacedModel(compiled, [arena.offsets[block] for _, block in (*model.inputs, *model.outputs)])


def place_ends(compiled: CompiledModel) -> PlacedModel:
    """Finish the code of the general compiler, whose inputs and outputs lie after all that it planned."""
    offsets = [compiled.memory_bytes + 64]  # for the line in which a kernel reports a failure
    for info in (*compiled.inputs, *compiled.outputs):
        offsets.append(offsets[-1] + aligned(math.prod(info.shape) * np.dtype(info.dtype).itemsize))
    size = offsets.pop() + 64  # its kernels read that far past the end
    lines = (f"#define END{index} {offset}\n" for index, offset in enumerate(offsets))
    (compiled.code.folder / "ends.h").write_text("".join(lines), encoding="utf-8")
    return PlacedModel(replace(compiled, memory_bytes=size), offsets)
