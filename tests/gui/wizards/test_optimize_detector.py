from PySide6.QtCore import Qt

from tests.core.tasks.detectors import yolov8
from tests.gui.support import click, on_toolbar, open_model_in, top_dialog, wait_for_jobs


def test_a_detector_is_offered_both_steps_and_gets_its_nms(qtbot, window, tmp_path):
    tab = open_model_in(qtbot, window, yolov8(), tmp_path / "yolo.onnx")
    on_toolbar(qtbot, window, "optimize")
    dialog = top_dialog(window)
    assert not dialog.rows["cut-to-heads"].check.isChecked()
    qtbot.keyClick(dialog.rows["add-decoding"].check, Qt.Key.Key_Space)
    click(qtbot, dialog, "Optimize")
    wait_for_jobs(qtbot)
    assert [value.name for value in tab.document.model.graph.outputs] == ["boxes", "scores", "labels"]
