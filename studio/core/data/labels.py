"""Text files that users bring: their lines and cells, labels, and lists of class names."""

import csv
import json
import re
from pathlib import Path
from typing import Any
from unicodedata import normalize

from studio.core.data.annotations import Label
from studio.core.jobs import StudioError
from studio.core.jobs.files import read_json, read_text

MAX_TITLE_LINES = 4  # lines before the first entry
_MAX_FILE_BYTES = 256 << 20
_NO_LABEL = ("", "-1", "nan", "n/a")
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


def is_no_label(text: str) -> bool:
    return text.lower() in _NO_LABEL


def as_labels(texts: list[str]) -> list[Label | None]:
    """Class numbers if all of them are; otherwise words, some of which may well be digits."""
    numbers = {text: class_number(text) for text in set(texts) if not is_no_label(text)}
    are_numbers = None not in numbers.values()
    labels = {text: number if are_numbers else normalize("NFC", text) for text, number in numbers.items()}
    return list(map(labels.get, texts))


def separator_of(line: str) -> str:
    outside_quotes = re.sub(r'"[^"]*"', "", line)
    return next((each for each in "\t;|," if each in outside_quotes), ",")


def cells_of(line: str, separator: str = "") -> list[str]:
    separator = separator or separator_of(line)
    try:
        return [unquoted(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return [line]


def _titled_column(titles: list[str]) -> int | None:
    found = [index for index, title in enumerate(titles) if _TITLES.fullmatch(title)]
    return max(found, key=lambda index: "name" in titles[index].lower(), default=None)


def class_number(text: str) -> int | None:
    is_number = re.fullmatch(r"\d{1,9}(\.\d+)?(e[+-]?\d{1,2})?", text, re.IGNORECASE)
    return int(float(text)) if is_number and float(text).is_integer() else None


def read_class_names(path: Path) -> list[str]:
    """Read one name per line, numbered lines, ImageNet's synset list, or JSON."""
    lines = read_lines(path)
    names = _from_json(path, "\n".join(lines)) if path.suffix.lower() == ".json" else _from_lines(path, lines)
    if not names:
        raise StudioError(f"{path.name} holds no class names.", "Write one name on each line.")
    return names


def _from_lines(path: Path, lines: list[str]) -> list[str]:
    lines = [line for line in lines if not line.startswith("# ")]
    for index, line in enumerate(lines[: min(MAX_TITLE_LINES, len(lines) - 1)]):
        titles = cells_of(line)
        column = _titled_column(titles)
        if column is not None and len(titles) > 1 and not any(title.isdigit() for title in titles):
            return _from_table(path, [cells_of(row, separator_of(line)) for row in lines[index + 1 :]], column)
    numbered = [_NUMBERED.fullmatch(line) for line in lines]
    entries = [match for match in numbered if match]
    if len(entries) > max(len(lines) - 3, 1) and all(numbered[-len(entries) :]):
        return names_in_order({int(match[1]): unquoted(match[2].rstrip(",;} ")) for match in entries})
    if lines and _TITLES.fullmatch(unquoted(lines[0])):
        lines = lines[1:]
    if len(lines) == 1:
        lines = cells_of(lines[0])
    return [re.sub(r"^n\d{8}[\s,;:]+", "", unquoted(line.rstrip(",;"))) for line in lines]


def _from_table(path: Path, rows: list[list[str]], column: int) -> list[str]:
    """The names in a table's column, ordered by its column of class numbers if it has one."""
    names = ["".join(row[column : column + 1]) for row in rows]
    if "" in names:
        row = ", ".join(rows[names.index("")])[:60]
        raise StudioError(f"The row “{row}” of {path.name} has no class name.", "Write each class on one line.")
    for other in range(min(map(len, rows))):
        numbers = [number for row in rows if (number := class_number(row[other])) is not None]
        if other != column and len(set(numbers)) == len(rows):
            return names_in_order(dict(zip(numbers, names, strict=True)))
    return names


def _from_json(path: Path, text: str) -> list[str]:
    try:
        content = json.loads(text)
        if isinstance(content, list):
            return list(map(name_text, content))
        table = content.get("id2label", content)
        if all(isinstance(number, int) for number in table.values()):
            return names_in_order({number: name for name, number in table.items()})
        return names_in_order(
            {int(key): name_text(name[-1] if isinstance(name, list) else name) for key, name in table.items()}
        )
    except (ValueError, AttributeError, IndexError, TypeError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else str(error)[:80]
        raise StudioError(
            f"{path.name} is not a list of class names ({cause}).",
            'Write it as ["cat", "dog"] or {"0": "cat"}, with no comment and no comma at the end.',
            str(error),
        ) from error


def name_text(value: object) -> str:
    """A class's name as JSON gave it."""
    if value is None:
        raise ValueError("a class's name is null")
    return str(value)


def names_in_order(names: dict[int, str]) -> list[str]:
    if max(names, default=0) > 1_000_000:
        return list(names.values())
    return [names.get(number, str(number)) for number in range(max(names, default=-1) + 1)]


def unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
