"""Sound files become a model's inputs, or are refused clearly."""

import io

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from studio.core.data import InputHints, SampleOptions, load_samples
from studio.core.data.audio import reading
from studio.core.data.audio.record import SoundFeatures
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec

WAVEFORM = [TensorSpec("x", (1, "samples"))]


def tone(hertz, rate, seconds=0.5):
    return 0.4 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def loaded(path, inputs=WAVEFORM, record=None, **options):
    return load_samples(path, inputs, None, SampleOptions(**options), InputHints(sound=record))


@pytest.fixture
def beep(tmp_path):
    soundfile.write(tmp_path / "beep.wav", tone(440, 16000), 16000, "FLOAT")
    return tmp_path / "beep.wav"


@pytest.mark.parametrize("name", ["a.wav", "a.FLAC", "a.ogg", "模型.mp3", "a.aiff"])
def test_every_kind_is_mixed_to_mono_and_resampled(tmp_path, name):
    soundfile.write(tmp_path / name, np.stack([2 * tone(440, 44100), tone(0, 44100)], 1), 44100)
    sample = loaded(tmp_path / name, sound_rate=16000)[0]
    assert sample.sound == tmp_path / name
    assert np.abs(sample.feeds["x"][0, 400:7600] - tone(440, 16000)[400:7600]).mean() < 0.01


def test_resampling_does_not_alias(tmp_path):
    soundfile.write(tmp_path / "high.wav", tone(10000, 48000), 48000, "FLOAT")
    assert np.abs(loaded(tmp_path / "high.wav", sound_rate=16000)[0].feeds["x"][0, 500:-500]).max() < 1e-4


def test_a_fixed_length_is_padded_or_cut_and_the_other_inputs_follow(beep):
    inputs = [
        TensorSpec("attention_mask", (1, 9000), "int64"),
        TensorSpec("x", (2, 1, 9000)),
        TensorSpec("sr", (), "int64"),
        TensorSpec("length", (1,), "int32"),
    ]
    feeds = loaded(beep, inputs, SoundFeatures())[0].feeds
    np.testing.assert_allclose(feeds["x"][1, 0], np.pad(tone(440, 16000), (0, 1000)), atol=1e-6)
    assert (feeds["attention_mask"].sum(), feeds["sr"], feeds["length"][0]) == (8000, 16000, 8000)
    short = loaded(beep, [TensorSpec("x", (4000,), "int16")], SoundFeatures())
    np.testing.assert_allclose(short[0].feeds["x"], tone(440, 16000)[:4000] * 32768, atol=1)
    assert "only the first 0.25 s" in short.notes[0]


def test_the_bands_are_found_on_either_axis(beep):
    options = {"sound_features": "log-mel", "sound_bands": 40, "sound_hop": 20, "sound_normalization": "1, 2"}
    first = loaded(beep, [TensorSpec("x", ("N", 40, 30))], **options)[0].feeds["x"]
    last = loaded(beep, [TensorSpec("x", (1, 30, 40, 1))], **options)[0].feeds["x"]
    assert np.array_equal(first[0].T, last[0, ..., 0])


def test_whisper_is_known_by_its_input(beep):
    inputs = [TensorSpec("input_features", ("batch", 80, 3000))]
    assert np.array_equal(
        *(loaded(beep, inputs, sound_features=kind)[0].feeds["input_features"] for kind in (None, "whisper"))
    )


@pytest.mark.parametrize(
    ("spec", "options", "words"),
    [
        (TensorSpec("x", (1, 16000)), {}, "--sound_rate 16000"),
        (TensorSpec("x", (1, 49, 10, 1)), {}, "does not say which features"),
        (TensorSpec("x", (1, 49, 10, 1)), {"sound_rate": 8000}, "cannot hold"),
        (TensorSpec("x", (1, 49, 10)), {"sound_features": "fbank", "sound_bands": 80}, "cannot hold"),
        (TensorSpec("x", (1, 3, 64, 64)), {"sound_features": "log-mel"}, "does not take a sound"),
        (TensorSpec("ids", (1, 16), "int64"), {}, "does not take a sound"),
        (TensorSpec("x", (1, 16000)), {"sound_normalization": "1"}, "two numbers"),
    ],
)
def test_features_are_never_guessed(beep, spec, options, words):
    with pytest.raises(StudioError, match=words):
        loaded(beep, [spec], **options)[0]


def test_files_that_cannot_be_used(beep, tmp_path, monkeypatch):
    (tmp_path / "memo.m4a").write_bytes(b"\0\0\0 ftypM4A ")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 16000)
    for name, words in (("memo.m4a", "cannot be read"), ("empty.wav", "holds no sound")):
        with pytest.raises(StudioError, match=words):
            loaded(tmp_path / name, sound_rate=16000)[0]
    samples = loaded(tmp_path, sound_rate=16000)
    assert [sample.name for sample in samples] == ["beep.wav"] and "empty.wav" in samples.notes[0]
    monkeypatch.setattr(reading, "MAX_SECONDS", 0.25)
    with pytest.raises(StudioError, match="minutes long"):
        samples[0]


@settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["WAV", "FLAC", "OGG"]), st.integers(0, 60), st.binary(min_size=1, max_size=4), st.integers(0, 999)
)
def test_a_damaged_file_is_read_or_refused(tmp_path, kind, at, damage, cut):
    soundfile.write(content := io.BytesIO(), tone(440, 8000, 0.1), 8000, format=kind)
    data = content.getvalue()
    (tmp_path / "a.wav").write_bytes((data[:at] + damage + data[at + len(damage) :])[: len(data) - cut])
    try:
        feed = loaded(tmp_path / "a.wav", sound_rate=16000)[0].feeds["x"]
    except StudioError as error:
        assert "a.wav" in error.message
    else:
        assert np.isfinite(feed).all()
