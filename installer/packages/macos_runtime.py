"""Finishes the macOS runtime.

OpenCV's wheel for macOS links an FFmpeg that is under the GPL, for video, which the program never reads.
Empty libraries take its place, and whatever only it needed is left out.
"""

import re
from pathlib import Path

from installer.packages.build_dir import BuildDir, make_empty_dir
from installer.packages.systems import MACOS, OLDEST_MACOS
from installer.packages.trimming import remove

_FFMPEG = re.compile(r"lib(av(codec|device|filter|format|util)|swscale|swresample)\.(\d+)\..*")
_FFMPEG_SYMBOL = re.compile(rb"\0_((?:av|sws|swr)[a-z]*_\w+)(?=\0)")
_LINKED = re.compile(rb"@loader_path/(?:\.dylibs/)?([\w.+-]+\.dylib)")


def finish_for_macos(build_dir: BuildDir, runtime: Path) -> None:
    module = runtime / MACOS.site_packages / "cv2" / "cv2.abi3.so"
    folder = module.with_name(".dylibs")
    names = sorted({name.decode() for name in _FFMPEG_SYMBOL.findall(module.read_bytes())})
    source = make_empty_dir(build_dir.folder / "stubs") / "stub.c"
    source.write_text("".join(f"long {name}(void) {{ return 0; }}\n" for name in names), encoding="utf-8")
    for library in _linked_by(module):
        if found := _FFMPEG.fullmatch(library):
            (folder / library).unlink()
            flags = [f"-Wl,-install_name,@loader_path/{library}", f"-Wl,-compatibility_version,{found[3]}.0.0"]
            target = f"aarch64-macos.{OLDEST_MACOS}"
            build_dir.zig(
                MACOS, "cc", "-target", target, "-shared", "-Os", "-s", *flags, source, "-o", folder / library
            )
    needed = sorted(_linked_by(module))
    for library in needed:  # grows as it is walked
        needed += _linked_by(folder / library) - set(needed)
    remove(path for path in folder.iterdir() if path.name not in needed)


def _linked_by(binary: Path) -> set[str]:
    return {name.decode() for name in _LINKED.findall(binary.read_bytes())}
