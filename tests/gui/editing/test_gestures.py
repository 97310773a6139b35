import numpy as np
import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtWidgets import QApplication, QTableView

from studio.gui.editing.branch_preview import BranchPreview
from tests.core.steps.edit.models import RELU, W, X, assert_gives, chain, fork, leaky, looping, operators, outputs
from tests.gui.canvas.places import input_point, output_point, rect_of
from tests.gui.support import LEFT, click, wait_for_jobs
from tests.support import parse_model, small_cnn

Key, CONTROL, SHIFT = Qt.Key, Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier


def test_a_drag_rewires_in_either_direction_and_a_cycle_is_refused(hands):
    document = hands.open(fork())
    canvas = hands.canvas
    hands.drag(output_point(canvas, hands.value("b")), input_point(canvas, hands.node("relu"), 0), let_go=False)
    assert canvas.cursor().shape() == Qt.CursorShape.ForbiddenCursor
    hands.qtbot.mouseRelease(canvas, LEFT, pos=input_point(canvas, hands.node("relu"), 0).toPoint())
    assert not document.can_undo and "cycle" in hands.window.status.notice.text()

    hands.drag(output_point(canvas, hands.value("b")), input_point(canvas, hands.node("left"), 0))
    assert_gives(hands.model, y=(RELU + 3) * 2)
    hands.drag(input_point(canvas, hands.node("right"), 0), output_point(canvas, hands.value("x")))
    assert_gives(hands.model, y=(X + 3) * 2)
    hands.drag(output_point(canvas, hands.value("a")), hands.at_output("y"))
    assert_gives(hands.model, y=(X + 3) * 3)


def test_a_drag_onto_a_node_asks_which_input(hands):
    hands.open(fork())
    hands.drag(output_point(hands.canvas, hands.value("x")), hands.at_node("join"))
    hands.pick("Connect to B")
    assert_gives(hands.model, y=3 * RELU - X)


@pytest.mark.parametrize(("choice", "wanted"), [("one", -4 * RELU - 3), ("all", -2 * RELU - 3)])
def test_an_operator_is_inserted_for_one_reader_or_all(hands, choice, wanted):
    hands.open(fork())
    hands.drag_operator("Neg", input_point(hands.canvas, hands.node("left"), 0))
    hands.dialog.readers.set_value(choice)
    hands.finish("Insert")
    assert_gives(hands.model, y=wanted)


def test_deleting_undoing_and_the_history(hands):
    document = hands.open(chain())
    history = hands.window.show_panel("history").list
    hands.click_at(hands.at_node("neg"))
    zoom = hands.canvas.camera.zoom
    hands.press(Key.Key_Delete)
    assert hands.canvas.camera.zoom == zoom
    assert "not checked" in hands.window.status.verdict.text()
    hands.wait()
    hands.drag_operator("Abs", hands.at_edge("a"))
    assert [history.item(row).text() for row in range(3)] == [
        "Opened model.onnx",
        "Deleted neg (Neg)",
        "Inserted Abs after a",
    ]
    hands.qtbot.mouseClick(history.viewport(), LEFT, pos=history.visualItemRect(history.item(0)).center())
    assert not document.modified
    hands.press(Key.Key_Y, CONTROL)
    assert history.currentRow() == 1
    assert_gives(hands.model, y=leaky(X @ W))


def test_a_branch_is_previewed_before_it_goes(hands):
    document = hands.open(chain())
    hands.click_at(hands.at_node("neg"))
    hands.press(Key.Key_Delete, SHIFT)
    hands.press(Key.Key_Escape)
    hands.qtbot.waitUntil(lambda: hands.window.tab.findChild(BranchPreview) is None)
    hands.press(Key.Key_Delete, SHIFT)
    preview = hands.window.tab.findChild(BranchPreview)
    assert preview.text() == "Delete the 2 marked nodes? The model loses y. It will end at a."
    assert not document.can_undo
    click(hands.qtbot, preview, "Delete")
    wait_for_jobs(hands.qtbot)
    assert_gives(hands.model, a=X @ W)


