"""Built libraries as engines: on this computer, under an emulator, or as the self-test recorded them on a device."""

from pathlib import Path

from studio.core.backends.library.manifest import Manifest, is_manifest, read_manifest
from studio.core.backends.library.running.emulated import EmulatedEngine
from studio.core.backends.library.running.engine import LibraryEngine, NativeEngine
from studio.core.backends.library.running.recorded import SelfTestEngine
from studio.core.backends.library.selftest import RESULTS_SUFFIX
from studio.core.jobs import StudioError
from studio.core.runtime import Engine

__all__ = ["LibraryEngine", "NativeEngine", "is_runnable", "open_library", "open_runnable"]


def is_runnable(path: Path) -> bool:
    return is_manifest(path) or path.name.lower().endswith(RESULTS_SUFFIX)


def open_runnable(path: Path) -> Engine:
    return open_library(read_manifest(path), path.parent) if is_manifest(path) else SelfTestEngine(path)


def open_library(deploy: Manifest, folder: Path, threads: int = 0) -> LibraryEngine:
    """Raises `CannotRun` if this computer has no way to run it."""
    library = (folder / deploy.model.path).absolute()
    if not library.is_file():
        raise StudioError(f"The library {library} is missing.", "Keep it in the same folder as its deploy file.")
    if deploy.checksum_of(library) != deploy.model.checksum:
        raise StudioError(
            f"{library.name} is not the library that its deploy file describes: one of the two has been changed.",
            "Use both files from one build, or build the model again.",
        )
    return (NativeEngine if deploy.target.is_this_computer else EmulatedEngine)(deploy, library, threads)
