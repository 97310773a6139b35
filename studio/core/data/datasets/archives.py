"""Zip files, in which labelling tools hand out their exports."""

import hashlib
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from studio.core.data.datasets.files import MAX_FILES
from studio.core.jobs import StudioError, report
from studio.core.jobs.files import atomic_folder
from studio.core.jobs.folders import store_folder

SUFFIX = ".zip"


def unpacked(path: Path) -> Path:
    """A folder of the store with the archive's files. It is unpacked once for this run of the program."""
    status = path.stat()
    version = hashlib.sha256(repr((path.resolve(), status.st_size, status.st_mtime_ns)).encode()).hexdigest()[:16]
    folder = store_folder() / version / path.name
    if folder.is_dir():
        return folder
    with _opened(path) as archive, atomic_folder(folder) as partial:
        members = archive.infolist()
        size = sum(member.file_size for member in members)
        if len(members) > MAX_FILES or size > shutil.disk_usage(partial).free / 2:
            raise StudioError(
                f"{path.name} is too large to unpack here: {len(members):,} files, {size / 1e9:,.1f} GB.",
                "Unpack it on a drive that has room, and choose that folder.",
            )
        for number, member in enumerate(members):
            report(f"Unpacking {path.name}", number / len(members))
            archive.extract(member, partial)  # which keeps every name inside the folder
    return folder


def names_in(path: Path) -> list[str]:
    with _opened(path) as archive:
        return archive.namelist()


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeError, RuntimeError) as error:  # the last for a password
        raise StudioError(
            f"{path.name} cannot be unpacked: it is damaged, has a password, or is packed in an unusual way.",
            "Download it again, or unpack it yourself and choose the folder.",
            str(error),
        ) from error
