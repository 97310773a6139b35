"""Does the manual's guides by mouse, and retakes its pictures. It is not part of the usual run.

    QT_QPA_PLATFORM=xcb xvfb-run -s "-screen 0 1280x720x24" python -m pytest tests/gui/guides/take_screenshots.py

Every screen is also saved, in both themes, under build/screens. It makes its own models and data. To use real ones,
set GUIDE_MODELS to a folder that holds them under the same names; the manual's pictures are then left as they are.
"""

import os
import shutil
import subprocess
import tempfile
import zipfile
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
from studio.gui.widgets import pickers
from tests.core.backends.library.libraries import ARM_SYSTEM
from tests.core.formats.caffe import nets
from tests.core.formats.pytorch.files import PICTURES, SAMPLE, make
from tests.gui import support
from tests.gui.guides import made_up_data
from tests.gui.guides.visitor import Visitor
from tests.gui.support import TIMEOUT_MS, card_of, wait_for_jobs
from tests.support import random_array

ROOT = Path(__file__).parents[3]
REAL = os.environ.get("GUIDE_MODELS")
MAX_CLICKS = 8
TRAINED = "tests.gui.guides.trained_models"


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
    "best.pt": lambda path: call_in_worker("Ultralytics", f"{TRAINED}:detector", path, 300),
    "scenes": made_up_data.yolo_folder,
    "shapes.pth": lambda path: call_in_worker("PyTorch", f"{TRAINED}:classifier", path, 250),
    "shapes-2.pth": lambda path: call_in_worker("PyTorch", f"{TRAINED}:classifier", path, 350),
    "shapes": made_up_data.class_folders,
    "keywords.pb": lambda path: call_in_worker(WORKER, "tests.gui.guides.tensorflow_models:keywords", path),
    "recordings": made_up_data.recordings,
    "sentences.txt": lambda path: path.write_text("The film was good\nWhat a poor film\nA very fine film\n"),
    "sentiment": lambda path: call_in_worker("PyTorch", "tests.gui.guides.torch_models:sentiment", path),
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


def test_a_detector_to_the_best_library_for_a_board(user, file, monkeypatch):
    monkeypatch.setattr(support, "TIMEOUT_MS", 10 * TIMEOUT_MS)
    start = user.window.welcome.quick_start
    user.drop(file("best.pt"), file("scenes"))
    user.choose(start.device, "Raspberry Pi 5")
    user.look("best-welcome")
    user.click(start.button)
    user.look("best-version", for_manual=True)
    view = user.window.tab.view("variants")
    assert view.banner.text().startswith("Recommended") and "mAP" in view.banner.text()
    (program,) = file("best.pt").parent.glob("best-*/best_try")
    photo = min(file("scenes").rglob("*.png"))
    subprocess.run(["qemu-aarch64", "-L", ARM_SYSTEM, program, photo], check=True, cwd=program.parent)
    (drawn,) = program.with_name("answers").iterdir()
    shutil.copy(drawn, ROOT / "build" / "screens" / f"drawn{drawn.suffix}")


def export_for_a_phone(user, file):
    user.drop(file("shapes.pth"))
    user.choose(user.dialog.delivery.place.combo, "Android or iPhone")
    user.choose(user.dialog.delivery.editor("quant_bit").combo, "8-bit integers")
    user.pick(user.dialog.delivery.editor("samples").browse, file("shapes"))
    user.look("phone-wizard")
    user.click("Finish")


def test_a_classifier_to_int8_tflite(user, file):
    export_for_a_phone(user, file)
    user.look("phone-result", for_manual=True)
    assert user.dialog.verdict.kind == "good"
    assert zipfile.ZipFile(file("shapes.tflite")).read("labels.txt").decode().split() == made_up_data.SHAPES
    user.dialog.accept()


def test_keywords_to_a_microcontroller(user, file):
    user.click(user.window.welcome.cards["build"])
    form = user.dialog.form
    user.pick(form.choose_button, [file("keywords.pb")])
    user.choose(form.target.preset, "Arduino Nano 33")
    user.choose(form.fields.editor("quant_bit").combo, "8")
    user.pick("Folder", file("recordings"))
    user.look("micro-dialog")
    user.click("Build")
    user.look("micro-result", for_manual=True)
    (card,) = user.dialog.cards
    assert card.result.verdict.kind == "close" and card.evidence.content.text().startswith(card.verdict.text()[:15])
    user.dialog.accept()


def test_sentiment_to_a_web_page(user, file):
    user.drop(file("sentiment"))
    user.look("web-wizard")
    user.click("Finish")
    user.click("Done")
    user.toolbar("build")
    user.choose(user.dialog.form.target.preset, "Web browser")
    user.pick(user.dialog.form.fields.editor("samples").browse, file("sentences.txt"))
    user.look("web-dialog")
    user.click("Build")
    user.look("web-result", for_manual=True)
    built = user.dialog.cards[0].result
    script = f"""const model = await (await import("./{built.name}.mjs")).load();
        console.log(["What a great film", "The film was dull"].map((text) => model.classify(text)[0].name).join())"""
    said = subprocess.check_output(["node", "--input-type=module", "-e", script], cwd=built.folder, text=True)
    assert built.verdict.kind == "same" and said.strip().lower() == "positive,negative"
    user.dialog.accept()


def test_a_new_checkpoint_and_its_report(user, file, monkeypatch):
    export_for_a_phone(user, file)
    user.click("Done")
    monkeypatch.setattr(pickers, "pick_save", lambda parent, title, kinds, name: file(Path(name).name))
    user.window.tab.show_view("variants")
    for parent, text in ((user.window.tab, "Measure"), (None, "Measure"), (user.window.tab, "Save project")):
        user.click_in(parent or user.dialog, text)
    user.window.remove_tab(user.window.tab)
    user.clicks = 0
    user.drop(file("shapes.project.json"))
    user.look("next-reopened")
    user.click_in(user.window, "Use a new checkpoint")
    user.pick(user.dialog.checkpoint.browse, file("shapes-2.pth"))
    user.click("Redo")
    user.look("next-redone", for_manual=True)
    assert user.dialog.verdict.kind == "good"
    user.click("Done")
    tree = user.window.tab.view("variants").tree
    tree.choose(next(key for key, row in tree.rows.items() if not row.variant.is_model))
    monkeypatch.setattr(pickers, "pick_folder", lambda *_: file(""))
    user.click_in(user.window, "Ship")
    user.click_in(user.window, "Report")
    user.look("next-shipped")
    (shipped,) = file("").glob("shapes-2-*/*.tflite")
    assert zipfile.ZipFile(shipped).read("labels.txt").decode().split() == made_up_data.SHAPES
    assert "shapes-2.pth" in file("shapes-report.html").read_text("utf-8")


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
