"""CSV, TSV, JSON Lines and JSON lists as columns of text under titles."""

import csv
import io
import json
import re
from itertools import zip_longest
from pathlib import Path
from typing import Any

from studio.core.data.datasets.files import is_example
from studio.core.data.labels import MAX_TITLE_LINES, cells_of, class_number, is_no_label, separator_of, unquoted
from studio.core.jobs import StudioError
from studio.core.jobs.files import read_text

Columns = dict[str, list[str]]
TEXT_TITLE = re.compile(
    r"((normalized|comment|review|raw) )?(texts?|sentences?|transcript(ion)?s?)|review|comment|content|message|tweet"
    r"|utterance|prompt|query|question|caption"
)
LABEL_TITLE = re.compile(
    r"(class(es)?|labels?|categor(y|ies)|targets?|choices?|tags?|sentiment|intent|topic|emotion)"
    r"( ?(names?|text|id|index|idx))?|(display )?names?"
)
_MAX_COLUMNS = 2_000
_MAX_CELLS = 50_000_000


def plain_title(title: str) -> str:
    return re.sub(r"[\W_]+", " ", title.lower()).strip()


def read_sheet(path: Path) -> Columns | None:
    """None unless the file has titles, or is plainly two columns of texts and labels."""
    lines = read_text(path).replace("\u00a0", " ").split("\n")
    head = [at for at, line in enumerate(lines[:100]) if _has_content(line) and not line.startswith("# ")]
    is_sheet = path.suffix.lower() in (".csv", ".tsv")
    top = {at: cells_of(lines[at]) for at in head[: MAX_TITLE_LINES + 1]}
    first_file = next((at for at, cells in top.items() if any(map(is_example, cells))), None)
    if is_sheet and (stacked := _stacked_titles(path, top, has_files=first_file is not None)):
        at, titles = stacked
        rows = _rows(path, lines, at + 1, separator_of(lines[at]))
        return _columns(path, titles, rows, is_exact=first_file is None)
    if first_file is None:
        candidates = [at for at in head[:MAX_TITLE_LINES] if _known_titles(top[at]) >= (1 if is_sheet else 2)]
    else:
        above = [at for at in top if at < first_file and sum(map(bool, top[at])) > 1]
        candidates = [at for at in above if _known_titles(top[at]) or len(top[at]) == len(top[first_file])]
    if candidates:  # a heading may stand above the titles, and a row of units below them
        at = max(candidates, key=lambda at: _known_titles(top[at]))
        rows = _rows(path, lines, at + 1, separator_of(lines[at]) if len(top[at]) > 1 else "\t")
        return _columns(path, top[at], rows, is_exact=first_file is None)
    if head and (is_sheet or "\t" in lines[head[0]]):
        return _texts_with_labels(path, lines, "\t" if "\t" in lines[head[0]] else separator_of(lines[head[0]]))
    return None


def read_json_lines(path: Path) -> list[Any]:
    records = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            records += [json.loads(line)] if _has_content(line) else []
        except (ValueError, RecursionError) as error:
            raise StudioError(
                f"Line {number:,} of {path.name} is not valid JSON.",
                'Write one object on each line, as in {"text": "Great!", "label": "positive"}',
                str(error),
            ) from error
    return records


def columns_of_records(path: Path, records: list[Any]) -> Columns:
    if not all(isinstance(record, dict) for record in records):
        records = [record if isinstance(record, dict) else {"text": record} for record in records]
    records = [_flattened(path, record) for record in records]
    titles = list(dict.fromkeys(title for record in records for title in record))
    _refuse_past_limits(path, len(titles), len(records))
    return {title: [_cell(record.get(title)) for record in records] for title in titles}


def _flattened(path: Path, record: dict[str, Any]) -> dict[str, Any]:
    """Label Studio's full export nests a task's data, and the choices or the transcript made for it."""
    match record:
        case {"data": dict(data), "annotations": list(annotations)}:
            flat = dict(data)
            for annotation in annotations:
                match annotation:
                    case {"result": list(results)} if not annotation.get("was_cancelled"):
                        for result in results:
                            flat |= _answer(path, result)
            return flat
    return record


def _answer(path: Path, result: Any) -> dict[str, Any]:
    match result:
        case {"value": {"choices": list(choices)}}:
            return {"label": choices}
        case {"value": {"text": [str(text), *_]}}:
            return {"transcription": text}
    raise regions_refusal(path)


def regions_refusal(path: Path) -> StudioError:
    return StudioError(
        f"{path.name} holds boxes or other regions, in a form that is not read.",
        "Export the data set as COCO, YOLO or Pascal VOC.",
    )


