"""Inputs stored as .npy and .npz."""

import math
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import IO

import numpy as np

from studio.core.data.images import is_fixed
from studio.core.data.sample import Arrays
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec
from studio.core.model.specs import format_shape

SUFFIXES = (".npy", ".npz")
Shape = tuple[int, ...]
_ONLY = ""  # the key of a .npy file's array


class InputMismatch(StudioError):
    """The data is sound, but is not what this model takes."""


def array_readers(path: Path, inputs: Sequence[TensorSpec], optional: Sequence[str]) -> list[Callable[[], Arrays]]:
    """One reader for each run's worth of the file. An array that is several batches long is split."""
    shapes = stored_shapes(path)
    keys = _keys_for(path, list(shapes), inputs, optional)
    specs = [spec for spec in inputs if spec.name in keys]
    counts = {spec.name: _runs_in(shapes[keys[spec.name]], spec, path) for spec in specs}
    if len(set(counts.values()) - {1}) > 1:
        raise InputMismatch(
            f"The arrays in {path.name} hold different numbers of samples.", "Give each input the same number."
        )

    def read(run: int) -> Arrays:
        stored = _cached_arrays(path, path.stat().st_mtime_ns) if max(counts.values()) > 1 else read_arrays(path)
        return {spec.name: _part(stored[keys[spec.name]], spec, run, counts[spec.name], path) for spec in specs}

    return [partial(read, run) for run in range(max(counts.values(), default=0))]


def read_arrays(path: Path) -> Arrays:
    with _reading(path):
        loaded = np.load(path, mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            return {_ONLY: loaded}
        with loaded:
            return dict(loaded)


@lru_cache(maxsize=1)
def _cached_arrays(path: Path, stamp: int) -> Arrays:
    return read_arrays(path)


def stored_shapes(path: Path) -> dict[str, Shape]:
    """The shapes of a file's arrays, from their headers alone."""
    with _reading(path), path.open("rb") as file:
        if file.read(2) != b"PK":
            file.seek(0)
            return {_ONLY: _header_shape(file)}
        with zipfile.ZipFile(file) as archive:
            return {name.removesuffix(".npy"): _header_shape(archive.open(name)) for name in archive.namelist()}


def _header_shape(file: IO[bytes]) -> Shape:
    npy = np.lib.format
    shape, _, dtype = (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, and reading those could run code")
    return shape


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # NumPy's and zipfile's readers raise all kinds
        raise StudioError(
            f"{path.name} cannot be read as NumPy arrays ({str(error).rstrip('.')[:120]}).",
            "Save plain arrays with numpy.save or numpy.savez.",
        ) from error


def plain_name(name: str) -> str:
    """Normalize an input's name: users and frameworks add or omit prefixes and suffixes."""
    return re.sub(r"^in:|^serving_default_|:0$", "", name.strip()).lower()


def _keys_for(path: Path, keys: list[str], inputs: Sequence[TensorSpec], optional: Sequence[str]) -> dict[str, str]:
    keys = [key for key in keys if not key.startswith("out:")]
    loosely = {plain_name(key): key for key in keys}
    found = {
        spec.name: spec.name if spec.name in keys else loosely[plain_name(spec.name)]
        for spec in inputs
        if spec.name in keys or plain_name(spec.name) in loosely
    }
    needed = [spec.name for spec in inputs if spec.name not in optional]
    if not found and len(keys) == len(needed) and (len(keys) == 1 or all(key.startswith("arr_") for key in keys)):
        return dict(zip(needed, keys, strict=True))
    if missing := [name for name in needed if name not in found]:
        held = "one array" if keys == [_ONLY] else ", ".join(keys[:12]) or "nothing"
        raise InputMismatch(
            f"{path.name} has nothing for the input {missing[0]!r}: it holds {held}.",
            f"Use a .npz file with an array named after each input: {', '.join(needed)}.",
        )
    return found


def shape_matches(shape: Shape, declared: Sequence[object]) -> bool:
    return len(shape) == len(declared) and all(
        size == wanted or not is_fixed(wanted) for size, wanted in zip(shape, declared, strict=True)
    )


def _runs_in(shape: Shape, spec: TensorSpec, path: Path) -> int:
    declared = spec.shape
    if declared is None or shape_matches(shape, declared) or (math.prod(shape) == 1 and not declared):
        return 1
    if declared and shape_matches(shape, declared[1:]):
        return 1
    if shape and shape[0] and shape_matches(shape[1:], declared):
        return shape[0]
    if declared and isinstance(batch := declared[0], int) and batch > 0 and shape_matches(shape, (None, *declared[1:])):
        return max(math.ceil(shape[0] / batch), 1)
    raise InputMismatch(
        f"{path.name} holds {format_shape(shape)} for the input {spec.name!r}, which takes {format_shape(declared)}.",
        "Save it in that shape, or give pictures, which are fitted to it.",
    )


def _part(array: np.ndarray, spec: TensorSpec, run: int, count: int, path: Path) -> np.ndarray:
    declared, run = spec.shape, run % count
    if declared is not None:
        array = array[run, ...] if array.ndim > len(declared) else array
        array = array[None] if array.ndim < len(declared) else array
        if declared and isinstance(batch := declared[0], int) and batch > 0 and 0 < len(array) != batch:
            array = array[np.arange(run * batch, (run + 1) * batch) % len(array)]
    return _cast(array if declared != () else array.reshape(()), spec, path)


def _cast(array: np.ndarray, spec: TensorSpec, path: Path) -> np.ndarray:
    dtype = np.dtype(spec.dtype)
    if dtype.kind in "OUS":
        return array.astype(str).astype(object)
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            cast = np.array(array, dtype, order="C")
        if dtype.kind not in "biu" or array.dtype == dtype or np.array_equal(cast, array):
            return cast
    raise InputMismatch(
        f"{path.name} holds {array.dtype.name} values that the input {spec.name!r}, of type {spec.dtype}, cannot take.",
        f"Save them as {spec.dtype}.",
    )


def write_arrays(archive: zipfile.ZipFile, prefix: str, arrays: Arrays) -> None:
    for name, array in arrays.items():
        is_foreign_float = array.dtype.type.__module__ != "numpy"
        plain = array.astype(str) if array.dtype.hasobject else array.astype(np.float32) if is_foreign_float else array
        with archive.open(f"{prefix}{name}.npy", "w", force_zip64=True) as entry:
            np.lib.format.write_array(entry, plain, allow_pickle=False)
