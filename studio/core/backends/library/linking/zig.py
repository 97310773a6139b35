"""Linux, Windows and macOS, whose C libraries come with ziglang."""

import importlib.util
import shutil
import sys
from pathlib import Path

from studio.core.backends.library.linking.base import Linker, UnlinkedCode
from studio.core.jobs import StudioError
from studio.core.jobs.subprocesses import Command

_SYSTEMS = {"linux": "linux-gnu.2.17", "windows": "windows-gnu", "macos": "macos.11.0"}


def zig_program() -> Path:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise StudioError("The linker, ziglang, is missing from this installation.", "Install Model Studio again.")
    return Path(spec.origin).with_name("zig.exe" if sys.platform == "win32" else "zig")


class ZigLinker(Linker):
    title = "ziglang"

    def compiler(self) -> Command:
        if self.target.host == "armv7":  # without NEON, so that opening a library can say that it is missing
            return [zig_program(), "cc", "-target", "arm-linux-gnueabihf.2.17", "-mcpu=generic+v7a+vfp3d16-neon-d32"]
        return [zig_program(), "cc", "-target", f"{self.target.host}-{_SYSTEMS[self.target.os]}", "-mcpu=baseline"]

    def library(self, code: UnlinkedCode, out: Path) -> list[Path]:
        if self.target.os == "windows":
            import_library = code.folder / out.with_suffix(".lib").name
            self.link_shared(code, out, ["-Xlinker", "--out-implib", "-Xlinker", import_library])
            return [out, Path(shutil.move(import_library, out.with_suffix(".lib")))]
        if self.target.os == "macos":
            self.link_shared(code, out, [f"-Wl,-install_name,@rpath/{out.name}"])
            return [out]
        return super().library(code, out)

    def library_flags(self, library: Path) -> Command:
        """zig records the path by which it is given a library, so it is given the bare name."""
        return {
            "windows": [library.with_suffix(".lib").name],
            "macos": [library.name, "-Wl,-rpath,@loader_path"],
            "linux": [library.name, "-Wl,-rpath,$ORIGIN"],
        }[self.target.os]
