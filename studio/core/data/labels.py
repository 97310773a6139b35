"""Text files that users bring: class names, and lists of pictures with their labels."""

import csv
import json
import os
import re
from pathlib import Path
from typing import Any

from studio.core.data import arrays, images
from studio.core.jobs import StudioError
from studio.core.jobs.files import read_json, read_text

Label = int | str | None
_MAX_FILE_BYTES = 256 << 20
_MAX_TITLE_LINES = 4  # lines before the first entry
_SUFFIXES = (*images.SUFFIXES, *arrays.SUFFIXES)
_NO_LABEL = ("", "-1", "nan", "n/a")
_LIST_ADVICE = "Write a file on each line, then its label, as in: cats/1.jpg 281"
_SPACED_ENTRY = re.compile(rf"""["']?(.+?(?:{"|".join(map(re.escape, _SUFFIXES))}))["']?\s+(.*)""", re.IGNORECASE)
_NUMBERED = re.compile(r"""[{\s]*["']?(\d{1,9})["']?[\s:,;]+(.+)""")
_TITLES = re.compile(
    r"(class(es)?|labels?|names?|categor(y|ies)|target|(class|label|display)[ _]?names?):?", re.IGNORECASE
)


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank."""
    if not path.is_file():
        raise StudioError(f"{path} does not exist.", "Check the name and the folder.")
    lines = read_text(path, _MAX_FILE_BYTES).replace("\u00a0", " ").split("\n")
    return [line.strip() for line in lines if line.strip(" \t,;") and not line.startswith("```")]


def read_json_data(path: Path) -> Any:
    return read_json(path, noun="data set", max_bytes=_MAX_FILE_BYTES)


def as_labels(texts: list[str]) -> list[Label]:
    """Class numbers if all of them are; otherwise words, some of which may well be digits."""
    texts = ["" if text.lower() in _NO_LABEL else text for text in texts]
    are_numbers = all(_number(text) is not None for text in texts if text)
    return [(_number(text) if are_numbers else text) if text else None for text in texts]


def listed_files(path: Path, lines: list[str]) -> list[tuple[Path, Label]] | None:
    """The entries of a list of files and labels, with paths from its folder; None if the lines are no such list."""
    lines = [line for line in lines if not line.startswith("#")]
    first = next((index for index, line in enumerate(lines[:_MAX_TITLE_LINES]) if _entry(line, [])), None)
    if first is None:
        return None
    titles = _cells(lines[first - 1]) if first else []
    files, labels = [], []
    for line in lines[first:]:
        if (entry := _entry(line, titles)) is None:
            raise StudioError(f"The line {line[:80]!r} of {path.name} names no picture.", _LIST_ADVICE)
        files.append(path.parent / entry[0].replace("\\", "/"))
        labels.append(entry[1])
        if not os.path.isfile(files[-1]):
            raise StudioError(
                f"{path.name} lists {entry[0]}, which does not exist.", f"Paths are read from {path.parent.absolute()}."
            )
    words = [text for text in labels if _number(text) is None and text.lower() not in _NO_LABEL]
    if 0 < len(words) < sum(_number(text) is not None for text in labels) / 2:
        raise StudioError(f"The label {words[0]!r} in {path.name} is no class number, as the others are.", _LIST_ADVICE)
    return list(zip(files, as_labels(labels), strict=True))


def _entry(line: str, titles: list[str]) -> tuple[str, str] | None:
    """The file, and the label: under its title, or else after the file, or else (as in MXNet's lists) before it."""
    cells = _cells(line)
    at = next((index for index, cell in enumerate(cells) if cell.lower().endswith(_SUFFIXES)), None)
    if at is None:
        match = _SPACED_ENTRY.fullmatch(line)
        return (match[1], _unquoted(match[2])) if match else None
    titled = _titled_column(titles, besides=at)
    if titled is not None:
        return cells[at], "".join(cells[titled : titled + 1])
    return cells[at], next(iter([*cells[at + 1 :], *reversed(cells[:at])]), "")


def _cells(line: str) -> list[str]:
    separator = next((each for each in "\t;|," if each in line), ",")
    try:
        return [_unquoted(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return [line]


def _titled_column(titles: list[str], besides: int = -1) -> int | None:
    found = [index for index, title in enumerate(titles) if index != besides and _TITLES.fullmatch(title)]
    return max(found, key=lambda index: "name" in titles[index].lower(), default=None)


def _number(text: str) -> int | None:
    is_number = re.fullmatch(r"\d{1,9}(\.\d+)?(e[+-]?\d{1,2})?", text, re.IGNORECASE)
    return int(float(text)) if is_number and float(text).is_integer() else None


def read_class_names(path: Path) -> list[str]:
    """Read one name per line, numbered lines, ImageNet's synset list, or JSON."""
    lines = read_lines(path)
    names = _from_json(path, "\n".join(lines)) if path.suffix.lower() == ".json" else _from_lines(lines)
    if not names:
        raise StudioError(f"{path.name} holds no class names.", "Write one name on each line.")
    return names


def _from_lines(lines: list[str]) -> list[str]:
    lines = [line for line in lines if not line.startswith("# ")]
    for index, line in enumerate(lines[: min(_MAX_TITLE_LINES, len(lines) - 1)]):
        titles = _cells(line)
        column = _titled_column(titles)
        if column is not None and len(titles) > 1 and not any(title.isdigit() for title in titles):
            return _from_table([_cells(row) for row in lines[index + 1 :]], column)
    numbered = [_NUMBERED.fullmatch(line) for line in lines]
    entries = [match for match in numbered if match]
    if len(entries) > max(len(lines) - 3, 1) and all(numbered[-len(entries) :]):
        return names_in_order({int(match[1]): _unquoted(match[2].rstrip(",;} ")) for match in entries})
    if lines and _TITLES.fullmatch(_unquoted(lines[0])):
        lines = lines[1:]
    if len(lines) == 1:
        lines = _cells(lines[0])
    return [re.sub(r"^n\d{8}[\s,;:]+", "", _unquoted(line.rstrip(",;"))) for line in lines]


def _from_table(rows: list[list[str]], column: int) -> list[str]:
    """The names in a table's column, ordered by its column of class numbers if it has one."""
    names = ["".join(row[column : column + 1]) for row in rows]
    for other in range(min(map(len, rows))):
        numbers = [number for row in rows if (number := _number(row[other])) is not None]
        if other != column and len(set(numbers)) == len(rows):
            return names_in_order(dict(zip(numbers, names, strict=True)))
    return names


def _from_json(path: Path, text: str) -> list[str]:
    try:
        content = json.loads(text)
        if isinstance(content, list):
            return [str(name) for name in content]
        table = content.get("id2label", content)
        if all(isinstance(number, int) for number in table.values()):
            return names_in_order({number: name for name, number in table.items()})
        return names_in_order(
            {int(key): str(name[-1] if isinstance(name, list) else name) for key, name in table.items()}
        )
    except (ValueError, AttributeError, IndexError, TypeError, RecursionError) as error:
        raise StudioError(
            f"{path.name} is not a list of class names.", 'Write it as ["cat", "dog"] or {"0": "cat"}.', str(error)
        ) from error


def names_in_order(names: dict[int, str]) -> list[str]:
    if max(names, default=0) > 1_000_000:
        return list(names.values())
    return [names.get(number, str(number)) for number in range(max(names, default=-1) + 1)]


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
