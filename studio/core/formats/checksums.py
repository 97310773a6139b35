"""Finds damage in the zip archives that weights come in, from the CRC of each member."""

import zipfile
import zlib
from pathlib import Path
from typing import IO

from studio.core.jobs import StudioError, report
from studio.core.model.io.file_checks import read_head

_CHUNK_BYTES = 1 << 20
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def open_archive(file: IO[bytes]) -> zipfile.ZipFile:
    """Open a zip archive that may have been written without CRCs, as PyTorch does on request."""
    archive = zipfile.ZipFile(file)
    if not _has_checksums(archive):
        for member in archive.infolist():
            member.CRC = None  # type: ignore[assignment]  # zipfile then checks nothing
    return archive


def verify_checksums(path: Path) -> None:
    """Raise if the file is a zip archive with a member that is not as it was written. This reads all of it."""
    if not read_head(path).startswith(b"PK\x03\x04"):
        return
    with path.open("rb") as file:
        try:
            archive, size = zipfile.ZipFile(file), path.stat().st_size
            for member in archive.infolist() if _has_checksums(archive) else ():
                with archive.open(member) as stream:
                    while stream.read(_CHUNK_BYTES):
                        report(f"Checking {path.name}", file.tell() / size)
        except _ARCHIVE_ERRORS as error:
            raise StudioError(
                f"{path.name} is damaged: its contents do not match the checksums (CRC) that were saved with them.",
                "Copy or download it again.",
                repr(error),
            ) from error


def _has_checksums(archive: zipfile.ZipFile) -> bool:
    return any(member.CRC for member in archive.infolist())
