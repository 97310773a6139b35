"""Where a library will run: host, system, accelerator and processor."""

import platform
import sys
from dataclasses import dataclass
from typing import Literal, TypeAlias

from studio.core.devices.microcontrollers import BOARDS, CORES
from studio.core.jobs import StudioError

Host = Literal["aarch64", "x86_64", "armv7"]
System = Literal["linux", "android", "qnx", "windows", "macos", "web", "none"]
# Each with its label in a form, and its word in a target's title. `backends/registry.py` says what builds for it.
ACCELERATORS = {"cpu": ("Processor (cpu)", ""), "gpu": ("OpenCL (gpu)", "OpenCL"), "slimai": ("SlimAI", "SlimAI")}
Accelerator: TypeAlias = Literal[*ACCELERATORS]  # type: ignore[valid-type]

SYSTEM_TITLES = {
    "linux": "Linux",
    "android": "Android",
    "qnx": "QNX",
    "windows": "Windows",
    "macos": "macOS",
    "web": "Browser",
    "none": "Microcontroller",
}
ANDROID_API = 24
_MACHINES: dict[str, Host] = {"aarch64": "aarch64", "arm64": "aarch64", "x86_64": "x86_64", "amd64": "x86_64"}

# Android's triple needs all four parts: with three, LLVM uses x18, which Android reserves.
# LLVM has no triple for QNX. Android's gives plain ELF code that is right whether or not QNX reserves x18.
_ANDROID_TRIPLE = f"{{host}}-unknown-linux-android{ANDROID_API}"
_TRIPLES = {
    "linux": "{host}-unknown-linux-gnu",
    "qnx": _ANDROID_TRIPLE,
    "android": _ANDROID_TRIPLE,
    "windows": "{host}-w64-windows-gnu",
    "macos": "{host}-apple-macosx11.0.0",
    "web": "wasm32-unknown-unknown",
}


@dataclass(frozen=True)
class Target:
    host: Host | Literal["wasm32", "arm", "riscv32"]
    os: System
    accelerator: Accelerator = "cpu"
    cpu: str = ""  # as the user named it
    board: str | None = None  # of a microcontroller, whose memory the library must fit

    @classmethod
    def of(
        cls, host: Host, os: System, accelerator: Accelerator = "cpu", cpu: str = "", board: str | None = None
    ) -> "Target":
        """From the options of a build. A board says the system and the processor, and those may say the host."""
        if board:
            os, cpu = "none", cpu or BOARDS[board].cpu
        if os == "none":
            cpu = cpu.replace("+", "plus")
            return cls("riscv32" if cpu in CORES and not CORES[cpu].is_arm else "arm", os, accelerator, cpu, board)
        return cls("wasm32" if os == "web" else host, os, accelerator, cpu)

    @property
    def folder_name(self) -> str:
        return f"{self.host}-{self.os}_{self.accelerator}" + (f"_{self.board or self.cpu}" if self.cpu else "")

    @property
    def title(self) -> str:
        if self.os == "web":
            return "the browser"
        if self.os == "none":
            core = CORES[self.cpu].title if self.cpu in CORES else "a microcontroller"
            return f"{BOARDS[self.board].title} ({core})" if self.board in BOARDS else core
        extras = [self.cpu, ACCELERATORS[self.accelerator][1]]
        return ", ".join(filter(None, [f"{SYSTEM_TITLES[self.os]} on {self.host}", *extras]))

    @property
    def triple(self) -> str:
        if self.os == "none":
            return CORES[self.cpu].triple
        if (self.host, self.os) == ("armv7", "linux"):
            return "armv7-unknown-linux-gnueabihf"
        return _TRIPLES[self.os].format(host="arm64" if (self.host, self.os) == ("aarch64", "macos") else self.host)

    @property
    def library_suffix(self) -> str:
        return {"windows": ".dll", "macos": ".dylib", "web": ".wasm", "none": ".a"}.get(self.os, ".so")

    @property
    def program_suffix(self) -> str:
        return ".exe" if self.os == "windows" else ""

    @property
    def uses_opencl(self) -> bool:
        return self.accelerator == "gpu"

    @property
    def is_this_computer(self) -> bool:
        here = this_computer()
        return (self.host, self.os) == (here.host, here.os)

    @property
    def processor_name(self) -> str:
        """For the compiler: the name given, else this very processor, or else one that runs everywhere."""
        return self.cpu or ("native" if self.is_this_computer else "")


def this_computer() -> Target:
    systems: dict[str, System] = {"win32": "windows", "darwin": "macos"}
    if (host := _MACHINES.get(platform.machine().lower())) is None:
        raise StudioError(f"Libraries cannot be built or run on a {platform.machine()} processor.")
    return Target(host, systems.get(sys.platform, "linux"))


def presets() -> dict[str, Target]:
    here = this_computer()
    return {
        "This computer": here,
        "This computer's graphics card": Target(here.host, here.os, "gpu"),
        "Any 64-bit Arm board with Linux": Target("aarch64", "linux"),
        "Raspberry Pi 4 (64-bit system)": Target("aarch64", "linux", cpu="cortex-a72"),
        "Raspberry Pi 5 (64-bit system)": Target("aarch64", "linux", cpu="cortex-a76"),
        "Cortex-A55 board with Linux": Target("aarch64", "linux", cpu="cortex-a55"),
        "Any 32-bit Arm board with Linux and NEON": Target("armv7", "linux"),
        "Raspberry Pi 2, 3, 4 or Zero 2 (32-bit system)": Target("armv7", "linux", cpu="cortex-a7"),
        "Android phone": Target("aarch64", "android"),
        "QNX board": Target("aarch64", "qnx"),
        "SemiDrive SlimAI": Target("aarch64", "linux", "slimai"),
        "Web browser": Target("wasm32", "web"),
        **{board.title: Target.of("aarch64", "none", board=name) for name, board in BOARDS.items()},
        **{f"Any {core.title} microcontroller": Target.of("aarch64", "none", cpu=name) for name, core in CORES.items()},
    }
