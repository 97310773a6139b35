"""A damaged file converts or is refused in our words, quickly and in little memory."""

import pytest

from studio.core.jobs import StudioError, worker
from tests.core.formats.tflite.cases import CASES
from tests.core.formats.tflite.nets import Net, classifier, converted

KINDS = ["CONV_2D, int8", "WHILE", "UNIDIRECTIONAL_SEQUENCE_LSTM", "TFLite_Detection_PostProcess", "SPLIT_V"]


def test_seeded_mutations(tmp_path):
    paths = [classifier().save(tmp_path / "classifier.tflite")]
    for title in KINDS:
        CASES[title](net := Net())
        paths.append(net.save(tmp_path / f"{len(paths)}.tflite"))
    with worker("Fuzzing", reuse=False) as process:
        counts, faults = process.call("tests.core.formats.tflite.fuzzing:fuzz", paths, tmp_path, 100)
    assert not faults and counts["refused"] > 100 and counts["converted"] > 100


def test_half_a_download(tmp_path):
    path = classifier().save(tmp_path / "net.tflite")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(StudioError, match=r"net\.tflite is damaged or cut short"):
        converted(path)


def test_a_loop_that_is_its_own_body(tmp_path):
    CASES["WHILE"](net := Net())
    net.graph.operators[-1].builtinOptions.bodySubgraphIndex = 0
    with pytest.raises(StudioError, match="inside one another"):
        converted(net.save(tmp_path / "net.tflite"))
