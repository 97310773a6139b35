"""Sound files whose transcripts lie beside them: one text file each, or LibriSpeech's one for each folder."""

import posixpath
from functools import partial
from pathlib import Path

from studio.core.data.annotations import Annotation
from studio.core.data.datasets.base import Dataset, Example, Size
from studio.core.data.datasets.files import SOUND_SUFFIXES, stem, walk
from studio.core.data.labels import read_lines


def transcripts_of(folder: Path, names: list[str]) -> Dataset | None:
    sounds = {stem(name): name for name in names if name.lower().endswith(SOUND_SUFFIXES)}
    examples = {key: Example(name, folder / name) for key, name in sounds.items()}
    transcribed = {}
    for name in walk(folder, (".txt",)) if sounds else []:
        if (key := stem(name)) in sounds:
            transcribed[key] = Example(sounds[key], folder / sounds[key], partial(_read, folder / name))
        elif key.endswith(".trans"):
            for sound, _, text in (line.partition(" ") for line in read_lines(folder / name)):
                if (key := posixpath.join(posixpath.dirname(name), sound)) in sounds:
                    transcribed[key] = Example(sounds[key], folder / sounds[key], Annotation(text=text))
    if len(transcribed) <= len(sounds) / 2:
        return None
    return Dataset(list((examples | transcribed).values()), ground_truth="transcripts", may_hold_strays=True)


def _read(path: Path, _: Size) -> Annotation:
    return Annotation(text=" ".join(read_lines(path)))
