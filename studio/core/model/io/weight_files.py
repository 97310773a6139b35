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
_MAX_OPEN_FILES = 0 if os.name == "nt" else 64
_COPY_BLOCK = 16 << 20

Stamp = tuple[int, int]  # size and modification time


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns


def file_stamp(path: Path) -> Stamp | None:
    return _stamp(path.stat()) if path.is_file() else None


class WeightFile:
    """A file that tensors point into. A file in the store is deleted once nothing points into it."""

    _instances: "weakref.WeakValueDictionary[tuple[Path, Stamp | None], WeightFile]" = weakref.WeakValueDictionary()
    _kept_open: "weakref.WeakSet[WeightFile]" = weakref.WeakSet()
    _lock = threading.RLock()

    def __init__(self, path: Path, stamp: Stamp | None) -> None:
        self.path, self.stamp = path, stamp
        self._handle: IO[bytes] | None = None

    @classmethod
    def at(cls, path: Path, stamp: Stamp | None = None) -> "WeightFile":
        """Return the file as it is now, or as it was when it had `stamp`. It may be missing."""
        path = Path(path).resolve()
        stamp = stamp or file_stamp(path)
        with cls._lock:
            known = cls._instances.get((path, stamp))
            if known is None:
                known = cls(path, stamp)
                known._register()
                known._keep_open()
            return known

    @classmethod
    def preserve(cls, path: Path) -> None:
        """Call before replacing `path`: whatever points into it is pointed at a copy in the store."""
        path = Path(path).resolve()
        with cls._lock:
            known = cls._instances.get((path, _stamp(path.stat()))) if path.is_file() else None
            if known is not None:
                known._move_to(link_or_copy(path, store_path()))

    def locate(self) -> tuple[Path, Stamp | None]:
        """Return the path and stamp of the contents, first copying a deleted or replaced file to the store."""
        with self._lock:
            is_gone = self._handle and file_stamp(self.path) != self.stamp
            if is_gone and self._handle and _stamp(os.fstat(self._handle.fileno())) == self.stamp:
                copy = store_path()
                self._handle.seek(0)
                with copy.open("wb") as written:
                    shutil.copyfileobj(self._handle, written)
                self._move_to(copy)
            return self.path, self.stamp

    def _keep_open(self) -> None:
        """Keep the file open, so that its contents survive deletion or replacement."""
        if owns_store() and self.path.parent != store_folder() and len(self._kept_open) < _MAX_OPEN_FILES:
            with contextlib.suppress(OSError):  # reading it will say why
                self._handle = self.path.open("rb")
                self._kept_open.add(self)
                weakref.finalize(self, self._handle.close)

    def _move_to(self, copy: Path) -> None:
        self._instances.pop((self.path, self.stamp), None)
        if self._handle:
            self._handle.close()
            self._kept_open.discard(self)
        self.path, self.stamp, self._handle = copy, _stamp(copy.stat()), None
        self._register()

    def _register(self) -> None:
        self._instances[self.path, self.stamp] = self
        if owns_store() and self.path.parent == store_folder():
            weakref.finalize(self, _discard, self.path)

    def verify(self) -> None:
        with self.open():
            pass

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._lock:
            self.locate()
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


def paths_on_one_drive(files: Mapping[str, WeightFile]) -> dict[str, Path]:
    """Return paths with a common root folder. On Windows, files on other drives may have to be copied."""
    for file in files.values():
        file.verify()
    spans_drives = len({file.path.drive for file in files.values()}) > 1
    return {key: _on_store_drive(file) if spans_drives else file.path for key, file in files.items()}


def _on_store_drive(file: WeightFile) -> Path:
    """Copy the file to the store's drive if need be, under a name that every worker derives alike."""
    if file.path.drive == store_folder().drive:
        return file.path
    copy = store_folder() / uuid.uuid5(uuid.NAMESPACE_URL, ascii((str(file.path), file.stamp))).hex
    if not copy.exists():
        with atomic_write(copy) as partial, file.open() as source, partial.open("wb") as written:
            shutil.copyfileobj(source, written)
    return copy


def link_or_copy(source: Path, copy: Path) -> Path:
    """Preserve the file's current contents as `copy`, with a hard link where the drive allows one."""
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
