"""The setup.exe, made with NSIS."""

import io
import zipfile
from pathlib import Path, PureWindowsPath

from installer.packages import icons, payload
from installer.packages.build_dir import BuildDir, OutputOptions, files_in, log, make_empty_dir, size_of
from installer.packages.file_types import FILE_TYPES, last_suffixes
from installer.packages.payload import fill_template, write
from installer.packages.systems import INSTALLER, PYTHON, WINDOWS

PROGRAMS = ("makensis",)
LONGEST_PATH = 259
_FILES = INSTALLER / "files" / "windows"


def build(build_dir: BuildDir, output: OutputOptions) -> list[Path]:
    root = make_empty_dir(build_dir.folder / "windows-root")
    payload.assemble(build_dir, WINDOWS, root)
    write(root / "model-studio.ico", icons.ico(icons.render_pngs(build_dir, icons.ICO_SIZES)))
    launcher = root / "runtime" / WINDOWS.site_packages / "pip" / "_vendor" / "distlib" / "t64.exe"
    write(root / "bin" / "model-studio.exe", console_launcher(launcher.read_bytes()))
    write(root / "runtime" / "user_path.py", fill_template(_FILES / "user_path.py"))
    return [write_setup(build_dir, output, root)]


def console_launcher(launcher: bytes) -> bytes:
    """What pip makes for a script: its launcher, the interpreter's place, and a zip for the interpreter to run."""
    script = io.BytesIO()
    with zipfile.ZipFile(script, "w") as archive:
        archive.writestr("__main__.py", "import studio.__main__\n")
    return launcher + b"#!<launcher_dir>\\..\\runtime\\python.exe -I\r\n" + script.getvalue()


def write_setup(build_dir: BuildDir, output: OutputOptions, root: Path) -> Path:
    out, names = output.path("setup.exe"), installed_names(root)
    listing = write(build_dir.folder / "installed.txt", "".join(f"{name}\r\n" for name in names).encode("utf-16-le"))
    suffixes = [suffix for kind in FILE_TYPES for suffix in last_suffixes(kind)]
    script = fill_template(
        _FILES / "setup.nsi",
        out=out,
        listing=listing,
        python_digits=PYTHON.replace(".", ""),
        icon=root / "model-studio.ico",
        everything=root / "*",
        compression="SetCompressor /SOLID lzma\nSetCompressorDictSize 64" if output.compress else "SetCompress off",
        longest_folder=LONGEST_PATH - 1 - max(map(len, names)),
        kilobytes=size_of(root) // 1024,
        each_suffix="\n".join(f"  !insertmacro ${{DO}} {suffix}" for suffix in suffixes),
    )
    log("Compressing. This takes a quarter of an hour." if output.compress else "Packing")
    build_dir.run("makensis", "-V2", "-WX", "-INPUTCHARSET", "UTF8", write(build_dir.folder / "setup.nsi", script))
    return out


def installed_names(root: Path) -> list[str]:
    """What the uninstaller removes: the files, and then the folders, each before its parent."""
    files = [path.relative_to(root) for path in files_in(root)]
    folders = sorted({folder for path in files for folder in path.parents[:-1]}, reverse=True)
    return [str(PureWindowsPath(path)) for path in (*files, *folders)]
