"""Tables of texts or files, with a column of labels, a column for each class, or a column of transcripts."""

import ast
import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress, islice
from pathlib import Path

from studio.core.data.annotations import Annotation, Label
from studio.core.data.datasets.base import Dataset, Example, alike_names, class_names_among
from studio.core.data.datasets.files import EXAMPLE_SUFFIXES, is_example, stem, walk
from studio.core.data.datasets.lists import ADVICE, checked_labels, listed_files
from studio.core.data.datasets.sheets import LABEL_TITLE, TEXT_TITLE, Columns, plain_title, regions_refusal
from studio.core.data.labels import class_number, is_no_label
from studio.core.jobs import StudioError

Labels = tuple[Label, ...] | None
_BOOKKEEPING = re.compile(
    r"|id|idx|index|no|unnamed 0|split|subset|fold|duration|width|height|unlabell?ed|is valid"
    r"|annotator|annotation id|created at|updated at|lead time|agreement"  # Label Studio's
)
_BOX_TITLES = {"xmin", "x min", "bbox"}
_SECOND_TEXTS = {"sentence2", "question2", "hypothesis"}
_FLAG_WORDS = {"true": 1, "yes": 1, "x": 1, "false": 0, "no": 0}
_MAX_LIST_LENGTH = 10_000  # characters of a cell that lists labels


def read_table(path: Path, columns: Columns) -> Dataset:
    titles = set(map(plain_title, columns))
    if titles & _BOX_TITLES:
        raise regions_refusal(path)
    if titles & _SECOND_TEXTS:
        raise StudioError(f"{path.name} holds pairs of texts, which are not read.", "Give the pairs as a .npz file.")
    if not any(map(any, columns.values())):
        raise StudioError(f"{path.name} lists no picture, sound or text.", ADVICE)
    text = _titled(columns, TEXT_TITLE)
    files = [title for title, cells in columns.items() if title != text and is_example(next(filter(None, cells), ""))]
    if not files and text is None:
        columns, files = _with_file_names(path, columns)
    if not files and text is None:
        text = _longest_text(path, columns)
    source = files[0] if files else text or ""
    used = [at for at, cell in enumerate(columns[source]) if cell]
    if not used:
        raise StudioError(f"The column “{source}” of {path.name} is empty.", "Write a text in each row.")
    columns = {title: [cells[at] for at in used] for title, cells in columns.items()}
    others = {title: cells for title, cells in columns.items() if title not in (*files, text)}
    is_complete = bool(files) and (text is not None or len(files) > 1)  # without labels
    labels, class_names, found = _labels(path, others, only_titled=is_complete)
    nothing = [None] * len(used)
    transcripts = columns[text] if files and text is not None else nothing
    targets = [file for _, file in listed_files(path, columns[files[1]])] if len(files) > 1 else nothing
    sources: Sequence[tuple[str, Path | str]] = (
        listed_files(path, columns[source]) if files else [(cell[:60], cell) for cell in columns[source]]
    )
    examples = [
        Example(name, file_or_text, Annotation(label, target=target, text=transcript or None))
        for (name, file_or_text), label, target, transcript in zip(
            sources, labels or nothing, targets, transcripts, strict=True
        )
    ]
    kinds = [found, "transcripts" if any(transcripts) else "", "masks or target pictures" if any(targets) else ""]
    return Dataset(examples, class_names, " and ".join(filter(None, kinds)), alike_names(class_names))


def _titled(columns: Columns, pattern: re.Pattern[str]) -> str | None:
    """Of several, the one with the most usual title."""
    found = [title for title in columns if pattern.fullmatch(plain_title(title))]
    return min(found, key=lambda title: not re.search("text|sentence|transcript", title.lower()), default=None)


def _with_file_names(path: Path, columns: Columns) -> tuple[Columns, list[str]]:
    """Competitions list files by an id, which is the name without its ending."""
    title, ids = next(iter(columns.items()))
    if not re.search(r"\b(id|image|file|filename|name)\b", plain_title(title)):
        return columns, []
    for folder in (path.stem, "images"):
        names = {stem(name): f"{folder}/{name}" for name in walk(path.parent / folder, EXAMPLE_SUFFIXES)}
        if ids[0] in names:
            return columns | {title: [names.get(each, each) for each in ids]}, [title]
    return columns, []


def _longest_text(path: Path, columns: Columns) -> str:
    candidates = [
        title
        for title, cells in _without_bookkeeping(columns).items()
        if not LABEL_TITLE.fullmatch(plain_title(title)) and not all(map(str.isdecimal, cells))
    ]
    if not candidates:
        raise StudioError(
            f"{path.name} has no column of files or texts. Its titles are {', '.join(islice(columns, 8))[:200]}.",
            "Call the column of texts “text”, or write files with their endings, as in cats/1.jpg.",
        )
    return max(candidates, key=lambda title: sum(map(len, columns[title])))


