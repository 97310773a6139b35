"""Writing results so that a failure, a cancel or a kill never leaves half a file under the real name."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from studio.core.jobs.errors import StudioError, explain
from studio.core.jobs.progress import check_cancelled


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Gives a temporary path to write to. It becomes `target` only if the block ends well."""
    target = Path(target).resolve()
    if target.is_dir():
        raise StudioError(f"{target} is a folder.", "Give the name of a file to write.")
    with _partial(target, target.parent) as partial:
        yield partial
        check_cancelled()
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)


@contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """Gives an empty folder to fill. Its files move into `target`, beside any others there, if the block ends well."""
    target = Path(target).resolve()
    if target.is_file():
        raise StudioError(f"{target} is a file.", "Give the name of a folder to write into.")
    with _partial(target, target if target.exists() else target.parent) as partial:
        partial.mkdir()
        yield partial
        check_cancelled()
        if not target.exists():
            partial.rename(target)
            return
        for file in [path for path in partial.rglob("*") if path.is_file()]:
            final = target / file.relative_to(partial)
            final.parent.mkdir(parents=True, exist_ok=True)
            file.replace(final)


@contextmanager
def _partial(target: Path, folder: Path) -> Iterator[Path]:
    prefix = f".partial-{target.stem[:40]}-"
    partial = folder / f"{prefix}{os.getpid()}-{uuid.uuid4().hex[:6]}{target.suffix}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(folder, prefix)
        yield partial
    except OSError as error:
        cause = explain(error)
        raise StudioError(
            f"{target} could not be written: {error.strerror or error}.", cause.advice, cause.details
        ) from error
    finally:
        _remove(partial)


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Clears what a program that was killed while writing the same target left behind."""
    for left in folder.glob(f"{glob.escape(prefix)}*"):
        owner = left.name.removeprefix(prefix).partition("-")[0]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            _remove(left)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.unlink()
