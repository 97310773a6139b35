"""Decodes a sound file to mono samples at a given rate."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from studio.core.data.audio.record import MAX_RATE, MAX_SECONDS, MIN_RATE
from studio.core.jobs import StudioError, check_cancelled

UNREADABLE_SUFFIXES = (".m4a", ".aac", ".wma")  # known, so that users hear why they are left out
SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", *UNREADABLE_SUFFIXES)
_BLOCK_VALUES = 1 << 20
_FILTER_SECONDS = 0.1  # read beyond the part that is wanted, so that resampling does not fade its end


def duration_of(path: Path) -> float:
    """The sound's seconds, from its header. Raises unless the file is a sound."""
    with _opened(path) as file:
        if not file.frames:
            raise _silent(path)
        return float(file.frames / file.samplerate)


def read_sound(path: Path, rate: int, seconds: float | None = None) -> np.ndarray:
    """The mean of the channels from -1 to 1, at `rate`: all of it, or at most its first `seconds`."""
    import soxr

    with _opened(path) as file:
        if seconds is None and file.frames > MAX_SECONDS * file.samplerate:
            raise StudioError(f"{path.name} is over {MAX_SECONDS // 60} minutes long.", "Cut it into shorter sounds.")
        left = int((min(seconds or MAX_SECONDS, MAX_SECONDS) + _FILTER_SECONDS) * file.samplerate)
        resampler = soxr.ResampleStream(file.samplerate, rate, 1) if file.samplerate != rate else None
        parts, is_last = [], False
        while not is_last:
            check_cancelled()
            block = file.read(min(left, _BLOCK_VALUES // file.channels), "float32", always_2d=True)
            left -= len(block)
            is_last = left <= 0 or not len(block)
            mono = np.nan_to_num(block, posinf=1, neginf=-1).mean(1)
            parts.append(resampler.resample_chunk(mono, last=is_last) if resampler else mono)
    samples = np.concatenate(parts)[: None if seconds is None else round(seconds * rate)]
    if not samples.size:
        raise _silent(path)
    return samples


def _silent(path: Path) -> StudioError:
    return StudioError(f"{path.name} holds no sound.", "Record or export it again.")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import soundfile

    if not path.is_file():
        raise StudioError(f"{path} does not exist.", "Check the name and the folder.")
    try:
        with soundfile.SoundFile(path) as file:
            if not MIN_RATE <= file.samplerate <= 2 * MAX_RATE:
                raise StudioError(f"{path.name} claims {file.samplerate:,} samples a second.", "Export it again.")
            yield file
    except soundfile.SoundFileError as error:
        is_known = path.suffix.lower() in UNREADABLE_SUFFIXES
        fault = "is a kind of sound that cannot be read" if is_known else "is damaged, or is not a sound"
        raise StudioError(f"{path.name} {fault}.", "Use a WAV, FLAC, Ogg or MP3 file.", str(error)) from error
