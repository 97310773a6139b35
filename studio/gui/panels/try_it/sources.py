"""The files that can be tried, and what kind of them a model takes."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal

from studio.core.data import arrays, find_image_input, images
from studio.core.data.audio import reading as sounds
from studio.core.data.audio.inputs import takes_sound
from studio.core.data.datasets.files import EXAMPLE_SUFFIXES, walk
from studio.core.data.preview import takes_text
from studio.core.formats import identify
from studio.core.jobs import StudioError
from studio.core.runtime import Engine

InputKind = Literal["picture", "sound", "text", "array"]

_MOST_LOOKED_AT = 200_000  # files, since the window waits for the answer
SUFFIXES: dict[InputKind, tuple[str, ...]] = {
    "picture": images.SUFFIXES,
    "sound": sounds.SUFFIXES,
    "text": (".txt", ".csv", ".tsv", ".jsonl"),
    "array": arrays.SUFFIXES,
}


def input_kind(engine: Engine) -> InputKind:
    if takes_sound(engine.inputs, engine.hints.sound):
        return "sound"
    if find_image_input(engine.inputs, engine.preprocessing):
        return "picture"
    return "text" if takes_text(engine.inputs) else "array"


def kind_of_file(path: Path) -> InputKind | None:
    return next((kind for kind, suffixes in SUFFIXES.items() if path.suffix.lower() in suffixes), None)


def file_filter(kind: InputKind) -> str:
    suffixes = dict.fromkeys((*SUFFIXES[kind], *arrays.SUFFIXES))
    return f"{kind.capitalize()}s ({' '.join(f'*{suffix}' for suffix in suffixes)});;All files (*)"


def are_samples(paths: Sequence[Path]) -> bool:
    """Whether they are pictures, sounds, or folders of them that are not a model's."""
    return all(_holds_samples(path) if path.is_dir() else kind_of_file(path) in ("picture", "sound") for path in paths)


def files_among(paths: Sequence[Path]) -> list[Path]:
    """The files themselves, and the pictures, sounds and arrays in the folders. None of them is opened."""
    files = []
    for path in paths:
        files += [path / name for name in walk(path, EXAMPLE_SUFFIXES)] if path.is_dir() else [path]
    return files


def _holds_samples(folder: Path) -> bool:
    with suppress(StudioError):
        identify(folder)
        return False
    return any(path.suffix.lower() in EXAMPLE_SUFFIXES for path in islice(folder.rglob("*"), _MOST_LOOKED_AT))