def test_a_node_is_deleted_from_the_outline_and_undo_says_so(hands):
    hands.open(chain())
    hands.click_at(hands.at_node("neg"))
    hands.window.show_panel("outline").rows.setFocus()
    hands.press(Key.Key_Delete)
    assert_gives(hands.model, y=leaky(X @ W))
    hands.press(Key.Key_Z, CONTROL)
    assert hands.window.status.notice.text().startswith("Undone: Deleted neg")


def test_a_dialog_takes_typing_at_once(hands):
    hands.open(chain())
    hands.choose(hands.at_node("mul"), "Edit the weight", "Scale")
    hands.qtbot.keyClicks(hands.dialog.focusWidget(), "3")
    hands.finish("Apply")
    assert_gives(hands.model, y=leaky(-X @ W * 3))


def test_a_panel_that_opens_does_not_cover_the_selection(hands):
    hands.open(small_cnn())
    hands.canvas.actual_size()
    hands.canvas.select([node := hands.node("conv2")])
    hands.canvas.pan(QPointF(0, hands.canvas.height() - 20 - rect_of(hands.canvas, node).bottom()))
    hands.window.show_panel("problems")
    wait_for_jobs(hands.qtbot)
    assert hands.canvas.rect().contains(rect_of(hands.canvas, node).toRect())


def test_an_operator_of_the_summary_is_found_in_a_body(hands):
    hands.open(looping())
    inner = next(node for node in hands.model.graph.all_nodes() if node.op_type not in operators(hands.model))
    hands.qtbot.waitUntil(lambda: hands.window.inspector.page.summary is not None)
    click(hands.qtbot, hands.window.inspector, inner.op_type)
    assert inner in hands.canvas.selected_nodes()


def test_nodes_are_copied_between_tabs(hands):
    hands.open(chain())
    hands.click_at(hands.at_node("mul"))
    hands.click_at(hands.at_node("neg"), SHIFT)
    hands.press(Key.Key_C, CONTROL)
    hands.press(Key.Key_D, CONTROL)
    assert operators(hands.model).count("MatMul") == len(hands.canvas.selected_nodes()) == 2
    hands.open(fork(), "other.onnx")
    hands.click_at(hands.at_edge("x"))
    hands.press(Key.Key_V, CONTROL)
    hands.wait()
    hands.drag(output_point(hands.canvas, hands.node("neg").outputs[0]), hands.at_output("y"))
    assert_gives(hands.model, y=-X @ W)


def test_attributes_and_names_are_edited_in_the_inspector(hands):
    document = hands.open(small_cnn())
    hands.canvas.select([hands.node("dense")])
    hands.qtbot.keyClick(hands.field("attribute transB").check, Key.Key_Space)
    hands.wait()
    assert [problem.where for problem in hands.canvas.analysis.problems] == ["dense"]
    document.undo()
    hands.wait()
    hands.type(hands.line("attribute alpha"), "much", confirm=True)
    assert "not a number" in str(hands.window.errors.pop())
    assert hands.line("attribute alpha").text() == ""
    hands.dialog.close()
    hands.canvas.setFocus()
    hands.press(Key.Key_F2)
    hands.type(QApplication.focusWidget(), "<b>head", confirm=True)
    assert [step.id for step in document.steps] == ["rename-node"] and hands.node("<b>head")


@pytest.mark.parametrize(
    ("answer", "wanted"), [("Only", 4 * RELU - 3), ("For all", 4 * RELU - 5), (None, 2 * RELU - 3)]
)
def test_editing_a_cell_of_a_shared_weight_asks_for_whom(hands, answer, wanted):
    hands.open(fork())
    hands.click_at(hands.at_node("left"))
    hands.answer(answer)
    wait_for_jobs(hands.qtbot)
    cells = hands.window.inspector.page.findChild(QTableView).model()
    cells.setData(cells.index(0, 0), "5", Qt.ItemDataRole.EditRole)
    wait_for_jobs(hands.qtbot)
    assert "2 nodes share “k”" in hands.asked[0]
    assert_gives(hands.model, y=wanted)


