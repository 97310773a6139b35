"""Turns what the user points at into feeds for a model."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from studio.core.jobs import StudioError, check_cancelled
from studio.core.model import TensorSpec
from studio.core.model.specs import format_shape
from studio.core.samples import arrays, pictures
from studio.core.samples.arrays import Misfit
from studio.core.samples.download import download, is_url
from studio.core.samples.labels import Label, as_label, listed_files, read_lines
from studio.core.samples.made_up import InputHints, Sizes, make_up, picture_sizes
from studio.core.samples.options import PictureOptions, SampleOptions
from studio.core.samples.preprocessing import Preprocessing
from studio.core.samples.sample import Arrays, Sample, Samples
from studio.core.samples.text import TextFeeder

MOST_FILES = 1_000_000
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")
_LIST_NAMES = ("labels", "val", "list", "test")
Reader = Callable[[], Sample]


def load_samples(
    source: str | Path | None,
    inputs: Sequence[TensorSpec],
    preprocessing: Preprocessing | None = None,
    options: PictureOptions | None = None,
    hints: InputHints | None = None,
    sizes: Sizes | None = None,
) -> Samples:
    """The samples in `source`, fitted to `inputs`; seeded values if there is no source."""
    asked = SampleOptions.taken_from(options or SampleOptions())
    feeder = Feeder(inputs, asked.merged_over(preprocessing), hints or InputHints(), sizes)
    named = str(source or "").strip().strip('"')
    if asked.text:
        return feeder.sentences([asked.text], asked.tokenizer, [])
    if not named:
        return Samples([feeder.made_up], made_up=True)
    path = download(named) if is_url(named) else Path(named).expanduser()
    if not path.exists():
        raise StudioError(f"The test data {path} does not exist.", "Check the name and the folder.")
    if path.is_dir():
        return feeder.files(*_files_in(path), path)
    if path.suffix.lower() not in _TEXT_SUFFIXES:
        return feeder.files([(path, None)], [], path.parent)
    lines = read_lines(path)
    if not lines:
        raise StudioError(f"{path.name} is empty.", "List a picture, or write a sentence, on each line.")
    listed = listed_files(path, lines)
    return feeder.files(listed, [], path.parent) if listed else feeder.sentences(lines, asked.tokenizer, [path.parent])


class Feeder:
    """Makes samples for one model."""

    def __init__(
        self, inputs: Sequence[TensorSpec], record: Preprocessing | None, hints: InputHints, sizes: Sizes | None = None
    ) -> None:
        self.inputs, self.hints = inputs, hints
        self.picture = pictures.picture_input(inputs, record)
        self.sizes = sizes or (Sizes(1, *record.size) if record and record.size else Sizes())

    def made_up(self, seed: int = 0) -> Sample:
        return Sample("made-up values", make_up(self.inputs, self.picture, self.sizes, self.hints, seed))

    def files(self, entries: list[tuple[Path, Label]], notes: list[str], folder: Path) -> Samples:
        readers: list[Reader] = []
        for path, label in entries:
            check_cancelled()
            name = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else path.name
            if path.suffix.lower() in arrays.SUFFIXES:
                parts = arrays.array_readers(path, self.inputs, list(self.hints.values)) or [dict]
                names = [name] if len(parts) == 1 else [f"{name}[{index}]" for index in range(len(parts))]
                readers += [partial(self._stored, *each, label) for each in zip(names, parts, strict=True)]
            else:
                readers.append(partial(self._pictured, self._picture_input(path), name, path, label))
        words = sorted({label for _, label in entries if isinstance(label, str)})
        return Samples(readers, label_names=words, notes=notes)

    def sentences(self, sentences: list[str], tokenizer: Path | None, folders: list[Path]) -> Samples:
        text = TextFeeder(self.inputs, tokenizer, [*map(Path, self.hints.tokenizer_folders), *folders])
        return Samples([partial(self._stored, line[:60], partial(text.feeds, line), None) for line in sentences])

    def _picture_input(self, path: Path) -> pictures.PictureInput:
        if self.picture is None:
            taken = ", ".join(f"{spec.name} ({format_shape(spec.shape)} {spec.dtype})" for spec in self.inputs)
            raise Misfit(
                f"This model does not take a picture such as {path.name}: it takes {taken or 'nothing'}.",
                "Give a .npy or .npz file, or no test data.",
            )
        return self.picture

    def _stored(self, name: str, read: Callable[[], Arrays], label: Label) -> Sample:
        return Sample(name, self._completed(read()), label)

    def _pictured(self, form: pictures.PictureInput, name: str, path: Path, label: Label) -> Sample:
        batch, height, width = picture_sizes(form, dataclasses.replace(self.sizes, batch=1))
        pixels = form.pixels_of(pictures.open_picture(path), height, width).repeat(batch, 0)
        return Sample(name, self._completed({form.spec.name: form.feed(pixels)}), label, path)

    def _completed(self, given: Arrays) -> Arrays:
        rest = self.made_up().feeds if len(given) < len(self.inputs) else {}
        return {spec.name: given[spec.name] if spec.name in given else rest[spec.name] for spec in self.inputs}


def _files_in(folder: Path) -> tuple[list[tuple[Path, Label]], list[str]]:
    """The samples in a folder with their labels, and a note of what was left out."""
    found, left_out = [], []
    for path in _walk(folder):
        suffix = path.suffix.lower()
        if suffix in arrays.SUFFIXES or (suffix in pictures.SUFFIXES and pictures.looks_like_picture(path)):
            found.append(path)
        elif suffix in (*pictures.SUFFIXES, ".heic", ".heif"):
            left_out.append(path.name)
    if not found:
        raise StudioError(
            f"There is no picture, .npy or .npz file that can be read in {folder}.",
            "Choose the folder that holds them.",
        )
    listed = _labels_listed_in(folder)
    by_folder = len({path.parent for path in found}) > 1 and not listed
    entries = [
        (path, as_label(path.parent.name) if by_folder and path.parent != folder else listed.get(path))
        for path in found
    ]
    shown = ", ".join(left_out[:5]) + (f" and {len(left_out) - 5} more" if len(left_out) > 5 else "")
    return entries, [f"Left out, as they cannot be read: {shown}."] if left_out else []


def _walk(folder: Path) -> Iterator[Path]:
    count = 0
    for parent, folders, files in os.walk(folder):
        check_cancelled()
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX", "@eaDir")))
        count += len(files) + 1
        if count > MOST_FILES:
            raise StudioError(f"{folder} holds over {MOST_FILES:,} files.", "Choose a smaller folder.")
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def _labels_listed_in(folder: Path) -> dict[Path, Label]:
    for path in sorted(folder.iterdir()):
        is_list = path.stem.lower() in _LIST_NAMES and path.suffix.lower() in _TEXT_SUFFIXES
        if is_list and (entries := listed_files(path, read_lines(path))):
            return dict(entries)
    return {}
