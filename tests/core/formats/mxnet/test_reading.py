"""The dialects of a symbol, the layouts of a .params file, and whole models."""

import json
import struct
import sys

import numpy as np
import pytest

from studio.core import ConvertOptions, convert
from studio.core.formats import format_named
from studio.core.jobs import StudioError
from tests.core.formats.caffe_mxnet.references import assert_near, read_as_referenced
from tests.core.formats.mxnet.cases import CASES
from tests.core.formats.mxnet.symbols import (
    SMALL_ARRAYS,
    SMALL_NODES,
    document,
    node,
    read,
    variable,
    write_model,
    write_small_model,
)
from tests.support import random_array, run_onnx

FEEDS = {"data": random_array(1, 3, 6, 6)}


def answer(path, **options):
    return run_onnx(read(path, **options).model, FEEDS)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return answer(write_small_model(tmp_path_factory.mktemp("clean")))


def test_every_listed_operator_has_a_case():
    assert set(format_named("mxnet").operators()) - {case.op for case in CASES.values()} == {"CuDNNBatchNorm"}


def test_the_label_is_dropped_and_outputs_have_the_names_of_mxnet(clean, tmp_path):
    assert list(clean) == ["prob_output"]
    assert list(answer(write_small_model(tmp_path), output_names=["pool", "fc_output"])) == ["pool_output", "fc_output"]


def _as_in_0_8(text):
    symbol = json.loads(text.replace('"attrs": {\n        "', '"param": {\n        "'))
    for entry in symbol["nodes"]:
        entry["inputs"] = [source[:2] for source in entry["inputs"][: 3 if entry["op"] == "BatchNorm" else None]]
    return json.dumps({"nodes": symbol["nodes"], "heads": [symbol["heads"][0][:2]]})


SAVED_OTHERWISE = {
    "0.8": _as_in_0_8,
    "0.9": lambda text: text.replace('"attrs"', '"attr"'),
    "python 2": lambda text: text.replace("(2, 2)", "(2L,2L)").replace("True", "1"),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "one line": lambda text: json.dumps(json.loads(text), separators=(",", ":"), sort_keys=True),
    "comments": lambda text: "/* a\nb */ # c\n" + text.replace("\n", ' // "模型\n'),
    "last commas": lambda text: text.replace("\n  ]", ",\n  ]"),
}


@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_symbol_saved_another_way_reads_the_same(way, clean, tmp_path):
    path = write_small_model(tmp_path)
    path.write_bytes(SAVED_OTHERWISE[way](path.read_text()).encode())
    assert_near(answer(path), clean)


HEADERS = {
    "legacy": lambda shape: struct.pack(f"<I{len(shape)}I", len(shape), *shape),
    "v1": lambda shape: struct.pack(f"<II{len(shape)}q", 0xF993FAC8, len(shape), *shape),
    "v2": lambda shape: struct.pack(f"<IiI{len(shape)}q", 0xF993FAC9, 0, len(shape), *shape),
    "v3": lambda shape: struct.pack(f"<IiI{len(shape)}q", 0xF993FACA, 0, len(shape), *shape),
}


@pytest.mark.parametrize(("dtype", "number", "prefix"), [("<f4", 0, "arg:"), ("<f8", 1, ""), ("<f2", 2, "aux:")])
@pytest.mark.parametrize("layout", HEADERS)
def test_each_layout_of_params_reads_the_same(layout, dtype, number, prefix, clean, tmp_path):
    path, count = write_small_model(tmp_path), struct.pack("<Q", len(SMALL_ARRAYS))
    on_gpu = struct.pack("<3i", 2, 1, number)
    arrays = [HEADERS[layout](x.shape) + on_gpu + x.astype(dtype).tobytes() for x in SMALL_ARRAYS.values()]
    names = [struct.pack("<Q", len(prefix + name)) + (prefix + name).encode() for name in SMALL_ARRAYS]
    (tmp_path / "net-0000.params").write_bytes(b"".join([struct.pack("<2Q", 0x112, 0), count, *arrays, count, *names]))
    assert_near(answer(path), clean)


