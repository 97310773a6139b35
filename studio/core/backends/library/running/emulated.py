"""A Linux library for another kind of processor, run by its self-test under qemu-user."""

import os
import shutil
from pathlib import Path

import numpy as np

from studio.core.backends.library.linking import linker_for
from studio.core.backends.library.manifest import Manifest
from studio.core.backends.library.running.engine import LibraryEngine
from studio.core.backends.library.selftest import RESULTS_SUFFIX, write_program, write_samples
from studio.core.devices.target import SYSTEM_TITLES, Target, this_computer
from studio.core.jobs import WorkerFailure, scratch_folder
from studio.core.jobs.subprocesses import run_program
from studio.core.runtime import Arrays, CannotRun

_DEBIAN_PACKAGES = {"aarch64": "qemu-user libc6-arm64-cross", "x86_64": "qemu-user libc6-amd64-cross"}


def emulator_for(target: Target) -> list[str]:
    """The start of a command that runs a program of the target's. Raises `CannotRun` if there is none."""
    if target.os != "linux" or this_computer().os != "linux":
        raise CannotRun(f"this computer cannot run a library for {SYSTEM_TITLES[target.os]} on {target.host}.")
    if target.accelerator == "gpu":
        raise CannotRun(f"this computer cannot run an OpenCL library for {target.host}.")
    qemu = shutil.which(f"qemu-{target.host}") or shutil.which(f"qemu-{target.host}-static")
    system = Path(os.environ.get("QEMU_LD_PREFIX") or f"/usr/{target.host}-linux-gnu")
    if not qemu or not any(system.glob("lib*/ld-linux*")):
        raise CannotRun(
            f"this computer has no emulator for {target.host}.",
            f"To run it here, on Debian or Ubuntu: sudo apt install {_DEBIAN_PACKAGES[target.host]}",
        )
    return [qemu, "-L", str(system)]


def _emulated_processor(deploy: Manifest) -> str:
    """Code that claims to run on every Arm processor is shown to run on the oldest."""
    return "cortex-a53" if deploy.target.host == "aarch64" and not deploy.build.instructions else "max"


class EmulatedEngine(LibraryEngine):
    method = "run under qemu-user"

    def _start(self) -> None:
        self._command = [*emulator_for(self.deploy.target), "-cpu", _emulated_processor(self.deploy)]
        self._folder = self.resources.enter_context(scratch_folder())
        self._program = write_program(self.deploy, [self.library], linker_for(self.deploy.target), self._folder)
        self._last: tuple[bytes, Arrays] | None = None
        self.remark = "It ran under an emulator, qemu-user."

    def run(self, feeds: Arrays) -> Arrays:
        write_samples(self.deploy, [(feeds, None)], self._folder)
        given = (self._folder / "samples.bin").read_bytes()
        if self._last is None or self._last[0] != given:  # emulation is slow, and a comparison asks more than once
            self._last = None
            command = [*self._command, str(self._program), str(self.threads), "0"]
            finished = run_program(command, self._folder, on_line=lambda line: None)
            if finished.status:
                cause = finished.output.rpartition("\n")[2].removeprefix("FAILED: ")
                raise WorkerFailure(f"{self.title} stopped under qemu-user.", cause, finished.output)
            self._last = given, {name: self._recorded(f"out:{name}") for name in self.outputs}
        return self._last[1]

    def _layer(self, index: int) -> np.ndarray:
        return self._recorded(f"layer:{self.deploy.build.layers[index].name}")

    def _recorded(self, key: str) -> np.ndarray:
        with np.load(self._folder / f"{self.deploy.model.name}{RESULTS_SUFFIX}") as results:
            return np.asarray(results[f"0/{key}"])
