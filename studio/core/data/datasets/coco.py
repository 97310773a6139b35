"""COCO JSON: boxes, outlines and keypoints."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from studio.core.data.annotations import Annotation, Objects
from studio.core.data.datasets.base import Dataset, Example, Size, left_out
from studio.core.data.datasets.files import Folder, locate, part_note, part_rank
from studio.core.data.datasets.framing import box_polygon, in_upright_image
from studio.core.data.labels import name_text, read_json_data
from studio.core.data.masks import segment_pixels
from studio.core.jobs import StudioError

Entry = dict[str, Any]
_USUAL_NAME = re.compile(r"instances|keypoints|annotation|coco|^result\.", re.IGNORECASE)
_MAX_COORDINATE = 100_000
_MAX_CANDIDATES = 16  # more JSON files than this are one for each picture


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and {"images", "categories"} <= content.keys()


def coco_in(folder: Folder) -> Dataset | None:
    places = [folder, *([Folder(inner)] if (inner := folder.subfolder("annotations")) else [])]
    paths = [place.path / name for place in places for name in place.ending(".json")]
    if len(paths) > _MAX_CANDIDATES:
        paths = [path for path in paths if _USUAL_NAME.search(path.name)][:_MAX_CANDIDATES]
    for path in sorted(paths, key=lambda path: (part_rank(path.stem), "instances" not in path.name)):
        try:
            content = read_json_data(path)
        except StudioError:
            if _USUAL_NAME.search(path.name):
                raise
            continue  # some other program's file
        if is_coco(content):
            others = [each.name for each in paths if each == path or _USUAL_NAME.search(each.name)]
            return read_coco(path, content).noting(*part_note(path.name, others))
    return None


def read_coco(path: Path, content: Entry) -> Dataset:
    with _explaining(path):
        annotations = content.get("annotations") or []
        by_image = defaultdict(list)
        for annotation in annotations:
            by_image[str(annotation["image_id"])].append(annotation)
        reader = _ObjectReader(
            path,
            _class_names(path, content["categories"], {str(each["category_id"]) for each in annotations}),
            any(each.get("segmentation") for each in annotations),
            max((len(each.get("keypoints") or ()) // 3 for each in annotations), default=0),
            # It states a photo's size as stored, and its boxes as shown.
            states_sizes=not (isinstance(info := content.get("info"), dict) and "Label Studio" in info.values()),
        )
        images = list({str(image["id"]): image for image in content["images"]}.values())
        names = [str(image.get("file_name") or image["coco_url"]) for image in images]
    files = locate(names, _image_folders(path))
    examples = [
        Example(file.name, file, partial(reader.read, image, by_image[str(image["id"])], file))
        if annotations
        else Example(file.name, file)
        for image, file in zip(images, files, strict=True)
        if file
    ]
    if not examples:
        raise StudioError(
            f"The pictures of {path.name}, such as {names[0]}, were not found."
            if names
            else f"{path.name} lists no picture.",
            "Put them beside it, or in a folder called “images” there. When you export, include the pictures.",
        )
    found = "keypoints" if reader.point_count else "outlines" if reader.has_segments else "boxes"
    missing = [name for name, file in zip(names, files, strict=True) if not file]
    return Dataset(
        examples,
        list(reader.names.values()),
        f"{found} (COCO)" if annotations else "",
        left_out(missing, "they were not found"),
    )


def _class_names(path: Path, categories: list[Entry], used: set[str]) -> dict[str, str]:
    """By id, in the ids' order, without the empty parent of all classes that Roboflow adds."""
    ordered = sorted(categories, key=lambda category: int(category["id"]))
    if len(ordered) > 1 and str(ordered[0]["id"]) not in used:
        first, *others = ordered
        is_parent = {each.get("supercategory") for each in others} == {first["name"]} != {first.get("supercategory")}
        ordered = others if is_parent else ordered
    names = {str(category["id"]): name_text(category["name"]).strip() for category in ordered}
    if unknown := used - names.keys():
        raise StudioError(
            f"{path.name} has objects of the category {min(unknown)}, which is not among its categories.",
            "Export the data set again.",
        )
    return names