def test_the_size_is_asked_for_where_the_symbol_has_none(tmp_path):
    with pytest.raises(StudioError, match="does not give the size of the input 'data'"):
        read(write_model(tmp_path, [variable("data"), *SMALL_NODES[1:]], SMALL_ARRAYS))


def test_the_size_that_is_proposed_is_no_smaller_than_a_pool_s_window(tmp_path):
    pool = node("Pooling", "pool", 0, kernel=(250, 250), stride=(250, 250))
    with pytest.raises(StudioError, match="--input data=1x3x299x299"):
        read(write_model(tmp_path, [variable("data"), pool], SMALL_ARRAYS))


def test_every_unsupported_operator_is_listed(tmp_path):
    nodes = [*SMALL_NODES, node("Custom", "own", 13), node("GridGenerator", "grid", 14)]
    with pytest.raises(StudioError, match=r"own \(Custom\); grid \(GridGenerator\).*--output prob_output"):
        read(write_model(tmp_path, nodes, SMALL_ARRAYS))


def test_a_missing_array_is_named(tmp_path):
    with pytest.raises(StudioError, match="no array called 'fc_bias'"):
        read(write_model(tmp_path, SMALL_NODES, {name: x for name, x in SMALL_ARRAYS.items() if name != "fc_bias"}))


def test_symbol_alone_opens_for_viewing(tmp_path):
    (tmp_path / "net-symbol.json").write_text(json.dumps(document(SMALL_NODES)))
    loaded = read(tmp_path / "net-symbol.json")
    assert loaded.reading.notes[0].startswith("No weights") and loaded.model.graph.outputs[0].shape == [1, 3]


def test_without_mxnet_the_conversion_is_not_checked(clean, tmp_path):
    outcome = convert(ConvertOptions(source=write_small_model(tmp_path), out=tmp_path / "out.onnx"))
    assert outcome.verdict.kind == "not checked" and "no MXNet" in str(outcome.verdict)
    np.testing.assert_array_equal(run_onnx(tmp_path / "out.onnx", FEEDS)["prob_output"], clean["prob_output"])


def test_with_mxnet_the_conversion_is_checked_in_it(mxnet_python, tmp_path):
    verdict = convert(ConvertOptions(source=write_small_model(tmp_path), mxnet_python=mxnet_python)).verdict
    assert verdict.kind == "same" and "MXNet 1.9.1 ran" in str(verdict)


def test_a_python_without_mxnet_is_refused(tmp_path):
    with pytest.raises(StudioError, match=r"has no MXNet.*mxnet==1\.9\.1"):
        read(write_small_model(tmp_path), mxnet_python=sys.executable)


@pytest.mark.parametrize("name", ["lffd_plate_small", "mobileface_v1", "mtcnn_det1", "mtcnn_det2", "mtcnn_det3"])
def test_trained_model_gives_the_reference(name, corpus):
    loaded, feeds, expected = read_as_referenced(read, next((corpus / "mxnet" / name).glob("*.params")))
    assert_near(run_onnx(loaded.model, feeds), expected)


def test_detector_without_weights_has_all_its_shapes(corpus):
    graph = read(next((corpus / "mxnet" / "mobilefacedet_yolo_noweights").glob("*.json"))).model.graph
    assert [value.shape[-1] for value in graph.outputs] == [1, 1, 4]


@pytest.mark.parametrize(("key", "word"), [("pooling_convention", "FULL"), ("global_pool", "yes")])
def test_a_word_that_mxnet_refuses_is_not_taken_for_the_default(key, word, tmp_path):
    nodes = [variable("data", (1, 1, 5, 5)), node("Pooling", "pool", 0, kernel=(2, 2), **{key: word})]
    with pytest.raises(StudioError, match=f"{key} should be .*, not '{word}'"):
        read(write_model(tmp_path, nodes, {}))
