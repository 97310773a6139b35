"""What is written for SemiDrive's compiler, and the hand-off to a stand-in for it."""

import configparser
import json
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

from studio.core.data import Preprocessing, set_preprocessing
from studio.core.model import save_model
from tests.core.backends.library.libraries import calls_of, stand_in, write_pictures
from tests.support import parse_model, random_array, run_onnx, small_cnn

# Like the real tool, it reads the model JSON's cfg from the folder in which it is run.
SDNN_BUILD = """
words = sys.argv[1:]
def after(flag): return [words[at + 1] for at, word in enumerate(words) if word == flag]
folder = pathlib.Path(after("--save")[0], "{}-{}_{}".format(*after("--host"), *after("--os"), *after("--accelerator")))
folder.mkdir(parents=True)
for file in after("--file"):
    content = json.load(open(file))
    assert all(map(os.path.isfile, [*content["model"]["path"], content.get("cfg", file)]))
    (folder / (content["model"]["name"] + ".so")).write_text("the vendor's")
    print("====== built", file)
"""
needs_scripts = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a script")


def known_cnn():
    set_preprocessing(model := small_cnn(), Preprocessing())
    return model


@pytest.fixture(autouse=True)
def _inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SDNN_BUILD", raising=False)
    save_model(known_cnn(), tmp_path / "net.onnx")
    write_pictures(tmp_path / "pictures")


def cfg_in(folder):
    parser = configparser.ConfigParser()
    parser.read(folder / "net.cfg")
    return {key: value for section in parser.values() for key, value in section.items()}