def _without_bookkeeping(columns: Columns) -> Columns:
    return {title: cells for title, cells in columns.items() if not _BOOKKEEPING.fullmatch(plain_title(title))}


def _labels(path: Path, columns: Columns, only_titled: bool) -> tuple[Sequence[Labels], list[str], str]:
    """Each row's labels, the names of the classes, and the words for what was found."""
    candidates = {} if only_titled else _without_bookkeeping(columns)
    untitled = {title: cells for title, cells in candidates.items() if any(cells)}
    titled = [title for title, cells in columns.items() if any(cells) and LABEL_TITLE.fullmatch(plain_title(title))]
    flags = {title: cells for title, cells in candidates.items() if _holds_flags(cells)}
    filled = len(flags.keys() & untitled.keys())
    if filled > 1 and (not titled or 2 < filled == len(untitled)):
        return _marked_classes(path, flags), list(flags), "class labels (a column for each class)"
    if not titled and len(untitled) > 1:
        untitled = {title: cells for title, cells in untitled.items() if len(set(cells)) < len(cells)} or untitled
    title = min(titled, key=_label_rank, default=next(iter(untitled), None))
    if title is None:
        return [], [], ""
    _refuse_spaced_thousands(path, title, columns[title])
    listed = [_labels_in(path, cell, plain_title(title)) for cell in columns[title]]
    flat = checked_labels(path, [text for texts in listed for text in texts or ()])
    remaining = iter(flat)
    labels = [
        None if texts is None else tuple(label for label in islice(remaining, len(texts)) if label is not None)
        for texts in listed
    ]
    names = _in_numbered_order(class_names_among(flat), columns[title], [columns[each] for each in titled])
    return labels, names, f"class labels (the column “{title}”)" if any(labels) else ""


def _refuse_spaced_thousands(path: Path, title: str, cells: list[str]) -> None:
    """A spreadsheet may write 1200 as “1 200”, which would be read as two labels."""
    spaced = [cell for cell in cells if " " in cell]
    if spaced and all(re.fullmatch(r"\d{1,2} \d{3}", cell) for cell in spaced):
        raise StudioError(
            f"The label {spaced[0]!r} in the column “{title}” of {path.name} may be one class number, or two.",
            "Write one number without a space, and put ; between several.",
        )


def _flag(cell: str) -> int | None:
    return 0 if is_no_label(cell) else _FLAG_WORDS.get(cell.lower(), class_number(cell))


def _holds_flags(cells: list[str]) -> bool:
    """Whether most are 0 or 1. The rest are then mistakes, to be named."""
    return sum(count for cell, count in Counter(cells).items() if _flag(cell) in (0, 1)) > len(cells) / 2


def _marked_classes(path: Path, columns: Columns) -> list[Labels]:
    flags = {cell: _flag(cell) for cell in set().union(*columns.values())}
    for title, cells in columns.items():
        if odd := [cell for cell in set(cells) if flags[cell] not in (0, 1)]:
            raise StudioError(
                f"The column “{title}” of {path.name} holds {min(odd)[:60]!r}.",
                "Write 1 where a sample has that class, and 0 where it has not. Remove columns that are no classes.",
            )
    return [tuple(compress(columns, map(flags.get, row))) for row in zip(*columns.values(), strict=True)]


def _label_rank(title: str) -> int:
    """Names of classes come before numbers. A plain "name" is last, as it may be the sample's own."""
    words = plain_title(title)
    return 3 if words in ("name", "names") else 0 if re.search("name|text", words) else 1 + ("id" in words)


def _labels_in(path: Path, cell: str, title: str) -> list[str] | None:
    if is_no_label(cell):
        return None
    if cell[0] + cell[-1] in ("[]", "{}") and len(cell) < _MAX_LIST_LENGTH:
        for parse in (json.loads, ast.literal_eval):  # pandas writes lists as Python does
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                listed = parse(cell)
                listed = listed.get("choices", [listed]) if isinstance(listed, dict) else listed
                if any(isinstance(each, dict | list) for each in listed):
                    raise regions_refusal(path)
                return [str(each).strip() for each in listed]
    is_plural = title in ("labels", "classes", "categories", "tags")
    is_spaced = (title == "tags" and not re.search("[;|,]", cell)) or re.fullmatch(r"\d+( \d+)+", cell)
    return [each.strip() for each in re.split(r"\s+" if is_spaced else "[;|,]" if is_plural else "[;|]", cell)]


def _in_numbered_order(names: list[str], cells: list[str], columns: list[list[str]]) -> list[str]:
    """Where another column gives each name's class number, that is their order."""
    for other in columns:
        pairs = {(class_number(number), name) for number, name in set(zip(other, cells, strict=True))}
        numbered = {name: number for number, name in pairs if number is not None}
        if len(pairs) == len(names) and numbered.keys() == set(names):
            return sorted(names, key=numbered.__getitem__)
    return names
