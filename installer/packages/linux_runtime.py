"""Finishes the Linux runtime."""

from pathlib import Path

from installer.packages.build_dir import BuildDir
from installer.packages.systems import LINUX


def finish_for_linux(build_dir: BuildDir, runtime: Path) -> None:
    # conda-forge's binaries come with their symbol tables, 150 MB in all.
    patterns = ("bin/*", "lib/*.so*", f"{LINUX.standard_library}/lib-dynload/*.so")
    for binary in [path for pattern in patterns for path in runtime.glob(pattern) if not path.is_symlink()]:
        with binary.open("rb") as file:
            is_elf = file.read(4) == b"\x7fELF"
        if is_elf:
            build_dir.run("strip", "--strip-unneeded", "-o", runtime / "stripped", binary)
            (runtime / "stripped").replace(binary)
    # Qt looks only in its own folder and the system's.
    for helper in list(runtime.glob("lib/libxcb-*")):
        helper.replace(runtime / LINUX.site_packages / "PySide6" / "Qt" / "lib" / helper.name)
