"""Seeded damage to each of the four kinds of file gives a model or a message, never a traceback."""

import contextlib
import os
import random
import re

import pytest

from studio.core.formats.loading import load
from studio.core.jobs import StudioError
from tests.core.formats.caffe.cases import CASES as CAFFE_CASES
from tests.core.formats.caffe.nets import write_small_net
from tests.core.formats.mxnet.cases import CASES as MXNET_CASES
from tests.core.formats.mxnet.symbols import write_small_model

ROUNDS = int(os.environ.get("MODEL_STUDIO_FUZZ_ROUNDS", "1"))
NUMBERS = [*b"0 -1 -7 1 5 0.5 99999 2000000000 1e39 nan Infinity".split(), b"9" * 30, b""]
WORDS = [b"{", b"}", b"[", b"]", b'"', b"null", b"true", b"{}", b"[]", b'""', b"\xff", b"\\", b"", b"bottom", b"top"]


def with_other_number(data, rng):
    found = rng.choice(list(re.finditer(rb"(?<![\w.])\d+", data)))
    return data[: found.start()] + rng.choice(NUMBERS) + data[found.end() :]


def with_other_word(data, rng):
    words = list(re.finditer(rb'"[^"]*"|\w+|\S', data))
    found = rng.choice(words)
    return data[: found.start()] + rng.choice([rng.choice(WORDS), rng.choice(words)[0]]) + data[found.end() :]


def with_other_bytes(data, rng):
    """Mostly near the ends, where the structure is."""
    at = rng.choice([rng.randrange(100), len(data) - 1 - rng.randrange(100), rng.randrange(len(data))])
    patch = rng.choice([b"\0", b"\xff", b"\xff" * 8, b"\x7f", rng.randbytes(1), rng.randbytes(4)])
    return data[:at] + patch + data[at + len(patch) :]


def cut_short(data, rng):
    return data[: rng.randrange(len(data))]


pytestmark = [pytest.mark.usefixtures("capped_memory"), pytest.mark.timeout(120 * ROUNDS)]


def read_damaged(path, ways, count):
    clean, refused = path.read_bytes(), 0
    for seed in range(count):
        rng = random.Random(f"{seed} {len(clean)}")
        path.write_bytes(rng.choice(ways)(clean, rng))
        try:
            load(path)
        except StudioError as error:
            assert error.advice and "MemoryError" not in error.details, (error, path.read_bytes()[:3000])
            refused += 1
    return refused


@pytest.mark.parametrize("name", ["net.prototxt", "net.caffemodel", "net-symbol.json", "net-0000.params"])
def test_damaged_file(name, tmp_path):
    write_small_net(tmp_path)
    write_small_model(tmp_path)
    in_text = [with_other_number, with_other_word] * 2 if name.endswith(("txt", "json")) else [with_other_bytes]
    assert read_damaged(tmp_path / name, [with_other_bytes, cut_short, *in_text], 80 * ROUNDS) > 20


@pytest.mark.parametrize("weights", ["with weights", "without"])
@pytest.mark.parametrize("cases", [CAFFE_CASES, MXNET_CASES], ids=["caffe", "mxnet"])
def test_wild_settings_in_every_layer(cases, weights, tmp_path):
    refused = 0
    for case in cases.values():
        case.write(tmp_path)
        for name in ("net.caffemodel", "net-0000.params") if weights == "without" else ():
            with contextlib.suppress(FileNotFoundError):
                (tmp_path / name).unlink()
        path = tmp_path / ("net.prototxt" if cases is CAFFE_CASES else "net-symbol.json")
        refused += read_damaged(path, [with_other_number], ROUNDS)
    assert refused > 10


@pytest.mark.parametrize(
    ("case", "setting"),
    [
        *((CAFFE_CASES["deconv filled"], setting) for setting in ("num_output", "kernel_size")),
        *((CAFFE_CASES["detection"], setting) for setting in ("num_classes", "keep_top_k")),
        (CAFFE_CASES["reshape some axes"], "axis"),
        (CAFFE_CASES["upsample by a mask"], "scale"),
        (MXNET_CASES["adaptive pool"], "output_size"),
        (MXNET_CASES["repeat"], "repeats"),
    ],
)
def test_a_vast_setting_is_refused_before_memory_is_taken(case, setting, tmp_path):
    case.write(tmp_path)
    path = next(path for path in tmp_path.iterdir() if path.suffix in (".prototxt", ".json"))
    path.write_text(re.sub(rf'(\b{setting}"?: "?\(?)-?\d+', r"\g<1>2000000000", path.read_text()))
    with pytest.raises(StudioError) as raised:
        load(path)
    assert "MemoryError" not in raised.value.details
