"""A project and its file. Every change is written at once, on top of what any other program has written since."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from studio.core.data.datasets.parts import Part, is_part_file
from studio.core.jobs import StudioError, atomic_write, user_folder
from studio.core.jobs.files import read_json
from studio.core.jobs.locks import locked
from studio.core.model.io.file_checks import check_model_file
from studio.core.model.io.weight_files import Stamp, file_stamp
from studio.core.project import PROJECT_SUFFIX
from studio.core.project.recipe_entries import relative_to
from studio.core.project.variants import VERSION, Contents, Search, Time, Variant, digest, with_paths

SUFFIX = PROJECT_SUFFIX
FILTER = f"Projects (*{SUFFIX})"


def is_project(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIX)


class Project:
    """`contents` is replaced and never changed, so any thread may read it."""

    def __init__(self, path: Path) -> None:
        self.path, self.contents = path.resolve(), Contents()
        self._stamp: Stamp | None = None
        self.refresh()

    @classmethod
    def open(cls, path: Path | str) -> "Project":
        """Reading runs nothing."""
        check_model_file(Path(path))
        return cls(Path(path))

    @classmethod
    def of_source(cls, source: Path | str) -> "Project":
        """The project that is kept for a model without being asked for, among the user's data."""
        return cls(cls.path_for(source))

    @staticmethod
    def path_for(source: Path | str) -> Path:
        path = Path(source).resolve()
        name = re.sub(r"[^\w-]+", "-", path.name)[:40]
        return _kept_folder() / f"{name}-{digest(os.path.normcase(path))}" / f"{name}{SUFFIX}"

    @property
    def is_saved(self) -> bool:
        """Whether the user has given it a file."""
        return not self.path.is_relative_to(_kept_folder())

    @property
    def files_folder(self) -> Path:
        """Holds the arrays and models that steps need, and the splits of data sets."""
        return self.path.with_suffix(".files")

    def relative(self, path: Path) -> str:
        return relative_to(path, self.path.parent)

    def absolute(self, path: str) -> Path:
        return Path(os.path.normpath(self.path.parent / path.replace("\\", "/")))

    def title_of(self, path: str) -> str:
        """A file's name. A split of a data set is called after both, as in "coco (held-out half)"."""
        name = self.absolute(path).name
        split = re.fullmatch(r"(.*)-\w+\.([\w-]+)\.part\.json", name)
        return f"{split[1]} ({split[2]} half)" if split else name

    def refresh(self) -> bool:
        """Read the file if it has changed, and return whether it had."""
        if (stamp := file_stamp(self.path)) in (None, self._stamp):
            return False
        self._stamp = stamp
        self.contents = _read(self.path)
        return True

    @contextmanager
    def changing(self) -> Iterator[Contents]:
        with locked(self.path):
            contents = _read(self.path) if self.path.exists() else self.contents.model_copy(deep=True)
            before = _to_json(contents)
            yield contents
            if (text := _to_json(contents)) != before or not self.path.exists():
                _validated(json.loads(text), self.path)
                with atomic_write(self.path) as partial:
                    partial.write_text(text, encoding="utf-8", errors="replace", newline="\n")
            self.contents, self._stamp = contents, file_stamp(self.path)

    def variant(self, name: str) -> Variant:
        """By its id, or the start of it."""
        found = [variant for variant in self.contents.variants if variant.id.startswith(name.strip().lower())]
        if len(found) != 1:
            fault = "Several variants have an id" if found else "No variant has an id"
            raise StudioError(f"{fault} that starts with “{name}”.", "Take an id from the project's table.")
        return found[0]

    def add(self, variant: Variant, instead_of: str | None = None) -> Variant:
        """One that is there already stays, with its results. `instead_of` goes, if nothing was made of it."""
        variant = variant.identified()
        variant.made = datetime.now().astimezone().isoformat(timespec="seconds")
        with self.changing() as contents:
            if variant.parent and not contents.get(variant.parent):
                raise StudioError("The variant that this one is made from was removed meanwhile.", "Make it again.")
            if not contents.get(variant.id):
                contents.variants.append(variant)
            if instead_of and all(each.parent != instead_of for each in contents.variants):
                contents.variants = [each for each in contents.variants if each.id != instead_of]
        return contents.get(variant.id) or variant

    def note(self, variant: Variant, **results: Any) -> Variant:
        """Record results, by the names of their fields. A `time` replaces the one on the same device."""
        time: Time | None = results.pop("time", None)
        with self.changing() as contents:
            own = contents.get(variant.id) or variant.model_copy()
            for name, value in results.items():
                setattr(own, name, value)
            if time:
                own.times = [*(each for each in own.times if each.device != time.device), time]
        return own

    def remove(self, variant: Variant) -> list[str]:
        """With all that was made of it. Returns their ids. Files that the user had written stay."""
        with self.changing() as contents:
            gone = [each.id for each, _ in contents.walk(variant)]
            contents.variants = [each for each in contents.variants if each.id not in gone]
        return gone

    def save_as(self, path: Path | str) -> "Project":
        """The variants of a project that is there already are kept beside these."""
        if not is_project(path := Path(path)):
            raise StudioError(f"A project cannot be saved as {path.name}.", f"End its name in {SUFFIX}.")
        other, copied = Project(path), dict[str, str]()
        if other.path == self.path:
            return self

        def moved(old: str) -> str:
            return copied.get(old) or copied.setdefault(old, other.relative(self._copy_for(other, self.absolute(old))))

        self.refresh()
        own = _with_moved_paths(self.contents.model_copy(deep=True), moved)
        with other.changing() as contents:
            by_id = {variant.id: variant for variant in [*contents.variants, *own.variants]}
            contents.variants = list(by_id.values())
            for name in ("dataset", "shipped", "search"):
                setattr(contents, name, getattr(own, name) or getattr(contents, name))
        return other

    def _copy_for(self, other: "Project", file: Path) -> Path:
        if file.parent.suffix != ".files" or file.parent.parent != self.path.parent or not file.is_file():
            return file
        copy = other.files_folder / file.name
        if is_part_file(file):
            part = Part.read(file)
            Part(relative_to(file.parent / part.dataset, copy.parent), part.start, part.end).write(copy)
        else:
            with atomic_write(copy) as partial:
                shutil.copyfile(file, partial)
        return copy


