"""The small program that runs a library on a board or a phone, and this end of its protocol."""

import hashlib
import shutil
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from studio.core.backends.library import error_codes
from studio.core.backends.library.linking import UnlinkedCode, linker_for
from studio.core.devices.facts import DeviceFacts
from studio.core.devices.remote.connection import ConnectionLost, DeviceError, Process, plain_text
from studio.core.devices.remote.device import RemoteDevice
from studio.core.jobs import RESOURCES, StudioError, WorkerFailure, atomic_write, report, scratch_folder, user_folder

Buffers = Sequence[tuple[tuple[int, ...], str]]  # shapes and dtypes

# As in resources/runtime/runner.c.
_OPEN, _RUN, _TIME, _PROFILE, _LAYER = range(1, 6)
_NO_MEMORY, _NOT_LOADED = 71, 72
_FUNCTIONS = ("open", "device", "run", "run_size", "profile", "layer")
_MAX_TEXT_BYTES = 4096
_IDLE_SECONDS = 12  # it ends itself after 20
_MAX_TIMES = 20_000  # in one answer, so that they add little to the peak memory
_SIGNALS = {
    4: "an illegal instruction",
    6: "an abort",
    7: "a memory fault",
    8: "an arithmetic fault",
    11: "a memory fault",
}
_KILLED = 128 + 9


def is_preloaded(facts: DeviceFacts) -> bool:
    """Whether no program can be linked for the device. The runner is then a library, loaded into its own `cat`."""
    return facts.os == "qnx" or facts.c_library in ("musl", "uClibc")


def runner_for(facts: DeviceFacts) -> Path:
    """Linked once for each kind of device, and kept in the user's cache."""
    linker, preloaded, runtime = linker_for(replace(facts.target, cpu="")), is_preloaded(facts), RESOURCES / "runtime"
    digest = hashlib.sha256(repr((linker.compiler(), preloaded)).encode())
    for name in ("runner.c", "system.h"):
        digest.update((runtime / name).read_bytes())
    runner = user_folder("cache") / "runners" / digest.hexdigest()[:24] / "model-studio-runner"
    if not runner.is_file():
        report("Linking (the first time for a system, this can take a minute)")
        with scratch_folder() as folder, atomic_write(runner) as partial:
            text = "#define STUDIO_PRELOADED\n" * preloaded + (runtime / "runner.c").read_text(encoding="utf-8")
            (source := folder / "runner.c").write_text(text, encoding="utf-8")
            (folder / "system.h").write_bytes((runtime / "system.h").read_bytes())
            if preloaded or facts.os == "android":
                entry = "studio_start" if preloaded else "_start"
                linker.library(UnlinkedCode(folder, (source,), (), (entry,), loads_libraries=True), folder / "runner")
            else:
                linker.link([*linker.compiler(), "-O2", "-s", source, "-ldl", "-lpthread"], folder / "runner", folder)
            shutil.move(folder / "runner", partial)
    return runner


@dataclass(frozen=True)
class Interface:
    """What the runner must be told of a library."""

    library: Path
    name: str
    inputs: Buffers
    outputs: Buffers
    kernels: int
    size: int = 0


