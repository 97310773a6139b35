import numpy as np
import onnx_ir as ir
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel, QScrollArea

from studio.core.model import StoredTensor, WeightFile
from studio.core.steps import edit
from studio.gui.editing.context import EditContext
from studio.gui.inspector import Editors
from studio.gui.inspector.tensor_view import TensorView
from studio.gui.widgets import pickers
from tests.core.layout.graphs import transformer
from tests.core.model.odd_models import ODD
from tests.gui.canvas.places import rect_of
from tests.gui.canvas.viewing import click_at, header_of, node, rest, selected, view
from tests.gui.support import LEFT, TIMEOUT_MS, click, drop, wait_for_jobs
from tests.support import random_array, small_cnn


@pytest.fixture
def canvas(qtbot, window, tmp_path):
    window.inspector.editors = Editors()
    return view(qtbot, window, small_cnn(), tmp_path)


def texts(window):
    return [label.text() for label in window.inspector.page.findChildren(QLabel) if label.isVisibleTo(window)]


def after(window, name):
    shown = texts(window)
    return shown[shown.index(name) + 1]


def choose(qtbot, canvas, subject):
    canvas.select([subject])
    rest(qtbot, canvas)


def test_with_nothing_selected_it_describes_the_model(qtbot, window, canvas):
    assert (after(window, "Multiply-adds"), after(window, "Opsets")) == ("406 K", "ai.onnx 17")
    click(qtbot, window.inspector, "Conv")
    assert selected(canvas) == ["conv1", "conv2"]


def test_a_node_shows_its_meaning_defaults_and_links(qtbot, window, canvas):
    click_at(qtbot, canvas, header_of(canvas, node(canvas, "conv2")))
    rest(qtbot, canvas)
    assert texts(window)[1].startswith("Slides learned filters")
    assert [after(window, name) for name in ("strides", "group", "dilations")] == ["2, 2", "1 (default)", "not set"]
    assert "float32 1×32×8×8" in texts(window)
    click(qtbot, window.inspector, "Documentation")
    assert "convolution operator" in window.inspector.page.documentation.content.toPlainText()
    click(qtbot, window.inspector, "r1")
    rest(qtbot, canvas)
    click(qtbot, window.inspector, "relu1")
    assert selected(canvas) == ["relu1"]


def test_weights_show_figures_and_values_and_save_a_slice(qtbot, window, canvas, tmp_path, monkeypatch):
    weights = random_array(32, 16, 3, 3) * 0.1
    choose(qtbot, canvas, canvas.model.graph.initializers["w2"])
    shown = window.inspector.page.tensor_view
    figures = [float(after(window, name)) for name in ("Minimum", "Maximum", "Mean", "Deviation")]
    assert figures == pytest.approx([weights.min(), weights.max(), weights.mean(), weights.std()], rel=1e-4)
    assert np.array_equal(shown.heat_map.samples, weights.reshape(32, -1))

    qtbot.keyClicks(shown.slicing, "5, :, 1")
    cells = shown.table.model()
    assert (cells.rowCount(), cells.columnCount()) == (16, 3)
    assert np.float32(cells.data(cells.index(4, 2), Qt.ItemDataRole.EditRole)) == weights[5, 4, 1, 2]
    monkeypatch.setattr(pickers, "pick_save", lambda *_: tmp_path / "part.npy")
    qtbot.mouseClick(shown.export_button, LEFT)
    wait_for_jobs(qtbot)
    assert np.array_equal(np.load(tmp_path / "part.npy"), weights[5, :, 1])
    qtbot.keyClicks(shown.slicing, "0")
    assert "no position 10" in shown.banner.text()


def test_a_typed_cell_reaches_the_editor_with_its_place_in_the_whole_tensor(qtbot, window, canvas):
    class Recording(Editors):
        def cell_writer(self, value):
            return lambda index, text: written.append((value.name, index, text))

    written = []
    window.inspector.editors = Recording()
    choose(qtbot, canvas, node(canvas, "conv2"))
    shown = window.inspector.page.tensor_view
    shown.slicing.setText("3:, 2")
    shown.table.model().setData(shown.table.model().index(4, 2), "0.5")
    assert written == [("w2", (4, 2, 1, 2), "0.5")]


def test_the_page_stays_scrolled_through_an_edit_and_starts_at_the_top_for_another_node(qtbot, window, canvas):
    bar = window.inspector.findChild(QScrollArea).verticalScrollBar()
    choose(qtbot, canvas, node(canvas, "conv2"))
    bar.setValue(place := bar.maximum() - 20)
    EditContext(window).apply(edit.ScaleInitializer(value="w2", factor=2))
    rest(qtbot, canvas)
    assert window.inspector.page.node.graph is canvas.graph and bar.value() == place > 100
    choose(qtbot, canvas, node(canvas, "conv1"))
    assert bar.value() == 0


def test_the_table_scrolls_to_the_last_of_a_hundred_million_values(qtbot, tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.seek(100_000_000 - 1)
        file.write(b"\x07")
    tensor = StoredTensor(WeightFile.at(tmp_path / "large"), 0, ir.DataType.UINT8, ir.Shape([100_000_000]))
    shown = TensorView(tensor, "large", None)
    qtbot.addWidget(shown)
    shown.show()
    qtbot.waitUntil(lambda: shown.grid is not None, timeout=TIMEOUT_MS)
    qtbot.keyClick(shown.table, Qt.Key.Key_Down)
    qtbot.keyClick(shown.table, Qt.Key.Key_End, Qt.KeyboardModifier.ControlModifier)
    assert shown.table.currentIndex().data() == "7"
    assert shown.table.viewport().rect().intersects(shown.table.visualRect(shown.table.currentIndex()))


def test_a_group_shows_what_it_takes_and_costs(qtbot, window, tmp_path):
    canvas = view(qtbot, window, transformer(12), tmp_path)
    click_at(qtbot, canvas, rect_of(canvas, canvas.model.graph[0]).center())
    rest(qtbot, canvas)
    assert texts(window)[:2] == ["layer.0", "14 nodes"] and str(7 * 64) in texts(window)


def test_every_page_of_every_odd_file_can_be_shown(qtbot, window, tmp_path):
    for number, (make, _, _) in enumerate(ODD.values()):
        (tmp_path / f"{number}.onnx").write_bytes(make().SerializeToString())
        drop(window, tmp_path / f"{number}.onnx")
        wait_for_jobs(qtbot)
        canvas = window.tab.canvas
        graph = canvas.model.graph
        for subject in (*graph, *graph.initializers.values(), *graph.outputs):
            before = window.inspector.page
            canvas.select([subject])
            qtbot.waitUntil(lambda old=before: window.inspector.page is not old)
            wait_for_jobs(qtbot)
        window.remove_tab(window.tab)
    assert window.errors == []


def test_missing_weights_say_where_they_should_be(qtbot, window, tmp_path):
    (tmp_path / "m.onnx").write_bytes(ODD["missing external data"][0]().SerializeToString())
    drop(window, tmp_path / "m.onnx")
    wait_for_jobs(qtbot)
    choose(qtbot, window.tab.canvas, node(window.tab.canvas, "add"))
    assert "gone.data, which is missing" in window.inspector.page.tensor_view.banner.text()