def _kept_folder() -> Path:
    return user_folder("data").resolve() / "projects"


def _with_moved_paths(contents: Contents, moved: Callable[[str], str]) -> Contents:
    holders: list[Variant | Search] = [*contents.variants, *filter(None, [contents.search])]
    for holder in holders:
        holder.options = with_paths(holder.options, holder.reads, moved)
        holder.reads = {moved(path): fingerprint for path, fingerprint in holder.reads.items()}
    for variant in contents.variants:
        variant.files = list(map(moved, variant.files))
        for accuracy in variant.scores.values():
            accuracy.dataset = moved(accuracy.dataset)
    contents.dataset = contents.dataset and moved(contents.dataset)
    return contents


def _read(path: Path) -> Contents:
    content = read_json(path, noun="project", whole_characters=True)
    if not isinstance(content, dict) or not isinstance(content.get("version"), int) or "variants" not in content:
        raise StudioError(f"{path.name} is not a project.", 'A project begins {"version": 1, and lists its "variants".')
    if content["version"] > VERSION:
        raise StudioError(f"{path.name} was saved by a newer Model Studio.", "Update Model Studio to open it.")
    return _validated(content, path)


def _validated(content: Any, path: Path) -> Contents:
    try:
        return Contents.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        place, reason = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        raise StudioError(
            f"{path.name} is not a valid project ({f'{place}: ' if place else ''}{reason}).",
            f"Correct {path}, or go back to an earlier copy of it.",
        ) from error


def _to_json(contents: Contents) -> str:
    """One line for each fact about a variant, which reads and diffs well."""

    def lines(record: dict[str, Any], indent: str) -> str:
        return ",\n".join(f'{indent}"{key}": {json.dumps(value, ensure_ascii=False)}' for key, value in record.items())

    head = {"version": VERSION, **contents.model_dump(exclude_defaults=True, exclude={"variants"})}
    variants = [
        f"    {{\n{lines(each.model_dump(exclude_defaults=True), ' ' * 6)}\n    }}" for each in contents.variants
    ]
    listed = ",\n".join(variants)
    return f'{{\n{lines(head, "  ")},\n  "variants": [\n{listed}\n  ]\n}}\n'