class Runner:
    """One handle of a library on a device. Its process starts when it is needed, and again after a pause."""

    def __init__(self, device: RemoteDevice, interface: Interface, threads: int) -> None:
        self._device, self._interface, self._threads = device, interface, threads
        self._stack, self._used_at = ExitStack(), 0.0
        self._process: Process | None = None
        self._inputs: Sequence[np.ndarray] | None = None  # those that the process holds
        self.opencl_device = ""

    def start(self) -> None:
        with self._talking():
            pass

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with self._talking():
            return self._run(inputs)

    def layer(self, inputs: Sequence[np.ndarray], index: int, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        with self._talking(inputs):
            self._ask(_LAYER, index, _bytes_of(shape, dtype))
            return self._array(shape, dtype)

    def time(
        self, inputs: Sequence[np.ndarray], seconds: float, each_kernel: bool = False, files: Sequence[str] = ()
    ) -> tuple[np.ndarray, dict[str, str]]:
        """A row of times for each run, and what `files` held as the last run ended."""
        width = self._interface.kernels if each_kernel else 1
        max_runs = max(_MAX_TIMES // max(width, 1), 1)
        with self._talking(inputs):
            self._ask(_PROFILE if each_kernel else _TIME, round(seconds * 1e6), max_runs, len(files), *files)
            times = self._array((self._count(max_runs), width), "f8")
            if not len(times) or not ((times >= 0) & (times < 1e6)).all():
                raise self._garbled()
            return times, {path: self._text() for path in files}

    def close(self) -> None:
        self._process = self._inputs = None
        self._stack.close()

    @contextmanager
    def _talking(self, inputs: Sequence[np.ndarray] | None = None) -> Iterator[None]:
        """The process has run `inputs`, if any are given. It is ended if the block fails."""
        if self._process and time.monotonic() - self._used_at > _IDLE_SECONDS:
            self.close()
        try:
            if self._process is None:
                self._start()
            if inputs is not None and inputs is not self._inputs:
                self._run(inputs)
            yield
        except BaseException as error:
            failure = self._stopped() if isinstance(error, EOFError) else error
            if isinstance(error, ConnectionLost):
                self._device.disconnect()
            self.close()
            raise failure from error.__cause__
        self._used_at = time.monotonic()

    def _start(self) -> None:
        device, interface = self._device, self._interface
        device.prepare()
        runner = runner_for(device.facts)
        device.push([runner, interface.library])
        preloaded = is_preloaded(device.facts)
        started = device.started(["cat"], runner.name) if preloaded else device.started([f"./{runner.name}"])
        self._process = self._stack.enter_context(started)
        sides = (interface.inputs, interface.outputs)
        sizes = [number for side in sides for number in (len(side), *(_bytes_of(*buffer) for buffer in side))]
        functions = [f"{interface.name}_{verb}" for verb in _FUNCTIONS]
        path = f"./{interface.library.name}"
        self._ask(_OPEN, path, *functions, self._threads, interface.size, interface.kernels, *sizes)
        self.opencl_device = plain_text(self._text(), 100)
        report(f"Running {interface.library.name} {device.place}")

    def _run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        self._ask(_RUN, *inputs)
        self._inputs = inputs
        return [self._array(*buffer) for buffer in self._interface.outputs]

    def _ask(self, *parts: int | str | np.ndarray) -> None:
        assert self._process
        self._process.channel.send(b"".join(map(_encoded, parts)))
        status, name = self._count(max(error_codes.MEANINGS)), self._device.saved.name
        if status == error_codes.LACKS_INSTRUCTIONS:
            raise DeviceError(
                f"The processor of {name} lacks instructions that the library was built for.",
                "Build the model for this device, without naming a processor.",
            )
        if status == error_codes.NO_OPENCL:
            raise DeviceError(f"{name} has no OpenCL driver that a program can use.", "Build for its processor.")
        if status:
            raise StudioError(f"{self._interface.library.name} failed on {name}.", error_codes.MEANINGS.get(status, ""))

    def _array(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        assert self._process
        return np.frombuffer(self._process.read(_bytes_of(shape, dtype)), dtype).reshape(shape)

    def _count(self, most: int) -> int:
        if not 0 <= (count := int(self._array((), "i8"))) <= most:
            raise self._garbled()
        return count

    def _text(self) -> str:
        return self._array((self._count(_MAX_TEXT_BYTES),), "u1").tobytes().decode(errors="replace")

    def _garbled(self) -> DeviceError:
        return DeviceError(f"The answer of {self._device.saved.name} makes no sense.", "Restart it, and try again.")

    def _stopped(self) -> StudioError:
        assert self._process
        status, said = self._process.channel.status or 0, plain_text(self._process.channel.errors[-300:])
        name, library = self._device.saved.name, self._interface.library.name
        if status in (_NO_MEMORY, _KILLED):
            advice = "End other programs there, or make the model smaller: quantize it, or use smaller inputs."
            return DeviceError(f"{library} was stopped on {name}, most likely for lack of memory.", advice)
        if fault := _SIGNALS.get(status - 128):
            return WorkerFailure(f"{library} crashed on {name}, with {fault}.", "Please report it.", said)
        verb = "could not be loaded" if status in (_NOT_LOADED, 126, 127) else "stopped"
        return DeviceError(f"{library} {verb} on {name}: {said.rstrip('.') or f'exit status {status}'}.")


def _bytes_of(shape: tuple[int, ...], dtype: str) -> int:
    return int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize


def _encoded(part: int | str | np.ndarray) -> bytes:
    if isinstance(part, str):
        return _encoded(len(part.encode())) + part.encode()
    return struct.pack("<q", part) if isinstance(part, int) else part.tobytes()
