"""Recognising which kind of data set a file or a folder is."""

from dataclasses import replace
from pathlib import Path

from studio.core.data.annotations import Annotation
from studio.core.data.datasets import coco, yolo
from studio.core.data.datasets.base import Dataset, Example
from studio.core.data.datasets.class_folders import read_class_folders
from studio.core.data.datasets.files import EXAMPLE_SUFFIXES, Folder, walk
from studio.core.data.labels import listed_files, read_json_data, read_lines
from studio.core.jobs import StudioError

_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")
_LIST_NAMES = ("labels", "val", "list", "test")


def open_dataset(path: Path) -> Dataset:
    """The examples in a file or a folder. There is at least one."""
    if not path.exists():
        raise StudioError(f"The test data {path} does not exist.", "Check the name and the folder.")
    suffix = path.suffix.lower()
    if path.is_dir():
        return _open_folder(Folder(path))
    if suffix in yolo.CONFIG_SUFFIXES:
        return yolo.read_yolo(path)
    if suffix == ".json":
        return coco.read_coco(path, read_json_data(path))
    if suffix not in _TEXT_SUFFIXES:
        return Dataset([Example(path.name, path)])
    if not (lines := read_lines(path)):
        raise StudioError(f"{path.name} is empty.", "List a picture, or write a sentence, on each line.")
    return _listed(path, lines) or Dataset([Example(line[:60], line) for line in lines])


def _open_folder(folder: Folder) -> Dataset:
    if described := yolo.yolo_in(folder) or coco.coco_in(folder):
        return described
    if not (names := walk(folder.path, EXAMPLE_SUFFIXES)):
        raise StudioError(
            f"There is no picture, sound, .npy or .npz file in {folder.path}.", "Choose the folder that holds them."
        )
    for path in (folder.path / name for name in folder.ending(*_TEXT_SUFFIXES)):
        if path.stem.lower() in _LIST_NAMES and (listed := _listed(path, read_lines(path))):
            by_file = {example.source: example for example in listed.examples}
            examples = [by_file.get(folder.path / name) or Example(name, folder.path / name) for name in names]
            return replace(listed, examples=examples, may_hold_strays=True)
    return yolo.yolo_labels_of(folder.path, names) or read_class_folders(folder.path, names)


def _listed(path: Path, lines: list[str]) -> Dataset | None:
    if not (entries := listed_files(path, lines)):
        return None
    examples = [
        Example(
            file.relative_to(path.parent).as_posix() if file.is_relative_to(path.parent) else file.name,
            file,
            Annotation(None if label is None else (label,)),
        )
        for file, label in entries
    ]
    labels = {label for _, label in entries if label is not None}
    return Dataset(examples, sorted(each for each in labels if isinstance(each, str)), "class labels" if labels else "")
