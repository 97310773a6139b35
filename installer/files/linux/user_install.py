"""Installs the unpacked .run for one user, or removes it: `user_install.py install|uninstall FOLDER`.

Every file that it puts anywhere is listed in FOLDER/installed.json, and only those are ever removed.
"""

import contextlib
import ctypes
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

UNPACKED = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
COMMAND = Path.home() / ".local" / "bin" / "model-studio"
POINTER = DATA / "model-studio" / "installed-in"
RECORD = "installed.json"


def install(folder: Path) -> None:
    _remove_files(folder)
    (UNPACKED / "uninstall").write_bytes(os.fsencode(_uninstaller(folder)))
    (UNPACKED / "uninstall").chmod(0o755)
    names = [path.relative_to(UNPACKED) for path in _files_in(UNPACKED)]
    desktop = _desktop_files(folder)
    (folder / RECORD).write_text(json.dumps([*map(str, names), *map(str, desktop)]), encoding="utf-8")
    notes = [*_missing_libraries(), *_add_command(folder)]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (UNPACKED / name).replace(folder / name)
    for path, content in desktop.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    _update_desktop_databases()
    print("Model Studio is installed. Start it from your applications menu.", *notes, sep="\n")
    print(f"To remove it, run: {shlex.quote(str(folder / 'uninstall'))}")


def uninstall(folder: Path) -> None:
    _remove_files(folder)
    (folder / RECORD).unlink()
    _remove_if_empty(folder)
    _update_desktop_databases()
    print("Model Studio is removed. Your settings, recipes and models are kept.")


def _remove_files(folder: Path) -> None:
    if not (folder / RECORD).exists():
        return
    if _is_running(folder):
        sys.exit("Model Studio is running. Close it, and try again.")
    names = [Path(name) for name in json.loads((folder / RECORD).read_text(encoding="utf-8"))]
    # A copy that was installed later, in another folder, has taken the menu entry over.
    if POINTER.exists() and POINTER.read_bytes() != os.fsencode(folder):
        names = [name for name in names if not name.is_absolute()]
    for name in names:
        (folder / name).unlink(missing_ok=True)
    inner = {parent for name in names if not name.is_absolute() for parent in name.parents[:-1]}
    for name in sorted(inner, reverse=True):
        _remove_if_empty(folder / name)
    _remove_if_empty(POINTER.parent)
    if COMMAND.is_symlink() and COMMAND.readlink() == folder / "bin" / COMMAND.name:
        COMMAND.unlink()


def _is_running(folder: Path) -> bool:
    for program in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int(program.name) != os.getpid() and (program / "exe").readlink().is_relative_to(folder / "runtime"):
                return True
    return False


def _uninstaller(folder: Path) -> str:
    words = [folder / "runtime" / "bin" / "python3", "-IB", folder / "share" / "user_install.py", "uninstall", folder]
    return f"#!/bin/sh\nexec {shlex.join(map(str, words))}\n"


def _desktop_files(folder: Path) -> dict[Path, bytes]:
    share = UNPACKED / "share"
    files = {DATA / path.relative_to(share): path.read_bytes() for path in _files_in(share) if path.parent != share}
    # Quotes need a backslash before these, and the file's own syntax then doubles each backslash.
    quoted = re.sub(r'(["`$\\])', r"\\\1", str(folder / "bin" / COMMAND.name)).replace("\\", "\\\\").replace("%", "%%")
    entry = DATA / "applications" / "model-studio.desktop"
    # Through sh, because GNOME looks for the program before it undoes "%%".
    files[entry] = files[entry].replace(b"/usr/bin/model-studio", os.fsencode(f'/bin/sh "{quoted}"'))
    return {**files, POINTER: os.fsencode(folder)}


def _add_command(folder: Path) -> list[str]:
    launcher = folder / "bin" / COMMAND.name
    if COMMAND.is_symlink() and (not COMMAND.exists() or (COMMAND.resolve().parent.parent / RECORD).exists()):
        COMMAND.unlink()
    if COMMAND.exists():
        return [f"{COMMAND} belongs to something else and was left alone. This copy's command is {launcher}"]
    COMMAND.parent.mkdir(parents=True, exist_ok=True)
    COMMAND.symlink_to(launcher)
    if COMMAND.parent in map(Path, os.get_exec_path()):
        return ["In a terminal, its command is model-studio."]
    return [f"In a terminal, its command is {COMMAND}. After your next login, model-studio is usually enough."]


def _missing_libraries() -> list[str]:
    needs = [line.split() for line in (UNPACKED / "share" / "needs.txt").read_text(encoding="utf-8").splitlines()]
    if not (missing := [package for need, package in needs if not _is_installed(need)]):
        return []
    return [
        "The commands work now, but the window needs system libraries that are missing. On Debian or Ubuntu, run:",
        f"    sudo apt-get install {' '.join(missing)}",
    ]


def _is_installed(need: str) -> bool:
    if need.startswith("/"):
        return Path(need).exists()
    try:
        return bool(ctypes.CDLL(need))
    except OSError:
        return False


def _update_desktop_databases() -> None:
    for program, folder in (("update-mime-database", "mime"), ("update-desktop-database", "applications")):
        if shutil.which(program):
            subprocess.run([program, DATA / folder], capture_output=True)


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_symlink() or path.is_file()]


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


if __name__ == "__main__":
    try:
        {"install": install, "uninstall": uninstall}[sys.argv[1]](Path(sys.argv[2]).resolve())
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}. Put that right, and try again.")
