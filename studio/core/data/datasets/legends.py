"""The files that name the classes of masks: CVAT's labelmap.txt, Roboflow's _classes.csv, or a plain list."""

import os
import re
from pathlib import Path

from studio.core.data.annotations import Colour
from studio.core.data.datasets.files import Folder
from studio.core.data.labels import cells_of, read_class_names, read_lines
from studio.core.jobs import StudioError

Legend = dict[int | Colour, str]
_FILES = ("labelmap.txt", "_classes.csv", "class_dict.csv", "classes.csv", "classes.txt", "class_names.txt")
_COLOURED = re.compile(r"([^:]+):\s*(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})\s*(:.*)?")


def legend_near(masks: Path) -> Legend:
    """From the folder of masks or the two above it. Empty if there is none."""
    folders = [masks, *Path(os.path.abspath(masks)).parents][:3]
    path = next(filter(None, (Folder(folder).file(*_FILES) for folder in folders)), None)
    return read_legend(path) if path else {}


def read_legend(path: Path) -> Legend:
    """Each class is there under its number, in order, and under its colour if it has one."""
    lines = [line for line in read_lines(path) if not line.startswith("#")]
    coloured = [(name, colour) for name, colour in map(_with_colour, lines) if colour]
    if coloured:
        for line in lines[-len(coloured) :]:
            if not _with_colour(line)[1]:
                raise StudioError(
                    f"The line {line[:60]!r} of {path.name} gives no colour.", "Write it as in road:128,64,128"
                )
        legend: Legend = dict(enumerate(name for name, _ in coloured))
        return legend | {colour: name for name, colour in coloured}
    valued = [cells for cells in map(cells_of, lines) if len(cells) > 1 and re.fullmatch(r"\d{1,9}", cells[0])]
    if valued and len(valued) >= len(lines) - 1:
        return dict(sorted((int(cells[0]), cells[1]) for cells in valued))
    return dict(enumerate(line.partition(":")[0] for line in read_class_names(path) if not line.startswith("#")))


def class_names_in(legend: Legend) -> list[str]:
    return list(dict.fromkeys(legend.values()))


def _with_colour(line: str) -> tuple[str, Colour | None]:
    name, *numbers = match.groups()[:4] if (match := _COLOURED.fullmatch(line)) else cells_of(line) or [""]
    if len(numbers) != 3 or not all(re.fullmatch(r"\d{1,3}", number) for number in numbers):
        return name, None
    red, green, blue = map(int, numbers)
    return name.strip(), (red, green, blue)
