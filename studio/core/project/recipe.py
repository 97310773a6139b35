"""A recipe: the conversion that began a model's history, its steps, and the builds and exports that followed."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from studio.core.formats.any_format import AnyFormatOptions
from studio.core.jobs import StudioError, atomic_write
from studio.core.jobs.errors import error_prefix
from studio.core.jobs.files import read_json
from studio.core.model.io.file_checks import check_model_file
from studio.core.project.export_jobs import ExportJob
from studio.core.project.recipe_entries import Entry, EntryReader, EntryWriter, external_code, normalize_keys
from studio.core.steps import Step
from studio.core.steps.edit.attachments import Attachment

VERSION = 1
_ENTRY_ERRORS = (StudioError, OSError)  # an entry may name a file
_PARTS = ("version", "description", "source", "steps", "deliver")


@dataclass(frozen=True)
class Recipe:
    steps: list[Step] = field(default_factory=list)
    source: dict[str, Any] = field(default_factory=dict)  # the conversion's options
    deliver: list[ExportJob] = field(default_factory=list)
    description: str = ""

    def code(self) -> list[str]:
        """Return the Python files and programs that replaying the recipe would run."""
        found = list(external_code(AnyFormatOptions, self.source))
        found += [code for step in self.steps for code in external_code(type(step), step.given())]
        return found + [code for job in self.deliver for code in external_code(job.options_class, job.values)]

    @classmethod
    def read(cls, path: Path | str) -> "Recipe":
        """Reading runs nothing. Raises `StudioError` for any part that is not well formed."""
        path = Path(path)
        parts, reader = _read_parts(path), EntryReader(path.absolute().parent)
        with error_prefix(f"{path.name}, source: ", _ENTRY_ERRORS):
            source = reader.values(AnyFormatOptions, normalize_keys(parts.get("source") or {}))
            AnyFormatOptions(**source)
        steps, deliver = [], []
        for number, entry in enumerate(parts.get("steps") or [], 1):
            with error_prefix(f"{path.name}, step {number}: ", _ENTRY_ERRORS):
                steps.append(reader.step(entry))
        for number, entry in enumerate(parts.get("deliver") or [], 1):
            with error_prefix(f"{path.name}, delivery {number}: ", _ENTRY_ERRORS):
                deliver.append(reader.export_job(entry))
        return cls(steps, source, deliver, str(parts.get("description") or ""))

    def save(self, path: Path | str) -> list[Path]:
        """Writes it, with the arrays and models that its steps need in a folder beside it. Returns the files."""
        path = Path(path)
        folder, written = path.absolute().parent, dict[Attachment, Path]()

        def attach(attachment: Attachment) -> Path:
            if (own := attachment.unchanged_file) and own.is_relative_to(folder.resolve()):
                return own
            if attachment not in written:
                written[attachment] = _unused_path(folder / f"{path.stem}.files", attachment)
                attachment.write(written[attachment])
            return written[attachment]

        try:
            writer = EntryWriter(folder, attach)
            parts = {
                "description": self.description,
                "source": writer.options(AnyFormatOptions(**self.source)),
                "steps": [writer.step(step) for step in self.steps],
                "deliver": [writer.export_job(job) for job in self.deliver],
            }
            with atomic_write(path) as partial:
                partial.write_text(_to_json(parts), encoding="utf-8")
        except BaseException:
            for file in written.values():
                file.unlink(missing_ok=True)
            raise
        return [path, *written.values()]


def _unused_path(folder: Path, attachment: Attachment) -> Path:
    """Choose an unused file name: the recipe being replaced, or a copy of it, may need the existing ones."""
    stem = re.sub(r"[^\w-]+", "-", Path(attachment.title).stem)[:60].strip("-") or "file"
    path, number = folder / f"{stem}{attachment.suffix}", 1
    while path.exists():
        number += 1
        path = folder / f"{stem}-{number}{attachment.suffix}"
    return path


def _to_json(parts: Entry) -> str:
    """Serialize with one step per line, which reads and diffs well."""
    lines = [f'  "version": {VERSION}']
    for name, part in parts.items():
        if isinstance(part, list) and part:
            entries = ",\n".join(f"    {json.dumps(entry, ensure_ascii=False)}" for entry in part)
            lines.append(f'  "{name}": [\n{entries}\n  ]')
        elif part or name == "steps":
            lines.append(f'  "{name}": {json.dumps(part, ensure_ascii=False)}')
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _read_parts(path: Path) -> Entry:
    check_model_file(path)
    content = read_json(path, lambda pairs: _reject_duplicate_keys(pairs, path), "recipe", whole_characters=True)
    with error_prefix(f"{path.name}: "):
        parts = normalize_keys(content)
    if "version" not in parts or not parts.keys() & {"source", "steps", "deliver"}:
        raise StudioError(f"{path.name} is not a recipe.", 'A recipe begins {"version": 1, "steps": [...]}.')
    if parts["version"] not in (VERSION, str(VERSION)):
        raise StudioError(
            f"{path.name} is a recipe of version {parts['version']}, and version {VERSION} is known here.",
            "Update Model Studio.",
        )
    for name, part in parts.items():
        if name not in _PARTS:
            raise StudioError(f"{path.name} has a part called “{name}”.", f"A recipe's parts are: {', '.join(_PARTS)}.")
        if name in ("steps", "deliver") and not isinstance(part, list | None):
            raise StudioError(f"In {path.name}, “{name}” should be a list.", "Put its entries between [ and ].")
    return parts


def _reject_duplicate_keys(pairs: list[tuple[str, Any]], path: Path) -> Entry:
    entry: Entry = {}
    for key, value in pairs:
        if entry.setdefault(key, value) != value:
            raise StudioError(
                f"{path.name}: “{key}” is given twice in one object, with different values.", "Keep one of them."
            )
    return entry
