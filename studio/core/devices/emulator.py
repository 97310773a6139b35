"""What stands in for a device here: qemu for another processor or a microcontroller, and Wasmtime for a browser."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from studio.core.devices.local import LocalDevice
from studio.core.devices.microcontrollers import CORES
from studio.core.devices.target import SYSTEM_TITLES, Target, this_computer
from studio.core.runtime import CannotRun

_BASELINE_CPUS = {"aarch64": "cortex-a53", "armv7": "cortex-a8"}
# By host: qemu's name for it, and the folder and the Debian package of its C library.
_SYSTEMS = {
    "aarch64": ("aarch64", "aarch64-linux-gnu", "libc6-arm64-cross"),
    "x86_64": ("x86_64", "x86_64-linux-gnu", "libc6-amd64-cross"),
    "armv7": ("arm", "arm-linux-gnueabihf", "libc6-armhf-cross"),
}
_BOARD_FLAGS = (
    "-display none -monitor none -serial none -nic none -semihosting-config enable=on,target=native "
    "-icount shift=0,align=off,sleep=off"  # each instruction takes a nanosecond, so a timer counts them
)
_QEMU_ON_WINDOWS = Path(os.environ.get("PROGRAMFILES", "/nonexistent"), "qemu")  # its installer does not set PATH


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


class BoardEmulator(LocalDevice):
    place, remark = "in an emulated microcontroller", "It ran in an emulator, qemu."
    is_local, is_emulated = False, True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        machine = CORES[target.cpu].machine
        if not (qemu := shutil.which(machine.program) or shutil.which(machine.program, path=_QEMU_ON_WINDOWS)):
            package = "qemu-system-arm" if CORES[target.cpu].is_arm else "qemu-system-misc"
            raise CannotRun(
                f"this computer has no emulator for the {CORES[target.cpu].title}.",
                f"Install QEMU (on Debian or Ubuntu: sudo apt install {package}), and build again.",
            )
        self.launcher = [qemu, *machine.arguments.split(), *_BOARD_FLAGS.split(), "-kernel"]
