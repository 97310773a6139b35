"""Recognising which kind of data set a file or a folder is."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from studio.core.data.datasets import archives, coco, pairs, sheets, voc, yolo
from studio.core.data.datasets.base import Dataset, Example
from studio.core.data.datasets.class_folders import FOLDER_NAMES, read_class_folders
from studio.core.data.datasets.files import (
    EXAMPLE_SUFFIXES,
    IMAGE_SUFFIXES,
    INPUT_FOLDERS,
    LISTINGS,
    SOUND_SUFFIXES,
    Folder,
    best_part,
    companion,
    is_part,
    part_note,
    part_rank,
    stem,
    walk,
)
from studio.core.data.datasets.lists import read_list
from studio.core.data.datasets.parts import is_part_file, read_part
from studio.core.data.datasets.tables import read_table
from studio.core.data.datasets.transcripts import transcripts_of
from studio.core.data.datasets.unread import refusal_of
from studio.core.data.labels import read_json_data, read_lines
from studio.core.jobs import StudioError
from studio.core.jobs.memo import Memo
from studio.core.model.io.file_checks import read_head

OPENED = Memo("data sets")  # for long work, which takes a data set as it was at its start
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", *_JSON_LINES_SUFFIXES)
_LIST_NAMES = (
    "labels",
    "val",
    "valid",
    "validation",
    "dev",
    "list",
    "test",
    "metadata",
    "manifest",
    "transcripts",
    "_classes",
)
_LEGEND_NAMES = ("labelmap.txt", "_classes.csv", "classes.txt", "obj.names")
_ANSWER_FOLDERS = (*pairs.MASK_FOLDERS, *pairs.TARGET_FOLDERS)
_LABEL_STUDIO_FILE = re.compile(r"project-\d+-at-.*\.(json|csv|tsv)")
_MAX_NESTING = 6
_MAX_PROBED = 16  # files of a folder that are looked into for labels of another format
_KINDS = {
    "Pictures": IMAGE_SUFFIXES,
    "Sounds": SOUND_SUFFIXES,
    "Data sets and texts": (
        *yolo.CONFIG_SUFFIXES,
        archives.SUFFIX,
        ".json",
        ".xml",
        *_TEXT_SUFFIXES,
        *_JSON_LINES_SUFFIXES,
    ),
    "NumPy arrays": (".npy", ".npz"),
}
FILE_FILTER = ";;".join(
    f"{title} ({' '.join(f'*{suffix}' for suffix in suffixes)})"
    for title, suffixes in {"Test data": sum(_KINDS.values(), ()), **_KINDS, "All files": ("",)}.items()
)


def open_dataset(path: Path) -> Dataset:
    """The examples in a file or a folder. There is at least one."""
    return OPENED.get(path, partial(_open, path))


@LISTINGS.kept()
def _open(path: Path) -> Dataset:
    if not os.path.exists(path):  # Path.exists raises for a name that is too long
        raise StudioError(f"The test data {path} does not exist.", "Check the name and the folder.")
    if path.is_dir():
        return _open_folder(Folder(path))
    if is_part_file(path):
        return read_part(path, open_dataset)
    suffix = path.suffix.lower()
    if suffix == archives.SUFFIX:
        return _open_folder(Folder(archives.unpacked(path)))
    if refusal := refusal_of(path):
        raise refusal
    if suffix in yolo.CONFIG_SUFFIXES:
        return yolo.read_yolo(path)
    if suffix == ".json" or (suffix in _JSON_LINES_SUFFIXES and read_head(path, 1) == b"["):
        return _open_json(path)
    if suffix == ".xml":
        return voc.read_voc_file(path)
    if path.name.lower() in _LEGEND_NAMES:  # it stands for the data set that it lies in
        return _open_folder(Folder(path.parent))
    if suffix not in (*_TEXT_SUFFIXES, *_JSON_LINES_SUFFIXES):
        return Dataset([Example(path.name, path)])
    if not (lines := read_lines(path)):
        raise StudioError(f"{path.name} is empty.", "List a picture, or write a sentence, on each line.")
    return _open_listing(path) or Dataset([Example(line[:60], line) for line in lines])


def _open_json(path: Path) -> Dataset:
    try:
        content = read_json_data(path)
    except StudioError as error:
        if "Extra data" not in error.message:
            raise
        content = sheets.read_json_lines(path)
    if coco.is_coco(content):
        return coco.read_coco(path, content)
    if isinstance(content, list):
        return read_table(path, sheets.columns_of_records(path, content))
    raise StudioError(
        f"{path.name} is not a data set.",
        "Choose COCO JSON, which has “images” and “categories”, or a list of records.",
    )


def _open_listing(path: Path) -> Dataset | None:
    if path.suffix.lower() in _JSON_LINES_SUFFIXES:
        return read_table(path, sheets.columns_of_records(path, sheets.read_json_lines(path)))
    if columns := sheets.read_sheet(path):
        return read_table(path, columns)
    listed = read_list(path, read_lines(path))
    return listed and (listed if listed.ground_truth else yolo.yolo_labels_of_list(listed) or listed)


def _open_folder(folder: Folder, nesting: int = 0) -> Dataset:
    """Pictures whose labels cannot be read are still test data, with a note that says why they have none."""
    dataset = _read_folder(folder, nesting)
    if dataset.ground_truth not in ("", FOLDER_NAMES) or not (export := _other_export_in(folder)):
        return dataset
    try:
        return open_dataset(export)
    except StudioError as error:  # the export's own subfolders are no classes
        examples = [Example(example.name, example.source) for example in dataset.examples]
        return Dataset(examples, notes=[*dataset.notes, str(error)], may_hold_strays=True)


def _other_export_in(folder: Folder) -> Path | None:
    """Label Studio's own file, or one in a format that is not read."""
    places = [folder, *map(Folder, filter(None, [folder.subfolder("annotations")]))]
    paths = [
        place.path / name for place in places for name in place.ending(".xml", ".json", *_TEXT_SUFFIXES)[:_MAX_PROBED]
    ]
    return next((path for path in paths if _LABEL_STUDIO_FILE.fullmatch(path.name) or refusal_of(path)), None)