def test_without_the_compiler_all_that_it_needs_is_written(studio_command, tmp_path):
    flags = ["-a", "slimai", "-qb", "auto", "--samples", "pictures", "--domain", "detection", "-c", "bgr"]
    printed = studio_command("build", "-f", "net.onnx", *flags).out
    assert "No library was written" in printed and "licensed compiler" in printed
    assert not list(tmp_path.rglob("*.so"))
    folder = tmp_path / "models" / "aarch64-linux_slimai" / "sdnn"
    assert [entry.version for entry in onnx.load(folder / "net.onnx").opset_import] == [11]
    feeds = {"x": random_array(1, 3, 16, 16)}
    np.testing.assert_allclose(
        *(run_onnx(path / "net.onnx", feeds)["logits"] for path in (folder, tmp_path)), atol=1e-5
    )
    described = {"name": "net", "channel_order": "BGR", "domain": "Detection", "mean": [0] * 3, "std": [255] * 3}
    assert json.loads((folder / "net.json").read_text()) == {
        "model": {"path": ["net.onnx"], **described},
        "cfg": "net.cfg",
    }
    cfg = cfg_in(folder)
    assert (cfg["class"], cfg["stddev"], cfg["accuracy_level"]) == ("Detection", "255.0,255.0,255.0", "0,1,2,3,4")
    count, *lines = (folder / cfg["image_dir"] / cfg["validation_set"]).read_text().splitlines()
    assert (count, cfg["validation_count"], [line.split()[1] for line in lines]) == ("6", "6", list("000111"))
    written = Image.open(folder / cfg["image_dir"] / lines[0].split()[0])
    resized = Image.open(tmp_path / "pictures" / "dark" / "shot.0.png").resize((16, 16), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(written, resized)


def test_the_users_cfg_is_passed_on(studio_command, tmp_path):
    (tmp_path / "pictures" / "list.txt").write_text("1\ndark/shot.0.png 0\n")
    text = "[PATH]\r\nimage_dir=pictures\r\n[dataset]\r\ncalibration_set=list.txt\r\n"
    text += "[quantization]\r\naccuracy_level=1\r\nbeta=2"
    (tmp_path / "mine.cfg").write_text(text)
    studio_command("build", "-f", "net.onnx", "-a", "slimai", "--cfg", "mine.cfg", "--no-check")
    cfg = cfg_in(tmp_path / "models" / "aarch64-linux_slimai" / "sdnn")
    assert (cfg["image_dir"], cfg["accuracy_level"], cfg["beta"]) == (str(tmp_path / "pictures"), "1", "2")


def test_arrays_become_bytes_that_give_them_back(studio_command, tmp_path):
    model = parse_model("g (float[1,6] x) => (float[1,2] y) { y = MatMul(x, w) }", w=random_array(6, 2))
    save_model(model, tmp_path / "net.onnx")
    np.save("x.npy", sample := random_array(1, 6))
    studio_command("build", "-f", "net.onnx", "-a", "slimai", "--samples", "x.npy", "--no-check")
    folder = tmp_path / "models" / "aarch64-linux_slimai" / "sdnn"
    cfg, stored = cfg_in(folder), np.load(folder / "net_samples" / "sample_0000.npy")
    assert (cfg["input_data_layout"], stored.dtype) == ("NonImage", np.uint8)
    np.testing.assert_allclose((stored - float(cfg["mean"])) / float(cfg["stddev"]), sample, atol=np.ptp(sample) / 500)


def test_limits(studio_command, tmp_path):
    model = parse_model("g (float[1,2,2,2,2] a, float[1] b) => (float[1,2,2,2,2] y) { y = Add(a, b) }")
    save_model(model, tmp_path / "big.onnx")
    message = studio_command("build", "-f", "big.onnx", "-a", "slimai", status=2).err
    assert "2 inputs" in message and "y has 5 dimensions" in message
    files = [word for index in range(9) for word in ("-f", save_model(model, tmp_path / f"m{index}.onnx")[0])]
    assert "8 models at most" in studio_command("build", *files, "-a", "slimai", status=2).err
    assert not (tmp_path / "models").exists()


def test_emulation_without_the_compiler_is_an_estimate(studio_command, tmp_path):
    flags = ["-f", "net.onnx", "-a", "slimai", "--host", "x86_64", "-e"]
    assert "needs samples" in studio_command("build", *flags, status=2).err
    assert "This is an estimate" in studio_command("build", *flags, "--samples", "pictures").out
    listing = tmp_path / "models" / "x86_64-linux_slimai" / "sdnn" / "net.similarity.txt"
    cosines = [float(line.split()[0]) for line in listing.read_text().splitlines() if not line.startswith("#")]
    assert len(cosines) >= 3 and 0.99 < min(cosines) < 1


@needs_scripts
def test_hand_off(studio_command, tmp_path):
    program = stand_in(tmp_path / "vendor tools" / "sdnn_build", SDNN_BUILD)
    save_model(known_cnn(), tmp_path / "other.onnx")
    flags = ["-f", "net.onnx", "-f", "other.onnx", "-a", "slimai", "--os", "qnx", "--sdnn_build", program, "--no-check"]
    assert "needs samples" in studio_command("build", *flags, status=2).err
    printed = studio_command("build", *flags, "--samples", "pictures", "-m", "separate", "-b", "-l", 2).out
    assert "====== built other.json" in printed and "Not checked here" in printed
    expected = (
        "--file net.json --file other.json --host aarch64 --os qnx --accelerator slimai --opt_level 2 --save built"
    )
    assert calls_of(program) == [[*expected.split(), "--elf_mode", "separate", "--elf_build_off"]]
    assert (tmp_path / "models" / "aarch64-qnx_slimai" / "other.so").read_text() == "the vendor's"


@needs_scripts
def test_hand_off_for_the_gpu_and_its_failure(studio_command, tmp_path, monkeypatch):
    flags = ["-f", "net.onnx", "-a", "gpu", "--hand-off", "--no-check"]
    assert "No sdnn_build is set" in studio_command("build", *flags, status=2).err
    monkeypatch.setenv("SDNN_BUILD", str(stand_in(tmp_path / "broken", "sys.exit('no licence server')")))
    assert "no licence server" in studio_command("build", *flags, status=2).err
    assert not list(tmp_path.rglob("*.so"))
    monkeypatch.setenv("SDNN_BUILD", str(stand_in(tmp_path / "sdnn_build", SDNN_BUILD)))
    studio_command("build", *flags)
    assert (tmp_path / "models" / "aarch64-linux_gpu" / "net.so").is_file()