def _cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value)
    text = "" if value is None else str(int(value) if isinstance(value, bool) else value)
    return text.strip().encode(errors="replace").decode()  # JSON can hold half of a character


def _known_titles(cells: list[str]) -> int:
    return sum(bool(TEXT_TITLE.fullmatch(title) or LABEL_TITLE.fullmatch(title)) for title in map(plain_title, cells))


def _stacked_titles(path: Path, top: dict[int, list[str]], has_files: bool) -> tuple[int, list[str]] | None:
    """Two rows of titles above columns of 0 and 1 as one row, and the line of the lower.

    One row names the classes, and the other groups them or gives their units.
    """
    places, rows = list(top), list(top.values())
    first = next((at for at, cells in enumerate(rows) if sum(cell in ("0", "1") for cell in cells) > 1), 0)
    if first < 2 or any(map(is_example, rows[first - 2] + rows[first - 1])):
        return None
    upper, lower, marks = zip(*zip_longest(*rows[first - 2 : first + 1], fillvalue=""), strict=True)
    marked = [at for at, mark in enumerate(marks) if mark in ("0", "1") and (upper[at] or lower[at])]
    below = [lower[at] for at in marked if not is_no_label(lower[at])]
    if len(marked) < 2 or not below or any(class_number(cell) is not None for cell in below):
        return None
    naming = [row for row in (upper, lower) if len({row[at] for at in marked} - {""}) == len(marked)]
    top_line, last_line = places[first - 2 : first]
    may_be_a_sample = naming == [upper] and not has_files and lower[0]
    if len(naming) != 1 or may_be_a_sample:
        raise StudioError(
            f"{path.name} seems to have two rows of titles, in lines {top_line + 1} and {last_line + 1}.",
            "Keep one row, with a class's name above each column of 0 and 1, and delete the other.",
        )
    return last_line, [own or above or under for own, above, under in zip(*naming, upper, lower, strict=True)]


def _has_content(line: str) -> bool:
    return bool(line.strip(" \t,;")) and not line.startswith("```")


def _rows(path: Path, lines: list[str], start: int, separator: str) -> list[list[str]]:
    text = "\n".join(line.strip(" ") for line in lines[start:] if not line.startswith("```"))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        rows = list(reader)
    except csv.Error as error:
        if separator != "\t":
            raise StudioError(
                f"Line {start + reader.line_num:,} of {path.name} cannot be read: {error}.",
                'Put a text that holds a comma or a quote between quotes, and double the quotes in it: "say ""hi"""',
            ) from error
        rows = [line.split("\t") for line in text.split("\n")]  # many TSV files have no quoting
    return [[cell.strip() for cell in row] for row in rows if any(map(str.strip, row))]


def _columns(path: Path, titles: list[str], rows: list[list[str]], is_exact: bool) -> Columns:
    _refuse_past_limits(path, len(titles), len(rows))
    if is_exact and (long := next((row for row in rows if any(row[len(titles) :])), None)):
        raise StudioError(
            f"The row that starts {long[0][:60]!r} of {path.name} has more cells than there are titles.",
            "Put a text that holds a comma between double quotes.",
        )
    rows = [row for row in rows if row[: len(titles)] != titles]  # files that were joined repeat their titles
    columns: Columns = {}
    for at, title in enumerate(titles):
        cells = [row[at] if at < len(row) else "" for row in rows]
        columns[f"{title} ({at + 1})" if title in columns else title] = (
            cells if is_exact else list(map(unquoted, cells))
        )
    return columns


def _texts_with_labels(path: Path, lines: list[str], separator: str) -> Columns | None:
    try:
        rows = _rows(path, lines, 0, separator)
    except StudioError:
        return None  # plain sentences may hold any quotes
    if not rows or any(len(row) != 2 or any(map(is_example, row)) for row in rows):
        return None
    labels, texts = sorted(map(list, zip(*rows, strict=True)), key=lambda cells: len("".join(cells)))
    are_numbers = all(class_number(label) is not None for label in labels)
    return {"text": texts, "label": labels} if are_numbers or len(set(labels)) <= len(labels) / 2 else None


def _refuse_past_limits(path: Path, columns: int, rows: int) -> None:
    if columns > _MAX_COLUMNS or columns * rows > _MAX_CELLS:
        raise StudioError(
            f"{path.name} has over {_MAX_COLUMNS:,} columns or {_MAX_CELLS:,} cells.", "Use a part of it."
        )
