"""A damaged file converts or is refused in our words, quickly and in little memory."""

import os
import random
import struct

import pytest

from studio.core.formats.tflite.options import TFLiteOptions
from studio.core.formats.tflite.reading import propose
from studio.core.jobs import StudioError
from tests.core.formats.tflite.cases import CASES
from tests.core.formats.tflite.nets import Net, classifier, converted, fed, ints

ROUNDS = 100 * int(os.environ.get("MODEL_STUDIO_FUZZ_ROUNDS", "1"))
KINDS = ["CONV_2D, int8", "WHILE", "UNIDIRECTIONAL_SEQUENCE_LSTM", "TFLite_Detection_PostProcess", "SPLIT_V"]
NUMBERS = (0, 1, 2, 3, 5, -1, -2, 255, 1 << 16, 1 << 24, (1 << 31) - 1, -(1 << 31))


def mutated(whole, rng):
    data = bytearray(whole)
    if rng.random() < 0.05:
        return data[: rng.randrange(len(data))]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) - 4)
        if rng.random() < 0.5:
            data[at] = rng.randrange(256)
        else:
            struct.pack_into("<i", data, at & ~3, rng.choice(NUMBERS))
    return data


@pytest.mark.timeout(ROUNDS)
@pytest.mark.parametrize("seed", range(1 + len(KINDS)), ids=["classifier", *KINDS])
def test_seeded_mutations(seed, capped_memory, tmp_path):
    net, path, rng, refused = Net() if seed else classifier(), tmp_path / "net.tflite", random.Random(seed), 0
    if seed:
        CASES[KINDS[seed - 1]](net)
    whole = net.save(path).read_bytes()
    for _ in range(ROUNDS):
        path.write_bytes(mutated(whole, rng))
        try:
            propose(path, TFLiteOptions())
            converted(path)
        except StudioError as error:
            assert error.advice and "MemoryError" not in error.details
            refused += 1
    assert 0 < refused < ROUNDS


def test_half_a_download(tmp_path):
    path = classifier().save(tmp_path / "net.tflite")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(StudioError, match=r"net\.tflite is damaged or cut short"):
        converted(path)


def test_a_shape_of_thousands_of_axes(tmp_path):
    net = classifier()
    net.graph.tensors[0].shape = [1] * 5000
    with pytest.raises(StudioError, match="is damaged"):
        converted(net.save(tmp_path / "net.tflite"))


def test_a_loop_that_is_its_own_body(tmp_path):
    CASES["WHILE"](net := Net())
    net.graph.operators[-1].builtinOptions.bodySubgraphIndex = 0
    with pytest.raises(StudioError, match="inside one another"):
        converted(net.save(tmp_path / "net.tflite"))


def test_an_order_of_axes_that_names_one_twice(tmp_path):
    net = Net()
    net.op("TRANSPOSE", fed(2, 3, 4), ints(0, 0, 1, 2))
    with pytest.raises(StudioError, match="TRANSPOSE operator"):
        converted(net.save(tmp_path / "net.tflite"))