def _read_folder(folder: Folder, nesting: int) -> Dataset:
    if described := yolo.yolo_in(folder) or coco.coco_in(folder) or voc.voc_in(folder):
        return described
    parts = _parts(folder)
    listed = _list_in(folder)
    if listed and parts:
        return listed
    if not listed and nesting < _MAX_NESTING and (inner := _open_inner(folder, parts, nesting + 1)):
        return inner
    if not (names := walk(folder.path, EXAMPLE_SUFFIXES)):
        return listed or _table_in(folder)
    if listed:
        return _with_unlisted(listed, folder.path, names)
    return (
        yolo.yolo_labels_of(folder.path, names)
        or voc.voc_labels_of(folder.path, names)
        or pairs.pairs_of(folder.path, names)
        or transcripts_of(folder.path, names)
        or read_class_folders(folder.path, names)
    )


def _parts(folder: Folder) -> list[str]:
    """The subfolders that are parts of a data set. A single "train" or "test" among other names is a class."""
    names = [name for name in folder.folders if is_part(name) and _holds_files(folder.path / name)]
    is_split = len(names) > 1 or len(names) == len(folder.folders)
    return names if is_split and not folder.ending(*EXAMPLE_SUFFIXES) else []


def _holds_files(path: Path) -> bool:
    return any(path.iterdir())


def _open_inner(folder: Folder, parts: list[str], nesting: int) -> Dataset | None:
    """The data set one level down: in its best part, in its folder of images, or in the folder that a zip file made."""
    if parts:
        part = best_part(parts)
        return _open_folder(Folder(folder.path / part), nesting).noting(*part_note(part, parts))
    inputs = [name for name in folder.folders if name.lower().rpartition("_")[2] in INPUT_FOLDERS]
    if inputs := [name for name in inputs if any(companion(folder.path / name, kind) for kind in _ANSWER_FOLDERS)]:
        return _open_folder(Folder(folder.path / best_part(inputs)), nesting)
    if len(folder.folders) == 1 and not folder.ending(*EXAMPLE_SUFFIXES):
        inner = Folder(folder.path / folder.folders[0])
        if inner.folders or len(inner.files) > len(inner.ending(*EXAMPLE_SUFFIXES)):
            return _open_folder(inner, nesting)
    return None


def _list_in(folder: Folder) -> Dataset | None:
    """The labelled files of a list that has one of the usual names."""
    names = folder.ending(*_TEXT_SUFFIXES, *_JSON_LINES_SUFFIXES)
    for name in sorted((name for name in names if stem(name).lower() in _LIST_NAMES), key=part_rank):
        lines = read_lines(folder.path / name)
        names_files = any(suffix in line.lower() for line in lines[:8] for suffix in EXAMPLE_SUFFIXES)
        if names_files and (listed := _open_listing(folder.path / name)) and listed.ground_truth:
            return listed
    return None


def _with_unlisted(listed: Dataset, folder: Path, names: list[str]) -> Dataset:
    """Every file of the folder is an example, and has a label if the list gives it one."""
    by_name = {example.name: example for example in listed.examples}
    if not by_name.keys() <= set(names) or any(example.annotation().target for example in listed.examples[:1]):
        return listed
    examples = [by_name.get(name) or Example(name, folder / name) for name in names]
    return replace(listed, examples=examples, may_hold_strays=True)


def _table_in(folder: Folder) -> Dataset:
    tables = folder.ending(*_TABLE_SUFFIXES)
    if tables and (len(tables) == 1 or part_rank(best_part(tables)) < 2):
        table = best_part(tables)
        if dataset := _open_listing(folder.path / table):
            return dataset.noting(*part_note(table, tables))
    if export := _other_export_in(folder):
        return open_dataset(export)
    raise StudioError(
        f"There is no picture, sound, .npy or .npz file in {folder.path}.",
        "Choose the folder that holds them, or the file that holds your texts. When you export, include the pictures.",
    )
