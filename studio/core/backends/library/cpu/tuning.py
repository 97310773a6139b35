"""Level 4: times a few tilings of each contraction on this computer, and remembers the fastest.

Each trial is a build of the whole model, so a kernel is timed with the caches as its neighbours leave them.
"""

import contextlib
import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from studio.core.backends.library.cpu.assembly import assemble
from studio.core.backends.library.cpu.graph.operations import Contraction, Operation, Tiling
from studio.core.backends.library.cpu.graph.storage import ConstantPool
from studio.core.backends.library.cpu.kernels.catalog import signature
from studio.core.backends.library.cpu.kernels.tiling import alternatives, with_tiling
from studio.core.backends.library.cpu.lowering.model import Lowered
from studio.core.backends.library.cpu.native import NativeModel
from studio.core.backends.library.cpu.toolchain import find_processor
from studio.core.devices.processor import Processor
from studio.core.devices.target import this_computer
from studio.core.jobs import atomic_write, log, report, scratch_folder, user_folder

TRIALS = 5
TURNS = 5
TURN_SECONDS = 0.1
WORTH_CHANGING = 0.97
"""A smaller gain is as likely to be noise."""

Choices = dict[Operation, Tiling]
_REMEMBERED = TypeAdapter(dict[str, Tiling])


def tiled(lowered: Lowered, choices: Choices, processor: Processor) -> Lowered:
    packed = ConstantPool()
    operations = [
        replace(operation, core=with_tiling(operation.core, choices[operation], processor, packed))
        if isinstance(operation.core, Contraction)
        else operation
        for operation in lowered.operations
    ]
    return replace(lowered, operations=operations)


def tune(lowered: Lowered, estimates: Choices, processor: Processor) -> Choices:
    if processor != find_processor(this_computer().triple, "native"):
        log("Level 4 can time kernels only on the processor that they are for, so this build is as at level 3.")
        return estimates
    path = user_folder("cache") / "tilings" / f"{_digest(repr(processor))}.json"
    remembered = _recall(path)
    keys = {operation: _digest(signature(operation)[0]) for operation in estimates}
    candidates = {
        key: options
        for operation, key in keys.items()
        if isinstance(operation.core, Contraction)
        for options in [alternatives(operation.core, processor)[:TRIALS]]
        if remembered.get(key) not in options
    }
    if candidates:
        trials = [
            {
                operation: candidates[key][trial % len(candidates[key])] if key in candidates else remembered[key]
                for operation, key in keys.items()
            }
            for trial in range(max(map(len, candidates.values())))
        ]
        seconds = _time_trials(lowered, trials, processor)
        for key, options in candidates.items():
            positions = [index for index, operation in enumerate(lowered.operations) if keys.get(operation) == key]
            totals = seconds[: len(options), positions].sum(1)
            remembered[key] = options[totals.argmin() if totals.min() < WORTH_CHANGING * totals[0] else 0]
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path) as temporary:
            temporary.write_bytes(_REMEMBERED.dump_json(remembered))
    log(f"Timed the tilings of {len(candidates)} kernels; {len({*keys.values()}) - len(candidates)} were remembered.")
    return {operation: remembered[key] for operation, key in keys.items()}


def _time_trials(lowered: Lowered, trials: list[Choices], processor: Processor) -> np.ndarray:
    """seconds[trial, operation]. The trials take turns, so that other work on the computer slows them alike."""
    inputs = [np.zeros(info.shape, info.dtype) for info, _ in lowered.inputs]
    with scratch_folder() as folder, contextlib.ExitStack() as stack:
        libraries = []
        for index, choices in enumerate(trials):
            report("Timing tilings", index / len(trials))
            compiled = assemble(tiled(lowered, choices, processor), "trial", processor, False, folder)
            libraries.append(stack.enter_context(contextlib.closing(NativeModel(compiled, "trial"))))
        turns = [
            [library.profile(inputs, len(lowered.operations), TURN_SECONDS) for library in libraries]
            for _ in range(TURNS)
        ]
    return np.min(turns, axis=0)


def _recall(path: Path) -> dict[str, Tiling]:
    try:
        return _REMEMBERED.validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return {}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
