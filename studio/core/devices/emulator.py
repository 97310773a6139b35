"""What stands in for a device here: qemu-user for Linux on another kind of processor, and Wasmtime for a browser."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from studio.core.devices.local import LocalDevice
from studio.core.devices.target import SYSTEM_TITLES, Target, this_computer
from studio.core.runtime import CannotRun

_BASELINE_CPUS = {"aarch64": "cortex-a53", "armv7": "cortex-a8"}
# By host: qemu's name for it, and the folder and the Debian package of its C library.
_SYSTEMS = {
    "aarch64": ("aarch64", "aarch64-linux-gnu", "libc6-arm64-cross"),
    "x86_64": ("x86_64", "x86_64-linux-gnu", "libc6-amd64-cross"),
    "armv7": ("arm", "arm-linux-gnueabihf", "libc6-armhf-cross"),
}


def emulator_for(target: Target) -> list[str]:
    """The start of a command that runs a program of the target's. Raises `CannotRun` if there is none."""
    if target.os != "linux" or this_computer().os != "linux":
        raise CannotRun(f"this computer cannot run a library for {SYSTEM_TITLES[target.os]} on {target.host}.")
    if target.uses_opencl:
        raise CannotRun(f"this computer cannot run an OpenCL library for {target.host}.")
    name, folder, package = _SYSTEMS[target.host]
    qemu = shutil.which(f"qemu-{name}") or shutil.which(f"qemu-{name}-static")
    system = Path(os.environ.get("QEMU_LD_PREFIX") or f"/usr/{folder}")
    if not qemu or not any(system.glob("lib*/ld-linux*")):
        raise CannotRun(
            f"this computer has no emulator for {target.host}.",
            f"To run it here, on Debian or Ubuntu: sudo apt install qemu-user {package}",
        )
    return [qemu, "-L", str(system)]


class Emulator(LocalDevice):
    place, remark = "under qemu-user", "It ran under an emulator, qemu-user."
    is_local, is_emulated = False, True

    def __init__(self, target: Target, instructions: Sequence[str] = ()) -> None:
        """Code that needs no extra `instructions` is shown to run on the oldest processor."""
        super().__init__(target)
        cpu = "max" if set(instructions) - {"neon"} else _BASELINE_CPUS.get(target.host, "max")
        self.launcher = [*emulator_for(target), "-cpu", cpu]


class WasmRuntime(LocalDevice):
    """It compiles WebAssembly for this processor as a browser does, so its times are near a browser's."""

    place, remark = "in Wasmtime", "It ran in Wasmtime, a WebAssembly runtime."
