"""From a sound's file to a model's inputs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from studio.core.data.arrays import InputMismatch
from studio.core.data.audio.features import SPECTROGRAMS, samples_in
from studio.core.data.audio.reading import read_sound
from studio.core.data.audio.record import SoundFeatures
from studio.core.data.sample import Arrays
from studio.core.model import TensorSpec
from studio.core.model.specs import format_shape

_SOUND_NAME = re.compile(r"audio|wav|speech|pcm|mfcc|fbank|spectro|(?<![a-z])mels?(?![a-z])|input_(values|features)")
_NOT_A_SOUND = re.compile(r"mask|state|cache|past|len")
_RATE_NAME = re.compile(r"^sr\b|sampl\w*rate")
_MIN_WAVEFORM = 256  # samples; a shorter vector is not taken for one
_WHISPER_SHAPES = ((80, 3000), (128, 3000))
_MAX_FEATURES = 1 << 27


@dataclass(frozen=True)
class SoundInput:
    """The input of a model that takes the sound, and the form in which it does."""

    inputs: Sequence[TensorSpec]
    spec: TensorSpec
    record: SoundFeatures
    axes: tuple[int, ...]  # that of time, then that of the bands; one axis holds a waveform, or frames end to end
    steps: int | None  # samples or frames; None where the model takes any number
    width: int = 1  # values in a frame

    @property
    def seconds(self) -> float | None:
        """How much of a sound the model takes; None for all of it."""
        return self._length / self.record.rate if self._length else None

    @property
    def _length(self) -> int | None:
        if self.record.is_waveform:
            return self.steps or self.record.length
        return self.record.length or (samples_in(self.steps, self.record) if self.steps else None)

    def feeds(self, path: Path) -> Arrays:
        """The sound's input, with those that tell its rate and how much of it is not padding."""
        values = self._values(read_sound(path, self.record.rate, self.seconds))
        steps = self.steps or len(values)
        is_sound = np.arange(steps) < len(values)
        values = np.pad(values[:steps], ((0, steps - is_sound.sum()), (0, 0)))
        feed = self._shaped((values - self.record.mean) / self.record.std)
        feeds = {self.spec.name: feed}
        for spec in self.inputs:
            name, shape = spec.name.lower(), [_fixed(size) or 1 for size in spec.shape or ()]
            if "attention_mask" in name and "decoder" not in name and len(shape) == 2 and shape[1] in (1, steps):
                feeds[spec.name] = np.tile(is_sound, (shape[0], 1)).astype(spec.dtype)
            elif len(shape) < 2 and (_RATE_NAME.search(name) or "len" in name):
                feeds[spec.name] = np.full(shape, is_sound.sum() if "len" in name else self.record.rate, spec.dtype)
        return feeds

    def _values(self, samples: np.ndarray) -> np.ndarray:
        """Steps x width."""
        record = self.record
        if record.kind == "normalized-waveform":
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        if record.is_waveform:
            return samples[:, None]
        if self._length and record.kind != "fbank":  # whose frames are padded instead
            samples = np.pad(samples, (0, self._length - len(samples)))
        if len(samples) // record.hop * max(self.width, record.bands or 0) > _MAX_FEATURES:
            raise InputMismatch("The sound's spectrogram would be too large.", "Use a shorter sound, or a longer hop.")
        return SPECTROGRAMS[record.kind](samples, record, self.width)

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        shape = [_fixed(size) or 1 for size in _shape(self.spec)]
        own = [1] * len(shape)
        for axis, size in zip(self.axes, values.shape if len(self.axes) == 2 else [values.size], strict=True):
            shape[axis] = own[axis] = size
        ordered = values.T if self.axes[0] > self.axes[-1] else values
        if self.spec.dtype == "int16":
            ordered = (ordered * 32768).round().clip(-32768, 32767)
        return np.broadcast_to(ordered.reshape(own), shape).astype(self.spec.dtype, order="C")