def _image_folders(path: Path) -> list[Path]:
    """Where the images usually are. Those of the file's own part come first, as other parts may use the same names."""
    here = Path(os.path.abspath(path)).parent
    roots = [here / "images", here, here.parent / "images", here.parent, here / "data"]
    part = re.sub(r"^(instances|person_keypoints|annotations?)_", "", path.stem)
    inner = [root / name for root in roots[: 4 if "annot" in here.name.lower() else 2] for name in Folder(root).folders]
    own = [folder for folder in inner if folder.name == part or part_rank(folder.name) == part_rank(part) != 2]
    return [*sorted(own, key=lambda folder: folder.name != part), here, *roots, *inner[:50]]


@dataclass(frozen=True)
class _ObjectReader:
    path: Path
    names: dict[str, str]
    has_segments: bool
    point_count: int
    states_sizes: bool

    def read(self, image: Entry, entries: list[Entry], file: Path, size: Size) -> Annotation:
        with _explaining(self.path):
            stated = (int(image.get("width") or 0), int(image.get("height") or 0)) if self.states_sizes else size
            boxes = _pixels([_box(entry, size) for entry in entries]).reshape(len(entries), 4)
            pairs = list(zip(entries, boxes, strict=True))
            objects = Objects(
                boxes,
                tuple(self.names[str(entry["category_id"])] for entry in entries),
                np.array([int(entry.get("iscrowd") or 0) for entry in entries], bool),
                np.array([entry.get("area") or np.prod(box[2:] - box[:2]) for entry, box in pairs], float),
                tuple(_segment(*pair) for pair in pairs) if self.has_segments else None,
                self._keypoints(entries) if self.point_count else None,
            )
            return Annotation(objects=in_upright_image(objects, stated, size, file))

    def _keypoints(self, entries: list[Entry]) -> np.ndarray:
        points = np.zeros((len(entries), self.point_count, 3))
        for row, entry in zip(points, entries, strict=True):
            given = _pixels(entry.get("keypoints") or ()).reshape(-1, 3)
            row[: len(given)] = given
        return points


def _box(entry: Entry, size: Size) -> list[float]:
    if entry.get("bbox"):
        left, top, width, height = map(float, entry["bbox"])
        return [min(left, left + width), min(top, top + height), max(left, left + width), max(top, top + height)]
    if not entry.get("segmentation"):
        raise KeyError("bbox")
    rows, columns = np.nonzero(segment_pixels(_segment(entry, np.zeros(4)), size))
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] if len(rows) else [0, 0, 0, 0]


def _segment(entry: Entry, box: np.ndarray) -> Any:
    given = entry.get("segmentation") or []
    if isinstance(given, dict):
        (height, width), counts = map(int, given["size"]), given["counts"]
        if not isinstance(counts, str) and (min(counts) < 0 or sum(counts) != height * width):
            raise ValueError("the runs of a mask do not add up to its size")
        return {"size": [height, width], "counts": counts if isinstance(counts, str) else list(map(int, counts))}
    polygons = given if all(isinstance(polygon, list) for polygon in given) else [given]
    points = [_pixels(polygon).reshape(-1, 2) for polygon in polygons]
    return [polygon.ravel().tolist() for polygon in points if len(polygon) >= 3] or box_polygon(box)


def _pixels(numbers: Any) -> np.ndarray:
    array = np.array(numbers, float)
    if not (np.abs(array) < _MAX_COORDINATE).all():
        raise ValueError("a coordinate is missing, or far outside of its picture")
    return array


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        fault = f"an entry has no {error}" if isinstance(error, KeyError) else str(error)[:120]
        raise StudioError(f"{path.name} is not valid COCO JSON: {fault}.", "Export the data set again.") from error
