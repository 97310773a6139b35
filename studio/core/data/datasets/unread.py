"""Label formats that are not read. Each is named, with the way to export one that is."""

import re
from pathlib import Path
from typing import NamedTuple

from studio.core.jobs import StudioError
from studio.core.model.io.file_checks import read_head

_HEAD_BYTES = 2048
_FROM_CVAT = "In CVAT, export it as COCO 1.0 (for tags, as ImageNet 1.0), with “Save images” on."
_FROM_ROBOFLOW = "In Roboflow, download it as YOLOv8, COCO JSON or Pascal VOC."
_FROM_ELSEWHERE = "Export or convert the data set to COCO, YOLO or Pascal VOC, with its pictures."


class _Format(NamedTuple):
    title: str
    file_name: str  # a pattern
    head: bytes  # a pattern that is found near the file's start
    advice: str


_FORMATS = (
    _Format("CVAT's own XML", r".*\.xml", rb"<annotations>\s*<version>", _FROM_CVAT),
    _Format("Datumaro's JSON", r".*\.json", rb'"categories":\s*\{\s*"label"', _FROM_CVAT),
    _Format("LabelMe's XML", r".*\.xml", rb"<imagesize>", _FROM_ELSEWHERE),
    _Format("LabelMe's JSON", r".*\.json", rb'"flags":\s*\{[^}]*\},\s*"shapes":', _FROM_ELSEWHERE),
    _Format("the form of KITTI, CamVid or Cityscapes", r"label_colors\.txt", b"", _FROM_ELSEWHERE),
    _Format("Open Images' CSV", r".*-annotations-bbox\.csv", b"", _FROM_ELSEWHERE),
    _Format("a list of boxes", r"_annotations\.(txt|csv|createml\.json)", b"", _FROM_ROBOFLOW),
)


def refusal_of(path: Path) -> StudioError | None:
    """The error for a file in one of those formats."""
    for form in _FORMATS:
        if re.fullmatch(form.file_name, path.name.lower()) and re.search(form.head, read_head(path, _HEAD_BYTES)):
            return StudioError(f"The labels of {path.name} are in {form.title}, which is not read.", form.advice)
    return None
