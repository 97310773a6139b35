"""The systems that installers are made for, and what is pinned for each."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

INSTALLER = Path(__file__).resolve().parents[1]
ROOT = INSTALLER.parent
PYTHON = "3.11"


@dataclass(frozen=True)
class System:
    name: str
    conda_platform: str
    wheel_platform: str
    standard_library: str  # within the runtime
    interpreter: str

    @property
    def site_packages(self) -> str:
        return f"{self.standard_library}/site-packages"

    @property
    def wheel_flags(self) -> list[str]:
        """For uv. adbutils has no wheel for Apple's processors; its source is plain Python, without adb."""
        flags = ["--python-platform", self.wheel_platform, "--python-version", PYTHON, "--only-binary", ":all:"]
        return flags + ["--no-binary", "adbutils"] * (self.name == "macos")

    @property
    def conda_pins(self) -> Path:
        return INSTALLER / "pins" / f"{self.name}-conda.txt"

    @property
    def wheel_pins(self) -> Path:
        return INSTALLER / "pins" / f"{self.name}-wheels.txt"


_UNIX = (f"lib/python{PYTHON}", f"bin/python{PYTHON}")
LINUX = System("linux", "linux-64", "x86_64-manylinux_2_34", *_UNIX)
WINDOWS = System("windows", "win-64", "x86_64-pc-windows-msvc", "Lib", "python.exe")
MACOS = System("macos", "osx-arm64", "aarch64-apple-darwin", *_UNIX)
SYSTEMS = {system.name: system for system in (LINUX, WINDOWS, MACOS)}
OLDEST_GLIBC = "2.34"  # for Qt
OLDEST_MACOS = "15.0"  # for zig, though its wheel says 13


def read_pins(path: Path) -> list[str]:
    return [line for line in path.read_text(encoding="utf-8").splitlines() if line and not line.startswith("#")]


def project() -> dict:
    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
