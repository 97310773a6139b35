"""Lists without titles: a file on each line, and then its label or transcript."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from studio.core.data.annotations import Annotation, Label
from studio.core.data.datasets.base import UNLABELLED, Dataset, Example, alike_names, class_names_among
from studio.core.data.datasets.files import EXAMPLE_SUFFIXES, SOUND_SUFFIXES, is_example, locate
from studio.core.data.labels import MAX_TITLE_LINES, as_labels, cells_of, class_number, is_no_label, unquoted
from studio.core.jobs import StudioError

ADVICE = "Write a file on each line, then its label, as in: cats/1.jpg 281"
_SUFFIX = "|".join(map(re.escape, EXAMPLE_SUFFIXES))
_SPACED_ENTRY = re.compile(rf"""["']?(.{{1,1000}}?(?:{_SUFFIX}))["']?\s+(.*)""", re.IGNORECASE)
_USUAL_FOLDERS = ("images", "clips", "wavs", "audio", "data")


def read_list(path: Path, lines: list[str]) -> Dataset | None:
    """None if the lines name no files. Paths are read from the list's folder."""
    lines = [line for line in lines if not line.startswith("#")]
    first = next((index for index, line in enumerate(lines[:MAX_TITLE_LINES]) if _entry(line)), None)
    if first is None:
        return None
    names, texts = [], []
    for line in lines[first:]:
        if (entry := _entry(line)) is None:
            raise StudioError(f"The line {line[:80]!r} of {path.name} names no picture.", ADVICE)
        names.append(entry[0])
        texts.append(entry[1])
    labels = checked_labels(path, texts)
    # Words may be a class or a transcript. Each task reads the one that it needs.
    truths = {
        label: Annotation((label,), text=label if isinstance(label, str) else None)
        for label in set(labels)
        if label is not None
    }
    examples = [
        Example(name, file, UNLABELLED if label is None else truths[label])
        for (name, file), label in zip(listed_files(path, names), labels, strict=True)
    ]
    if (
        len(truths) > len(labels) / 2
        and names[0].lower().endswith(SOUND_SUFFIXES)
        and all(" " in text for text in texts)
    ):
        return Dataset(examples, ground_truth="transcripts")
    class_names = class_names_among(labels)
    return Dataset(examples, class_names, "class labels" if truths else "", alike_names(class_names))


def listed_files(path: Path, names: Sequence[str]) -> list[tuple[str, Path]]:
    """The name to show and the file, for each that a list names."""
    folder = path.parent
    files = locate(names, [folder, folder / path.stem, *(folder / name for name in _USUAL_FOLDERS)])
    prefix = "" if folder == Path() else os.path.join(folder, "")
    listed = []
    for name, file in zip(names, files, strict=True):
        if file is None:
            raise StudioError(
                f"{path.name} lists {name}, which does not exist.",
                f"Paths are read from {folder.absolute()}. Put the files there, or in a folder called “images” there.",
            )
        shown = str(file).removeprefix(prefix)
        listed.append((file.name if os.path.isabs(shown) else shown.replace(os.sep, "/"), file))
    return listed


def checked_labels(path: Path, texts: list[str]) -> list[Label | None]:
    """Raises at a word among class numbers, which is a typing error or a number that a spreadsheet has changed."""
    words = {text for text in set(texts) if class_number(text) is None and not is_no_label(text)}
    odd = [text for text in texts if text in words]
    if 0 < len(odd) <= (len(texts) - len(odd) - sum(map(is_no_label, texts))) / 2:
        raise StudioError(f"The label {odd[0]!r} in {path.name} is no class number, as the others are.", ADVICE)
    return as_labels(texts)


def _entry(line: str) -> tuple[str, str] | None:
    """The file, and the label: after the file, or else (as in MXNet's lists) before it."""
    cells = cells_of(line)
    at = next((index for index, cell in enumerate(cells) if is_example(cell)), None)
    if at is None:
        match = _SPACED_ENTRY.fullmatch(line)
        return (match[1], unquoted(match[2])) if match else None
    return cells[at], next(iter([*cells[at + 1 :], *reversed(cells[:at])]), "")
