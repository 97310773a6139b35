"""YOLO's text labels, one file to an image: boxes, polygons and keypoints, described by data.yaml or obj.data."""

import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from studio.core.data.annotations import Annotation, Label, Objects
from studio.core.data.datasets.base import Dataset, Example, Size, left_out
from studio.core.data.datasets.files import (
    IMAGE_SUFFIXES,
    Folder,
    before_upload,
    best_part,
    companion,
    is_part,
    locate,
    part_rank,
    stem,
    walk,
)
from studio.core.data.datasets.framing import box_polygon
from studio.core.data.labels import names_in_order, read_class_names, read_lines
from studio.core.jobs import StudioError
from studio.core.jobs.files import read_text

CONFIG_SUFFIXES = (".yaml", ".yml", ".data")
Config = dict[str, Any]
USUAL_CONFIGS = ("data.yaml", "data.yml", "dataset.yaml", "obj.data")
_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_MAX_CONFIG_BYTES = 4 << 20
_MAX_SHARE = 2  # of the image's side: a box may stick out, and anything larger is in pixels
_PROBED = 20  # label files that are read to say what kind they are
_ROW = re.compile(r"\d+(\.0*)?([\s,;]+[-+\d.eE]+){4,}")


def yolo_in(folder: Folder) -> Dataset | None:
    """The data set that a file in the folder describes."""
    path = _config_in(folder)
    return read_yolo(path) if path else None


def read_yolo(path: Path) -> Dataset:
    config = _read_config(path)
    parts = _parts(config)
    if not parts:
        raise StudioError(
            f"{path.name} does not say where the pictures are.", "Add a line such as this one: val: images/val"
        )
    part = best_part(parts)
    files, missing = [], []
    for entry in parts[part]:
        place = _find_part(path, config, entry)
        if place.is_dir():
            files += [place / name for name in walk(place, IMAGE_SUFFIXES)]
        else:
            names = read_lines(place)
            found = locate(names, [place.parent, path.parent])
            files += [file for file in found if file]
            missing += [name for name, file in zip(names, found, strict=True) if not file]
    if not files:
        raise StudioError(
            f"The pictures of {path.name} were not found in {', '.join(parts[part])}.",
            "Put them there. When you export a data set, include the pictures.",
        )
    notes = [f"{path.name} has no “val” part, so “{part}” is used."] if part_rank(part) else []
    dataset = _dataset(files, _label_files(files), _LabelReader.of(path, config))
    return dataset.noting(*notes, *left_out(missing, "they were not found"))


def yolo_labels_of(folder: Path, names: list[str]) -> Dataset | None:
    """The images of a folder, if YOLO's labels lie beside them or in the folder that mirrors theirs."""
    if not companion(folder, "labels") and not walk(folder, (".txt",)):
        return None
    return _labelled([folder / name for name in names if name.lower().endswith(IMAGE_SUFFIXES)])


def yolo_labels_of_list(listed: Dataset) -> Dataset | None:
    """The images of a list such as val.txt, if they have YOLO's labels."""
    return _labelled([Path(example.source) for example in listed.examples])


def _labelled(files: list[Path]) -> Dataset | None:
    labels = _label_files(files)
    if not any(_ROW.fullmatch(line) for line in _first_lines(labels)):
        return None
    return _dataset(files, labels, _reader_near(Path(next(filter(None, labels))).parent))


def _dataset(files: list[Path], labels: list[str | None], reader: "_LabelReader") -> Dataset:
    if not any(labels):
        notes = ["No label files were found. YOLO keeps them in a folder “labels” beside the folder “images”."]
        return Dataset([Example(file.name, file) for file in files], notes=notes, may_hold_strays=True)
    examples = [
        Example(file.name, file, partial(reader.read, label)) for file, label in zip(files, labels, strict=True)
    ]
    has_polygons = any(len(line.split()) > 6 for line in _first_lines(labels))
    found = "keypoints" if reader.keypoint_shape else "outlines" if has_polygons else "boxes"
    return Dataset(examples, reader.names, f"{found} (YOLO)", may_hold_strays=True)


