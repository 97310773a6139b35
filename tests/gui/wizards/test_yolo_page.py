import pytest

from studio.core.jobs.extras import ULTRALYTICS
from studio.gui.wizards.extras import ExtraInstaller
from tests.core.formats.pytorch.files import make_detector
from tests.gui.wizards.filling import finish
from tests.support import random_array


def test_a_dropped_yolov5_checkpoint_converts_with_no_question(qtbot, wizard_for, tmp_path):
    make_detector("save_yolov5", tmp_path / "best.pt")
    wizard = wizard_for(tmp_path / "best.pt")
    assert "YOLOv5 detector for 1 class (dot)" in wizard.page.proposal.summary and wizard.page.architecture is None
    assert str(wizard.page.form.options().input_shapes[0]) == "images=1x3x32x32"
    finish(qtbot, wizard)
    assert wizard.verdict.kind == "good" and (tmp_path / "best.onnx").exists()


@pytest.mark.skipif(not ULTRALYTICS.is_installed(), reason="Ultralytics is not installed")
def test_the_licence_is_told_before_ultralytics_is_installed(wizard_for, studio_command, tmp_path, monkeypatch):
    path = tmp_path / "best.pt"
    make_detector("save_ultralytics", path, "yolo26n", random_array(1, 3, 32, 32))
    wizard = wizard_for(path)
    wizard.page.form.set_values({"nms_free": True})
    assert wizard.page.values()["nms_free"]
    wizard.reject()

    monkeypatch.setitem(vars(ULTRALYTICS), "modules", ("not_installed",))
    offer = wizard_for(path).page.findChild(ExtraInstaller)
    assert "AGPL" in offer.banner.text() and offer.install_button.isVisible()
    message = studio_command("convert", path, "-o", tmp_path / "m.onnx", status=2).err
    assert "AGPL" in message and "model-studio install ultralytics" in message
    assert "YOLO detector for 2 classes" in studio_command("info", path).out
