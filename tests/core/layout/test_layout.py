import random
from itertools import combinations

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studio.core.jobs import Cancelled, Job
from studio.core.layout.arrange import ARRIVES, LEAVES
from studio.core.layout.collapsing import CollapseState, lay_out
from studio.core.layout.flow import Terminal
from studio.core.layout.groups import Group
from studio.core.model import open_model
from tests.core.layout.graphs import quantized_models, tangled_models, transformer, with_skips
from tests.support import parse_model, small_cnn

FLAT, OPEN = CollapseState(grouping=False), CollapseState(others_open=True)


def assert_clean(scene):
    """No boxes overlap, frames hold their contents, and no edge passes through a card."""
    for box, (left, top, right, bottom) in enumerate(scene.rects.tolist()):
        around, frame = {box}, scene.boxes[box].parent
        while frame >= 0:
            outer = scene.rects[frame]
            assert outer[0] <= left and outer[1] <= top and right <= outer[2] and bottom <= outer[3]
            around.add(frame)
            frame = scene.boxes[frame].parent
        if not scene.is_frame[box]:
            inside = (left + 0.1, top + 0.1, right - 0.1, bottom - 0.1)
            assert set(scene.boxes_in(inside).tolist()) == around
            assert not len(scene.pieces_in(inside))


def assert_connected(scene):
    """Following the pieces from each link's source reaches its target."""
    for value, numbers in scene.flow.links_of.items():
        pieces = scene.pieces_of(value)
        ends, flags = scene.pieces[pieces].round(1).tolist(), scene.piece_flags[pieces]
        reached, drawn = {tuple(end[:2]) for end, flag in zip(ends, flags, strict=True) if flag & LEAVES}, set()
        for end, flag, piece in sorted(zip(ends, flags, pieces, strict=True), key=lambda entry: entry[0][1::2]):
            assert any(abs(x - end[0]) + abs(y - end[1]) < 0.3 for x, y in reached), f"{value.name} has a gap"
            reached.add(tuple(end[2:]))
            if flag & ARRIVES:
                left, top, right, _ = scene.rects[scene.piece_target[piece]]
                assert left <= end[2] <= right and end[3] == pytest.approx(top, abs=0.1)
                drawn.add(scene.piece_target[piece])
        pairs = [scene.box_of_item[list(scene.flow.links[number][:2])] for number in numbers]
        assert drawn == {target for source, target in pairs if source != target}


def assert_tags_clear(scene):
    """No tag touches another, or any card but its weight's. One on an edge lies on that line alone, before it forks."""
    for number, (tag, box, slot) in enumerate(scene.tag_places):
        left, top, right, bottom = scene.tag_rects[number]
        inside = (left + 0.1, top + 0.1, right - 0.1, bottom - 0.1)
        assert scene.tags_in(inside).tolist() == [number]
        assert [b for b in scene.boxes_in(inside) if not scene.is_frame[b]] == ([] if slot is None else [box])
        if slot is None:
            (piece,) = scene.pieces_in(inside)
            assert tag in scene.flow.tags.passed_by(scene.flow.links[scene.piece_link[piece]].value)


def crossings(scene):
    count = 0
    for one, other in combinations(scene.pieces.tolist(), 2):
        if one[1] == other[1] and abs(one[3] - other[3]) < 1:
            count += (one[0] - other[0]) * (one[2] - other[2]) < -1
    return count


def closed_titles(scene):
    return [box.card.title for box in scene.boxes if isinstance(box.subject, Group) and not box.is_frame]


@settings(max_examples=120)
@given(st.booleans().flatmap(tangled_models), st.randoms(use_true_random=False))
def test_any_graph_folded_any_way_is_clean_and_complete(model, chance):
    keys = lay_out(model).collapse_state.is_open
    for folding in (FLAT, OPEN, CollapseState(is_open={key: chance.random() < 0.5 for key in keys})):
        scene = lay_out(model, collapse_state=folding).scene
        assert_clean(scene)
        assert_connected(scene)
        shown = [node for box in np.flatnonzero(~scene.is_frame) for node in scene.nodes_of(box)]
        assert sorted(map(id, shown)) == sorted(map(id, model.graph))
        drawn = {(scene.flow.items[link.target], link.slot): link.value for link in scene.flow.links}
        for node in model.graph:
            assert all(drawn[node, slot] is v for slot, v in enumerate(node.inputs) if not v.is_initializer())