def _label_files(files: list[Path]) -> list[str | None]:
    """Each image's label file. An image that has none is a background."""
    by_folder: dict[str, dict[str, str]] = {}
    labels = []
    for folder, name in map(os.path.split, files):
        if folder not in by_folder:
            places = [Folder(place) for place in (Path(folder), _labels_folder(Path(folder))) if place]
            found = {stem(each): os.path.join(place.path, each) for place in places for each in place.ending(".txt")}
            by_folder[folder] = {before_upload(key): label for key, label in found.items()} | found
        labels.append(by_folder[folder].get(stem(name)))
    return labels


def _labels_folder(folder: Path) -> Path | None:
    head, found, tail = f"{Path(os.path.abspath(folder)).as_posix()}/".rpartition("/images/")
    return companion(folder, "labels") or (Path(f"{head}/labels/{tail}") if found else None)


def _first_lines(labels: list[str | None]) -> list[str]:
    written = (label for label in labels if label and os.path.getsize(label))
    return [line for _, label in zip(range(_PROBED), written, strict=False) for line in read_lines(Path(label))[:5]]


def _config_in(folder: Folder) -> Path | None:
    for name in sorted(folder.ending(*CONFIG_SUFFIXES), key=lambda name: name not in USUAL_CONFIGS)[:_PROBED]:
        try:
            config = _read_config(folder.path / name)
        except StudioError:
            if name in USUAL_CONFIGS:
                raise
            continue  # some other program's file
        if ("names" in config or name in USUAL_CONFIGS) and _parts(config):
            return folder.path / name
    return None


