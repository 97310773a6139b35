import numpy as np
from PySide6.QtCore import QPointF, Qt

from studio.core.backends.athos.manifest import MANIFEST, open_export, settings_in
from studio.gui.panels.comparison.view import ComparisonView
from studio.gui.widgets import messages, pickers
from tests.core.formats.tensorflow.files import make
from tests.gui.support import LEFT, click, drop, open_model_in, top_dialog, wait_for_jobs
from tests.support import parse_model, relative_error, small_cnn


def wizard_of(window):
    window.action("export-fixed").trigger()
    return top_dialog(window)


def marked(window):
    return set(window.tab.canvas._marks.get("fixed point", ()))


def test_a_tensorflow_cnn_gets_to_its_files_in_eight_clicks(qtbot, window, tmp_path, monkeypatch):
    wanted = make("training_run", tmp_path)
    np.save(tmp_path / "picture.npy", wanted["x"][:1])
    monkeypatch.setattr(pickers, "pick_open", lambda *_: tmp_path / "picture.npy")
    drop(window, tmp_path / "frozen.pb")
    wait_for_jobs(qtbot)
    for text in ("Finish", "Done"):
        click(qtbot, top_dialog(window), text)
        wait_for_jobs(qtbot)
    wizard = wizard_of(window)  # two clicks, in the menu
    for text in ("File", "Next"):
        click(qtbot, wizard, text)
        wait_for_jobs(qtbot)
    recommended = wizard.chooser.sweep.recommended.scale
    assert wizard.chooser.plot.isVisible() and f"Scale {recommended} is recommended" in wizard.chooser.advice.text()
    click(qtbot, wizard, "Export")
    wait_for_jobs(qtbot)

    assert wizard.verdict.kind == "good" and settings_in(tmp_path / "frozen-athos").scale == recommended
    (logits,) = open_export(tmp_path / "frozen-athos" / MANIFEST).run({"x:0": wanted["x"][:1]}).values()
    assert relative_error(wanted["scores"][:1], np.exp(logits) / np.exp(logits).sum()) < 5e-3
    (delivery,) = window.tab.document.recipe().deliver
    assert (delivery.kind, delivery.values["scale"]) == ("export-fixed", recommended)
    click(qtbot, wizard, "Done")


def test_a_click_on_the_plot_chooses_a_scale_and_marks_what_overflows(qtbot, window, tmp_path):
    open_model_in(qtbot, window, small_cnn(), tmp_path / "net.onnx")
    wizard = wizard_of(window)
    click(qtbot, wizard, "Next")
    wait_for_jobs(qtbot)
    plot = wizard.chooser.plot
    assert wizard.chooser.finding.kind == "good" and not marked(window)
    qtbot.mouseClick(plot.viewport(), LEFT, pos=plot.mapFromScene(plot.getViewBox().mapViewToScene(QPointF(31, -3))))
    assert "At scale 31 the layer “conv1” overflows" in wizard.chooser.finding.text() and "c1" in marked(window)
    qtbot.keyClick(wizard.chooser.slider, Qt.Key.Key_Home)
    assert wizard.chooser.finding.kind == "warning" and not marked(window)
    qtbot.keyClick(wizard.chooser.slider, Qt.Key.Key_End)
    click(qtbot, wizard, "Export")
    wait_for_jobs(qtbot)
    assert wizard.verdict.kind == "bad" and "c1" in marked(window)
    click(qtbot, wizard, "Compare layers")
    wait_for_jobs(qtbot)
    (view,) = [view for view in window.findChildren(ComparisonView) if view.isVisible()]
    assert view.plot.rows[0].node == "conv1" and not window.errors
    assert not (tmp_path / "net-athos").exists() and not window.tab.document.export_jobs
    wizard.reject()


def test_obstacles_are_marked_the_part_before_them_exported_and_replacing_asks(qtbot, window, tmp_path, monkeypatch):
    model = parse_model("g (float[1,6] x) => (float[1,6] y) { r = Relu(x)  [wave] y = Sin(r) }")
    open_model_in(qtbot, window, model, tmp_path / "net.onnx")
    wizard = wizard_of(window)
    wizard.form.editor("scale").set_value(12)
    click(qtbot, wizard, "Export")
    wait_for_jobs(qtbot)
    assert "Sin (wave)" in wizard.problem.text() and marked(window) == {"y"}
    click(qtbot, wizard, "Export the part before them")
    wait_for_jobs(qtbot)
    assert open_export(tmp_path / "net-athos" / MANIFEST).outputs == ["r"] and not marked(window)

    click(qtbot, wizard, "Back")
    wizard.form.editor("scale").set_value(13)
    monkeypatch.setattr(messages, "ask", lambda *_: None)
    click(qtbot, wizard, "Export")
    wait_for_jobs(qtbot)
    assert settings_in(tmp_path / "net-athos").scale == 12
    wizard.reject()
