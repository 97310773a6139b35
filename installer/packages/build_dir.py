"""The build directory, the tools that are fetched into it, and the stages that it caches between builds."""

import functools
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from installer.packages.systems import INSTALLER, OLDEST_GLIBC, OLDEST_MACOS, System, project, read_pins

_HOW_TO_GET = {
    "micromamba": "Follow the installation page of Mamba's manual, or run: brew install micromamba",
    "makensis": "Install NSIS 3: apt-get install nsis, brew install makensis, or choco install nsis",
    "tar": "Run: apt-get install tar",
    "strip": "Run: apt-get install binutils",
    "genisoimage": "Run: apt-get install genisoimage (on a Mac, the system's hdiutil is used instead)",
    "Xvfb": "Run: apt-get install xvfb",
    "debootstrap": "Run: apt-get install debootstrap",
    "wine": "Run: apt-get install --no-install-recommends wine wine64",
}
_TOOL_PINS = INSTALLER / "pins" / "tools-conda.txt"


@dataclass(frozen=True)
class OutputOptions:
    folder: Path
    compress: bool = True
    threads: int = 0

    def path(self, suffix: str) -> Path:
        return self.folder / f"model-studio-{project()['version']}-{suffix}"


def log(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def require(*programs: str) -> None:
    if missing := [f"  {name}: {_HOW_TO_GET[name]}" for name in programs if not shutil.which(name)]:
        sys.exit("\n".join(["This needs programs that are not on the PATH.", *missing]))


def link_tree(source: Path, target: Path) -> None:
    """Copy a tree by hard links. Its files must be replaced, never written into."""
    shutil.copytree(source, target, symlinks=True, copy_function=os.link, dirs_exist_ok=True)


def make_empty_dir(folder: Path) -> Path:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder


def files_in(folder: Path) -> list[Path]:
    """Files and links, in a fixed order."""
    return sorted(path for path in folder.rglob("*") if path.is_symlink() or path.is_file())


def size_of(folder: Path) -> int:
    return sum(path.lstat().st_size for path in files_in(folder))


class BuildDir:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.conda_cache = self.folder / "conda" / "pkgs"
        self._environment = {
            **os.environ,
            "MAMBA_ROOT_PREFIX": str(self.conda_cache.parent),
            "CONDA_PKGS_DIRS": str(self.conda_cache),
            "CONDA_OVERRIDE_GLIBC": OLDEST_GLIBC,
            "CONDA_OVERRIDE_OSX": OLDEST_MACOS,
            "MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS,
            "UV_CACHE_DIR": str(self.folder / "uv"),
            "ZIG_GLOBAL_CACHE_DIR": str(self.folder / "zig"),
            "ZIG_LOCAL_CACHE_DIR": str(self.folder / "zig"),
        }

    def run(self, *command: str | Path, cwd: Path | None = None) -> str:
        """Gives the standard output; the standard error is shown as it comes."""
        arguments = list(map(str, command))
        done = subprocess.run(arguments, cwd=cwd, env=self._environment, stdout=subprocess.PIPE, encoding="utf-8")
        if done.returncode:
            sys.exit(f"{done.stdout}\n{Path(arguments[0]).name} failed; the lines above say why.")
        return done.stdout

    def stage(self, name: str, inputs: Iterable[Path], make: Callable[[Path], object]) -> Path:
        """Return the folder that `make` fills. It is cached, and made again only when one of `inputs` has changed."""
        folder, stamp = self.folder / name, self.folder / f"{name}.done"
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
        if not (folder.is_dir() and stamp.exists() and stamp.read_text(encoding="utf-8") == digest):
            log(f"Making {name}")
            stamp.unlink(missing_ok=True)
            make(make_empty_dir(folder))
            stamp.write_text(digest, encoding="utf-8")
        return folder

    def micromamba(self, prefix: Path, *arguments: str) -> str:
        channel = ("--override-channels", "--channel", "conda-forge")
        return self.run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, *arguments)

    def unpack_conda(self, platform: str, pins: list[str]) -> list[Path]:
        """Unpack each package as published. Installing would rewrite paths in it, and break macOS's signatures."""
        self.micromamba(self.folder / "unused", "--platform", platform, "--download-only", "--no-deps", *pins)
        return [self._unpacked(platform, pin.replace("=", "-")) for pin in pins]

    def _unpacked(self, platform: str, name: str) -> Path:
        """Newer versions of micromamba keep a folder for each channel and platform."""
        patterns = (f"*/*/*/{platform}/{name}", f"*/*/*/noarch/{name}", name)
        return next(folder for pattern in patterns for folder in self.conda_cache.glob(pattern))

    def tool(self, name: str) -> str:
        """One of the pinned tools: python, uv, xz or resvg."""
        path = os.pathsep.join(str(self._tools / folder) for folder in ("bin", ".", "Library/bin", "Scripts"))
        return shutil.which(name, path=path) or sys.exit(f"{name} is missing from {self._tools}. Delete that folder.")

    def uv_pip(self, verb: str, *arguments: str | Path) -> str:
        return self.run(
            self.tool("uv"), "pip", verb, "--no-config", "--quiet", "--python", self.tool("python"), *arguments
        )

    def zig(self, system: System, *arguments: str | Path, cwd: Path | None = None) -> None:
        """The same ziglang as ships, but for this computer."""
        pin = next(pin for pin in read_pins(system.wheel_pins) if pin.startswith("ziglang=="))
        folder = self.stage(
            f"{system.name}-zig", [system.wheel_pins], lambda to: self.uv_pip("install", "--target", to, pin)
        )
        self.run(str(shutil.which("zig", path=folder / "ziglang")), *arguments, cwd=cwd)

    @functools.cached_property
    def _tools(self) -> Path:
        def make(folder: Path) -> None:
            folder.rmdir()  # micromamba refuses a folder that it did not make
            self.micromamba(folder, *read_pins(_TOOL_PINS))

        return self.stage("tools", [_TOOL_PINS], make)