@settings(max_examples=15)
@given(quantized_models(), st.randoms(use_true_random=False))
def test_any_quantized_graph_shows_each_node_as_a_card_or_a_tag(model, chance):
    keys = lay_out(model).collapse_state.is_open
    for folding in (CollapseState(is_open={key: chance.random() < 0.5 for key in keys}), OPEN):
        scene = lay_out(model, collapse_state=folding).scene
        assert_clean(scene)
        assert_connected(scene)
        assert_tags_clear(scene)
    flow, tags = scene.flow, scene.flow.tags
    hidden = [node for tag in scene.places_of for node in tag.nodes]
    assert sorted(map(id, [*flow.nodes(), *hidden])) == sorted(map(id, model.graph))
    assert all(flow.items_showing(node) and flow.items_with_tensor(node.outputs[0].name) for node in hidden)
    drawn = {(flow.items[link.target], link.slot): link for link in flow.links}
    for node in flow.nodes():
        for slot, value in enumerate(node.inputs):
            if not tags.is_weight(value):
                link, origin = drawn[node, slot], tags.origin(value)
                source = flow.items[link.source]
                assert flow.value_read(link) is value and tags.passed_by(link.value) == tags.passed_by(value)
                assert source.value is origin if isinstance(source, Terminal) else source is origin.producer()


def test_public_models_are_clean(corpus):
    for path in [*corpus.glob("onnx/*/*.onnx"), *corpus.glob("attention/*.onnx")]:
        model = open_model(path)
        for graph in model.graphs():
            for folding in (None, OPEN):
                scene = lay_out(model, graph, folding).scene
                assert_clean(scene)
                assert_connected(scene)


def test_constants_are_folded_into_their_readers():
    model = parse_model(
        """g (float[2,3] x) => (float[6] y) {
            shape = Constant<value=int64[1] {6}>()
            half = Mul(x, k)
            moved = Add(half, w)
            y = Reshape(moved, shape) }""",
        k=np.float32(0.5),
        w=np.ones((2, 3), "f4"),
    )
    cards = {box.card.title: [row[:2] for row in box.card.rows] for box in lay_out(model).scene.boxes}
    assert cards == {"x": [], "Mul": [("B", "= 0.5")], "Add": [("B", "2×3")], "Reshape": [("shape", "[6]")], "y": []}


@pytest.mark.parametrize(
    ("values", "text"), [([1, -1], "[1, -1]"), ([2**63 - 1], "[∞]"), (0.5, "= 0.5"), ([-0.4476, 0.2372] * 3, "6")]
)
def test_a_card_lists_a_constant_only_if_that_is_short(values, text):
    scene = lay_out(parse_model("g (float[6] x) => (y) { y = Add(x, k) }", k=values)).scene
    assert [row.text for box in scene.boxes for row in box.card.rows] == [text]


def test_a_chain_is_one_straight_line():
    scene = lay_out(small_cnn()).scene
    assert not scene.axis.any() and not scene.pieces[:, ::2].any()


def test_the_main_path_stays_straight_past_skip_edges_and_through_frames():
    model = transformer(3)
    for folding in (FLAT, OPEN):
        scene = lay_out(model, collapse_state=folding).scene
        main = [box for box, it in enumerate(scene.boxes) if it.card.title in ("x", "Softmax", "Erf")]
        assert len(main) == 7 and np.ptp(scene.axis[main]) < 0.01


def test_branches_that_need_not_cross_do_not():
    model = parse_model(
        """g (float[4] x) => (float[4] y) {
            a = Relu(x)  b = Neg(x)  c = Abs(x)  c2 = Exp(c)  a2 = Exp(a)  b2 = Exp(b)
            ac = Add(c2, a2)  y = Sum(b2, ac, x) }"""
    )
    assert crossings(lay_out(model).scene) == 0


