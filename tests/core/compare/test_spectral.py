"""Outputs whose length and phase follow the values: speech, and whatever else counts."""

import numpy as np
import pytest

from studio.core.compare.spectral import is_waveform, spectrum
from studio.core.data import SampleOptions
from tests.core.compare.planting import checked, compared
from tests.support import parse_model, random_array, relative_error


def voice(speed=1.0, pitch=0.1, loudness=0.5, level=0):
    """A swelling tone, for 1,024 values times the sum of the rounded inputs."""
    return parse_model(
        """g (float[8] x) => (float[1,L] y) {
            wanted = Mul(x, speed)  [lengths] frames = Ceil(wanted)  total = ReduceSum<keepdims=0>(frames)
            count = Mul(total, frame)  [clock] t = Range(zero, count, one)
            phase = Mul(t, pitch)  tone = Sin(phase)  slow = Mul(t, rate)  swell = Sin(slow)
            wave = Mul(tone, swell)  soft = Mul(wave, loudness)  raised = Add(soft, level)
            y = Unsqueeze(raised, first) }""",
        **{name: np.float32(number) for name, number in {"frame": 1024, "zero": 0, "one": 1, "rate": 1e-3}.items()},
        speed=np.float32(speed),
        pitch=np.float32(pitch),
        loudness=np.float32(loudness),
        level=np.float32(level),
        first=np.array([0]),
    )


@pytest.fixture
def words(tmp_path):
    np.save(tmp_path / "x.npy", np.array([2.99, 1.5, 2.5, 3.5, 1.5, 2.5, 1.5, 2.5], "f4"))
    return SampleOptions(inputs=tmp_path / "x.npy")


@pytest.mark.parametrize("compare", [checked, compared])
def test_a_sound_whose_phase_and_length_moved_is_close(compare, words):
    found = compare(voice(), voice(speed=1.01, pitch=0.1005), "loses precision", samples=words)
    assert found.verdict.kind == "close" and found.relative_error < 0.05
    timing = 1 / np.linalg.norm([3, 2, 3, 4, 2, 3, 2, 3])
    assert f"is off by {timing:.1%}. The waves differ" in found.verdict.sentence


@pytest.mark.parametrize("fault", [{"pitch": 0.2}, {"loudness": 0.2}, {"speed": 2}])
def test_another_pitch_loudness_or_speed_is_different(fault, words):
    assert checked(voice(), voice(**fault), "loses precision", samples=words).verdict.kind == "different"


def test_only_lost_precision_excuses_a_phase(words):
    assert checked(voice(), voice(pitch=0.1005), samples=words).verdict.kind == "different"


def test_another_size_is_laid_to_the_values_that_decide_it(words):
    found = checked(voice(level=9), voice(speed=1.01, level=9), "loses precision", samples=words)
    assert found.verdict.sentence.startswith("Differs from clock on: its size depends on the values before it")


def test_scores_and_features_are_no_sound():
    features = random_array(1, 4096) / 64
    features[0, [100, 2000]] = 0.6
    assert not any(map(is_waveform, (features, random_array(1, 32000) + np.linspace(3, -3, 32000, dtype="f4"))))


def test_a_spectrum_shows_a_change_of_loudness_at_its_size():
    wave = random_array(1, 8192)
    assert relative_error(spectrum(wave), spectrum(wave * np.float32(1.1))) == pytest.approx(0.1, rel=1e-3)
