"""Where the program keeps things: its resources, the user's folders, and the store of working files."""

import atexit
import functools
import os
import shutil
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import platformdirs
import psutil

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel holds the resources and the manual inside the package; a checkout holds them beside it.
RESOURCES = _PACKAGE / "resources" if (_PACKAGE / "resources").is_dir() else _PACKAGE.parent / "resources"

MANUAL = RESOURCES.with_name("docs")

HOME_VARIABLE = "MODEL_STUDIO_HOME"
STORE_VARIABLE = "MODEL_STUDIO_STORE"
PARTIAL = ".partial-"  # starts the name of a result that is still being written
_store_lock = threading.Lock()


def user_folder(kind: Literal["config", "data", "cache", "log"]) -> Path:
    """The user's folder of that kind, created if need be. MODEL_STUDIO_HOME moves all four under one folder."""
    home = os.environ.get(HOME_VARIABLE)
    folder = Path(home, kind) if home else getattr(platformdirs, f"user_{kind}_path")("model-studio", appauthor=False)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def extras_folder() -> Path:
    """Where optional parts are installed. Compiled packages suit one version of Python only."""
    return user_folder("data") / "extras" / f"python{sys.version_info.major}.{sys.version_info.minor}"


def installed_extras() -> list[Path]:
    return sorted(extras_folder().glob("[!.]*"))


def owns_store() -> bool:
    """False in a worker, which writes into the store of the process that started it."""
    return STORE_VARIABLE not in os.environ


def store_folder() -> Path:
    """The working files of this run of the program. They go when it ends."""
    with _store_lock:
        return _new_store() if owns_store() else Path(os.environ[STORE_VARIABLE])


def store_path(suffix: str = "") -> Path:
    """An unused name in the store."""
    return store_folder() / f"{uuid.uuid4().hex[:16]}{suffix}"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder for the length of the block. It is on disk even where the system's temporary folder is in memory."""
    with tempfile.TemporaryDirectory(dir=store_folder(), ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def removed_in_the_end(partial: Path) -> Iterator[None]:
    """Removes a partial result after the block or, if the program is killed in it, at the next start."""
    note = None
    with suppress(OSError):  # a full drive under the store must not stop a save to another
        note = store_path(".partial")
        note.write_bytes(os.fsencode(partial))
    try:
        yield
    finally:
        _remove_partial(partial)
        if note:
            note.unlink(missing_ok=True)


def _remove_partial(path: Path) -> None:
    if not path.name.startswith(PARTIAL):  # a note that was cut short names some folder above it
        return
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@functools.cache
def _new_store() -> Path:
    stores = user_folder("cache").resolve() / "stores"
    stores.mkdir(exist_ok=True)
    for left in stores.iterdir():
        owner = left.name.partition("-")[0]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            with suppress(OSError):  # another start may be clearing it too
                for note in left.glob("*.partial"):
                    _remove_partial(Path(os.fsdecode(note.read_bytes())))
            shutil.rmtree(left, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=stores))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
