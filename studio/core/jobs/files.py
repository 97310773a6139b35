"""Atomic writes, which never leave half a file under the real name, and the reading of users' text and JSON."""

import json
import math
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from studio.core.jobs.errors import StudioError, as_studio_error
from studio.core.jobs.folders import PARTIAL_PREFIX, removing_partial
from studio.core.jobs.progress import check_cancelled

MAX_JSON_BYTES = 64 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # nearly any bytes are valid in the last


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Gives a temporary path to write to. It becomes `target` only if the block ends well."""
    target = Path(target).resolve()
    if target.is_dir():
        raise StudioError(f"{target} is a folder.", "Give the name of a file to write.")
    with _partial_path(target, target.parent) as partial:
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
    with _partial_path(target, target if target.exists() else target.parent) as partial:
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


def check_writable(target: Path) -> None:
    """Raise if `target` cannot be written. Call it before a long job, so that the work is not wasted."""
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise StudioError(f"{target.name} cannot be written into {folder}.", "Choose a folder that you can write to.")


@contextmanager
def _partial_path(target: Path, folder: Path) -> Iterator[Path]:
    partial = folder / f"{PARTIAL_PREFIX}{target.stem[:40]}-{uuid.uuid4().hex[:8]}{target.suffix}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with removing_partial(partial):
            yield partial
    except OSError as error:
        cause = as_studio_error(error)
        raise StudioError(
            f"{target} could not be written: {error.strerror or error}.", cause.advice, cause.details
        ) from error


def read_text(path: Path, max_bytes: int = 256 << 20) -> str:
    """A user's text file as editors, PowerShell and Excel save it, with "\\n" ending its lines."""
    from charset_normalizer import from_bytes

    if path.stat().st_size > max_bytes:
        raise StudioError(
            f"{path.name} is over {max_bytes >> 20} MB.", "Check that it is the right file, or use a part."
        )
    # The first encoding that fits wins. Judging by how the text looks goes wrong on short files.
    matches = from_bytes(path.read_bytes(), 1, 8, threshold=math.inf, cp_isolation=_ENCODINGS, language_threshold=1)
    text = next((str(match) for name in _ENCODINGS for match in matches if name in match.could_be_from_charset), None)
    if text is None or "\0" in text:
        raise StudioError(f"{path.name} is not a text file.", "If it opens in a text editor, save it there as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(
    path: Path,
    make_object: Callable[[list[tuple[str, Any]]], Any] | None = None,
    noun: str = "settings file",
    max_bytes: int = MAX_JSON_BYTES,
    whole_characters: bool = False,
) -> Any:
    """Parse a user's JSON file, or raise `StudioError`. `whole_characters` also refuses lone surrogates."""
    advice = f"Choose a {noun}."
    if path.stat().st_size > max_bytes:
        raise StudioError(f"{path.name} is over {max_bytes >> 20} MB, too large for a {noun}.", advice)
    try:
        content = json.loads(read_text(path, max_bytes), object_pairs_hook=make_object)
        if whole_characters:
            json.dumps(content, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at")
        raise StudioError(
            f"{path.name} is not valid JSON at line {error.lineno}, column {error.colno}: {reason}.",
            "Look there for a missing or extra comma, bracket or straight double quote, or a comment. Use / in paths.",
        ) from error
    except UnicodeError as error:
        raise StudioError(f"{path.name} holds half of a character, such as \\ud800.", "Remove it.") from error
    except (RecursionError, ValueError) as error:
        fault = "is nested too deeply" if isinstance(error, RecursionError) else "holds a number that is too long"
        raise StudioError(f"{path.name} {fault} for a {noun}.", advice) from error
    return content
