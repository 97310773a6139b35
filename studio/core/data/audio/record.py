"""The record, kept in a model's metadata, of how a sound becomes its input."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import onnx_ir as ir
from pydantic import Field

from studio.core.jobs import StudioError
from studio.core.jobs.options import Advanced, ChoiceLabels, Numbers, Options
from studio.core.model.metadata import read_metadata

SOUND_KEY = "model_studio.sound"
MIN_RATE, MAX_RATE = 1000, 384_000
MAX_SECONDS = 600

FeatureKind = Literal["waveform", "normalized-waveform", "whisper", "fbank", "log-mel", "mfcc"]
_KIND_LABELS = {
    "waveform": "Waveform, from -1 to 1",
    "normalized-waveform": "Normalized waveform (wav2vec2)",
    "whisper": "Log-mel spectrogram (Whisper)",
    "fbank": "Kaldi's filter bank (AST)",
    "log-mel": "Log-mel spectrogram in decibels (librosa)",
    "mfcc": "MFCC (TensorFlow)",
}


class SoundFeatures(Options):
    """What a model takes of a sound. A field that is None has the value that is usual for the kind."""

    kind: FeatureKind = "waveform"
    rate: int = Field(16000, ge=MIN_RATE, le=MAX_RATE)
    length: int | None = Field(None, ge=1, le=1 << 25)  # samples that every sound is cut or padded with silence to
    window_length: int | None = Field(None, ge=2, le=1 << 15)
    hop_length: int | None = Field(None, ge=1, le=1 << 20)
    bands: int | None = Field(None, ge=1, le=1024)  # of the mel filter bank
    low_hz: float | None = Field(None, ge=0)
    high_hz: float | None = Field(None, gt=0)
    coefficients: int | None = Field(None, ge=1, le=1024)  # that an MFCC keeps
    magnitude_squared: bool = True  # of the spectrogram that an MFCC is made from
    mean: float = 0  # features = (features - mean) / std
    std: float = Field(1, gt=0)

    @property
    def is_waveform(self) -> bool:
        return self.kind in ("waveform", "normalized-waveform")

    @property
    def window(self) -> int:
        """In samples."""
        return self.window_length or round(0.025 * self.rate)

    @property
    def hop(self) -> int:
        """In samples."""
        return self.hop_length or round(0.01 * self.rate)

    def sentence(self) -> str:
        window, hop = (1000 * samples / self.rate for samples in (self.window, self.hop))
        frames = "" if self.is_waveform else f", a window of {window:.4g} ms every {hop:.4g} ms"
        return f"{_KIND_LABELS[self.kind]}; mono at {self.rate:,} Hz{frames}"


class SoundOptions(Options):
    """What is given here wins over the model's own record of its sound features."""

    sound_features: Annotated[FeatureKind | None, ChoiceLabels(_KIND_LABELS), Advanced()] = Field(
        None, title="Sound features", description="What a sound model takes: the waveform, or a spectrogram of it."
    )
    sound_rate: Annotated[int | None, Advanced()] = Field(
        None,
        ge=MIN_RATE,
        le=MAX_RATE,
        title="Sample rate",
        description="The samples per second that the model was trained on, such as 16000. Sounds are resampled to it.",
    )
    sound_window: Annotated[float | None, Advanced()] = Field(
        None, ge=2, le=500, title="Window", description="The milliseconds in a frame of the spectrogram; usually 25."
    )
    sound_hop: Annotated[float | None, Advanced()] = Field(
        None, ge=1, le=1000, title="Hop", description="The milliseconds from one frame to the next; usually 10."
    )
    sound_bands: Annotated[int | None, Advanced()] = Field(
        None, ge=1, le=1024, title="Mel bands", description="Their number, where the input's shape does not tell."
    )
    sound_normalization: Annotated[Numbers | None, Advanced()] = Field(
        None,
        title="Sound normalization",
        description="A mean to subtract from the features, and a deviation to divide by.",
    )

    def sound_over(self, record: SoundFeatures | None) -> SoundFeatures | None:
        """`record` with what was given here. None if there is neither."""
        if self.sound_normalization and len(self.sound_normalization) != 2:
            raise StudioError(
                "The sound normalization is two numbers.", "Give a mean and a deviation, as in -4.3, 9.1."
            )
        rate = self.sound_rate or (record or SoundFeatures()).rate
        given: dict[str, Any] = {
            "kind": self.sound_features,
            "rate": self.sound_rate,
            "window_length": self.sound_window and round(self.sound_window * rate / 1000),
            "hop_length": self.sound_hop and round(self.sound_hop * rate / 1000),
            "bands": self.sound_bands,
            **dict(zip(("mean", "std"), self.sound_normalization or (), strict=False)),
        }
        changes = {name: value for name, value in given.items() if value is not None}
        if record and self.sound_features not in (None, record.kind):
            record = SoundFeatures(rate=record.rate)  # the rest belongs to the other kind
        return (record or SoundFeatures()).replace(**changes) if changes else record


def sound_features_in(metadata: Mapping[str, str]) -> SoundFeatures | None:
    try:
        return read_metadata(metadata, SOUND_KEY, SoundFeatures, None)
    except StudioError:  # a damaged record counts as none, and sounds are then refused
        return None


def set_sound_features(model: ir.Model, features: SoundFeatures | None) -> None:
    if features:
        model.metadata_props[SOUND_KEY] = features.model_dump_json(exclude_defaults=True)
    else:
        model.metadata_props.pop(SOUND_KEY, None)
