"""Text files that users bring: class names, and lists of pictures with their labels."""

import csv
import json
import re
from pathlib import Path

from studio.core.jobs import StudioError
from studio.core.samples import arrays, pictures

Label = int | str | None
_LARGEST_FILE = 256 << 20
_SUFFIX = "|".join(re.escape(suffix) for suffix in (*pictures.SUFFIXES, *arrays.SUFFIXES))
_ENTRY = re.compile(rf"""["']?(.+?(?:{_SUFFIX}))["']?(?:[\s,;|]+(.*))?""", re.IGNORECASE)
_NUMBERED = re.compile(r"""[{\s]*["']?(\d+)["']?\s*[\s:,;]\s*(.+?)[,}\s]*""")
_TITLES = re.compile(r"(class(es)?|labels?|names?|categor(y|ies)|(class|label)[ _]names?):?", re.IGNORECASE)


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank."""
    if not path.is_file():
        raise StudioError(f"{path} does not exist.", "Check the name and the folder.")
    if path.stat().st_size > _LARGEST_FILE:
        raise StudioError(f"{path.name} is over {_LARGEST_FILE >> 20} MB.", "Use a part of it.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise StudioError(f"{path.name} is not UTF-8 text.", "Save it again with the encoding UTF-8.") from error
    return [line.strip() for line in text.split("\n") if line.strip(" \t\r,;\u00a0")]


def as_label(text: str) -> Label:
    text = _unquoted(text.strip(" \t,;"))
    return int(float(text)) if re.fullmatch(r"\d+(\.0+)?", text) else text or None


def listed_files(path: Path, lines: list[str]) -> list[tuple[Path, Label]] | None:
    """The entries of a `path label` list, with paths from its folder; None if the lines are no such list."""
    lines = [line for line in lines if not line.startswith("#")]
    matches = [_ENTRY.fullmatch(line) for line in lines]
    first = next((index for index, match in enumerate(matches[:4]) if match), None)  # titles may come before it
    if first is None:
        return None
    entries = []
    for line, match in zip(lines[first:], matches[first:], strict=True):
        if match is None:
            raise StudioError(
                f"The line {line[:80]!r} of {path.name} names no picture.",
                "Write a file on each line, then its label, as in: cats/1.jpg 281",
            )
        file = path.parent / match[1].strip().replace("\\", "/")
        if not file.is_file():
            raise StudioError(
                f"{path.name} lists {match[1]}, which does not exist.", f"Paths are read from {path.parent.absolute()}."
            )
        entries.append((file, as_label(match[2] or "")))
    return entries


def read_class_names(path: Path) -> list[str]:
    """From one name a line, numbered lines, ImageNet's synset list, or JSON."""
    lines = read_lines(path)
    names = _from_json(path, "\n".join(lines)) if path.suffix.lower() == ".json" else _from_lines(lines)
    if not names:
        raise StudioError(f"{path.name} holds no class names.", "Write one name on each line.")
    return names


def _from_lines(lines: list[str]) -> list[str]:
    lines = [line for line in lines if not line.startswith("# ")]
    numbered = [_NUMBERED.fullmatch(line) for line in lines]
    entries = [match for match in numbered if match]
    if len(entries) > max(len(lines) - 3, 1) and all(numbered[-len(entries) :]):
        return _in_order({int(match[1]): _unquoted(match[2]) for match in entries})
    if lines and _TITLES.fullmatch(_unquoted(lines[0])):
        lines = lines[1:]
    if len(lines) == 1:
        lines = next(csv.reader(lines, skipinitialspace=True))
    return [re.sub(r"^n\d{8}[\s,;:]+", "", _unquoted(line.rstrip(",;"))) for line in lines]


def _from_json(path: Path, text: str) -> list[str]:
    try:
        content = json.loads(text)
        if isinstance(content, list):
            return [str(name) for name in content]
        table = content.get("id2label", content)
        if all(isinstance(number, int) for number in table.values()):
            return _in_order({number: name for name, number in table.items()})
        return _in_order({int(key): str(name[-1] if isinstance(name, list) else name) for key, name in table.items()})
    except (ValueError, AttributeError, IndexError, RecursionError) as error:
        raise StudioError(
            f"{path.name} is not a list of class names.", 'Write it as ["cat", "dog"] or {"0": "cat"}.', str(error)
        ) from error


def _in_order(names: dict[int, str]) -> list[str]:
    if max(names, default=0) > 1_000_000:
        return list(names.values())
    return [names.get(number, str(number)) for number in range(max(names, default=-1) + 1)]


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
