"""Finding a data set's files: in folders, by the names that a list gives, and in its parts (train, val, test)."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from unicodedata import normalize
from urllib.parse import unquote

from studio.core.data import arrays, images
from studio.core.data.audio import reading
from studio.core.jobs import StudioError, check_cancelled
from studio.core.jobs.memo import Memo

MAX_FILES = 1_000_000
LISTINGS = Memo("listings")  # each kind of data set looks through the same folders
IMAGE_SUFFIXES = images.SUFFIXES
SOUND_SUFFIXES = reading.SUFFIXES
EXAMPLE_SUFFIXES = (*IMAGE_SUFFIXES, *SOUND_SUFFIXES, *arrays.SUFFIXES)
INPUT_FOLDERS = ("images", "image", "imgs", "img", "jpegimages", "inputs", "input", "lr", "lq")
_HIDDEN = (".", "__MACOSX", "@eaDir", "~$")
_PARTS = ("val|valid|validation|dev", "test|testing", "train|training|trainval")  # the best one to evaluate on first
_PROBED = 32  # names that are looked up to learn where all of them are
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")


def is_example(name: str) -> bool:
    return name.lower().endswith(EXAMPLE_SUFFIXES)


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def before_upload(name: str) -> str:
    """Label Studio puts a prefix before each name, and may export no pictures, so that users add their own."""
    return _UPLOAD_PREFIX.sub("", name)


class Folder:
    """What a folder holds, listed once, in order and without hidden files. One that does not exist is empty."""

    def __init__(self, path: Path) -> None:
        check_cancelled()
        self.path = path
        self.folders, self.files = LISTINGS.get(path, partial(_listing, path))

    def ending(self, *suffixes: str) -> list[str]:
        return [name for name in self.files if name.lower().endswith(suffixes)]

    def subfolder(self, *names: str) -> Path | None:
        """The first of these that is there, in any case of letters."""
        return self._first(names, self.folders)

    def file(self, *names: str) -> Path | None:
        return self._first(names, self.files)

    def _first(self, names: Iterable[str], present: list[str]) -> Path | None:
        spelt = {name.lower(): name for name in present}
        return next((self.path / spelt[name.lower()] for name in names if name.lower() in spelt), None)


def _listing(path: Path) -> list[list[str]]:
    _, folders, files = next(os.walk(path), (path, [], []))
    return [sorted(name for name in names if not name.startswith(_HIDDEN)) for names in (folders, files)]


def walk(folder: Path, suffixes: tuple[str, ...]) -> list[str]:
    """The files of these kinds in and below a folder, as paths from it."""
    found: list[str] = []
    pending, count, linked = [""], 0, {os.path.realpath(folder)}
    while pending:
        prefix = pending.pop()
        here = Folder(folder / prefix)
        count += len(here.files) + 1
        if count > MAX_FILES:
            raise StudioError(f"{folder} holds over {MAX_FILES:,} files.", "Choose a smaller folder.")
        found += [prefix + name for name in here.ending(*suffixes)]
        for name in reversed(here.folders):
            if (real := os.path.realpath(here.path / name)) not in linked:  # a link may lead in a circle
                linked.add(real)
                pending.append(f"{prefix}{name}/")
    return found


def companion(images_folder: Path, name: str) -> Path | None:
    """The folder that mirrors one of images: for "labels", that is labels/val beside images/val."""
    folder = Path(os.path.abspath(images_folder))
    for above in [folder, *folder.parents][:3]:
        prefix, _, last = above.name.rpartition("_")  # val_images lies beside val_masks
        if last.lower() in INPUT_FOLDERS:
            beside = Folder(above.parent).subfolder(f"{prefix}_{name}" if prefix else name)
            mirror = beside and beside / folder.relative_to(above)
            return mirror if mirror and mirror.is_dir() else None
    return None


def part_rank(name: str) -> int:
    """0 for a name such as instances_val2017, then the test part, then a name of no part, then the training part."""
    words = re.findall("[a-z]+", name.lower())
    ranks = (rank for rank, part in zip((0, 1, 3), _PARTS, strict=True) if set(part.split("|")) & set(words))
    return next(ranks, 2)


def is_part(name: str) -> bool:
    return bool(re.fullmatch(rf"({'|'.join(_PARTS)})[\d_-]*(images|set|data)?", name.lower()))


def best_part(names: Collection[str]) -> str:
    return min(names, key=part_rank)


def part_note(chosen: str, names: Collection[str]) -> list[str]:
    return [f"Of the data set's parts, “{chosen}” is used."] if len(names) > 1 else []


def locate(
    names: Sequence[str], folders: Sequence[Path], exists: Callable[[str], bool] = os.path.isfile
) -> list[Path | None]:
    """Where the files are that a data set names; None for those that are missing.

    Exports keep the paths of the computer that made them, so leading folders are dropped as needed. One rule serves
    for all names, or a missing file could be taken for its namesake elsewhere.
    """
    names = [name.replace("\\", "/") for name in names]
    probed = names[:: max(len(names) // _PROBED, 1)]
    depth = min(max((name.count("/") for name in probed), default=0), 16)
    spellings: list[Callable[[str], str]] = [
        *(partial(_without_folders, dropped) for dropped in range(depth + 1)),
        _uploaded_name,
        lambda name: before_upload(_uploaded_name(name)),
    ]
    best, most = (folders[0], spellings[0]), 0
    for spell in spellings:
        for folder in folders:
            if most < len(probed) and (found := sum(bool(_existing(folder, spell(n), exists)) for n in probed)) > most:
                best, most = (folder, spell), found
    folder, spell = best
    return [_existing(folder, spell(name), exists) for name in names]


def _existing(folder: Path, name: str, exists: Callable[[str], bool]) -> Path | None:
    """macOS stores an accent apart from its letter, and other systems do not."""
    spellings = [name] if name.isascii() else [name, normalize("NFC", name), normalize("NFD", name)]
    return next((folder / each for each in spellings if exists(os.path.join(folder, each))), None)


def _without_folders(count: int, name: str) -> str:
    return name.split("/", count)[-1]


def _uploaded_name(address: str) -> str:
    return unquote(address).rpartition("?d=")[2].rpartition("/")[2]
