"""The files that name the classes of masks: CVAT's labelmap.txt, Roboflow's _classes.csv, or a plain list."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from studio.core.data.annotations import Colour
from studio.core.data.datasets.files import Folder
from studio.core.data.labels import cells_of, class_number, read_class_names, read_lines
from studio.core.jobs import StudioError

Legend = dict[int | Colour, str]
Entry = tuple[int | Colour, str]
_FILES = ("labelmap.txt", "_classes.csv", "class_dict.csv", "classes.csv", "classes.txt", "class_names.txt")
_CVAT_LINE = re.compile(r"[^:,]+:\s*\d")


def legend_near(masks: Path) -> Legend:
    """From the folder of masks or the two above it. Empty if there is none."""
    folders = [masks, *Path(os.path.abspath(masks)).parents][:3]
    path = next(filter(None, (Folder(folder).file(*_FILES) for folder in folders)), None)
    return read_legend(path) if path else {}


def read_legend(path: Path) -> Legend:
    """Each class is there under its number, in order, and under its colour if it has one."""
    lines = [line for line in read_lines(path) if not line.startswith("#")]
    if coloured := _entries(path, lines, _coloured, "road:128,64,128"):
        legend: Legend = dict(enumerate(name for _, name in coloured))
        return legend | dict(coloured)
    if valued := _entries(path, lines, _valued, "1, road"):
        return dict(sorted(valued))
    return dict(enumerate(line.removesuffix(":::") for line in read_class_names(path)))


def class_names_in(legend: Legend) -> list[str]:
    return list(dict.fromkeys(legend.values()))


def _entries(path: Path, lines: list[str], parse: Callable[[str], Entry | None], example: str) -> list[Entry]:
    """Empty if no line has this form. Only titles may have another, and they come first and hold no number."""
    entries = [parse(line) for line in lines]
    if not any(entries):
        return []
    for at, (line, entry) in enumerate(zip(lines, entries, strict=True)):
        if not entry and (re.search(r"[,;:]\s*\d", line) or any(entries[:at])):
            raise StudioError(f"The line {line[:60]!r} of {path.name} cannot be read.", f"Write it as in: {example}")
    return [entry for entry in entries if entry]


def _coloured(line: str) -> Entry | None:
    name, *numbers = re.split("[:,]", line)[:4] if _CVAT_LINE.match(line) else cells_of(line) or [""]
    match [class_number(number.strip()) for number in numbers]:
        case [int(red), int(green), int(blue)]:
            return (red, green, blue), name.strip()
    return None


def _valued(line: str) -> Entry | None:
    cells = cells_of(line)
    value = class_number(cells[0]) if len(cells) > 1 else None
    return None if value is None else (value, cells[1])
