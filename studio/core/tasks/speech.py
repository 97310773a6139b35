"""Speech synthesis, whose answers are compared by their spectra.

A slight loss of precision moves the wave's phase, and may round a syllable's length the other way. Value by value the
two waves then have nothing in common, however alike they sound.
"""

from dataclasses import dataclass

import numpy as np

from studio.core.data import Sample
from studio.core.data.task_spec import TaskSpec
from studio.core.model import all_nodes
from studio.core.runtime import Arrays
from studio.core.tasks.agreement import Agreement
from studio.core.tasks.base import SCORE_THRESHOLD, Prediction, Task
from studio.core.tasks.classes import ClassNames
from studio.core.tasks.facts import ModelFacts

_FRAME, _HOP = 1024, 256
# The bands widen with their pitch, as the ear's do.
_BAND_STARTS = (np.geomspace(32, 32 + _FRAME // 2, 48, endpoint=False) - 32).round().astype(int)
_MAX_SPECTRAL_ERROR, _MAX_DURATION_ERROR = 0.25, 0.1


@dataclass(frozen=True)
class Waveform(Prediction):
    samples: np.ndarray

    def lines(self, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> list[str]:
        return [f"A sound of {len(self.samples):,} samples."]

    def count_agreement(self, other: Prediction, agreement: Agreement) -> None:
        if isinstance(other, Waveform) and len(self.samples) >= _FRAME and self.samples.any():
            is_as_long = abs(len(other.samples) / len(self.samples) - 1) <= _MAX_DURATION_ERROR
            agreement.count("sounds", is_as_long and spectral_error(self.samples, other.samples) < _MAX_SPECTRAL_ERROR)


class SpeechSynthesis(Task):
    kind = "speech-synthesis"
    title = "Speaks"
    settings = ("output",)
    needs = "an output that is one long row of samples"
    outputs_are_comparable = False

    @classmethod
    def recognise(cls, facts: ModelFacts) -> TaskSpec | None:
        """Tokens that transposed convolutions stretch into a row whose length the model decides."""
        spec = cls.fit(TaskSpec(kind=cls.kind, evidence="its vocoder"), facts) if facts.takes_tokens else None
        if spec is None or facts.model is None:
            return None
        return spec if any(node.op_type == "ConvTranspose" for node in all_nodes(facts.model)) else None

    @classmethod
    def fit(cls, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        for output in facts.candidates(spec.output):
            *leading, length = output.shape or (0,)
            is_row = (length is None or length >= _FRAME) and all(size in (1, None) for size in leading[1:])
            if is_row and "float" in output.dtype:
                return spec.replace(output=output.name)
        return None

    def predict(self, outputs: Arrays, sample: Sample) -> Waveform:
        wave = outputs[self.spec.output or ""]
        return Waveform(np.nan_to_num(wave[0].ravel() if wave.ndim > 1 else wave))


def spectrogram(wave: np.ndarray) -> np.ndarray:
    """The magnitude of each frame, in logarithmically spaced bands."""
    padded = np.pad(wave.astype(np.float32), (0, max(_FRAME - len(wave), 0)))
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FRAME)[::_HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FRAME).astype(np.float32))) ** 2
    return np.asarray(np.sqrt(np.add.reduceat(power, _BAND_STARTS, axis=-1)) / _FRAME)


def spectral_error(expected: np.ndarray, got: np.ndarray) -> float:
    """The relative error between two spectrograms, after dynamic time warping has aligned their frames."""
    first, second = spectrogram(expected), spectrogram(got)
    costs = np.concatenate([[0], np.full(len(second), np.inf)])  # of the best path that ends at each frame of `got`
    for frame in first:
        before = np.minimum(np.minimum(costs[1:], costs[:-1]), np.concatenate([[np.inf], costs[:-2]]))
        costs = np.concatenate([[np.inf], before + np.square(second - frame).sum(1)])
    return float(np.sqrt(costs[-1] / np.square(first).sum()))
