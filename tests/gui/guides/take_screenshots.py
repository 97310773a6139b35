"""Does the manual's five guides by mouse, and retakes its pictures. It is not part of the usual run.

    QT_QPA_PLATFORM=xcb xvfb-run -s "-screen 0 1280x720x24" python -m pytest tests/gui/guides/take_screenshots.py

Every screen is also saved, in both themes, under build/screens. It makes untrained models. To use real ones, set
GUIDE_MODELS to a folder that holds them under the same names; the manual's pictures are then left as they are.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PySide6.QtWidgets import QComboBox, QPushButton

from studio.core import load, save_model, step_named
from studio.core.data import set_preprocessing
from studio.core.formats.tensorflow.worker_messages import WORKER
from studio.core.jobs import call_in_worker
from studio.gui.editing.context import EditContext
from tests.core.formats.caffe import nets
from tests.core.formats.pytorch.files import PICTURES, SAMPLE, make
from tests.gui.guides.visitor import Visitor
from tests.gui.support import TIMEOUT_MS, card_of, wait_for_jobs
from tests.support import random_array

ROOT = Path(__file__).parents[3]
REAL = os.environ.get("GUIDE_MODELS")
MAX_CLICKS = 8


def caffe_net(path):
    nets.write_small_net(path.parent, path.stem)
    (path.parent / "mean.binaryproto").write_bytes(nets.blob(np.abs(random_array(1, 3, 12, 12)) * 80, "v1"))


MAKERS = {
    "photos": lambda path: shutil.copytree(PICTURES, path),
    "model_best.pth.tar": lambda path: make("save", path, "timm:legacy_seresnext50_32x4d"),
    "faces.caffemodel": caffe_net,
    "cnn.keras": lambda path: call_in_worker(WORKER, "tests.gui.guides.tensorflow_models:cnn", path),
    "shapes.tflite": lambda path: call_in_worker(WORKER, "tests.gui.guides.tensorflow_models:cnn", path),
    "bert.onnx": lambda path: call_in_worker("PyTorch", "tests.gui.guides.torch_models:bert", path, 12),
    "second.onnx": lambda path: call_in_worker("PyTorch", "tests.gui.guides.torch_models:bert", path, 2),
}


@pytest.fixture
def file():
    """Files by name, in a folder whose path reads well in a picture."""
    folder = Path(tempfile.gettempdir(), "my-models")
    shutil.copytree(REAL, folder) if REAL else folder.mkdir()

    def named(name):
        if name in MAKERS and not (folder / name).exists():
            MAKERS[name](folder / name)
        return folder / name

    yield named
    shutil.rmtree(folder)


@pytest.fixture
def user(qtbot, window, monkeypatch, tmp_path):
    (screens := ROOT / "build" / "screens").mkdir(parents=True, exist_ok=True)
    window.move(0, 0)
    visitor = Visitor(qtbot, window, monkeypatch, screens, tmp_path if REAL else ROOT / "docs" / "images")
    yield visitor
    print(f"{visitor.clicks} clicks")
    assert not window.errors and not visitor.faults and visitor.clicks <= MAX_CLICKS


def a_photo(file):
    return min(path for path in file("photos").rglob("*") if path.is_file())


def test_a_checkpoint_to_onnx(user, file):
    user.look("welcome")
    user.drop(file("model_best.pth.tar"))
    form = user.dialog.page.form
    user.type(form.editor("input_shapes").rows[0].name.line, "actual_input_1")
    user.type(form.editor("input_shapes").rows[0].shape.line, "16x3x224x224")
    user.type(form.editor("output_names").rows[0].line, "output1")
    user.choose(form.editor("opset").findChild(QComboBox), "11")
    user.look("checkpoint-wizard", for_manual=True)
    user.click("Finish")
    user.look("checkpoint-result")
    assert user.dialog.verdict.text().startswith("Same results")
    user.click("Compare layers")
    user.look("checkpoint-layers", for_manual=True)
    assert onnx.load(file("model_best.onnx")).opset_import[0].version == 11


def test_caffe_to_mxnet(user, file):
    user.drop(file("faces.caffemodel"))
    user.choose(user.dialog.delivery.editor("to").combo, "MXNet")
    user.pick(user.dialog.delivery.editor("inputs").browse, a_photo(file))
    user.look("caffe-wizard", for_manual=True)
    user.click("Finish")
    user.look("caffe-result")
    user.click("Compare layers")
    user.look("caffe-layers", for_manual=True)
    comparison = user.window.panel("comparison").view.subject.comparison
    assert comparison.verdict.kind == "same" and comparison.parameters and file("faces-0000.params").exists()


def test_tensorflow_to_fixed_point(user, file):
    user.drop(file("cnn.keras"))
    user.look("athos-convert")
    user.click("Finish")
    user.click("Done")
    user.menu("export-fixed")
    user.pick("Folder", file("photos"))
    user.look("athos-wizard")
    user.click("Next")
    user.look("athos-question")
    user.click(card_of(user.window, "0 to 1, RGB").use_button)
    user.look("athos-scale", for_manual=True)
    user.click("Export")
    user.look("athos-result")
    assert user.dialog.verdict.kind == "good" and (file("cnn-athos") / "graphDef.mtdata").exists()
    user.dialog.accept()


def test_bert_flattened_and_replayed(user, file):
    second = file("second.onnx")
    user.drop(file("bert.onnx"))
    user.look("bert-open")
    user.toolbar("optimize")
    user.click(user.dialog.rows["flatten-attention"].check)
    user.look("bert-optimize", for_manual=True)
    user.click("Optimize")
    user.look("bert-result")
    assert user.dialog.verdict.text().startswith("Same results")
    user.click("Save as a recipe")
    user.look("bert-recipe")
    user.click("Save")
    user.drop(file("bert.recipe.json"), second)
    user.look("bert-replay")
    user.click("Replay")
    user.look("bert-replayed", for_manual=True)
    assert user.dialog.verdict.text().startswith("Same results") and file("second-replayed.onnx").exists()
    user.dialog.accept()


def test_two_models_built_for_a_board(user, file):
    models = [file("shapes.tflite"), file("faces.caffemodel")]
    user.click(user.window.welcome.cards["build"])
    form = user.dialog.form
    user.pick(form.choose_button, models)
    user.choose(form.target.preset, "Any 64-bit Arm board")
    user.choose(form.fields.editor("quant_bit").combo, "8")
    user.pick("Folder", file("photos"))
    user.look("board-dialog", for_manual=True)
    user.click("Build 2 models")
    user.click(card_of(user.window, "0 to 1, RGB").use_button)  # the Caffe model has its mean file
    user.look("board-result", for_manual=True)
    assert [card.result.verdict.kind for card in user.dialog.cards] == ["close", "close"]
    user.dialog.accept()


def test_the_pictures_of_the_window(user, file, qtbot):
    window = user.window
    user.drop(shutil.copy(SAMPLE, file("sample.pth.tar")))
    user.click("Finish")
    user.click("Done")
    node = [node for node in window.tab.document.model.graph if node.op_type == "Conv"][2]
    EditContext(window).apply(step_named("set-attribute")(node=node.name, name="pads", value=[0, 0, 2, 2]))
    wait_for_jobs(qtbot)
    user.toolbar("compare")
    user.pick("Folder", file("photos"))
    user.look("compare-dialog")
    user.click("Compare")
    user.look("comparison", for_manual=True)
    user.drop(PICTURES / "star" / "star1.png")
    user.click(next(each for each in window.tab.findChildren(QPushButton) if each.text() == "Activations"))
    qtbot.waitUntil(lambda: window.panel("activations").map.plane is not None, timeout=TIMEOUT_MS)
    user.look("window", for_manual=True)


def test_the_picture_of_try_it(user, file):
    user.drop(shutil.copy(SAMPLE, file("sample.pth.tar")))
    user.click("Finish")
    user.click("Done")
    user.drop(file("photos"))
    view = user.window.tab.view("try-it")
    user.click(next(each for each in view.findChildren(QPushButton) if each.text() == "Side by side…"))
    user.click("Try it")
    view.trial.go_to(5)
    user.look("try-it", for_manual=True)


def test_the_picture_of_the_question(user, file):
    model = load(shutil.copy(SAMPLE, file("sample.pth.tar"))).model
    set_preprocessing(model, None)
    file("few").mkdir()
    for folder in filter(Path.is_dir, PICTURES.iterdir()):
        shutil.copy(min(folder.iterdir()), file("few"))
    user.drop(save_model(model, file("shapes.onnx"))[0])
    user.toolbar("quantize")
    user.pick("Folder", file("few"))
    user.click("Quantize")
    user.look("preprocessing-question", for_manual=True)
    user.click("Cancel")
    user.dialog.reject()
