"""A microcontroller's library as an engine. It runs inside resources/runtime/micro/harness.c."""

import numpy as np

from studio.core.backends.library import error_codes
from studio.core.backends.library.counts import without_padding
from studio.core.backends.library.linking import linker_for
from studio.core.backends.library.linking.bare_metal import BareMetalLinker
from studio.core.backends.library.manifest import InstructionCount
from studio.core.backends.library.running.engine import LibraryEngine
from studio.core.backends.library.selftest import dense_arrays
from studio.core.devices.microcontrollers import CORES, EMULATED_BYTES
from studio.core.jobs import RESOURCES, StudioError, WorkerFailure, scratch_folder
from studio.core.runtime import Arrays, CannotRun

_HARNESS = RESOURCES / "runtime" / "micro" / "harness.c"
_GUARD_BYTES, _FILLER = 256, 0xA5  # the arena starts dirty, and what lies after it must stay as it is


class MicroEngine(LibraryEngine):
    def _start(self) -> None:
        build, name = self.manifest.build, self.manifest.model.name
        self._folder = self.resources.enter_context(scratch_folder())
        self._program = self._folder / f"harness{self.device.target.program_suffix}"
        self._arena_bytes = -(-build.memory_bytes // 16) * 16 + _GUARD_BYTES
        values = {
            "RUN": f"{name}_run",
            "STEP": f"{name}_step",
            "ARENA_BYTES": self._arena_bytes,
            "STEP_COUNT": len(build.kernels),
        }
        self._link([f"-D{key}={value}" for key, value in values.items()])
        self.device.push([self._program])

    def _link(self, definitions: list[str]) -> None:
        if self.library.stat().st_size + self._arena_bytes > EMULATED_BYTES:
            raise CannotRun("the model is too large for the emulated board.")
        BareMetalLinker(self.manifest.target).emulated_program(_HARNESS, definitions, self.library, self._program)

    def run(self, feeds: Arrays) -> Arrays:
        model, (arena, _) = self.manifest.model, self._execute(feeds)
        outputs = {x.name: np.frombuffer(arena, x.dtype, x.size, x.offset or 0).reshape(x.shape) for x in model.outputs}
        return without_padding(model, outputs)

    def count(self, feeds: Arrays) -> InstructionCount:
        stack, *ticks = self._execute(feeds, counts_steps=True)[1]
        whole, *each = (round(count * CORES[self.manifest.target.cpu].machine.tick) for count in ticks)
        return InstructionCount(instructions=whole, kernel_instructions=each, stack_bytes=stack)

    def _execute(self, feeds: Arrays, counts_steps: bool = False) -> tuple[bytes, list[int]]:
        """The arena after a run, and the harness's figures."""
        inputs, used = self.manifest.model.inputs, self.manifest.build.memory_bytes
        arena = bytearray([_FILLER]) * self._arena_bytes
        arena[-1] *= not counts_steps
        for entry, array in zip(inputs, dense_arrays(inputs, feeds), strict=True):
            arena[entry.offset : (entry.offset or 0) + entry.bytes] = array.tobytes()
        (given := self._folder / "arena.bin").write_bytes(arena)
        self.device.push([given])
        if (finished := self.device.execute(self._program.name, [])).status:
            raise WorkerFailure(f"{self.title} stopped {self.device.place}.", "Please report it.", finished.output)
        self.device.pull("results.bin", self._folder / "results.bin")
        results = (self._folder / "results.bin").read_bytes()
        status, *figures = np.frombuffer(results, "u8", 3 + len(self.manifest.build.kernels), len(arena)).tolist()
        if status:
            raise StudioError(f"{self.title} gave the error code {status}.", error_codes.MEANINGS.get(status, ""))
        if results[used : len(arena)] != arena[used:]:
            raise WorkerFailure(f"{self.title} wrote past the end of its arena.", "Please report it.")
        return results[:used], figures

    def _layer(self, index: int) -> np.ndarray:
        raise CannotRun("a library for a microcontroller shows no layers.")


class StandInEngine(MicroEngine):
    """Runs the C source of an integer model on this computer. `library` is that source, with its weights beside it."""

    def _link(self, definitions: list[str]) -> None:
        linker, folder = linker_for(self.device.target), self.library.parent
        sources = [_HARNESS, self.library, folder / "weights.c"]
        linker.link(
            [*linker.compiler(), "-O2", "-fwrapv", "-s", "-I", folder, *definitions, *sources], self._program, folder
        )
