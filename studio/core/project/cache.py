"""The models, libraries and scores of variants, by their ids. All of it can be made again, so it may be cleared."""

import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import onnx_ir as ir

from studio.core.jobs import atomic_folder, store_path, user_folder
from studio.core.jobs.locks import locked
from studio.core.model import open_model, save_model
from studio.core.model.io.weight_files import link_or_copy

MAX_MODEL_BYTES = 1 << 30  # a larger model is made again when it is needed
MAX_BYTES = 8 << 30


def _root() -> Path:
    return user_folder("cache") / "variants"


def folder_of(variant_id: str) -> Path:
    return _root() / variant_id


def keep_model(variant_id: str, model: ir.Model) -> Path:
    if not (path := folder_of(variant_id) / "model.onnx").exists():
        _make_room()
        save_model(model, path)
    return path


def kept_model(variant_id: str) -> ir.Model | None:
    """It is read from a link in the store, so that clearing the cache takes nothing from an open model."""
    if not (path := folder_of(variant_id) / "model.onnx").is_file():
        return None
    os.utime(path.parent)
    return open_model(link_or_copy(path, store_path(".onnx")))


def keep_files(variant_id: str, files: Sequence[Path]) -> None:
    _make_room()
    with locked(folder := folder_of(variant_id) / "files"):
        if not folder.exists():
            copy_files(files, folder)


def kept_files(variant_id: str) -> list[Path]:
    with suppress(FileNotFoundError):
        os.utime(folder_of(variant_id))
    return _files_in(folder_of(variant_id) / "files")


def copy_files(files: Sequence[Path], folder: Path) -> list[Path]:
    """They keep their places among themselves."""
    files = [each for file in files for each in (_files_in(file) if file.is_dir() else [file])]
    top = os.path.commonpath([file.absolute().parent for file in files])
    names = [file.absolute().relative_to(top) for file in files]
    with atomic_folder(folder) as staging:
        for file, name in zip(files, names, strict=True):
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, staging / name)
    return [folder / name for name in names]


def clear(variant_ids: Iterable[str]) -> int:
    """Returns the bytes that were freed."""
    freed = 0
    for folder in map(folder_of, variant_ids):
        freed += _size_of(folder)
        with suppress(OSError):  # renamed first, so that a kill leaves no half of a library
            shutil.rmtree(folder.rename(store_path()), ignore_errors=True)
    return freed


def _make_room() -> None:
    """Those that were used longest ago go first."""
    with suppress(FileNotFoundError):  # another program may be clearing it too
        total = 0
        for folder in sorted(_root().iterdir(), key=lambda folder: -folder.stat().st_mtime):
            if (total := total + _size_of(folder)) > MAX_BYTES:
                clear([folder.name])


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in _files_in(folder))