def test_a_weight_is_scaled_from_the_menu_and_replaced_by_a_dropped_sheet(hands):
    hands.open(chain())
    hands.choose(hands.at_node("mul"), "Edit the weight", "Scale")
    hands.type(hands.dialog.form.editor("factor").line, "2")
    hands.finish("Apply")
    assert_gives(hands.model, y=leaky(-2 * X @ W))
    np.savetxt(hands.folder / "w.csv", W.T, delimiter=";")
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(hands.folder / "w.csv"))])
    hands.drop(data, input_point(hands.canvas, hands.node("mul"), 1))
    hands.finish("Apply")
    assert_gives(hands.model, y=leaky(-X @ W.T))


def test_editing_inside_a_loop(hands):
    hands.open(looping())
    hands.canvas.open_body(hands.node("loop"))
    hands.wait()
    hands.drag_operator("Neg", hands.at_edge("next"))
    hands.wait()
    assert hands.canvas.graph is not hands.model.graph
    assert_gives(hands.model, y=-X - RELU)
    hands.drag(output_point(hands.canvas, hands.value("r")), input_point(hands.canvas, hands.node("sum"), 0))
    assert_gives(hands.model, y=-2 * RELU)


def test_inputs_and_outputs_are_edited_as_lists(hands):
    hands.open(chain())
    click(hands.qtbot, hands.window.inspector, "Inputs and outputs")
    dialog = hands.dialog
    (row,) = dialog.inputs.rows
    hands.type(row.name.line, "pixels")
    hands.type(row.shape, "n x 4")
    row.dtype.set_value("float16")
    click(hands.qtbot, dialog, "Add an output")
    hands.type(dialog.outputs.rows[1].name.line, "a")
    up = next(each for each in dialog.outputs.rows[1].children() if getattr(each, "toolTip", str)() == "Move up")
    hands.qtbot.mouseClick(up, LEFT)
    hands.finish("Apply")
    pixels = np.eye(4, dtype="f2")[:3]
    assert_gives(hands.model, {"pixels": pixels}, a=W[:3], y=leaky(-W[:3]))
    assert len(hands.document.steps) == 1


def test_the_selection_is_extracted_and_joined_on_again(hands):
    first = hands.open(chain())
    hands.click_at(hands.at_node("neg"))
    hands.click_at(hands.at_node("act"), SHIFT)
    hands.choose(hands.at_node("act"), "Extract")
    hands.finish("Apply")
    assert not first.modified and hands.document.path is None
    assert_gives(hands.model, {"a": X}, y=leaky(-X))
    hands.window.action("join").trigger()
    assert hands.dialog.links["x"].value() == "y"
    hands.finish("Join")
    assert_gives(hands.model, {"a": X}, y=leaky(-leaky(-X) @ W))


def test_the_batch_and_the_metadata_have_dialogs(hands):
    hands.open(parse_model("g (float[1,2,2] x) => (float[1,4] y) { y = Reshape(x, s) }", s=[1, 4]))
    hands.window.action("set-batch").trigger()
    hands.finish("Apply")
    assert outputs(hands.model, x=X.reshape(2, 2, 2))["y"].shape == (2, 4)
    hands.window.action("edit-metadata").trigger()
    hands.type(hands.dialog.form.editor("doc_string").line, "Flattens")
    hands.dialog.entries.item(0, 0).setText("licence")
    hands.dialog.entries.item(0, 1).setText("MIT")
    hands.finish("Apply")
    assert (hands.model.doc_string, hands.model.metadata_props) == ("Flattens", {"licence": "MIT"})