@pytest.mark.parametrize(("named", "title"), [(True, "layer.{}"), (False, "Block {}")])
def test_a_transformer_reads_as_its_layers(named, title):
    scene = lay_out(transformer(12, named)).scene
    assert closed_titles(scene) == [title.format(n + (not named)) for n in range(12)]
    assert all(box.card.note.startswith("14 nodes") for box in scene.boxes if box.card.title in closed_titles(scene))


def test_a_mask_that_feeds_every_block_runs_down_one_line():
    for layers in (12, 400):
        model = transformer(layers)
        scene = lay_out(model).scene
        x0, _, x1, _ = scene.pieces[scene.pieces_of(model.graph.inputs[1])].T
        assert len(set(x0[x0 == x1].round())) <= 2
        assert scene.bounds[2] - scene.bounds[0] < 500


def test_scopes_that_torch_export_recorded_make_groups():
    model = transformer(12)
    for node in model.graph:
        parts = node.name.split("/")[1:-1]
        modules = ["", *(".".join(parts[: depth + 1]) for depth in range(len(parts)))]
        node.metadata_props["pkg.torch.onnx.name_scopes"], node.name = str([*modules, "add_3"]), "node_add_3"
    assert closed_titles(lay_out(model).scene) == [f"layer.{n}" for n in range(12)]


def test_a_node_inserted_without_a_scope_joins_the_group_around_it():
    model = transformer(12)
    erf = next(node for node in model.graph if node.op_type == "Erf")
    extra = ir.node("Relu", erf.inputs, name="Relu")
    model.graph.insert_before(erf, extra)
    erf.replace_input_with(0, extra.outputs[0])
    scene = lay_out(model).scene
    assert [group.title for group in scene.root.around(scene.flow.index_of[extra])] == ["layer.0", "mlp"]


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("/layer1/conv2/Conv", "conv2"),
        ("model/conv2d_1/BiasAdd", "conv2d_1"),
        ("model/conv2d_1/BiasAdd__37", "conv2d_1"),
        ("MobilenetV2/expanded_conv/depthwise/Relu6/Conv", "depthwise"),
        ("model/stem/Relu;model/stem/Conv2D", "stem"),
        ("Conv_12", ""),
    ],
)
def test_a_card_names_the_layer_and_not_its_last_operation(name, note):
    model = parse_model("g (float[1,1,4] x, float[1,1,1] w) => (float[1,1,4] y) { y = Conv(x, w) }")
    model.graph[0].name = name
    assert [box.card.note for box in lay_out(model).scene.boxes if box.card.title == "Conv"] == [note]


def test_a_cycle_and_a_missing_value_become_terminals():
    model = parse_model("g (float[4] x) => (float[4] y) { a = Sum(x, y, ghost)  y = Neg(a) }")
    roles = {(item.role, item.value.name) for item in lay_out(model).scene.flow.items if isinstance(item, Terminal)}
    assert roles == {("input", "x"), ("output", "y"), ("cycle", "y"), ("missing", "ghost")}


@pytest.mark.parametrize("source_of", [lambda n: max(n - 4, 0), lambda n: random.Random(n).randrange(n)])
def test_ten_thousand_nodes_with_skip_edges_take_room_in_proportion(source_of):
    scene = lay_out(with_skips(10_000, source_of)).scene
    assert len(scene.boxes) == 10_002 and len(scene.pieces) < 120_000
    assert_connected(lay_out(with_skips(500, source_of)).scene)
    assert_clean(lay_out(with_skips(500, source_of)).scene)


def test_a_long_layout_can_be_cancelled():
    (job := Job()).cancel()
    with pytest.raises(Cancelled):
        job.run(lay_out, with_skips(10_000, lambda n: n // 2))


def test_overlapping_skip_edges_do_not_widen_the_page():
    scene = lay_out(with_skips(600, lambda n: max(n - 4, 0))).scene
    assert scene.bounds[2] - scene.bounds[0] < 1000