def _read_config(path: Path) -> Config:
    import yaml

    text = read_text(path, _MAX_CONFIG_BYTES)
    if path.suffix.lower() == ".data":
        return dict(re.findall(r"^[ \t]*(\w+)[ \t]*=[ \t]*([^#\n]*[^#\s])", text, re.MULTILINE))
    try:
        # This loader builds only strings, lists and dicts, so a class called "no" or "007" keeps its name.
        content = yaml.load(text.replace("\t", "  ").replace("\u00a0", " "), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise StudioError(
            f"{path.name} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}.",
            "Check the indents, colons and quotes there. Use / in paths.",
            str(error),
        ) from error
    return {key.strip().lower(): value for key, value in content.items()} if isinstance(content, dict) else {}


def _parts(config: Config) -> dict[str, list[str]]:
    listed = {key: value if isinstance(value, list) else [value] for key, value in config.items() if is_part(key)}
    return {
        key: entries
        for key, entries in listed.items()
        if entries and all(isinstance(entry, str) and entry not in ("", "null", "~", "None") for entry in entries)
    }


def _find_part(path: Path, config: Config, entry: str) -> Path:
    here = Path(os.path.abspath(path)).parent
    root = Path(config["path"].replace("\\", "/") if isinstance(config.get("path"), str) else "")
    roots = [here / root, here, here / root.name, here.parent / root, here / "datasets" / root.name]
    # Roboflow writes ../valid/images for a folder that lies beside the file.
    for spelling in (entry.removeprefix("../"), entry):
        if found := next((each / spelling for each in roots if os.path.exists(each / spelling)), None):
            return found
    if found := locate([entry.rstrip("/\\")], roots, os.path.exists)[0]:
        return found
    raise StudioError(
        f"{path.name} says that the pictures are in {entry}, which does not exist in {here}.",
        "Correct that line, or choose the folder of pictures itself. A data set is never downloaded.",
    )


def _reader_near(labels: Path) -> "_LabelReader":
    for place in map(Folder, [labels, *Path(os.path.abspath(labels)).parents][:4]):
        if path := _config_in(place):
            return _LabelReader.of(path, _read_config(path))
        if path := place.file(*_NAME_FILES):
            return _LabelReader(read_class_names(path))
    return _LabelReader([])


@dataclass(frozen=True)
class _LabelReader:
    names: list[str]
    keypoint_shape: tuple[int, int] | None = None

    @classmethod
    def of(cls, path: Path, config: Config) -> "_LabelReader":
        names, count = _class_names(path, config.get("names") or []), config.get("nc", config.get("classes"))
        if names and isinstance(count, str) and count.isdecimal() and count != str(len(names)):
            raise StudioError(
                f"{path.name} says that there are {count} classes, and names {len(names)}.",
                "Correct the number or the names.",
            )
        match config.get("kpt_shape"):
            case None | "":
                return cls(names)
            case [str(points), "2" | "3" as numbers] if re.fullmatch(r"[1-9]\d{0,3}", points):
                return cls(names, (int(points), int(numbers)))
        raise StudioError(f"The kpt_shape of {path.name} cannot be read.", "Write it as in: kpt_shape: [17, 3]")

    def read(self, file: str | None, size: Size) -> Annotation:
        path = Path(file or "")
        lines = dict.fromkeys(read_lines(path)) if file else {}  # a repeated line is one object
        rows = [self._row(line, path) for line in lines if not line.startswith("#")]
        outlines = [None if self.keypoint_shape or len(row) < 6 else row.reshape(-1, 2) * size for _, row in rows]
        corners = [
            (row[:2] + [[-0.5], [0.5]] * row[2:4]) * size if outline is None else [outline.min(0), outline.max(0)]
            for (_, row), outline in zip(rows, outlines, strict=True)
        ]
        boxes = np.array(corners, float).reshape(-1, 4)
        segments = tuple(
            box_polygon(box) if outline is None else [outline.ravel().tolist()]
            for box, outline in zip(boxes, outlines, strict=True)
        )
        objects = Objects(
            boxes,
            tuple(label for label, _ in rows),
            segments=None if rows and all(outline is None for outline in outlines) else segments,
            keypoints=self._keypoints([row[4:] for _, row in rows], size),
        )
        return Annotation(objects=objects)

    def _keypoints(self, rows: list[np.ndarray], size: Size) -> np.ndarray | None:
        if not self.keypoint_shape:
            return None
        points = np.reshape(rows, (len(rows), *self.keypoint_shape))
        is_placed = (points >= 0).all(-1, keepdims=True) & (points > 0).any(-1, keepdims=True)
        return np.concatenate([points[..., :2] * size, points[..., 2:] if points.shape[2] == 3 else is_placed * 2], -1)

    def _row(self, line: str, path: Path) -> tuple[Label, np.ndarray]:
        """The class, and the numbers that follow it. A fifth number after a box, a score or a track, is dropped."""

        def refusal(fault: str, advice: str) -> StudioError:
            return StudioError(f"The line {line[:60]!r} of {path} {fault}.", advice)

        example = "Write the class, then the centre, width and height as fractions of the picture: 0 0.5 0.5 0.2 0.3"
        cells = re.split(r"[\s;]+", line.replace(",", ".")) if re.search(r"\d[\s;]", line) else line.split(",")
        try:
            number, *rest = map(float, filter(None, cells))
        except ValueError:
            raise refusal("is not a YOLO label", example) from None
        if self.keypoint_shape and len(rest) != (wanted := 4 + self.keypoint_shape[0] * self.keypoint_shape[1]):
            raise refusal(f"has {len(rest) + 1} numbers, not {wanted + 1}", "Check kpt_shape in data.yaml.")
        row = np.array(rest[:4] if len(rest) == 5 else rest)
        if len(row) < 4 or not np.isfinite(row).all() or not number.is_integer() or number < 0:
            raise refusal("is not a YOLO label", example)
        if not self.keypoint_shape and len(row) > 4 and (len(row) % 2 or row.max() == 2):
            raise refusal("is neither a box nor a polygon", "For keypoints, choose a data.yaml that has kpt_shape.")
        if np.abs(row[:4] if self.keypoint_shape else row).max() > _MAX_SHARE:
            raise refusal("seems to be in pixels", example)
        if self.names and number >= len(self.names):
            raise refusal(
                f"has the class {number:.0f}, and the data set names only {len(self.names)}",
                "Classes count from 0. Add the missing names, or correct the line.",
            )
        return self.names[int(number)] if self.names else int(number), row


def _class_names(path: Path, names: Any) -> list[str]:
    if isinstance(names, str) and (file := locate([names], [path.parent])[0]):
        return read_class_names(file)
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        return [name.strip() for name in names]
    if isinstance(names, dict) and all(re.fullmatch(r"\d{1,9}", k) and isinstance(v, str) for k, v in names.items()):
        return names_in_order({int(number): name.strip() for number, name in names.items()})
    raise StudioError(f"The class names of {path.name} cannot be read.", "Write them as in: names: [cat, dog]")
