import onnx_ir as ir
import pytest
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QContextMenuEvent, QNativeGestureEvent, QPointingDevice
from PySide6.QtWidgets import QApplication, QMenu

from studio.core.model import copy_model, open_model
from studio.gui.canvas import Canvas, Gesture
from studio.gui.canvas.emphasis import FEEDS, FOLLOWS
from studio.gui.canvas.style import heat
from studio.gui.canvas.tooltips import tooltip_for
from studio.gui.widgets import theme
from tests.core.layout.graphs import transformer, with_skips
from tests.core.model.odd_models import ODD, branching, function_called_twice
from tests.gui.canvas.places import edge_point, input_point, output_point, rect_of
from tests.gui.canvas.viewing import click_at, drag, header_of, node, rest, selected, turn_wheel
from tests.gui.support import LEFT, click
from tests.support import parse_model, small_cnn

Key, Modifier = Qt.Key, Qt.KeyboardModifier
FORK = """g (float[4] x) => (float[4] y) {
    [stem] s = Relu(x)  [left] a = Neg(s)  [right] b = Abs(s)  [join] y = Sub(a, b) }"""


@pytest.fixture
def show(qtbot):
    def make(model, height=760):
        canvas = Canvas()
        qtbot.addWidget(canvas)
        canvas.resize(800, height)
        canvas.show()
        with qtbot.waitSignal(canvas.painted, timeout=60_000):
            canvas.set_model(model if isinstance(model, ir.Model) else ir.serde.deserialize_model(model))
        return canvas

    return make


def color_at(canvas, point):
    return canvas.grab().toImage().pixelColor((point * canvas.devicePixelRatioF()).toPoint())


def beside_title(canvas, name):
    return rect_of(canvas, node(canvas, name)).topLeft() + QPointF(5, 12) * canvas.camera.zoom


def test_clicks_select_nodes_weights_edges_and_terminals(qtbot, show):
    canvas = show(small_cnn())
    conv = node(canvas, "conv2")
    click_at(qtbot, canvas, header_of(canvas, conv))
    assert selected(canvas) == ["conv2"]
    click_at(qtbot, canvas, input_point(canvas, conv, 1) + QPointF(40, 0))
    assert (canvas.selected_value().name, canvas.selected_use()) == ("w2", (conv, 1))
    click_at(qtbot, canvas, edge_point(canvas, conv.inputs[0]))
    assert (canvas.selected_value().name, canvas.selected_use()) == ("r1", (conv, 0))
    click_at(qtbot, canvas, header_of(canvas, canvas.model.graph.inputs[0]))
    assert canvas.selected_value().name == "x"
    click_at(qtbot, canvas, QPointF(30, 200))
    assert not selected(canvas) and canvas.selected_value() is None


def test_each_branch_and_port_is_told_apart(show):
    canvas = show(parse_model(FORK))
    stem, right, join = (node(canvas, name) for name in ("stem", "right", "join"))
    assert canvas.hit(edge_point(canvas, stem.outputs[0], right)).node is right
    assert [canvas.hit(input_point(canvas, join, index)).value.name for index in (0, 1)] == ["a", "b"]
    assert canvas.hit(output_point(canvas, stem.outputs[0])).kind == "output_port"


def test_rubber_band_and_control_click(qtbot, show):
    canvas = show(small_cnn())
    first, last = (rect_of(canvas, node(canvas, name)) for name in ("relu1", "relu2"))
    drag(qtbot, canvas, first.topLeft() - QPointF(90, 4), last.bottomRight(), Modifier.ShiftModifier)
    assert selected(canvas) == ["relu1", "conv2", "relu2"]
    click_at(qtbot, canvas, header_of(canvas, node(canvas, "conv2")), Modifier.ControlModifier)
    assert selected(canvas) == ["relu1", "relu2"]


def test_pan_zoom_and_fit(qtbot, show):
    canvas = show(small_cnn())
    conv = node(canvas, "conv2")
    start = rect_of(canvas, conv)
    drag(qtbot, canvas, QPointF(60, 200), QPointF(110, 230))
    assert rect_of(canvas, conv) == start.translated(50, 30)
    turn_wheel(canvas, QPointF(60, 200), -120)
    assert rect_of(canvas, conv) == start.translated(50, -90)

    under_pointer = rect_of(canvas, conv).center()
    turn_wheel(canvas, under_pointer, 240, Modifier.ControlModifier)
    places = [under_pointer] * 3
    kind, device = Qt.NativeGestureType.ZoomNativeGesture, QPointingDevice.primaryPointingDevice()
    QApplication.sendEvent(canvas, QNativeGestureEvent(kind, device, 2, *places, 0.5, QPointF()))
    assert rect_of(canvas, conv).width() > 2 * start.width()
    assert (rect_of(canvas, conv).center() - under_pointer).manhattanLength() < 3
    qtbot.keyClick(canvas, Key.Key_F)
    assert rect_of(canvas, conv) == start and canvas.minimap.isHidden()


