"""The spectrograms that sound models take. Each is frames x bands, from mono samples between -1 and 1."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from studio.core.data.audio.record import FeatureKind, SoundFeatures

_BLOCK_VALUES = 1 << 20  # transformed at a time, so that memory does not grow with the overlap of the windows
_PREEMPHASIS = 0.97
_KALDI_LOW_HZ = 20
_MFCC_BANDS, _MFCC_LOW_HZ, _MFCC_HIGH_HZ = 40, 20, 4000  # TensorFlow's defaults
_SLANEY_HZ_PER_MEL, _SLANEY_KNEE_HZ, _SLANEY_LOG_STEP = 200 / 3, 1000, np.log(6.4) / 27


def whisper(samples: np.ndarray, record: SoundFeatures, width: int) -> np.ndarray:
    power = _slaney_spectrogram(np.pad(samples, record.window // 2, "reflect"), record, width)
    logs = np.log10(np.maximum(power[: max(len(power) - 1, 1)], 1e-10))
    return (np.maximum(logs, logs.max() - 8) + 4) / 4


def log_mel(samples: np.ndarray, record: SoundFeatures, width: int) -> np.ndarray:
    """As librosa's `melspectrogram` and `power_to_db`."""
    decibels = 10 * np.log10(np.maximum(_slaney_spectrogram(np.pad(samples, record.window // 2), record, width), 1e-10))
    return np.maximum(decibels, decibels.max() - 80)


def fbank(samples: np.ndarray, record: SoundFeatures, width: int) -> np.ndarray:
    """Kaldi's, with a Hann window and no dither, as the Audio Spectrogram Transformer takes it."""
    size, taper = _power_of_two(record.window), np.hanning(record.window)
    filters = _htk_filters(record.rate, size, width, record.low_hz or _KALDI_LOW_HZ, record.high_hz or record.rate / 2)

    def energies(frames: np.ndarray) -> np.ndarray:
        centred = frames - frames.mean(1, keepdims=True)
        emphasised = centred - _PREEMPHASIS * np.concatenate([centred[:, :1], centred[:, :-1]], 1)
        return np.abs(np.fft.rfft(emphasised * taper, size)) ** 2 @ filters

    return np.log(np.maximum(_framewise(energies, samples, record), np.finfo(np.float32).eps))


def mfcc(samples: np.ndarray, record: SoundFeatures, width: int) -> np.ndarray:
    """As TensorFlow's operators AudioSpectrogram and Mfcc. `width` is the number of coefficients."""
    size, taper, bands = _power_of_two(record.window), _periodic_hann(record.window), record.bands or _MFCC_BANDS
    low = _MFCC_LOW_HZ if record.low_hz is None else record.low_hz
    filters = _htk_filters(record.rate, size, bands, low, record.high_hz or _MFCC_HIGH_HZ)
    filters[: int(1.5 + low * size / record.rate)] = 0
    exponent = 1 if record.magnitude_squared else 0.5  # Mfcc takes the root of what it is given
    energies = _framewise(
        lambda frames: np.abs(np.fft.rfft(frames * taper, size)) ** exponent @ filters, samples, record
    )
    cosines = np.sqrt(2 / bands) * np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(width)))
    return np.log(np.maximum(energies, 1e-12)) @ cosines


SPECTROGRAMS: dict[FeatureKind, Callable[[np.ndarray, SoundFeatures, int], np.ndarray]] = {
    "whisper": whisper,
    "log-mel": log_mel,
    "fbank": fbank,
    "mfcc": mfcc,
}


def samples_in(frames: int, record: SoundFeatures) -> int:
    """How many samples give at least that many frames."""
    is_centred = record.kind in ("whisper", "log-mel")
    return frames * record.hop if is_centred else (frames - 1) * record.hop + record.window


def _framewise(transform: Callable[[np.ndarray], np.ndarray], samples: np.ndarray, record: SoundFeatures) -> np.ndarray:
    padded = np.pad(samples, (0, max(record.window - len(samples), 0)))
    frames, step = sliding_window_view(padded, record.window)[:: record.hop], _BLOCK_VALUES // record.window + 1
    return np.concatenate([transform(frames[at : at + step].astype(np.float64)) for at in range(0, len(frames), step)])


def _slaney_spectrogram(samples: np.ndarray, record: SoundFeatures, bands: int) -> np.ndarray:
    """Power in Slaney's mel bands, which are triangles over hertz of equal area."""
    limits = (_slaney_mel(hertz) for hertz in (record.low_hz or 0, record.high_hz or record.rate / 2))
    mels, knee = np.linspace(next(limits), next(limits), bands + 2), _slaney_mel(_SLANEY_KNEE_HZ)
    edges = np.where(mels < knee, mels * _SLANEY_HZ_PER_MEL, _SLANEY_KNEE_HZ * np.exp(_SLANEY_LOG_STEP * (mels - knee)))
    filters = _triangles(np.fft.rfftfreq(record.window, 1 / record.rate), edges) * 2 / (edges[2:] - edges[:-2])
    taper = _periodic_hann(record.window)
    return _framewise(lambda frames: np.abs(np.fft.rfft(frames * taper)) ** 2 @ filters, samples, record)


def _slaney_mel(hertz: float) -> float:
    above = np.log(max(hertz / _SLANEY_KNEE_HZ, 1)) / _SLANEY_LOG_STEP
    return float(min(hertz, _SLANEY_KNEE_HZ) / _SLANEY_HZ_PER_MEL + above)


def _htk_filters(rate: int, size: int, bands: int, low_hz: float, high_hz: float) -> np.ndarray:
    """Triangles over HTK's mel scale, for a transform of that size."""
    low, high = np.log1p(np.array([low_hz, high_hz]) / 700)
    return _triangles(np.log1p(np.fft.rfftfreq(size, 1 / rate) / 700), np.linspace(low, high, bands + 2))


def _triangles(bins: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Bins x bands. Each band rises from one edge to the next, and falls to the one after."""
    steps = np.diff(edges)
    rising, falling = (bins[:, None] - edges[:-2]) / steps[:-1], (edges[2:] - bins[:, None]) / steps[1:]
    return np.maximum(np.minimum(rising, falling), 0)


def _periodic_hann(length: int) -> np.ndarray:
    return np.hanning(length + 1)[:-1]


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
