"""Generated sound, compared by its spectrum.

A slight loss of precision moves the wave's phase, and may round a syllable's length the other way. Value by value the
two waves then have nothing in common, however alike they sound.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from studio.core.compare.inputs.adapter import EngineFailure
from studio.core.compare.metrics import diff_stats
from studio.core.compare.output_runs import OutputRuns
from studio.core.compare.outputs import worst_error
from studio.core.compare.pairing.names import by_name
from studio.core.compare.result import Row
from studio.core.jobs import StudioError, log, report
from studio.core.runtime.engine import Arrays, Engine

_FRAME, _HOP = 1024, 256
# The bands widen with their pitch, as the ear's do.
_BAND_STARTS = (np.geomspace(32, 32 + _FRAME // 2, 48, endpoint=False) - 32).round().astype(int)
_ROUNDS = ("Ceil", "Floor", "Round")


@dataclass(frozen=True)
class SpectralDiff:
    outputs: list[Row]  # a sound's figures are those of its spectrum
    timing: float  # the relative error of the lengths that the model rounds, which were then taken from A

    @property
    def error(self) -> float:
        return worst_error(self.outputs)


def spectral_diff(runs: OutputRuns) -> SpectralDiff | None:
    """Compare spectra on the worst sample. None if no output is a waveform, or their lengths cannot be matched."""
    worst, b = runs.worst, runs.b
    sounds = [name for name, output in worst.outputs.items() if is_waveform(output)]
    if not sounds:
        return None
    report("Comparing the sounds")
    feeds = runs.adapter.for_b(worst.feeds)
    try:
        held, timing = _lengths(runs.a, worst.feeds, b, feeds)
        theirs: dict[str, np.ndarray | None] = {**runs.output_stats.run_b(worst.feeds)} if not timing else {}
        theirs |= {pair.a: b.run_from(pair.b, feeds | held) for pair in runs.pairs if timing}
    except (EngineFailure, StudioError) as error:
        log(f"The sounds could not be compared: {error}")
        return None
    rows = []
    for row in worst.rows:
        mine, other = worst.outputs[row.a], theirs[row.a]
        if other is None or mine.shape != other.shape:
            return None
        stats = diff_stats(spectrum(mine), spectrum(other)) if row.a in sounds else diff_stats(mine, other)
        rows.append(dataclasses.replace(row, stats=stats, reason="its spectrum" if row.a in sounds else ""))
    return SpectralDiff(rows, timing)


def is_waveform(array: np.ndarray) -> bool:
    """Whether the array is audio: a few long zero-mean rows with varying loudness and an uneven spectrum.

    Scores and features are unordered, so their spectrum is flat.
    """
    if array.dtype.kind != "f" or not array.ndim or not 4 * _FRAME <= array.shape[-1] >= array.size / 8 > 0:
        return False
    wave = array.astype(np.float32).reshape(-1)
    if not np.isfinite(wave).all() or abs(wave.mean()) >= 0.3 * wave.std():
        return False
    loudness = wave[: wave.size // _HOP * _HOP].reshape(-1, _HOP).std(1)
    by_pitch = np.square(spectrum(wave)).mean(0) / np.diff([*_BAND_STARTS, _FRAME // 2 + 1])
    softer, louder = np.percentile(by_pitch, [10, 90])
    return bool(loudness.std() > 0.3 * loudness.mean() and louder > 10 * softer)


def spectrum(sound: np.ndarray) -> np.ndarray:
    """The magnitude spectrogram, in logarithmically spaced bands."""
    frames = np.lib.stride_tricks.sliding_window_view(sound.astype(np.float32), _FRAME, axis=-1)[..., ::_HOP, :]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FRAME).astype(np.float32))) ** 2
    return np.asarray(np.sqrt(np.add.reduceat(power, _BAND_STARTS, axis=-1)) / _FRAME)


def _lengths(a: Engine, feeds_a: Arrays, b: Engine, feeds_b: Arrays) -> tuple[Arrays, float]:
    """A's rounded token durations under B's tensor names, and the relative error of B's own."""
    partners = by_name(*([layer.name for layer in side.layers() if layer.operator in _ROUNDS] for side in (a, b)))
    tokens = max(feed.size for feed in feeds_a.values())
    held: Arrays = {}
    error = 0.0
    for name, mine in a.trace(feeds_a, list(partners)) if partners else ():
        if mine.size <= tokens and (theirs := b.run_from(partners[name], feeds_b | held)) is not None:
            held[partners[name]] = mine
            error = max(error, diff_stats(mine, theirs).relative if mine.shape == theirs.shape else np.inf)
    return held, error
