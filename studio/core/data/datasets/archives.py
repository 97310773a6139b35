"""Zip files, in which labelling tools hand out their exports."""

import hashlib
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from studio.core.data.datasets.files import IMAGE_SUFFIXES, MAX_FILES, SOUND_SUFFIXES
from studio.core.jobs import StudioError, report
from studio.core.jobs.files import atomic_folder
from studio.core.jobs.folders import store_folder

SUFFIX = ".zip"
_DATA_SUFFIXES = (*IMAGE_SUFFIXES, *SOUND_SUFFIXES, ".txt", ".xml")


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


def holds_dataset(path: Path) -> bool:
    """Whether most of its files are pictures, sounds or labels. A zipped model may come with a picture too."""
    with suppress(StudioError, OSError), _opened(path) as archive:
        names = [member.filename.lower() for member in archive.infolist() if not member.is_dir()]
        return 2 * sum(name.endswith(_DATA_SUFFIXES) or "annotations/" in name for name in names) > len(names)
    return False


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
