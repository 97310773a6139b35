import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from studio.core.model import save_model
from tests.core.layout.graphs import transformer
from tests.core.model.odd_models import ODD
from tests.support import small_cnn


@pytest.fixture
def cnn(tmp_path):
    return save_model(small_cnn(), tmp_path / "cnn.onnx")[0]


def svg_texts(path):
    return [element.text for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def test_info(studio_command, cnn):
    words = studio_command("info", cnn).out
    assert all(part in words for part in ("float32 1×3×16×16", "5,418", "406 K", "GlobalAveragePool", "ai.onnx 17"))
    data = json.loads(studio_command("info", cnn, "--json").out)
    assert data["inputs"] == [{"name": "x", "dtype": "float32", "shape": [1, 3, 16, 16]}]
    assert (data["file_bytes"], data["multiply_adds"], data["problems"]) == (cnn.stat().st_size, 405_824, [])


def test_info_lists_problems_and_keeps_names_from_steering_the_terminal(studio_command, tmp_path):
    model = ODD["missing value"][0]()
    model.graph.node[0].name = "\x1b[2Jadd"
    (tmp_path / "odd.onnx").write_bytes(model.SerializeToString())
    words = studio_command("info", tmp_path / "odd.onnx").out
    assert "“ghost”, which nothing produces" in words and "\x1b" not in words


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "empty"), (b"<!DOCTYPE html><p>", "web page"), (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS")],
)
def test_an_unusable_file_is_named_for_what_it_is(studio_command, tmp_path, content, words):
    (tmp_path / "model.onnx").write_bytes(content)
    assert words in studio_command("info", tmp_path / "model.onnx", status=2).err


def test_render_needs_no_screen(cnn, tmp_path):
    bare = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "QT_QPA_PLATFORM")}
    script = "import sys, studio.cli; sys.exit(studio.cli.main())"
    subprocess.run([sys.executable, "-c", script, "render", cnn, "-o", tmp_path / "g.png"], env=bare, check=True)
    pixels = np.asarray(Image.open(tmp_path / "g.png").convert("RGB"))
    assert pixels.shape[0] > 1000 and (pixels == (0x35, 0x66, 0xD6)).all(axis=2).mean() > 0.02


def test_render_svg_and_pdf(qapp, studio_command, cnn, tmp_path):
    studio_command("render", cnn, "-o", tmp_path / "g.svg")
    assert {"Conv", "conv2", "32×16×3×3", "1×32×8×8", "logits"} <= set(svg_texts(tmp_path / "g.svg"))
    studio_command("render", cnn, "-o", tmp_path / "g.PDF", "--theme", "dark")
    assert (tmp_path / "g.PDF").read_bytes().count(b"/Type /Page\n") == 1
    assert "png" in studio_command("render", cnn, "-o", tmp_path / "g.gif", status=2).err


def test_a_very_tall_graph_takes_several_pages_and_no_unreadable_png(qapp, studio_command, tmp_path):
    (path,) = save_model(transformer(110), tmp_path / "deep.onnx")
    studio_command("render", path, "-o", tmp_path / "g.svg")
    assert "Softmax" not in svg_texts(tmp_path / "g.svg")
    studio_command("render", path, "-o", tmp_path / "g.pdf", "--groups", "open")
    assert (tmp_path / "g.pdf").read_bytes().count(b"/Type /Page\n") > 1
    assert "SVG or PDF" in studio_command("render", path, "-o", tmp_path / "g.png", "--groups", "open", status=2).err
    assert not (tmp_path / "g.png").exists()
