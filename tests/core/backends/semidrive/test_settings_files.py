"""The model JSON and the cfg, as people save them."""

import json
import random
import re
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from studio.core.backends.semidrive.cfg import read_cfg
from studio.core.backends.semidrive.model_json import is_model_json, read_model_json, write_model_json
from studio.core.jobs import StudioError
from studio.core.model import save_model
from studio.core.workflows.build_plan import BuildOptions, BuildSettings, plan
from tests.core.backends.library.libraries import write_pictures
from tests.support import small_cnn

MODEL_JSON = """{
    "model": {"path": ["nets/a-b.onnx"], "type": "onnx", "channel_order": "BGR", "domain": "Detection",
              "mean": [1.5, 2, 3], "std": [4, 5, 6], "output_layout": "NHWC"},
    "quant": {"bit": "16bit"},
    "metric": {"method": "TopK", "params": [5]}
}"""
CFG = """[path]
image_dir = pictures

[network]
class = Segmentation
input_data_layout = NCHW
channel_order = RGB
mean = 10.5,20,30
stddev = 50,50,50

[dataset]
calibration_set = list.txt
calibration_count = 2

[quantization]
accuracy_level = 0,3
range = 96:99:1
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    save_model(small_cnn(), folder / "nets" / "a-b.onnx")
    (folder / "model.json").write_text(MODEL_JSON)
    (folder / "q.cfg").write_text(CFG)
    write_pictures(folder / "pictures")
    (folder / "pictures" / "list.txt").write_text("3\ndark/shot.0.png 0\nlight/shot.0.png  1\ndark/shot.1.png 0\n")
    return folder


def saved(folder, name, text):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


def test_model_json(folder):
    (request,) = plan(BuildOptions(files=[folder / "model.json"], domain="Classification"))
    settings = request.settings
    assert (request.model.path, request.name) == (folder / "nets" / "a-b.onnx", "a_b")
    assert (settings.domain, settings.channel_order, settings.quant_bit) == ("Classification", "BGR", "16bit")
    assert (settings.merged_over(None).mean, settings.std) == ((1.5, 2, 3), (4, 5, 6))
    assert settings.output_layout == "NHWC"
    assert request.carried == {"metric": {"method": "TopK", "params": [5]}}
    assert (folder / "model.json").read_text() == MODEL_JSON


def test_flags_win_over_the_cfg_and_that_over_the_json(folder):
    path = saved(folder, "with_cfg.json", json.dumps(json.loads(MODEL_JSON) | {"cfg": "q.cfg"}))
    settings = plan(BuildOptions(files=[path], std="7"))[0].settings
    assert (settings.domain, settings.channel_order, settings.quant_bit) == ("Segmentation", "RGB", "auto")
    assert (settings.merged_over(None).mean, settings.std) == ((10.5, 20, 30), (7,))


def retyped(text, words, data):
    """With other line ends, spacing and letter case, and perhaps a byte-order mark."""
    for word in words:
        text = text.replace(word, data.draw(st.sampled_from([word, word.upper(), word.lower(), word.title()])))
    for old, choices in ((" = ", ["=", "\t=  ", " : "]), (",", [",", " , "]), ("\n", ["\n", "\r\n", "\r", " \n\n\t"])):
        text = text.replace(old, data.draw(st.sampled_from(choices)))
    return data.draw(st.sampled_from(["", "\ufeff"])) + text


@given(st.data())
def test_retyped_model_json(folder, data):
    words = ['"model"', '"path"', '"onnx"', "BGR", "Detection", "channel_order", "16bit", "quant", "NHWC"]
    text = retyped(MODEL_JSON, words, data).replace("nets/", data.draw(st.sampled_from(["nets/", "nets\\\\"])))
    path = saved(folder, "retyped.JSON", text)
    assert is_model_json(path)
    assert read_model_json(path, BuildSettings) == read_model_json(folder / "model.json", BuildSettings)


@given(st.data())
def test_retyped_cfg(folder, data):
    title = data.draw(st.sampled_from(["", "My settings\n", "# mean = 1\n"]))
    comment = data.draw(st.sampled_from(["", " # best", " ; best"]))
    words = ["[network]", "class", "Segmentation", "NCHW", "RGB", "stddev", "accuracy_level"]
    read = read_cfg(saved(folder, "retyped.cfg", retyped(title + CFG.replace("= 0,3", f"= 0,3{comment}"), words, data)))
    clean = read_cfg(folder / "q.cfg")
    assert BuildSettings(**read.values()).merged_over(None) == BuildSettings(**clean.values()).merged_over(None)
    assert (read.values()["domain"], read.quant_bit, read.entries["range"]) == ("Segmentation", "auto", "96:99:1")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"16bit"}', '"16bit",}', "line 4"),
        ('"channel_order"', '"chanel_order"', "Did you mean channel_order"),
        ('"quant"', '"build": {"version": 2}, "quant"', "gives the version 2"),
        ('"BGR"', '"GBR"', "Channel order"),
        ('["nets/a-b.onnx"]', "[]", "does not name a model"),
        ("a-b.onnx", "gone.onnx", "gone.onnx"),
        ('"quant": {', '"Model": {"path": "x"}, "quant": {', "two different values"),
        ('"quant"', '"build": {"arch": "evil.py:net"}, "quant"', "would run a program"),
    ],
)
def test_faulty_model_json(folder, old, new, message):
    with pytest.raises(StudioError, match=message):
        plan(BuildOptions(files=[saved(folder, "faulty.json", MODEL_JSON.replace(old, new))]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CFG.replace("10.5,20,30", "10,5; 20,0; 30,0"), "mean cannot be"),
        (CFG.replace("= 0,3", "= 7"), "level from 0 to 4"),
        (CFG.replace("stddev", "std_dev"), "Did you mean stddev"),
        (CFG.replace("NCHW", "CHW"), "NCHW or NHWC"),
        (CFG.replace("class =", "class"), "not a setting"),
        (CFG + "mean = 1\n", "two different values"),
        (b"\0\1", "not a text file"),
        ("", "no quantization settings"),
    ],
)
def test_faulty_cfg(folder, text, message):
    with pytest.raises(StudioError, match=message):
        read_cfg(saved(folder, "faulty.cfg", text))


JUNK = [
    *("", " ", "\n", "\0", "\\", '"', "[", "]", "{", "}", ",", ":", "=", "#", "%(x)s", "~nobody", "../x", "*/", "é"),
    *(
        "null",
        "true",
        "-1",
        "0",
        "1e999",
        "NaN",
        "9" * 5000,
        "[]",
        "{}",
        "[[1]]",
        '"x"',
        '{"a": 1}',
        '"\\ud800"',
        '"."',
    ),
    *("[" * 5000, "a" * 5000, "a" * 300, '"' + "a" * 300 + '.npy"', "a " * 50_000, "1," * 50_000, "²", "\x85"),
]
WITH_BUILD = json.loads(MODEL_JSON) | {
    "cfg": "q.cfg",
    "build": {"version": 1, "opt_level": 2, "input_shapes": ["x=1x3x8x8"], "save": "out", "samples": "pictures"},
}


@pytest.mark.parametrize(
    ("name", "text"),
    [("fuzzed.json", json.dumps(WITH_BUILD)), ("fuzzed.cfg", CFG), ("pictures/fuzzed.txt", "1\ndark/shot.0.png 0\n")],
    ids=["model JSON", "cfg", "list"],
)
def test_damaged_files_are_read_or_refused(folder, name, text, capped_memory):
    chance, refused = random.Random(0), 0
    words = re.findall(r'"[^"]*"|\[[^[\]]*\]|[\w.]+|\W', text)
    listing = saved(folder, "listing.cfg", CFG.replace("list.txt", "fuzzed.txt"))
    for _ in range(500):
        changed = list(words)
        for _ in range(chance.randint(1, 2)):
            changed[chance.choice([at for at, word in enumerate(words) if word.strip(" ,:")])] = chance.choice(JUNK)
        path, started = saved(folder, name, "".join(changed)), time.process_time()
        try:
            if name.endswith(".json"):
                assert all(request.settings and request.name for request in plan(BuildOptions(files=[path])))
            else:
                cfg = read_cfg(path if name.endswith(".cfg") else listing)
                assert BuildSettings(**cfg.values()) and (cfg.calibration_samples() or path).is_file()
        except (StudioError, OSError):  # both become a message
            refused += 1
        assert time.process_time() - started < 5
    assert 100 < refused < 500


def test_calibration_list(folder):
    listed = read_cfg(folder / "q.cfg").calibration_samples().read_text().splitlines()
    assert listed == [str(folder / "pictures" / kind / "shot.0.png") for kind in ("dark", "light")]


def test_calibration_arrays_hold_plain_pixels(folder):
    np.save(folder / "pictures" / "raw.npy", np.full((3, 2, 2), 110, "u1"))
    saved(folder, "pictures/arrays.txt", "1\nraw.npy 4\n")
    listed = read_cfg(saved(folder, "arrays.cfg", CFG.replace("list.txt", "arrays.txt"))).calibration_samples()
    np.testing.assert_allclose(np.load(listed.read_text().strip())[:, 0, 0], [1.99, 1.8, 1.6], rtol=1e-6)


def test_settings_come_back_from_a_moved_folder(tmp_path):
    settings = {"host": "x86_64", "opt_level": 2, "quant_bit": "8bit", "std": (2.0,), "input_shapes": ["x=1x3x8x8"]}
    given = BuildSettings(**settings, mean="1, 2, 3", samples=str(tmp_path / "a" / "pictures"))
    write_model_json(tmp_path / "a" / "net.json", [tmp_path / "a" / "net.onnx"], given, {})
    moved = (tmp_path / "a").rename(tmp_path / "b")
    content = json.loads((moved / "net.json").read_text())
    assert (content["model"], content["quant"]) == (
        {"path": ["net.onnx"], "mean": [1, 2, 3], "std": [2]},
        {"bit": "8bit"},
    )
    read = read_model_json(moved / "net.json", BuildSettings)
    assert BuildSettings(**read.values) == BuildSettings(
        **settings, mean="1.0, 2.0, 3.0", samples=str(moved / "pictures")
    )


def test_an_mxnet_symbol_is_no_model_json(folder):
    assert not is_model_json(saved(folder, "model-symbol.json", '{"nodes": [], "arg_nodes": [], "heads": []}'))


def test_weights_are_not_paired_with_a_model_of_another_format(corpus):
    files = [corpus / "caffe" / "lenet" / "lenet_iter_10000.caffemodel", corpus / "onnx" / "mnist_cntk" / "mnist.onnx"]
    assert [request.model.format.name for request in plan(BuildOptions(files=files))] == ["caffe", "onnx"]


def test_two_models_with_one_name(folder):
    other = save_model(small_cnn(), folder / "A_b.onnx")[0]
    with pytest.raises(StudioError, match="both be built as"):
        plan(BuildOptions(files=[folder / "model.json", other]))


def test_the_two_files_of_a_model_are_one_build(corpus):
    lenet, det1 = corpus / "caffe" / "lenet", corpus / "mxnet" / "mtcnn_det1"
    files = [lenet / "lenet.prototxt", lenet / "lenet_iter_10000.caffemodel", det1 / "det1-symbol.json"]
    requests = plan(BuildOptions(files=[*files, corpus / "onnx" / "mnist_cntk" / "mnist.onnx"]))
    assert [request.model.format.name for request in requests] == ["caffe", "mxnet", "onnx"]
    assert requests[0].name == "lenet_iter_10000"
