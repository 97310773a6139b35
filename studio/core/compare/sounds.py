"""Generated sound, compared by its spectrum.

A slight loss of precision moves the wave's phase, and may round a syllable's length the other way. Value by value the
two waves then have nothing in common, however alike they sound.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from studio.core.compare.engine import Arrays, Engine
from studio.core.compare.feeding import EngineFailure
from studio.core.compare.metrics import measure
from studio.core.compare.names import by_name
from studio.core.compare.outputs import worst_error
from studio.core.compare.result import Row
from studio.core.compare.trials import Trials
from studio.core.jobs import StudioError, log, report

_FRAME, _HOP, _BANDS = 1024, 256, 48
_ROUNDS = ("Ceil", "Floor", "Round")


@dataclass(frozen=True)
class Hearing:
    outputs: list[Row]  # a sound's figures are those of its spectrum
    timing: float  # the relative error of the lengths that the model rounds, which were then taken from A

    @property
    def error(self) -> float:
        return worst_error(self.outputs)


def hear(trials: Trials) -> Hearing | None:
    """On the worst sample. None if the outputs hold no sound, or cannot be brought to one length."""
    worst, b = trials.worst, trials.b
    sounds = [name for name, output in worst.outputs.items() if is_sound(output)]
    if not sounds:
        return None
    report("Comparing the sounds")
    feeds = trials.feeding.for_b(worst.feeds)
    try:
        held, timing = _lengths(trials.a, worst.feeds, b, feeds)
        theirs: dict[str, np.ndarray | None] = {**trials.tally.run_b(worst.feeds)} if not timing else {}
        theirs |= {pair.a: b.run_from(pair.b, feeds | held) for pair in trials.pairs if timing}
    except (EngineFailure, StudioError) as error:
        log(f"The sounds could not be compared: {error}")
        return None
    rows = []
    for row in worst.rows:
        mine, other = worst.outputs[row.a], theirs[row.a]
        if other is None or mine.shape != other.shape:
            return None
        figures = measure(spectrum(mine), spectrum(other)) if row.a in sounds else measure(mine, other)
        rows.append(dataclasses.replace(row, figures=figures, reason="its spectrum" if row.a in sounds else ""))
    return Hearing(rows, timing)


def is_sound(array: np.ndarray) -> bool:
    """A few long rows that swing about zero, within ±1, now louder and now softer. Scores and features do not."""
    if array.dtype.kind != "f" or not array.ndim or not 4 * _FRAME <= array.shape[-1] >= array.size / 8 > 0:
        return False
    wave = array.astype(np.float32).reshape(-1)
    loudness = wave[: wave.size // _HOP * _HOP].reshape(-1, _HOP).std(1)
    swings = np.mean(np.signbit(wave[1:]) != np.signbit(wave[:-1])) > 0.01 and abs(wave.mean()) < 0.3 * wave.std()
    return bool(swings and np.abs(wave).max() < 1.5 and loudness.std() > 0.3 * loudness.mean())


def spectrum(sound: np.ndarray) -> np.ndarray:
    """Loudness by time and by band. The bands widen with their pitch, as the ear's do."""
    frames = np.lib.stride_tricks.sliding_window_view(sound.astype(np.float32), _FRAME, axis=-1)[..., ::_HOP, :]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FRAME).astype(np.float32))) ** 2
    starts = np.unique((np.geomspace(32, 32 + _FRAME // 2, _BANDS, endpoint=False) - 32).round().astype(int))
    return np.asarray(np.sqrt(np.add.reduceat(power, starts, axis=-1)) / _FRAME)


def _lengths(a: Engine, feeds_a: Arrays, b: Engine, feeds_b: Arrays) -> tuple[Arrays, float]:
    """A's values, by B's names, where a number is rounded for each token; and how far B's own are from them."""
    partners = by_name(*([layer.name for layer in side.layers() if layer.operator in _ROUNDS] for side in (a, b)))
    tokens = max(feed.size for feed in feeds_a.values())
    held: Arrays = {}
    error = 0.0
    for name, mine in a.trace(feeds_a, list(partners)) if partners else ():
        if mine.size <= tokens and (theirs := b.run_from(partners[name], feeds_b | held)) is not None:
            held[partners[name]] = mine
            error = max(error, measure(mine, theirs).relative if mine.shape == theirs.shape else np.inf)
    return held, error
