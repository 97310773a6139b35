"""Adds the stand-in board by mouse, and builds, checks, times and evaluates the corpus's YOLOv5n on it.

    QT_QPA_PLATFORM=xcb xvfb-run -s "-screen 0 1280x720x24" python -m pytest tests/gui/devices/take_screenshots.py

It is not part of the usual run, since the emulated board takes minutes. The screens are saved under build/screens.
"""

import shutil
from pathlib import Path

import pytest

from tests.core.devices.beds.stand_ins import PASSWORD
from tests.core.project.colours import save_classifier, save_pictures
from tests.gui import support
from tests.gui.devices.test_devices_window import answering, texts_of  # noqa: F401
from tests.gui.guides.visitor import Visitor

ROOT = Path(__file__).parents[3]
MAX_CLICKS = 8


@pytest.mark.timeout(1800)
def test_yolov5n_on_a_board(board, corpus, qtbot, window, answering, monkeypatch, tmp_path):  # noqa: F811
    monkeypatch.setattr(support, "TIMEOUT_MS", 1_500_000)
    (screens := ROOT / "build" / "screens").mkdir(parents=True, exist_ok=True)
    user, coco = Visitor(qtbot, window, monkeypatch, screens, ROOT / "docs" / "images"), corpus / "datasets" / "coco"
    for kind in ("images", "labels"):
        (tmp_path / "coco" / kind / "val").mkdir(parents=True)
        for file in sorted((coco / kind / "val").iterdir())[:3]:
            shutil.copy(file, tmp_path / "coco" / kind / "val")
    user.drop(Path(shutil.copy(corpus / "vision" / "yolov5n.onnx", tmp_path)))
    user.toolbar("build")
    user.click("Add a device")
    user.type(user.dialog.address, board.address)
    user.type(user.dialog.password, PASSWORD)
    user.type(user.dialog.form.editor("name").line, "Test board")
    user.look("device-add")
    user.click("Add")
    user.clicks += len(answering)
    user.look("device-chosen")
    user.click("Build")
    (card,) = user.dialog.cards
    assert card.verdict.kind == "good" and "Peak memory" in card.figures
    user.look("device-built")
    user.click("Evaluate")
    user.type(user.dialog.data.source.editor("inputs").line, str(shutil.copy(coco / "data.yaml", tmp_path / "coco")))
    user.look("device-evaluate")
    user.click("Evaluate")
    assert "It ran on Test board" in texts_of(user.dialog) and user.clicks <= MAX_CLICKS
    print(f"{user.clicks} clicks. {card.verdict.text()} {card.figures} {texts_of(user.dialog)}")
    user.look("device-scores")
    user.dialog.close()
    user.click("Show the times on the graph")
    user.look("device-graph")
    user.toolbar("try-it")
    user.look("device-try")
    user.menu("devices")
    user.look("device-list", for_manual=True)
    assert not user.faults


def test_the_best_version_for_a_board(pi, qtbot, window, monkeypatch, tmp_path):
    monkeypatch.setattr(support, "TIMEOUT_MS", 300_000)
    (screens := ROOT / "build" / "screens").mkdir(parents=True, exist_ok=True)
    user = Visitor(qtbot, window, monkeypatch, screens, ROOT / "docs" / "images")
    user.drop(save_classifier(tmp_path / "net.onnx"))
    user.menu("tune")
    user.choose(user.dialog.device, "pi")
    user.type(user.dialog.form.editor("dataset").line, str(save_pictures(tmp_path / "photos")))
    user.look("device-tune")
    user.click("Find the best")
    user.look("device-tuned")
    banner = window.tab.view("variants").banner.text()
    assert banner.startswith("Recommended") and "ms on pi" in banner and not user.faults and not window.errors
