import numpy as np
import onnx_ir as ir
from PySide6.QtCore import QPointF, Qt
from PySide6.QtWidgets import QLabel

from studio.gui.app.menus import Menus
from studio.gui.canvas import Canvas
from studio.gui.canvas.tooltips import tooltip_for
from studio.gui.editing.context import EditContext
from tests.core.layout.graphs import quantized_fork
from tests.gui.canvas.places import input_point, output_point, tag_point
from tests.gui.canvas.viewing import selected
from tests.support import run_onnx

X = np.array([-1, 0.3, 1.1, 2.4], "f4")
RELU = np.maximum(X, 0)
ROUNDED = np.round(RELU * 2) / 2
Key, CONTROL = Qt.Key, Qt.KeyboardModifier.ControlModifier


def at_tag(hands, name):
    return tag_point(hands.canvas, hands.node(name))


def expect_then_undo(hands, wanted, gone=()):
    """The edit was one step, gives these results, and took away just these nodes."""
    assert not hands.window.errors and hands.document.position == 1
    np.testing.assert_allclose(run_onnx(hands.model, {"x": X})["y"], wanted, atol=1e-6)
    assert {node.name for node in quantized_fork().graph} - {node.name for node in hands.model.graph} == set(gone)
    hands.window.action("undo").trigger()
    hands.canvas.fit()


def test_a_tag_is_clicked_found_and_shown_as_nodes(hands):
    model = quantized_fork()
    hands.open(model)
    canvas, window = hands.canvas, hands.window
    tip = tooltip_for(canvas.hit(at_tag(hands, "quantize")), canvas.analysis)
    assert tip == "<b>Quantized to uint8</b><br>Scale: 0.5<br>Zero point: 10"
    hands.click_at(at_tag(hands, "to_mul"))
    assert selected(canvas) == ["quantize"]
    assert canvas.picture.emphasis.selected_tags == {0} and not canvas.picture.emphasis.selected
    hands.qtbot.waitUntil(lambda: window.inspector.page.title.text() == "QuantizeLinear")
    assert "Quantized to uint8" in [label.text() for label in window.inspector.page.findChildren(QLabel)]

    hands.click_at(at_tag(hands, "weight") - QPointF(40 * canvas.camera.zoom, 0))
    assert canvas.selected_use() == (hands.node("mul"), 0) and canvas.picture.emphasis.selected_rows
    hands.qtbot.waitUntil(lambda: window.inspector.page.title.text() == "Weights")

    for tensor, place in (("a1", 0), ("s", 0), ("w", 1), ("stored", 1)):
        canvas.select_tensor(tensor)
        canvas.set_marks({tensor: "error"})
        emphasis = canvas.picture.emphasis
        assert emphasis.selected_tags == {place} and emphasis.tag_marks == {place: "error"} and not emphasis.marks
    canvas.set_tints({"a2": 1.0, "w": 0.5})
    tints = canvas.picture.emphasis.tints
    assert {canvas.scene.boxes[box].card.title: tint for box, tint in tints.items()} == {"Relu": 1.0, "Mul": 0.5}

    window.action("quantize-nodes").trigger()
    assert len(canvas.scene.flow.nodes()) == len(model.graph) and not canvas.scene.tag_places
    assert not Canvas(window).view.tagging and Menus(window, print).actions["quantize-nodes"].isChecked()
    window.action("quantize-nodes").trigger()
    assert len(canvas.scene.tag_places) == 2


def test_edits_take_the_hidden_nodes_along(hands):
    hands.open(quantized_fork())
    canvas = hands.canvas

    def delete(point):
        hands.click_at(point)
        hands.press(Key.Key_Delete)

    delete(at_tag(hands, "quantize"))
    expect_then_undo(hands, 2 * RELU, gone=("quantize", "to_neg", "to_mul"))
    delete(hands.at_node("mul"))
    expect_then_undo(hands, 0 * X, gone=("mul", "weight"))

    hands.drag(output_point(canvas, hands.value("x")), input_point(canvas, hands.node("neg"), 0))
    expect_then_undo(hands, 3 * ROUNDED - X, gone=["to_neg"])
    hands.drag(output_point(canvas, hands.value("a")), input_point(canvas, hands.node("add"), 0))
    expect_then_undo(hands, 4 * ROUNDED)
    hands.drag(output_point(canvas, hands.value("x")), at_tag(hands, "weight"))
    expect_then_undo(hands, X * ROUNDED - ROUNDED, gone=["weight"])

    hands.drag_operator("Sqrt", hands.at_edge("a1", "neg"))
    expect_then_undo(hands, 3 * ROUNDED - np.sqrt(ROUNDED))
    hands.drag_operator("Sqrt", at_tag(hands, "quantize"))
    expect_then_undo(hands, np.round(np.sqrt(RELU) * 2))

    hands.drag_operator("Sqrt", output_point(canvas, hands.value("a")))
    expect_then_undo(hands, np.round(np.sqrt(RELU) * 2))

    hands.click_at(hands.at_node("mul"))
    hands.press(Key.Key_D, CONTROL)
    assert [node.op_type for node in hands.model.graph].count("DequantizeLinear") == 4
    expect_then_undo(hands, 2 * ROUNDED)

    assert EditContext(hands.window).ask_weight_scope(hands.model.graph.initializers["s"]) == {"value": "s"}
    assert not hands.asked  # the halves of a pair share their scale, and change together

    delete(at_tag(hands, "weight"))
    assert hands.document.position == 0 and "stored as int8" in hands.window.errors[0].message


def test_render_draws_tags_or_nodes(studio_command, tmp_path):
    ir.save(quantized_fork(), tmp_path / "model.onnx")
    for flags, as_nodes in (((), False), (("--quantize-nodes",), True)):
        studio_command("render", tmp_path / "model.onnx", "-o", tmp_path / "graph.svg", *flags)
        drawn = (tmp_path / "graph.svg").read_text()
        assert (">QuantizeLinear<" in drawn) == as_nodes and (">uint8<" in drawn) != as_nodes
