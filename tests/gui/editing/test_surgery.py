"""The jobs that people script, done by mouse and form."""

import numpy as np
from PySide6.QtCore import QPointF, Qt

from studio.core.model import open_model
from tests.core.steps.edit.models import X, assert_gives, blocks, operators, outputs
from tests.gui.canvas.places import output_point
from tests.gui.support import click, wait_for_jobs
from tests.support import parse_model, random_array


def saved(hands):
    hands.window.action("save").trigger()
    wait_for_jobs(hands.qtbot)
    assert not hands.document.modified
    return open_model(hands.document.path)


def test_a_reshape_goes_before_an_add_with_a_new_shape(hands):
    bias = random_array(8)
    hands.open(parse_model("g (float[2,4] x) => (float[?] y) { [relu] r = Relu(x)  [add] y = Add(r, b) }", b=bias))
    assert [problem.where for problem in hands.canvas.analysis.problems] == ["add"]
    hands.drag_operator("reshape", hands.at_edge("r"))
    hands.type(hands.dialog.form.inputs[1].line, "8")
    hands.qtbot.waitUntil(lambda: hands.dialog.preview.text() == "It gives float32 8.", timeout=30_000)
    hands.finish("Insert")
    assert [node.op_type for node in hands.canvas.selected_nodes()] == ["Reshape"]
    assert not hands.canvas.analysis.problems
    assert_gives(saved(hands), y=np.maximum(X, 0).ravel() + bias)


def test_a_transpose_is_split_in_two(hands):
    x = random_array(1, 2, 3, 4)
    hands.open(
        parse_model("g (float[1,2,3,4] x) => (float[1,3,4,2] y) { [t] k = Transpose<perm=[0,2,3,1]>(x)  y = Neg(k) }")
    )
    hands.click_at(hands.at_node("t"))
    hands.type(hands.line("attribute perm"), "0, 2, 1, 3", confirm=True)
    hands.choose(hands.at_node("t"), "Insert an operator after")
    hands.type(hands.dialog.list.search, "transp")
    hands.type(hands.dialog.form.attributes["perm"].line, "0 1 3 2")
    hands.finish("Insert")
    model = saved(hands)
    assert [list(node.attributes["perm"].value) for node in model.graph[:2]] == [[0, 2, 1, 3], [0, 1, 3, 2]]
    assert_gives(model, {"x": x}, y=-x.transpose(0, 2, 3, 1))


def test_div_becomes_mul_by_the_reciprocal_here_and_then_everywhere(hands):
    document = hands.open(blocks())
    hands.canvas.expand_all()
    hands.canvas.select([hands.node("/layer.0/Div")])
    wait_for_jobs(hands.qtbot)
    hands.choose(hands.at_node("/layer.0/Div"), "Change")
    hands.type(hands.dialog.list.search, "Mul")
    assert hands.dialog.reciprocal.isVisible()
    hands.finish("Change")
    assert operators(hands.model).count("Mul") == 1
    assert_gives(hands.model, **outputs(blocks()))

    click(hands.qtbot, hands.window.show_panel("history"), "Do this everywhere")
    hands.qtbot.waitUntil(hands.dialog.run_button.isEnabled)
    assert [hands.dialog.list.item(row).text() for row in range(2)] == ["/layer.1/Div", "/layer.2/Div"]
    hands.finish("Repeat")
    assert operators(hands.model).count("Mul") == 3
    assert [step.id for step in document.recipe().steps] == ["everywhere"]
    assert_gives(saved(hands), **outputs(blocks()))
    click(hands.qtbot, hands.window.status, "Check now")
    wait_for_jobs(hands.qtbot)
    assert "outputs are still the same" in hands.window.status.verdict.text()
    hands.window.action("undo").trigger()
    assert operators(hands.model).count("Mul") == 1


def test_three_yolo_outputs_become_one(hands):
    model = parse_model(
        """g (float[1,6,8,8] x) => (float[1,6,8,8] large, float[1,6,4,4] medium, float[1,6,2,2] small) {
            large = Relu(x)  a = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)  medium = Tanh(a)
            b = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)  small = Sigmoid(b) }"""
    )
    x = random_array(1, 6, 8, 8)
    wanted = np.concatenate([head.reshape(1, 6, -1) for head in outputs(model, x=x).values()], axis=2)
    hands.open(model)
    for head in ("large", "medium", "small"):
        hands.drag_operator("Reshape", hands.at_edge(head))
        hands.type(hands.dialog.form.inputs[1].line, "1, 6, -1")
        hands.finish("Insert")
    hands.drag_operator("Concat", QPointF(12, 60))
    hands.type(hands.dialog.form.attributes["axis"].spinner, "2")
    hands.finish("Add")
    for head in ("large", "medium", "small"):
        hands.drag(output_point(hands.canvas, hands.value(head)), hands.at_node("Concat"))
    hands.choose(hands.at_node("Concat"), "Add as an output")
    for head in ("large", "medium", "small"):
        hands.wait()
        hands.click_at(hands.at_output(head))
        hands.press(Qt.Key.Key_Delete)
    assert_gives(saved(hands), {"x": x}, Concat_output=wanted)


def test_slice_is_added_by_form_alone(hands):
    hands.open(parse_model("g (float[2,4] x) => (float[2,4] y) { [neg] y = Neg(x) }"))
    hands.click_at(hands.at_node("neg"))
    hands.press(Qt.Key.Key_I, Qt.KeyboardModifier.ControlModifier)
    hands.type(hands.dialog.list.search, "slice")
    for editor, text in zip(hands.dialog.form.inputs[1:], ("1", "3", "-1"), strict=False):
        hands.type(editor.line, text)
    hands.finish("Insert")
    assert_gives(hands.model, y=-X[:, 1:3])
