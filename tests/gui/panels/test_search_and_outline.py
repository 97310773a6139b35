"""The outline, the search box and the problems: three ways to a node."""

from PySide6.QtCore import QPoint, Qt

from studio.core.steps import step_named
from tests.core.layout.graphs import transformer
from tests.gui.canvas.places import rect_of
from tests.gui.canvas.viewing import node, rest, selected, view
from tests.gui.support import LEFT
from tests.support import small_cnn


def titles(rows):
    return [rows.row_at(number).title for number in range(rows.count)]


def click_row(qtbot, rows, number, x=120):
    qtbot.mouseClick(rows.viewport(), LEFT, pos=QPoint(x, rows.rowViewportPosition(number) + 8))


def test_the_outline_and_the_canvas_move_together(qtbot, window, tmp_path):
    canvas, outline = view(qtbot, window, transformer(12), tmp_path), window.show_panel("outline")
    rows = outline.rows
    assert titles(rows)[2:5] == ["layer.0", "layer.1", "layer.2"]
    click_row(qtbot, rows, 3, x=10)
    assert titles(rows)[3:8] == ["layer.1", "attention", "Add", "mlp", "Add"]
    click_row(qtbot, rows, 5)
    assert selected(canvas) == ["/encoder/layer.1/Add_22"]
    qtbot.keyClick(rows, Qt.Key.Key_Left)
    qtbot.keyClick(rows, Qt.Key.Key_Left)
    assert canvas.selected_group().title == "layer.1" and titles(rows)[4] == "layer.2"

    canvas.select([node(canvas, "/encoder/layer.11/mlp/Erf_165")])
    assert titles(rows)[rows.currentIndex().row()] == "Erf"
    qtbot.mouseClick(outline.grouping, LEFT, pos=QPoint(8, 8))
    assert rows.count == 12 * 14 + 3 and titles(rows)[rows.currentIndex().row()] == "Erf"


def test_search_finds_as_you_type_and_steps_through_the_results(qtbot, window, tmp_path):
    canvas, search = view(qtbot, window, transformer(12), tmp_path), window.search
    qtbot.keyClicks(search.field, "softmax layer.1")
    rest(qtbot, canvas)
    assert len(search.matches) == 3 and len(canvas.picture.emphasis.marks) == 3
    qtbot.keyClick(search.field, Qt.Key.Key_Return)
    qtbot.keyClick(search.field, Qt.Key.Key_Return)
    assert selected(canvas) == ["/encoder/layer.10/attention/Softmax_146"]
    assert canvas.hit(rect_of(canvas, canvas.selected_nodes()[0]).center()).kind == "node"
    assert canvas.rect().contains(rect_of(canvas, canvas.selected_nodes()[0]).toRect())
    qtbot.keyClick(search.field, Qt.Key.Key_Escape)
    assert canvas.picture.emphasis.marks == {}


def test_a_fault_made_by_an_edit_is_listed_marked_and_gone_after_undo(qtbot, window, tmp_path):
    canvas, problems = view(qtbot, window, small_cnn(), tmp_path), window.show_panel("problems")
    assert problems.summary.text() == "No problems found."
    window.tab.document.apply(step_named("set-attribute")(node="conv2", name="strides", value=[1, 1, 1]))
    rest(qtbot, canvas)
    area, panel = window.workspace.find_panel("problems")
    assert area.tabs.tabText(area.panels.index(panel)) == "Problems (1)"
    assert list(canvas.picture.emphasis.marks.values()) == ["error"]
    click_row(qtbot, problems.rows, 0)
    assert selected(canvas) == ["conv2"]
    window.tab.document.undo()
    rest(qtbot, canvas)
    assert problems.rows.count == 0 and canvas.picture.emphasis.marks == {}


def test_folding_the_problems_away_gives_their_room_back(qtbot, window, tmp_path):
    canvas = view(qtbot, window, small_cnn(), tmp_path)
    height = canvas.height()
    window.show_panel("problems")
    qtbot.waitUntil(lambda: canvas.height() < height - 100)
    window.action("bottom-panels").trigger()
    qtbot.waitUntil(lambda: canvas.height() > height - 5)