def takes_sound(inputs: Sequence[TensorSpec], record: SoundFeatures | None) -> bool:
    """Whether the model's record, or the name of an input, says that it takes sound."""
    return bool((record and _candidates(inputs)) or any(_SOUND_NAME.search(spec.name.lower()) for spec in inputs))


def sound_input(inputs: Sequence[TensorSpec], record: SoundFeatures | None) -> SoundInput:
    """Raises if the model takes no sound, or if nothing says which features of it."""
    candidates = _candidates(inputs)
    if not candidates:
        taken = ", ".join(f"{spec.name} ({format_shape(spec.shape)} {spec.dtype})" for spec in inputs)
        raise InputMismatch(
            f"This model does not take a sound. It takes {taken or 'nothing'}.", "Give a .npy or .npz file."
        )
    spec = candidates[0]
    if record is None and spec.name == "input_features" and _shape(spec)[1:] in _WHISPER_SHAPES:
        record = SoundFeatures(kind="whisper")
    described = f"{spec.name} ({format_shape(spec.shape)})"
    if record is None and _waveform_input(inputs, spec, SoundFeatures()):
        raise InputMismatch(
            f"The model does not say what sound it takes as {described}.",
            "If that is a waveform, set the Sample rate that it was trained on (--sound_rate 16000).",
        )
    fitted = record and (_waveform_input if record.is_waveform else _spectrogram_input)(inputs, spec, record)
    if fitted:
        return fitted
    raise InputMismatch(
        f"The input {described} cannot hold these features: {record.sentence()}."
        if record
        else f"The model does not say which features of a sound it takes as {described}.",
        "Set the Sound features that it was trained on (--sound_features), or give them as a .npy file.",
    )


def _candidates(inputs: Sequence[TensorSpec]) -> list[TensorSpec]:
    real = [spec for spec in inputs if re.match(r"float|int16", spec.dtype) and 0 < len(_axes(spec)) < 3]
    possible = [spec for spec in real if len(inputs) == 1 or not _NOT_A_SOUND.search(spec.name.lower())]
    return sorted(possible, key=lambda spec: not _SOUND_NAME.search(spec.name.lower()))


def _waveform_input(inputs: Sequence[TensorSpec], spec: TensorSpec, record: SoundFeatures) -> SoundInput | None:
    axes = _axes(spec)[-1:] if len(_shape(spec)) == 2 else _axes(spec)
    length = _fixed(_shape(spec)[axes[0]])
    is_long = length is None or length >= _MIN_WAVEFORM
    return SoundInput(inputs, spec, record, axes, length) if len(axes) == 1 and is_long else None


def _spectrogram_input(inputs: Sequence[TensorSpec], spec: TensorSpec, record: SoundFeatures) -> SoundInput | None:
    axes, width = _axes(spec), record.coefficients if record.kind == "mfcc" else record.bands
    sizes = [_fixed(size) for size in _shape(spec)]
    if spec.dtype == "int16":
        return None
    if len(axes) == 1:
        total = sizes[axes[0]]
        if not (width and total) or total % width:
            return None
        return SoundInput(inputs, spec, record, axes, total // width, width)
    usual = axes[::-1] if record.kind in ("whisper", "log-mel") else axes
    # Bands are never of a dynamic number where time is of a fixed one.
    for time, bands in sorted((usual, usual[::-1]), key=lambda pair: sizes[pair[1]] is None):
        if (count := sizes[bands] or width) and width in (None, count):
            return SoundInput(inputs, spec, record, (time, bands), sizes[time], count)
    return None


def _axes(spec: TensorSpec) -> tuple[int, ...]:
    """Those that can hold the sound: neither the batch nor of size 1."""
    shape = _shape(spec)
    axes = tuple(axis for axis, size in enumerate(shape) if size != 1)
    has_batch = len(axes) > 1 and axes[0] == 0 and (len(shape) > 2 or _fixed(shape[0]) is None)
    return axes[1:] if has_batch else axes


def _shape(spec: TensorSpec) -> tuple[int | str | None, ...]:
    return (1, None) if spec.shape is None else tuple(spec.shape)


def _fixed(size: object) -> int | None:
    return size if isinstance(size, int) and size > 0 else None
