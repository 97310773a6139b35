from PySide6.QtWidgets import QApplication, QLabel

from studio.core import open_model, save_model, step_named
from studio.core.data import Preprocessing, class_names_of, set_preprocessing
from studio.core.formats import identify
from studio.core.formats.tflite.parsing import parse
from studio.core.model.formatting import size_text
from studio.core.tasks import task_of
from studio.gui.editing.context import EditContext
from studio.gui.wizards.convert import ConvertWizard
from tests.core.project.colours import NAMES, save_classifier, save_pictures
from tests.gui.support import click, on_toolbar, open_model_in, top_dialog, wait_for_jobs
from tests.support import parse_model, small_cnn, tinted_samples

UNWRITABLE = "g (float[1,4] x) => (float[1,4] y) {r = Relu(x)  [odd] y = Hardmax(r)}"


def choices(form, name):
    combo = form.editor(name).combo
    return [combo.itemText(row) for row in range(combo.count())]


def test_the_open_model_is_exported_by_where_it_will_run(qtbot, window, tmp_path):
    open_model_in(qtbot, window, small_cnn(), tmp_path / "m.onnx")
    on_toolbar(qtbot, window, "export")
    form = (dialog := top_dialog(window)).delivery
    assert form.editor("out").value().endswith("m-export.tflite") and not form.editor("samples").isVisible()
    form.place.combo.setCurrentText("Snapdragon's NPU")
    assert len(choices(form, "quant_bit")) == 3 and form.editor("hexagon").isVisible()
    form.place.combo.setCurrentText("Coral")
    assert form.editor("samples").isVisible() and not form.editor("hexagon").isVisible()
    form.editor("samples").set_value(str(tinted_samples(tmp_path / "samples")))
    click(qtbot, dialog, "Export")
    wait_for_jobs(qtbot)
    assert "Close to m.onnx" in " ".join(label.text() for label in dialog.verdict.findChildren(QLabel))
    assert parse(tmp_path / "m-export.tflite").graphs[0].inputs[0].dtype == "uint8"
    assert window.tab.document.export_jobs[0].values["quant_bit"] == "8bit"
    click(qtbot, dialog, "Done")
    click(qtbot, window.tab.switch, "Variants")
    wait_for_jobs(qtbot)
    _, export = (row.variant for row in window.tab.view("variants").tree.rows.values())
    assert (export.verdict, export.size) == ("close", (tmp_path / "m-export.tflite").stat().st_size)


def test_a_hidden_choice_does_not_count(qtbot, window, tmp_path):
    open_model_in(qtbot, window, small_cnn(), tmp_path / "m.onnx")
    on_toolbar(qtbot, window, "export")
    form = (dialog := top_dialog(window)).delivery
    form.editor("inputs").set_value(str(tmp_path))
    form.place.combo.setCurrentText("Coral")
    assert form.editor("samples").value() == str(tmp_path)  # a folder is not asked for twice
    form.editor("to").set_value("mxnet")
    assert (form.place.value(), form.options().quant_bit, form.options().io_type) == (None, "float", "float")
    click(qtbot, dialog, "Cancel")


def test_what_cannot_be_written_is_ringed_on_the_graph(qtbot, window, tmp_path):
    save_model(parse_model(UNWRITABLE), tmp_path / "m.onnx")
    (wizard := ConvertWizard(window, identify(tmp_path / "m.onnx"))).open()
    wait_for_jobs(qtbot)
    wizard.delivery.place.combo.setCurrentText("Android or iPhone app")
    click(qtbot, wizard, "Finish")
    wait_for_jobs(qtbot)
    qtbot.waitUntil(lambda: [node.name for node in window.tab.canvas.selected_nodes()] == ["odd"])
    assert any("Hardmax (odd)" in label.text() for label in wizard.findChildren(QLabel))
    click(qtbot, wizard, "Cancel")


def test_the_dialog_stays_put_and_its_result_opens_with_figures(qtbot, window, tmp_path):
    open_model_in(qtbot, window, small_cnn(), tmp_path / "m.onnx")
    on_toolbar(qtbot, window, "export")
    corner, heights = (dialog := top_dialog(window)).pos(), {dialog.height()}
    assert dialog.delivery.editor("inputs").line.placeholderText() == "Made-up values"
    assert not any("If empty" in label.text() for label in dialog.findChildren(QLabel))
    for place in ("Coral", "NVIDIA Jetson or GPU"):
        dialog.delivery.place.combo.setCurrentText(place)
        wait_for_jobs(qtbot)
        heights.add(dialog.height())
        assert dialog.pos() == corner
    click(qtbot, dialog, "Export")
    wait_for_jobs(qtbot)
    assert dialog.pos() == corner and len(heights | {dialog.height()}) > 2
    shown = [label.text() for label in dialog.findChildren(QLabel) if label.isVisible()]
    assert shown[shown.index("Size") - 1] == size_text((tmp_path / "m-export.onnx").stat().st_size)
    click(qtbot, dialog, "Copy")
    assert QApplication.clipboard().text().startswith("trtexec --onnx=m-export.onnx")
    click(qtbot, dialog, "Done")


def test_a_refusal_is_no_longer_ringed_after_undo(qtbot, window, tmp_path):
    tab = open_model_in(qtbot, window, parse_model(UNWRITABLE.replace("Hardmax", "Softmax")), tmp_path / "m.onnx")
    EditContext(window).apply(step_named("replace-operator")(node="odd", operator="Hardmax"))
    wait_for_jobs(qtbot)
    on_toolbar(qtbot, window, "export")
    click(qtbot, dialog := top_dialog(window), "Export")
    wait_for_jobs(qtbot)
    assert "--output" not in dialog.problem.text() and tab.canvas.picture.emphasis.marks
    click(qtbot, dialog, "Cancel")
    on_toolbar(qtbot, window, "undo")
    qtbot.waitUntil(lambda: not tab.canvas.picture.emphasis.marks)


def test_the_tab_knows_the_classes_that_the_written_file_took_from_the_folders(qtbot, window, tmp_path):
    model = open_model(save_classifier(tmp_path / "named.onnx"))
    model.metadata_props.clear()
    model.graph.outputs[0].name = "output"
    set_preprocessing(model, Preprocessing())
    (wizard := ConvertWizard(window, identify(save_model(model, tmp_path / "tuned.onnx")[0]))).open()
    wait_for_jobs(qtbot)
    wizard.delivery.place.combo.setCurrentText("Android or iPhone app")
    wizard.delivery.editor("inputs").set_value(str(save_pictures(tmp_path / "photos")))
    click(qtbot, wizard, "Finish")
    wait_for_jobs(qtbot)
    click(qtbot, wizard, "Done")
    document = window.tab.document
    assert (task_of(document.model).kind, class_names_of(document.model)) == ("classification", NAMES)
    assert not document.modified and document.version.comparison.verdict.kind == "same"
    assert document.exports[0].version is document.versions[0]
