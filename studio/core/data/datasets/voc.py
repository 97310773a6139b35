"""Pascal VOC: an XML file of boxes for each image, and masks in SegmentationClass."""

import math
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from studio.core.data.annotations import Annotation, Objects
from studio.core.data.datasets.base import Dataset, Example, Size, left_out
from studio.core.data.datasets.files import (
    IMAGE_SUFFIXES,
    INPUT_FOLDERS,
    Folder,
    before_upload,
    best_part,
    companion,
    part_note,
    stem,
    walk,
)
from studio.core.data.datasets.framing import in_upright_image
from studio.core.data.datasets.legends import class_names_in, legend_near
from studio.core.data.labels import read_lines
from studio.core.data.masks import BACKGROUND
from studio.core.jobs import StudioError, check_cancelled
from studio.core.jobs.files import read_text

_MAX_XML_BYTES = 16 << 20
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ADVICE = "Export the data set again, as Pascal VOC, COCO or YOLO."


@dataclass(frozen=True, slots=True)
class _Record:
    file_name: str
    size: Size
    objects: list[tuple[str, bool, list[float]]]  # the class, whether it is difficult, and the corners


def voc_in(folder: Folder) -> Dataset | None:
    """A folder laid out as the original is, with Annotations or SegmentationClass beside the images' folder."""
    xml_folder, mask_folder = folder.subfolder("annotations"), folder.subfolder("segmentationclass")
    xml_files = walk(xml_folder, (".xml",)) if xml_folder else []
    if not xml_files and not mask_folder:
        return None
    images = folder.subfolder(*INPUT_FOLDERS) or folder.path
    names = walk(images, IMAGE_SUFFIXES) if images != folder.path else folder.ending(*IMAGE_SUFFIXES)
    if not names:
        raise StudioError(
            f"{folder.path} holds Pascal VOC labels, but no pictures.",
            "Put them in a folder called “JPEGImages” there. When you export, include the pictures.",
        )
    listed, notes = _image_set(folder, "Main" if xml_files else "Segmentation")
    return _dataset(images, names, xml_folder or folder.path, xml_files, mask_folder, listed).noting(*notes)


def voc_labels_of(folder: Path, names: list[str]) -> Dataset | None:
    """The images of a folder, if XML files lie beside them or in the folder that mirrors theirs."""
    stems = set(map(stem, names))
    for place in filter(None, (companion(folder, "annotations"), companion(folder, "labels"), folder)):
        xml_files = [name for name in walk(place, (".xml",)) if stem(name) in stems]
        if xml_files and "<annotation" in read_text(place / xml_files[0], _MAX_XML_BYTES):
            return _dataset(folder, [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)], place, xml_files)
    return None


def read_voc_file(path: Path) -> Dataset:
    """The one image that an XML file describes."""
    record, above = _read_record(path), Folder(Path(os.path.abspath(path)).parent.parent)
    for images in filter(None, (path.parent, above.subfolder(*INPUT_FOLDERS))):
        names = [n for n in Folder(images).ending(*IMAGE_SUFFIXES) if stem(n) == path.stem or n == record.file_name]
        if names:
            return _dataset(images, names, path.parent, [path.name])
    raise StudioError(f"The picture that {path.name} describes was not found.", "Put it beside that file.")


def _image_set(folder: Folder, kind: str) -> tuple[list[str] | None, list[str]]:
    """The images of the part to use, and a note. Lists such as cat_val.txt are for one class."""
    sets = Folder((folder.subfolder("imagesets") or folder.path / "ImageSets") / kind)
    parts = [name for name in sets.ending(".txt") if "_" not in name and (sets.path / name).stat().st_size]
    if not parts:
        return None, []
    part = best_part(parts)
    return read_lines(sets.path / part), part_note(stem(part), parts)


def _dataset(
    folder: Path,
    names: list[str],
    xml_folder: Path,
    xml_files: list[str],
    mask_folder: Path | None = None,
    listed: list[str] | None = None,
) -> Dataset:
    records = {stem(name): _read_record(xml_folder / name) for name in xml_files}
    seen = sorted({name for record in records.values() for name, _, _ in record.objects})
    masks = {stem(name): mask_folder / name for name in walk(mask_folder, IMAGE_SUFFIXES)} if mask_folder else {}
    legend = legend_near(mask_folder or xml_folder)
    images = {name: name for name in names} | {stem(name): name for name in names}
    examples, missing = [], []
    for key in listed or {**records, **masks}:
        record = records.get(key)
        if name := images.get(key) or (record and images.get(record.file_name)) or images.get(before_upload(key)):
            truth = Annotation(target=masks.get(key), legend=legend or None)
            file = folder / name
            examples.append(Example(name, file, partial(_with_boxes, truth, record, file) if seen else truth))
        else:
            missing.append(key)
    if not examples:
        raise StudioError(
            f"No picture in {folder} has the name of a label file{f', such as {missing[0]}' if missing else ''}.",
            "Give each label file the name of its picture, as in 1.jpg and 1.xml.",
        )
    named = [name for name in class_names_in(legend) if masks or name != BACKGROUND]
    found = " and ".join(kind for kind, present in (("boxes", seen), ("masks", masks)) if present)
    notes = left_out(missing, "their pictures were not found")
    if not listed:
        used = {example.name for example in examples}
        notes += left_out([name for name in names if name not in used], "they have no label file")
    return Dataset(examples, list(dict.fromkeys([*named, *seen])), found and f"{found} (Pascal VOC)", notes)


def _with_boxes(truth: Annotation, record: _Record | None, image: Path, size: Size) -> Annotation:
    record = record or _Record("", size, [])
    objects = Objects(
        np.array([corners for _, _, corners in record.objects], float).reshape(-1, 4),
        tuple(name for name, _, _ in record.objects),
        np.array([is_difficult for _, is_difficult, _ in record.objects], bool),
    )
    return replace(truth, objects=in_upright_image(objects, record.size, size, image))


def _read_record(path: Path) -> _Record:
    check_cancelled()
    text = read_text(path, _MAX_XML_BYTES)
    if "<!ENTITY" in text:  # a few lines of them can expand to gigabytes
        raise StudioError(f"{path.name} defines XML entities, which are not read.", _ADVICE)
    try:
        root = ElementTree.fromstring(text.strip())
        if root.tag != "annotation":
            raise ValueError(f"it starts with <{root.tag}>")
        width, height = (int(_number(root.findtext(f"size/{side}") or "0")) for side in ("width", "height"))
        first = int((root.findtext("source/database") or "").startswith("roboflow"))  # it adds 1 to every corner
        objects = [
            _object(each, box, first) for each in root.findall("object") if (box := each.find("bndbox")) is not None
        ]
    except (ElementTree.ParseError, ValueError) as error:
        raise StudioError(f"{path.name} is not a Pascal VOC file: {str(error)[:120]}.", _ADVICE) from error
    return _Record((root.findtext("filename") or "").strip(), (width, height), objects)


def _object(element: ElementTree.Element, box: ElementTree.Element, first_pixel: int) -> tuple[str, bool, list[float]]:
    if not (name := (element.findtext("name") or "").strip()):
        raise ValueError("an object has no name")
    left, top, right, bottom = (_number(box.findtext(corner) or f"no {corner}") - first_pixel for corner in _CORNERS)
    is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    return name, is_difficult, [min(left, right), min(top, bottom), max(left, right), max(top, bottom)]


def _number(text: str) -> float:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"it has “{text.strip()}” where a number belongs")
    return number
