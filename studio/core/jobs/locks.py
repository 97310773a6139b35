"""One writer at a time for a file, among all of the user's windows and commands."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from studio.core.jobs.folders import user_folder
from studio.core.jobs.progress import report


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold it from reading a file until its replacement is written. A thread may nest it, and a kill releases it."""
    import filelock  # it takes long to import

    name = hashlib.sha256(os.fsencode(os.path.normcase(path.resolve()))).hexdigest()[:24]
    lock = filelock.FileLock(user_folder("cache") / "locks" / name, is_singleton=True)
    while True:
        try:
            lock.acquire(timeout=0.2)
            break
        except filelock.Timeout:
            report(f"Waiting for another job that writes {path.name}")
    try:
        yield
    finally:
        lock.release()
