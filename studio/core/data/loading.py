"""Turns what the user points at into feeds for a model."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from studio.core.data import arrays, images
from studio.core.data.annotations import Annotation
from studio.core.data.arrays import InputMismatch
from studio.core.data.download import download, is_url
from studio.core.data.labels import Label, as_labels, listed_files, read_lines
from studio.core.data.options import PreprocessingOptions, SampleOptions
from studio.core.data.preprocessing import Preprocessing
from studio.core.data.sample import Arrays, Sample, Samples
from studio.core.data.synthetic import DynamicSizes, InputHints, image_sizes, synthetic_feeds
from studio.core.data.text import TextEncoder
from studio.core.jobs import StudioError, check_cancelled
from studio.core.model import TensorSpec
from studio.core.model.specs import format_shape

MAX_FILES = 1_000_000
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")
_LIST_NAMES = ("labels", "val", "list", "test")
Reader = Callable[[], Sample]
Entry = tuple[Path, Label]


def load_samples(
    source: str | Path | None,
    inputs: Sequence[TensorSpec],
    preprocessing: Preprocessing | None = None,
    options: PreprocessingOptions | None = None,
    hints: InputHints | None = None,
    sizes: DynamicSizes | None = None,
) -> Samples:
    """The samples in `source`, fitted to `inputs`; seeded values if there is no source."""
    asked = SampleOptions.from_options(options or SampleOptions())
    loader = SampleLoader(inputs, asked.merged_over(preprocessing), hints or InputHints(), sizes)
    named = str(source or "").strip().strip('"')
    if asked.text:
        return loader.sentences([asked.text], asked.tokenizer, [])
    if not named:
        return Samples([loader.synthetic], synthetic=True)
    path = download(named) if is_url(named) else Path(named).expanduser()
    if not path.exists():
        raise StudioError(f"The test data {path} does not exist.", "Check the name and the folder.")
    if path.is_dir():
        return loader.folder(path)
    if path.suffix.lower() not in _TEXT_SUFFIXES:
        return loader.files([(path, None)], path.parent)
    lines = read_lines(path)
    if not lines:
        raise StudioError(f"{path.name} is empty.", "List a picture, or write a sentence, on each line.")
    listed = listed_files(path, lines)
    if not listed and loader.picture:
        raise InputMismatch(
            f"{path.name} lists no picture.", "Write a file on each line, then its label: cats/1.jpg 281"
        )
    return loader.files(listed, path.parent) if listed else loader.sentences(lines, asked.tokenizer, [path.parent])


class SampleLoader:
    """Makes samples for one model."""

    def __init__(
        self,
        inputs: Sequence[TensorSpec],
        record: Preprocessing | None,
        hints: InputHints,
        sizes: DynamicSizes | None = None,
    ) -> None:
        self.inputs, self.hints = inputs, hints
        self.picture = images.find_image_input(inputs, record)
        self.sizes = sizes or (DynamicSizes(1, *record.size) if record and record.size else DynamicSizes())

    def synthetic(self, seed: int = 0) -> Sample:
        return Sample("made-up values", synthetic_feeds(self.inputs, self.picture, self.sizes, self.hints, seed))

    def files(self, entries: list[Entry], folder: Path) -> Samples:
        readers = [reader for entry in entries for reader in self._readers(*entry, folder)]
        return Samples(readers, label_names=_label_names(entries))

    def folder(self, folder: Path) -> Samples:
        """Stray files are left out, and named in a note, as long as any other can be used."""
        readers: list[Reader] = []
        entries, refusals = [], {}
        for path, label in _files_in(folder):
            try:
                if path.suffix.lower() not in arrays.SUFFIXES:
                    images.check_image_header(path)
                readers += self._readers(path, label, folder)
                entries.append((path, label))
            except StudioError as error:
                refusals[path] = error
        if not readers:
            raise next(iter(refusals.values()))
        names = [path.name for path in refusals]
        shown = ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
        notes = [f"Left out, as they are damaged or do not fit the model: {shown}."] if names else []
        return Samples(readers, label_names=_label_names(entries), notes=notes)

    def sentences(self, sentences: list[str], tokenizer: Path | None, folders: list[Path]) -> Samples:
        text = TextEncoder(self.inputs, tokenizer, [*map(Path, self.hints.tokenizer_folders), *folders])
        return Samples([partial(self._stored, line[:60], partial(text.feeds, line), None) for line in sentences])

    def _readers(self, path: Path, label: Label, folder: Path) -> list[Reader]:
        check_cancelled()
        name = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else path.name
        if path.suffix.lower() not in arrays.SUFFIXES:
            return [partial(self._image_sample, self._image_input(path), name, path, label)]
        parts = arrays.array_readers(path, self.inputs, list(self.hints.values)) or [dict]
        names = [name] if len(parts) == 1 else [f"{name}[{index}]" for index in range(len(parts))]
        return [partial(self._stored, *each, label) for each in zip(names, parts, strict=True)]

    def _image_input(self, path: Path) -> images.ImageInput:
        if self.picture is None:
            taken = ", ".join(f"{spec.name} ({format_shape(spec.shape)} {spec.dtype})" for spec in self.inputs)
            is_picture = path.suffix.lower() in (*images.SUFFIXES, *images.PHONE_SUFFIXES)
            fault = "This model does not take a picture" if is_picture else "Test data cannot be read from a file"
            raise InputMismatch(
                f"{fault} such as {path.name}. The model takes {taken or 'nothing'}.",
                "Give a .npy or .npz file, or no test data.",
            )
        return self.picture

    def _stored(self, name: str, read: Callable[[], Arrays], label: Label) -> Sample:
        return Sample(name, self._completed(read()), _annotation(label))

    def _image_sample(self, form: images.ImageInput, name: str, path: Path, label: Label) -> Sample:
        batch, height, width = image_sizes(form, dataclasses.replace(self.sizes, batch=1))
        image = images.open_image(path, form.channels == 4)
        feed = form.feed(form.pixels_of(image, height, width).repeat(batch, 0))
        placement = images.placement_of(image.size, height, width, form.record)
        return Sample(name, self._completed({form.spec.name: feed}), _annotation(label), path, placement)

    def _completed(self, given: Arrays) -> Arrays:
        rest = self.synthetic().feeds if len(given) < len(self.inputs) else {}
        return {spec.name: given[spec.name] if spec.name in given else rest[spec.name] for spec in self.inputs}


def _annotation(label: Label) -> Annotation:
    return Annotation(None if label is None else (label,))


def _label_names(entries: list[Entry]) -> list[str]:
    return sorted({label for _, label in entries if isinstance(label, str)})


def _files_in(folder: Path) -> list[Entry]:
    """What may be samples, with the labels from a list in the folder or else from their subfolders."""
    suffixes = (*arrays.SUFFIXES, *images.SUFFIXES, *images.PHONE_SUFFIXES)
    found = [path for path in _walk(folder) if path.suffix.lower() in suffixes]
    if not found:
        raise StudioError(f"There is no picture, .npy or .npz file in {folder}.", "Choose the folder that holds them.")
    listed = _labels_listed_in(folder)
    if listed or len({path.parent for path in found} - {folder}) < 2:
        return [(path, listed.get(path)) for path in found]
    labels = as_labels(["" if path.parent == folder else path.parent.name for path in found])
    return list(zip(found, labels, strict=True))


def _walk(folder: Path) -> Iterator[Path]:
    count = 0
    for parent, folders, files in os.walk(folder):
        check_cancelled()
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX", "@eaDir")))
        count += len(files) + 1
        if count > MAX_FILES:
            raise StudioError(f"{folder} holds over {MAX_FILES:,} files.", "Choose a smaller folder.")
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def _labels_listed_in(folder: Path) -> dict[Path, Label]:
    for path in sorted(folder.iterdir()):
        is_list = path.stem.lower() in _LIST_NAMES and path.suffix.lower() in _TEXT_SUFFIXES
        if is_list and (entries := listed_files(path, read_lines(path))):
            return dict(entries)
    return {}