def test_the_minimap_leads_to_the_far_end(qtbot, show):
    canvas = show(transformer(40))
    end = canvas.model.graph.outputs[0]
    assert not canvas.rect().contains(rect_of(canvas, end).center().toPoint())
    click_at(qtbot, canvas.minimap, QPointF(48, canvas.minimap.height() - 9))
    assert canvas.rect().contains(rect_of(canvas, end).center().toPoint())


def test_arrow_keys_follow_edges(qtbot, show):
    canvas = show(parse_model(FORK))
    walked = []
    for key in (Key.Key_Home, Key.Key_Down, Key.Key_Down, Key.Key_Right, Key.Key_Down, Key.Key_Up, Key.Key_Escape):
        qtbot.keyClick(canvas, key)
        walked += selected(canvas)
    assert walked == ["stem", "left", "right", "join", "left"]


def test_what_feeds_and_follows_is_highlighted(qtbot, show):
    canvas = show(parse_model(FORK))
    canvas.select([node(canvas, "left")])
    scene, looks = canvas.scene, canvas.picture.emphasis.piece_look
    lit = {
        look: {scene.boxes[box].card.title for box in scene.piece_target[looks == look]} for look in (FEEDS, FOLLOWS)
    }
    assert lit == {FEEDS: {"Neg"}, FOLLOWS: {"Sub"}}

    at = header_of(canvas, node(canvas, "left")).toPoint()
    QApplication.sendEvent(canvas, QContextMenuEvent(QContextMenuEvent.Reason.Mouse, at, canvas.mapToGlobal(at)))
    menu = canvas.findChild(QMenu)
    next(action for action in menu.actions() if "feeds" in action.text()).trigger()
    menu.close()
    faded = canvas.picture.emphasis.faded
    assert {box.card.title for box, is_faded in zip(scene.boxes, faded, strict=True) if not is_faded} == {
        "x",
        "Relu",
        "Neg",
    }


def test_a_group_opens_in_place_and_closes_again(qtbot, show):
    canvas = show(transformer(12))
    inner = node(canvas, "/encoder/layer.2/Add_36")
    closed, count = rect_of(canvas, inner), len(canvas.scene.boxes)
    above = rect_of(canvas, canvas.model.graph[0]).top()
    qtbot.mouseDClick(canvas, LEFT, pos=closed.center().toPoint())
    assert canvas.hit(header_of(canvas, inner)).node is inner
    assert rect_of(canvas, canvas.model.graph[0]).top() == pytest.approx(above, abs=25)
    frame = canvas.camera.rect_in_view(tuple(canvas.scene.rects[canvas.scene.box_by_key["/encoder/layer.2"]]))
    assert frame.top() == pytest.approx(closed.top(), abs=1)
    click_at(qtbot, canvas, frame.topLeft() + QPointF(10, 10))
    assert len(canvas.scene.boxes) == count


def test_a_signpost_names_the_groups_whose_titles_are_out_of_view(show):
    canvas = show(transformer(12), height=260)
    assert canvas.group_path.isHidden()
    canvas.select([node(canvas, "/encoder/layer.7/attention/Softmax_104")])
    assert canvas.group_path.isVisible() and canvas.group_path.text == "layer.7 › attention"


@pytest.mark.parametrize("layers", [12, 100])  # laid out at once, and on a thread
def test_an_edit_keeps_the_view_the_selection_and_the_groups(qtbot, show, layers):
    canvas = show(transformer(layers))
    name = "/encoder/layer.7/attention/Softmax_104"
    canvas.select([node(canvas, name)])
    rest(qtbot, canvas)
    place, folding = rect_of(canvas, node(canvas, name)), canvas.view.collapse_state
    assert canvas.rect().contains(place.toRect())

    edited = copy_model(canvas.model)
    softmax = next(each for each in edited.graph if each.name == name)
    softmax.outputs[0].name = "renamed"
    first = edited.graph[0]
    edited.graph.insert_before(first, extra := ir.node("Relu", first.inputs[:1]))
    edited.graph.inputs[0].replace_all_uses_with(extra.outputs[0])
    extra.replace_input_with(0, edited.graph.inputs[0])
    with qtbot.waitSignal(canvas.painted):
        canvas.set_model(edited)
        assert canvas.selected_nodes() == [softmax]
    assert rect_of(canvas, softmax) == place and canvas.view.collapse_state == folding


