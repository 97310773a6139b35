"""The files that tensors point into. What is read from one is always what it held when the model was opened."""

import contextlib
import os
import shutil
import threading
import uuid
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from studio.core.jobs import StudioError, atomic_write, report, store_path
from studio.core.jobs.folders import owns_store, store_folder

# A model may have a file for each tensor, and descriptors are few. On Windows, holding a file would lock it.
_MOST_HELD = 0 if os.name == "nt" else 64
_COPY_BLOCK = 16 << 20

Stamp = tuple[int, int]  # size and time of last change


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns


def file_stamp(path: Path) -> Stamp | None:
    return _stamp(path.stat()) if path.is_file() else None


class WeightFile:
    """A file that tensors point into. A file in the store is deleted once nothing points into it."""

    _known: "weakref.WeakValueDictionary[tuple[Path, Stamp | None], WeightFile]" = weakref.WeakValueDictionary()
    _holding: "weakref.WeakSet[WeightFile]" = weakref.WeakSet()
    _lock = threading.RLock()

    def __init__(self, path: Path, stamp: Stamp | None) -> None:
        self.path, self.stamp = path, stamp
        self._held: IO[bytes] | None = None

    @classmethod
    def at(cls, path: Path, stamp: Stamp | None = None) -> "WeightFile":
        """The file as it is now, or as it was when it had `stamp`. It may be missing."""
        path = Path(path).resolve()
        stamp = stamp or file_stamp(path)
        with cls._lock:
            known = cls._known.get((path, stamp))
            if known is None:
                known = cls(path, stamp)
                known._register()
                known._hold()
            return known

    @classmethod
    def rescue(cls, path: Path) -> None:
        """Call before replacing `path`: whatever points into it is pointed at a copy in the store."""
        path = Path(path).resolve()
        with cls._lock:
            known = cls._known.get((path, _stamp(path.stat()))) if path.is_file() else None
            if known is not None:
                known._move_to(link_or_copy(path, store_path()))

    def located(self) -> tuple[Path, Stamp | None]:
        """Where the contents lie. Those of a file that was deleted or replaced are first copied to the store."""
        with self._lock:
            is_gone = self._held and file_stamp(self.path) != self.stamp
            if is_gone and self._held and _stamp(os.fstat(self._held.fileno())) == self.stamp:
                copy = store_path()
                self._held.seek(0)
                with copy.open("wb") as written:
                    shutil.copyfileobj(self._held, written)
                self._move_to(copy)
            return self.path, self.stamp

    def _hold(self) -> None:
        """An open file outlives its name."""
        if owns_store() and self.path.parent != store_folder() and len(self._holding) < _MOST_HELD:
            with contextlib.suppress(OSError):  # reading it will say why
                self._held = self.path.open("rb")
                self._holding.add(self)
                weakref.finalize(self, self._held.close)

    def _move_to(self, copy: Path) -> None:
        self._known.pop((self.path, self.stamp), None)
        if self._held:
            self._held.close()
            self._holding.discard(self)
        self.path, self.stamp, self._held = copy, _stamp(copy.stat()), None
        self._register()

    def _register(self) -> None:
        self._known[self.path, self.stamp] = self
        if owns_store() and self.path.parent == store_folder():
            weakref.finalize(self, _discard, self.path)

    def verify(self) -> None:
        with self.open():
            pass

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._lock:
            self.located()
            if self.stamp is None or not self.path.is_file():
                raise StudioError(
                    f"The model's weights are in {self.path.name}, which is missing.",
                    f"Put that file in {self.path.parent} and open the model again.",
                )
            file, stamp = self.path.open("rb"), self.stamp
        with file:
            self._check(file, stamp)
            yield file
            self._check(file, stamp)

    def _check(self, file: IO[bytes], stamp: Stamp) -> None:
        if _stamp(os.fstat(file.fileno())) != stamp:
            raise StudioError(
                f"{self.path.name} was changed by another program while it was open.",
                "Open it again. To keep your edits, save the history as a recipe and replay it on the new file.",
            )


def on_one_drive(files: Mapping[str, WeightFile]) -> dict[str, Path]:
    """Paths that have a folder above them all. On Windows, that can take a copy of those on other drives."""
    for file in files.values():
        file.verify()
    is_spread = len({file.path.drive for file in files.values()}) > 1
    return {key: _on_the_stores_drive(file) if is_spread else file.path for key, file in files.items()}


def _on_the_stores_drive(file: WeightFile) -> Path:
    """Every worker finds the same copy."""
    if file.path.drive == store_folder().drive:
        return file.path
    copy = store_folder() / uuid.uuid5(uuid.NAMESPACE_URL, ascii((str(file.path), file.stamp))).hex
    if not copy.exists():
        with atomic_write(copy) as partial, file.open() as source, partial.open("wb") as written:
            shutil.copyfileobj(source, written)
    return copy


def link_or_copy(source: Path, copy: Path) -> Path:
    """A second name for the file's present contents: a hard link where the drive allows one."""
    try:
        os.link(source, copy)
    except OSError:
        size = source.stat().st_size
        with atomic_write(copy) as partial, source.open("rb") as read, partial.open("wb") as written:
            while block := read.read(_COPY_BLOCK):
                report(f"Keeping a copy of {source.name}, for Undo", read.tell() / size)
                written.write(block)
    return copy


def _discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
