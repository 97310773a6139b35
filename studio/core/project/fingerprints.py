"""Digests of contents, which tell whether a result still holds. Moving or copying the files changes none of them."""

import hashlib
import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from studio.core.data.datasets import open_dataset
from studio.core.data.datasets.opening import OPENED
from studio.core.devices.saved import find_device
from studio.core.jobs import StudioError, atomic_write, check_cancelled, user_folder
from studio.core.model import open_model
from studio.core.model.io.tensors import stored_tensors
from studio.core.project.variants import digest

THIS_COMPUTER = "This computer"
MISSING = "missing"
_SOME_SIZE = (1000, 1000)  # for labels that are given as shares of a picture's size


def model_fingerprint(path: Path) -> str:
    """Of a file or a folder; for ONNX, with the files that hold its weights."""
    files = sorted(each for each in path.rglob("*") if not _is_hidden(each, path)) if path.is_dir() else [path]
    if path.suffix.lower() == ".onnx":
        with suppress(StudioError, OSError):
            files += sorted({tensor.file.path for tensor in stored_tensors(open_model(path))} - {path.resolve()})
    return _of_files([file for file in files if file.is_file()]) if path.exists() else MISSING


def data_fingerprint(path: Path) -> str:
    """Of a data set's samples and labels, wherever they lie. Other files in its folder do not count."""
    return OPENED.get(("fingerprint", path), partial(_of_data, path))


def _of_data(path: Path) -> str:
    files: list[Path] = []

    def plain(value: Any) -> Any:
        if isinstance(value, Path):
            files.append(value)
            return "file"
        if is_dataclass(value) or isinstance(value, dict):
            return [
                [str(key), plain(each)] for key, each in (value if isinstance(value, dict) else vars(value)).items()
            ]
        if isinstance(value, list | tuple):
            return [plain(each) for each in value]
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

    try:
        dataset, described = open_dataset(path), []
        for example in dataset.examples:
            check_cancelled()
            described.append(digest(plain([example.source, _truth_of(example)])))
        return digest([list(dataset.class_names), described, _of_files(files)])
    except (StudioError, OSError):  # it is some other file, such as a tokenizer
        return model_fingerprint(path)


def computer_fingerprint() -> str:
    return digest([platform.node(), platform.system(), platform.machine(), os.cpu_count()])


def device_fingerprint(name: str) -> str:
    """Of one of the user's boards or phones, by what was read from it when it was added. Nothing is contacted."""
    try:
        device = find_device(name)
    except StudioError:
        return MISSING
    return digest(
        [device.address, device.facts and device.facts.model_dump(include={"product", "cores", "cpu", "release"})]
    )


def _truth_of(example: Any) -> Any:
    try:
        return example.annotation(_SOME_SIZE)
    except StudioError:
        return "unreadable"


def _is_hidden(path: Path, folder: Path) -> bool:
    return any(part.startswith(".") for part in path.relative_to(folder).parts)


def _of_files(files: Sequence[Path]) -> str:
    """The contents are read only when a file's size or times differ from when they were last read."""
    states = [(os.path.abspath(file), (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for file in files]
    remembered = user_folder("cache") / "fingerprints" / digest(states)
    with suppress(OSError):
        return remembered.read_text()
    contents = []
    for file in files:
        check_cancelled()
        with file.open("rb") as opened:
            contents.append(hashlib.file_digest(opened, "sha256").hexdigest())
    with atomic_write(remembered) as partial:
        partial.write_text(found := digest(contents))
    return found