def test_deleting_the_selected_node_selects_nothing_else(show):
    canvas = show(parse_model("g (float[4] x) => (float[4] y) { [a] t = Relu(x)  [b] y = Neg(t) }"))
    canvas.select([node(canvas, "b")])
    canvas.set_model(parse_model("g (float[4] x) => (float[4] y) { [a] y = Relu(x) }"))
    assert selected(canvas) == []


def test_bodies_open_by_breadcrumb_and_stay_open_through_edits(qtbot, show):
    canvas = show(branching())
    rect = rect_of(canvas, node(canvas, "choose"))
    click_at(qtbot, canvas, QPointF(rect.center().x(), rect.bottom() - 11))
    assert [(box.card.title, box.card.note) for box in canvas.scene.boxes] == [
        ("a", "from outside"),
        ("Neg", "inner_neg"),
        ("t", ""),
    ]
    canvas.set_model(copy_model(canvas.model))
    assert canvas.graph is node(canvas, "inner_neg").graph
    click(qtbot, canvas.breadcrumb, "Main graph")
    assert selected(canvas) == ["choose"] and canvas.breadcrumb.isHidden()
    canvas.select([node(canvas, "inner_add")])
    assert canvas.view.trail[-1].title == "If · else_branch"


def test_a_function_opens_from_its_call(qtbot, show):
    canvas = show(function_called_twice())
    qtbot.mouseDClick(canvas, LEFT, pos=header_of(canvas, node(canvas, "call_y")).toPoint())
    assert [each.name for each in canvas.graph] == ["product", "relu"]
    qtbot.keyClick(canvas, Key.Key_Escape)
    assert canvas.graph is canvas.model.graph


def test_tints_and_marks_reach_closed_groups(show):
    canvas = show(transformer(12))
    canvas.set_tints({"t3": 0.2, "t4": 1.0}, "Error")
    canvas.set_marks({"t15": "added", "t16": "removed"})
    assert color_at(canvas, beside_title(canvas, "/encoder/layer.0/Add_8")) == heat(1.0)
    assert {canvas.scene.boxes[box].card.title: mark for box, mark in canvas.picture.emphasis.marks.items()} == {
        "layer.1": "removed"
    }
    assert canvas.legend.isVisible()
    canvas.set_tints({})
    assert color_at(canvas, beside_title(canvas, "/encoder/layer.0/Add_8")) == QColor(theme.colors().surface)


def test_it_follows_the_theme(show):
    canvas = show(small_cnn())
    try:
        theme.apply_theme("dark")
        assert color_at(canvas, QPointF(20, 200)) == QColor(theme.DARK.canvas)
    finally:
        theme.apply_theme("light")


def test_an_added_gesture_comes_before_the_built_in_ones(qtbot, show):
    class Connect(Gesture):
        def press(self, canvas, event, hit):
            return hit.kind == "output_port"

        def release(self, canvas, event):
            ends.append(canvas.hit(event.position()).node.name)

    canvas, ends = show(parse_model(FORK)), []
    canvas.add_gesture(Connect())
    start = output_point(canvas, node(canvas, "stem").outputs[0])
    drag(qtbot, canvas, start, input_point(canvas, node(canvas, "join"), 1))
    assert ends == ["join"] and output_point(canvas, node(canvas, "stem").outputs[0]) == start


def test_every_odd_file_paints_at_every_zoom_and_its_names_stay_text(qtbot, show, tmp_path):
    canvas = show(small_cnn())
    for make, _, _ in ODD.values():
        (tmp_path / "odd.onnx").write_bytes(make().SerializeToString())
        canvas.set_model(open_model(tmp_path / "odd.onnx"))
        for box in range(len(canvas.scene.boxes)):
            canvas.select_box(box)
            assert "<img" not in tooltip_for(
                canvas.hit(rect_of(canvas, canvas.view.selection.subjects()[0]).center()), canvas.analysis
            )
        for zoom in (1, 0.3, 0.1):
            canvas.camera.zoom = zoom
            assert not canvas.grab().isNull()


def test_a_long_layout_can_be_overtaken(qtbot, show):
    canvas = show(small_cnn())
    canvas.set_model(with_skips(3000, lambda n: n // 2))
    assert canvas.scene is None and canvas.hit(QPointF(400, 300)).kind == "nothing"
    canvas.set_model(parse_model(FORK))
    rest(qtbot, canvas)
    assert len(canvas.scene.boxes) == 6
